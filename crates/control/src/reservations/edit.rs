//! Applies `scontrol`'s keys to a reservation, and checks all that does not depend on jobs or other reservations.

use muster_config::{Config, SelectUnit};
use muster_model::ReservationFlag::{AllNodes, AnyNodes, PartNodes, SpecNodes};
use muster_model::{
    Enrolled, RequestId, Reservation, ReservationChange, Roll, Seconds, Sign, Text, Time, hostlist,
};
use muster_wire::request::Refusal;

use super::{INVALID, times};
use crate::admission::find_partition;

pub const INVALID_NODES: &str = "Invalid node name specified";
const INVALID_TIME: &str = "Invalid time specified";

/// As in Slurm, a start this long ago still counts as now.
const LATENESS: Seconds = Seconds(600);
const FURTHEST: Seconds = Seconds(10 * 366 * 86_400);
const MOST_ENROLLED: usize = 10_000;
const LONGEST_NAME: usize = 255;

/// A reservation with the changes made, and what is still to be chosen for it.
pub struct Draft {
    pub reservation: Reservation,
    /// `NodeCnt`, if it is to have other nodes than it lists.
    pub node_count: Option<u32>,
    /// Its nodes or cores have to be chosen anew.
    pub repicks: bool,
    end: Option<Time>,
}

pub fn blank(request: RequestId, now: Time) -> Reservation {
    let (name, nodes, parts, licenses, users, groups, accounts, partition, features, flags) =
        Default::default();
    Reservation {
        name,
        request,
        start: now,
        duration: Seconds(0),
        nodes,
        parts,
        licenses,
        users,
        groups,
        accounts,
        partition,
        features,
        flags,
        purge_after: None,
        cores: None,
        announced: false,
    }
}

impl Draft {
    pub fn of(reservation: Reservation) -> Self {
        Self { reservation, node_count: None, repicks: false, end: None }
    }

    pub fn change(&mut self, change: &ReservationChange, now: Time) -> Result<(), Refusal> {
        use ReservationChange as Change;
        let it = &mut self.reservation;
        self.repicks |= matches!(
            change,
            Change::Nodes(..)
                | Change::NodeCount(_)
                | Change::CoreCount(_)
                | Change::Partition(_)
                | Change::Features(_)
        );
        match change {
            Change::Start(start) if *start < now - LATENESS || *start > now + FURTHEST => {
                return Err(Refusal::because(
                    INVALID_TIME,
                    "StartTime is in the past, or over ten years ahead",
                ));
            }
            Change::Start(start) => it.start = *start,
            Change::End(end) => self.end = Some(*end),
            Change::Duration(Sign::Set, span) => it.duration = *span,
            Change::Duration(Sign::Add, span) => it.duration.0 = it.duration.0.saturating_add(span.0),
            Change::Duration(Sign::Remove, span) => it.duration.0 = it.duration.0.saturating_sub(span.0),
            Change::Nodes(sign, list) => self.change_nodes(*sign, list)?,
            Change::NodeCount(count) => self.node_count = Some(*count),
            Change::CoreCount(count) => it.cores = Some(*count).filter(|&count| count > 0),
            Change::Licenses(licenses) => it.licenses = licenses.clone(),
            Change::Users(sign, members) => enrol(&mut it.users, *sign, members),
            Change::Groups(sign, members) => enrol(&mut it.groups, *sign, members),
            Change::Accounts(sign, members) => enrol(&mut it.accounts, *sign, members),
            Change::Partition(name) => it.partition = name.clone(),
            Change::Features(features) => it.features = features.clone(),
            Change::Flag(flag, true) => it.flags.extend([*flag]),
            Change::Flag(flag, false) => it.flags.retain(|own| own != flag),
            Change::PurgeAfter(span) => it.purge_after = *span,
            Change::Skip => {
                let next = times::of(it).nth(1);
                (it.start, _) =
                    next.ok_or_else(|| Refusal::because(INVALID, "only one that recurs can be skipped"))?;
                it.announced = false;
            }
        }
        Ok(())
    }

    fn change_nodes(&mut self, sign: Sign, list: &str) -> Result<(), Refusal> {
        let it = &mut self.reservation;
        let expand = |list| hostlist::expand(list).map_err(|cause| Refusal::because(INVALID_NODES, cause.0));
        let mut nodes = expand(&it.nodes)?;
        it.flags.retain(|flag| ![AllNodes, SpecNodes].contains(flag));
        match sign {
            Sign::Set if list.is_empty() => self.node_count = self.node_count.or(Some(nodes.len() as u32)),
            Sign::Set if list.eq_ignore_ascii_case("all") => it.flags.extend([AllNodes]),
            Sign::Set => nodes = expand(list)?,
            Sign::Add => nodes.extend(expand(list)?),
            Sign::Remove => {
                let removed: foldhash::HashSet<Text> = expand(list)?.into_iter().collect();
                nodes.retain(|node| !removed.contains(node));
            }
        }
        it.flags.extend((!list.is_empty()).then_some(SpecNodes));
        it.nodes = hostlist::compress(nodes.iter().map(Text::as_str)).into();
        Ok(())
    }

    /// To be called after the last change.
    pub fn finish(&mut self, config: &Config, now: Time) -> Result<(), Refusal> {
        let it = &mut self.reservation;
        it.duration = self.end.map_or(it.duration, |end| end.since(it.start));
        if it.has(PartNodes) && !(it.has(AllNodes) && it.partition.is_some()) {
            return Err(Refusal::because(INVALID, "Flags=PART_NODES needs PartitionName= and Nodes=ALL"));
        }
        if it.cores.is_some() && config.select.unit == SelectUnit::Linear {
            return Err(Refusal::because(INVALID, "select/linear hands out whole nodes, so give NodeCnt="));
        }
        it.partition.iter().try_for_each(|name| find_partition(config, name).map(drop))?;
        check_times(it, now)?;
        check_rolls(it)?;
        check_licenses(config, it)
    }

    /// Whether it is of licences alone.
    pub fn needs_no_nodes(&self) -> bool {
        let it = &self.reservation;
        it.has(AnyNodes)
            && !it.has(SpecNodes)
            && self.node_count.or(it.cores).is_none()
            && it.nodes.is_empty()
    }
}

/// Taking from an empty roll makes it one of those who are denied.
fn enrol(roll: &mut Roll, sign: Sign, members: &[Enrolled]) {
    if sign == Sign::Set {
        *roll = Roll::default();
    }
    if roll.members.is_empty() {
        roll.denies = sign == Sign::Remove;
    }
    let names: foldhash::HashSet<&Text> = members.iter().map(|member| &member.name).collect();
    roll.members.retain(|member| !names.contains(&member.name));
    if roll.denies == (sign == Sign::Remove) {
        roll.members.extend_from_slice(members);
    }
}

pub fn check_name(name: &str) -> Result<(), Refusal> {
    let is_odd = |c: char| c == ',' || c.is_whitespace() || c.is_control();
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains(is_odd) || name.starts_with('-') {
        let detail =
            format!("a name has 1 to {LONGEST_NAME} bytes, no commas or blanks, and no leading dash");
        return Err(Refusal::because(INVALID, detail));
    }
    Ok(())
}

fn check_times(it: &Reservation, now: Time) -> Result<(), Refusal> {
    let mut periods = it.periods();
    let detail = match (periods.next(), periods.next()) {
        _ if it.duration.0 == 0 => "it would end no later than it starts".into(),
        (None, _) if it.end() < now - LATENESS => "it would end in the past".into(),
        (Some(one), Some(other)) => format!("it cannot be both {} and {}", one.name(), other.name()),
        (Some(period), None) if it.duration > times::longest(period) => {
            format!("one that is {} lasts {} at most", period.name(), times::longest(period))
        }
        _ => return Ok(()),
    };
    Err(Refusal::because(INVALID_TIME, detail))
}

fn check_rolls(it: &Reservation) -> Result<(), Refusal> {
    let detail = match [&it.users, &it.groups, &it.accounts].map(|roll| roll.members.len()) {
        [0, 0, 0] => "it needs Users=, Groups= or Accounts=".into(),
        [(1..), (1..), _] => "it cannot have both Users= and Groups=".into(),
        [_, (1..), _] if it.groups.denies => "groups cannot be denied".into(),
        counts if counts.iter().any(|&count| count > MOST_ENROLLED) => {
            format!("a list has {MOST_ENROLLED} names at most")
        }
        _ => return Ok(()),
    };
    Err(Refusal::because(INVALID, detail))
}

fn check_licenses(config: &Config, it: &Reservation) -> Result<(), Refusal> {
    for (position, wanted) in it.licenses.iter().enumerate() {
        let detail = match config.licenses.iter().find(|license| license.name == wanted.name) {
            None => format!("there is no licence {:?}", wanted.name),
            Some(_) if it.licenses[..position].iter().any(|other| other.name == wanted.name) => {
                format!("{} is listed twice", wanted.name)
            }
            Some(license) if license.count < wanted.count => {
                format!("there are only {} of {}", license.count, license.name)
            }
            Some(_) => continue,
        };
        return Err(Refusal::because("Invalid license specification", detail));
    }
    Ok(())
}
