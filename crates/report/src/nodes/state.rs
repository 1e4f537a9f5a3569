//! A node's state in Slurm's words. It is always derived from the node's record and the ledger.

use muster_config::InitialState;
use muster_model::{JobId, Power, ReservationFlag};
use muster_wire::request::Refusal;

use crate::Result;
use crate::table::check_list;
use crate::view::View;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub base: Base,
    pub cloud: bool,
    pub drain: bool,
    pub completing: bool,
    pub silent: bool,
    pub powered_down: bool,
    pub powering_up: bool,
    pub powering_down: bool,
    pub planned: bool,
    pub reserved: bool,
    pub maintenance: bool,
    pub dynamic: bool,
    pub invalid: bool,
    /// In place of `drain`.
    pub fail: bool,
    pub power_down: bool,
    pub reboot_requested: bool,
    pub reboot_issued: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Base {
    /// It has never registered.
    #[default]
    Unknown,
    Down,
    Idle,
    Allocated,
    Mixed,
    Future,
}

type Test = fn(NodeState) -> bool;

/// The words of `sinfo --states`, each of which may be cut short.
const TESTS: &[(&str, Test)] = &[
    ("all", |_| true),
    ("idle", |state| state.base == Base::Idle),
    ("allocated", NodeState::is_busy),
    ("mixed", |state| state.base == Base::Mixed),
    ("down", |state| state.base == Base::Down),
    ("unknown", |state| state.base == Base::Unknown),
    ("future futr", |state| state.base == Base::Future),
    ("drain", |state| state.drain),
    ("drained", |state| state.drain && !state.is_busy()),
    ("draining drng", |state| state.drain && state.is_busy()),
    ("completing", |state| state.completing),
    ("no_respond not_responding", |state| state.silent),
    ("planned plnd", |state| state.planned),
    ("cloud", |state| state.cloud),
    ("powered_down", |state| state.powered_down),
    ("powering_up power_up", |state| state.powering_up),
    ("powering_down", |state| state.powering_down),
    ("power_down", |state| state.power_down),
    ("fail failing", |state| state.fail),
    ("inval invalid_reg", |state| state.invalid),
    ("reboot_requested", |state| state.reboot_requested),
    ("reboot_issued reboot^", |state| state.reboot_issued),
    ("dynamic_norm", |state| state.dynamic),
    ("maint", |state| state.maintenance),
    ("reserved resv", |state| state.reserved),
    ("blocked npc perfctrs", |_| false),
];

impl NodeState {
    pub fn of(view: View, index: usize) -> Self {
        let (configured, status) = (&view.config.nodes[index], view.snapshot.node(index));
        let (record, outlook) = (&status.record, &view.snapshot.outlook);
        let node = outlook.machine().node_at(index);
        let held = outlook.ledger().held_on(node);
        let has_ended = |id: JobId| view.snapshot.job(id).is_some_and(|job| job.end.is_some());
        let is_new = record.incarnation.is_none() && record.power == Power::On;
        let reboot_issued = record.reboot_issued().is_some() && record.down.is_none();
        let base = match held.cpus().len() {
            _ if record.down.is_some() || reboot_issued => Base::Down,
            _ if record.future => Base::Future,
            0 if is_new => Base::Unknown,
            0 => Base::Idle,
            cpus if cpus >= configured.hardware.usable_cpus() => Base::Allocated,
            _ => Base::Mixed,
        };
        Self {
            base,
            cloud: configured.state == InitialState::Cloud,
            drain: record.is_drained() && !record.failing,
            fail: record.failing,
            dynamic: record.definition.is_some(),
            invalid: record.shortfall.is_some(),
            power_down: record.power_down.is_some(),
            reboot_requested: record.reboot.is_some() && record.reboot_issued().is_none(),
            reboot_issued,
            completing: held.jobs().any(has_ended),
            silent: !status.responding
                && base != Base::Future
                && matches!(record.power, Power::On | Power::Rising(_)),
            reserved: view.reservations_on(node).next().is_some(),
            maintenance: view.reservations_on(node).any(|it| it.has(ReservationFlag::Maint)),
            powered_down: record.power == Power::Off,
            powering_up: matches!(record.power, Power::Rising(_)),
            powering_down: matches!(record.power, Power::Falling(_)),
            planned: matches!(base, Base::Idle | Base::Mixed) && outlook.is_planned(node),
        }
    }

    pub fn is_busy(self) -> bool {
        matches!(self.base, Base::Allocated | Base::Mixed)
    }

    pub fn is_out_of_service(self) -> bool {
        self.drain || self.fail || self.base == Base::Down
    }

    pub fn takes_jobs(self) -> bool {
        !self.drain && !self.fail && (self.is_busy() || self.base == Base::Idle)
    }

    /// The short word, the long word and the mark that follows either.
    pub fn words(self) -> (&'static str, &'static str, &'static str) {
        let marks = [
            (self.maintenance, "$"),
            (self.reboot_requested, "@"),
            (self.reboot_issued, "^"),
            (self.powering_up, "#"),
            (self.powering_down, "%"),
            (self.powered_down, "~"),
            (self.power_down, "!"),
            (self.silent, "*"),
        ];
        let mark = marks.into_iter().find_map(|(is_so, mark)| is_so.then_some(mark)).unwrap_or_default();
        match self.base {
            _ if self.invalid => ("inval", "inval", ""),
            Base::Idle | Base::Unknown if self.maintenance && !self.drain => {
                ("maint", "maint", if self.silent { "*" } else { "" })
            }
            _ if self.reboot_issued => ("boot", "reboot", "^"),
            _ if self.fail && self.is_busy() => ("failg", "failing", mark),
            _ if self.fail => ("fail", "fail", mark),
            _ if self.drain && self.is_busy() => ("drng", "draining", mark),
            _ if self.drain => ("drain", "drained", mark),
            Base::Down => ("down", "down", mark),
            _ if self.completing => ("comp", "completing", mark),
            Base::Idle if self.reserved && mark.is_empty() => ("resv", "reserved", ""),
            Base::Idle if self.planned && mark.is_empty() => ("plnd", "planned", ""),
            Base::Mixed if self.planned && mark.is_empty() => ("mix", "mixed", "-"),
            Base::Idle => ("idle", "idle", mark),
            Base::Mixed => ("mix", "mixed", mark),
            Base::Allocated => ("alloc", "allocated", mark),
            Base::Future => ("futr", "future", mark),
            Base::Unknown => ("unk", "unknown", mark),
        }
    }

    /// `mixed+drain+planned`.
    pub fn complete(self) -> String {
        let base = Self { base: self.base, ..Self::default() }.words().1;
        let flags = self.flags().filter(|(is_so, _)| *is_so);
        flags.fold(base.into(), |words, (_, flag)| words + "+" + flag)
    }

    fn flags(self) -> impl DoubleEndedIterator<Item = (bool, &'static str)> {
        [
            (self.cloud, "cloud"),
            (self.completing, "completing"),
            (self.drain, "drain"),
            (self.dynamic, "dynamic_norm"),
            (self.invalid, "invalid_reg"),
            (self.fail, "fail"),
            (self.maintenance, "maintenance"),
            (self.power_down, "power_down"),
            (self.reboot_requested, "reboot_requested"),
            (self.reboot_issued, "reboot_issued"),
            (self.reserved, "reserved"),
            (self.silent, "not_responding"),
            (self.powered_down, "powered_down"),
            (self.powering_up, "powering_up"),
            (self.powering_down, "powering_down"),
            (self.planned, "planned"),
        ]
        .into_iter()
    }

    /// Its place in Slurm's order of states, where any flag counts more than the base.
    pub fn rank(self) -> u32 {
        let flags = self.flags().rev().fold(0, |rank, (is_so, _)| rank * 2 + u32::from(is_so));
        flags * 8 + self.base as u32
    }
}

/// The value of `sinfo --states`: any of `A,B`, or all of `A&B`.
pub struct StateFilter {
    tests: Vec<Test>,
    needs_all: bool,
}

impl StateFilter {
    pub fn new(list: &str) -> Result<Self> {
        let words = list.split([',', '&']).map(str::trim).filter(|word| !word.is_empty());
        check_list(words.clone().count())?;
        Ok(Self { tests: words.map(test_named).collect::<Result<_>>()?, needs_all: list.contains('&') })
    }

    pub fn passes(&self, state: NodeState) -> bool {
        let mut verdicts = self.tests.iter().map(|test| test(state));
        if self.needs_all || self.tests.is_empty() {
            verdicts.all(|yes| yes)
        } else {
            verdicts.any(|yes| yes)
        }
    }
}

fn test_named(word: &str) -> Result<Test> {
    let typed = word.to_ascii_lowercase();
    let found = TESTS.iter().find(|(names, _)| names.split(' ').any(|name| name.starts_with(&typed)));
    found.map(|&(_, test)| test).ok_or_else(|| {
        let names: Vec<&str> = TESTS.iter().filter_map(|(names, _)| names.split(' ').next()).collect();
        Refusal::because(
            format!("Bad state string: \"{word}\""),
            format!("valid states: {}", names.join(",")),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drained_node_is_idle_and_a_mixed_one_is_allocated() {
        let drained = NodeState { base: Base::Idle, drain: true, ..NodeState::default() };
        let draining = NodeState { base: Base::Mixed, planned: true, ..drained };
        let passing = |list| [drained, draining].map(|state| StateFilter::new(list).unwrap().passes(state));
        assert_eq!(passing("IDLE"), [true, false]);
        assert_eq!(passing("alloc"), [false, true]);
        assert_eq!(passing("drain"), [true, true]);
        assert_eq!(passing("drained,resv"), [true, false]);
        assert_eq!(passing("mix&drain"), [false, true]);
        assert!(StateFilter::new("idle,bogus").is_err());
        assert_eq!((draining.words().0, &*draining.complete()), ("drng", "mixed+drain+planned"));
    }
}
