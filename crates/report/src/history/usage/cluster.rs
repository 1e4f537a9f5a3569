//! What the cluster had, and what became of it.

use muster_config::InitialState;
use muster_control::Snapshot;
use muster_model::history::{Capacity, Hours, Period};
use muster_model::{Power, Time, Tres, TresCounts};
use muster_wire::request::{Refusal, headline};

use super::Ledger;
use super::sheet::{Cell, Column, Sheet};
use crate::Result;

/// What the machine has at this moment.
pub fn capacity(snapshot: &Snapshot) -> Capacity {
    let mut capacity = Capacity::default();
    let (machine, ledger) = (snapshot.outlook.machine(), snapshot.outlook.ledger());
    for (index, (node, status)) in snapshot.config.nodes.iter().zip(snapshot.nodes()).enumerate() {
        let hardware = &node.hardware;
        let mut counts =
            TresCounts::new(hardware.cpus.into(), hardware.real_memory, 1).billed(hardware.cpus.into());
        hardware.gres.iter().for_each(|gres| counts.add_gres(&gres.name, gres.kind.as_deref(), gres.count));
        let add_to =
            |sum: &mut TresCounts| counts.iter().for_each(|(tres, count)| sum.add(tres.clone(), count));
        add_to(&mut capacity.all);
        let record = &status.record;
        if record.down.is_some() || record.drain.is_some() && ledger.is_idle(machine.node_at(index)) {
            add_to(&mut capacity.down);
        } else if record.power == Power::Off || node.state == InitialState::Future && !status.responding {
            add_to(&mut capacity.off);
        }
    }
    capacity.all.add_licenses(&snapshot.config.licenses);
    capacity
}

impl Ledger<'_> {
    /// Each capacity with the part of the period that it held for.
    fn spells(&self) -> impl Iterator<Item = (Period, &Capacity)> {
        let all = &self.sums.capacities;
        let ends = all.iter().skip(1).map(|&(since, _)| since).chain([Time(i64::MAX)]);
        all.iter()
            .zip(ends)
            .map(|((from, capacity), until)| (Period { from: *from, until }.within(self.period), capacity))
    }

    fn seconds(&self, tres: &Tres, part: fn(&Capacity) -> &TresCounts) -> u64 {
        let seconds =
            self.spells().map(|(spell, had)| part(had).get(tres).saturating_mul(spell.length().0.into()));
        seconds.fold(0, u64::saturating_add)
    }

    /// All that there was of it, times how long.
    pub(super) fn reported(&self, tres: &Tres) -> u64 {
        self.seconds(tres, |had| &had.all)
    }

    /// CPU-seconds that jobs waited for: as many as were idle in the same hour, and the rest.
    fn planned_and_over(&self) -> (u64, u64) {
        let mut usable = Hours::default();
        for (spell, had) in self.spells() {
            let cpus = |counts: &TresCounts| counts.get(&Tres::Cpu);
            usable.add(spell, cpus(&had.all).saturating_sub(cpus(&had.down) + cpus(&had.off)));
        }
        let loads = &self.sums.loads;
        let planned = usable.sums().into_iter().filter_map(|(hour, usable)| {
            loads.get(&hour).map(|load| load.waiting.min(usable.saturating_sub(load.allocated)))
        });
        let planned = planned.fold(0, u64::saturating_add);
        (
            planned,
            loads.values().map(|load| load.waiting).fold(0, u64::saturating_add).saturating_sub(planned),
        )
    }
}

pub fn utilisation(ledger: &Ledger) -> Result {
    let view = ledger.view;
    if view.config.private_data.usage && !view.snapshot.rights(view.asker).is_operator() {
        return Err(Refusal::because(headline::ACCESS_DENIED, "this cluster has PrivateData=usage"));
    }
    use Column::*;
    let mut sheet =
        Sheet::new(ledger, &[Cluster, TresName, Allocated, Down, PlannedDown, Idle, Planned, Reported])?;
    // Jobs share nodes, so a count of nodes adds up to nothing.
    for tres in ledger.tres.iter().filter(|&tres| *tres != Tres::Node) {
        let allocated =
            ledger.sums.uses.values().map(|used| used.seconds.get(tres)).fold(0, u64::saturating_add);
        let (down, off) = (ledger.seconds(tres, |had| &had.down), ledger.seconds(tres, |had| &had.off));
        let (planned, over) = if *tres == Tres::Cpu { ledger.planned_and_over() } else { (0, 0) };
        let reported = ledger.reported(tres);
        let idle = [allocated, down, off, planned].into_iter().fold(reported, u64::saturating_sub);
        let amounts = [
            (Allocated, allocated),
            (Down, down),
            (PlannedDown, off),
            (Idle, idle),
            (Planned, planned),
            (OverCommitted, over),
            (Reported, reported),
        ];
        let count = ledger
            .spells()
            .filter(|(spell, _)| spell.length().0 > 0)
            .last()
            .map_or(0, |(_, had)| had.all.get(tres));
        let amounts = amounts.map(|(column, seconds)| (column, Cell::Time(seconds, reported)));
        sheet.row(tres, amounts.into_iter().chain([(TresCount, Cell::Text(count.to_string()))]));
    }
    sheet.finish()
}
