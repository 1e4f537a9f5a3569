//! Advance reservations.

use muster_model::{Reservation, Roll, Time};
use muster_plan::place::Machine;
use muster_plan::schedule::Allotment;
use muster_wire::query::Form;

use crate::Result;
use crate::field::{Field, Kind};
use crate::json::encode::{COMMAS, EMPTY, NONE, ZERO};
use crate::json::{As, Member, Schema};
use crate::table::present;
use crate::value::{Style, Value};
use crate::view::View;

struct Row<'a> {
    reservation: &'a Reservation,
    allotment: &'a Allotment,
    machine: &'a Machine,
    now: Time,
}

const RECORD: &str = "\
ReservationName={Name} StartTime={StartTime} EndTime={EndTime} Duration={Duration}
   Nodes={Nodes} NodeCnt={NodeCnt} CoreCnt={CoreCnt} Features={Features} PartitionName={PartitionName} Flags={Flags?}[{Parts}]
   TRES={TRES}
   Users={Users} Groups={Groups} Accounts={Accounts} Licenses={Licenses} State={State} BurstBuffer=(null)
   MaxStartDelay=(null)";

const JSON: &[Member] = &[
    ("accounts", "Accounts", As::Text),
    ("burst_buffer", "", EMPTY),
    ("core_count", "CoreCnt", As::Number),
    ("core_specializations", "", NONE),
    ("end_time", "EndTime", As::Optional),
    ("features", "Features", As::Text),
    ("flags", "FlagNames", COMMAS),
    ("groups", "Groups", As::Text),
    ("licenses", "Licenses", As::Text),
    ("max_start_delay", "", ZERO),
    ("name", "Name", As::Text),
    ("node_count", "NodeCnt", As::Number),
    ("node_list", "Nodes", As::Text),
    ("partition", "PartitionName", As::Text),
    ("purge_completed.time", "PurgeAfter", As::Optional),
    ("start_time", "StartTime", As::Optional),
    ("watts", "", As::Fixed("{}")),
    ("tres", "TRES", As::Text),
    ("users", "Users", As::Text),
];

impl<'a> Row<'a> {
    const FIELDS: &'a [Field<Self>] = &[
        Field::<Self>::new("Name", "RESV_NAME", "name", |r| (&r.reservation.name).into()).letter('v'),
        Field::<Self>::new("State", "STATE", "whether it holds now", |r| {
            if r.reservation.is_active(r.now) { "ACTIVE" } else { "INACTIVE" }.into()
        })
        .letter('T'),
        Field::<Self>::new("StartTime", "START_TIME", "start", |r| Value::Time(r.reservation.start))
            .letter('S'),
        Field::<Self>::new("EndTime", "END_TIME", "end", |r| Value::Time(r.reservation.end())).letter('e'),
        Field::<Self>::new("Duration", "DURATION", "length", |r| Value::Span(r.reservation.duration))
            .letter('l'),
        Field::<Self>::new("Nodes", "NODELIST", "nodes", |r| {
            Some(&r.reservation.nodes).filter(|it| !it.is_empty()).into()
        })
        .letter('N'),
        Field::<Self>::extra("NodeCnt", "how many nodes", |r| r.allotment.nodes.len().into()),
        Field::<Self>::extra("CoreCnt", "how many cores", |r| r.sum(|cpus, per_core| cpus / per_core).into()),
        Field::<Self>::extra("TRES", "how many CPUs", |r| {
            Some(r.sum(|cpus, _| cpus)).filter(|&cpus| cpus > 0).map(|cpus| format!("cpu={cpus}")).into()
        }),
        Field::<Self>::extra("Parts", "the cores on nodes that it shares", |r| r.parts()),
        Field::<Self>::extra("Features", "what its nodes have", |r| (&r.reservation.features).into()),
        Field::<Self>::extra("PartitionName", "where its nodes are from", |r| {
            (&r.reservation.partition).into()
        }),
        Field::<Self>::extra("Flags", "flags", |r| r.flags(|span| format!("PURGE_COMP={span}"))),
        Field::<Self>::extra("FlagNames", "flags without values", |r| r.flags(|_| "PURGE_COMP".into())),
        Field::<Self>::extra("PurgeAfter", "how long it may be idle", |r| {
            r.reservation.purge_after.map(Value::Span).into()
        }),
        Field::<Self>::extra("Users", "users", |r| roll(&r.reservation.users)),
        Field::<Self>::extra("Groups", "groups", |r| roll(&r.reservation.groups)),
        Field::<Self>::extra("Accounts", "accounts", |r| roll(&r.reservation.accounts)),
        Field::<Self>::extra("Licenses", "licences", |r| {
            Value::list(r.reservation.licenses.iter().map(|it| format!("{}:{}", it.name, it.count)))
        }),
    ];

    const KIND: Kind<'a, Self> = Kind {
        noun: "reservation",
        tables: &[Self::FIELDS],
        style: Style::Record,
        record: RECORD,
        spaced: true,
        json: &Schema { key: "reservations", groups: &[("", JSON)] },
    };

    /// Over its nodes, from the CPUs that it has of each and the CPUs of a core there.
    fn sum(&self, of: fn(u32, u32) -> u32) -> u32 {
        let on = |node| {
            let cpus = self.allotment.parts.get(&node).copied().unwrap_or(self.machine.capacity(node).cpus());
            of(cpus, self.machine.node(node).hardware.cpus_per_core())
        };
        self.allotment.nodes.iter().map(on).sum()
    }

    fn parts(&self) -> Value<'_> {
        let parts =
            self.reservation.parts.iter().map(|(node, cores)| format!("NodeName={node} CoreCnt={cores}"));
        Some(parts.collect::<Vec<_>>()).filter(|lines| !lines.is_empty()).map(Value::Lines).into()
    }

    fn flags(&self, purge: fn(muster_model::Seconds) -> String) -> Value<'_> {
        let names = self.reservation.flags.iter().map(|flag| flag.name().to_owned());
        Value::list(names.chain(self.reservation.purge_after.map(purge)))
    }
}

fn roll(roll: &Roll) -> Value<'_> {
    Value::list(
        roll.members.iter().map(|member| format!("{}{}", if roll.denies { "-" } else { "" }, member.name)),
    )
}

pub fn reservations(view: View, name: Option<&str>, form: &Form) -> Result {
    let machine = &**view.snapshot.outlook.machine();
    let wanted = view.reservations().filter(|(it, _)| name.is_none_or(|name| *it.name == *name));
    let seen = wanted.filter(|(reservation, _)| view.may_see_reservation(reservation));
    let rows: Vec<_> =
        seen.map(|(reservation, allotment)| Row { reservation, allotment, machine, now: view.now }).collect();
    present(view, &Row::KIND, &rows, form)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_consistent() {
        super::Row::KIND.assert_consistent();
    }
}
