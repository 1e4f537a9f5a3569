//! Looks after each node when something has happened to it or a time has come, and never over all of them.

use muster_config::{HealthStates, ReturnToService};
use muster_model::{Excuse, Job, Lapse, Lapses, NodeRecord, Seconds, Text, Time};
use muster_wire::link::Order;
use muster_wire::request::Instruction;

use super::register::Newcomer;
use crate::core::{Core, Pace};
use crate::io::Effect;
use crate::timers::Timers;

/// Failures further apart than this have nothing to do with each other.
const STEADY: Seconds = Seconds(2 * 3600);
pub const LONGEST_BACK_OFF: Seconds = Seconds(3600);

/// A node can fall idle while a job that it had is still ending elsewhere, and nothing else would notice.
pub const IDLE_POLL: Seconds = Seconds(30);

#[derive(Default)]
pub struct Upkeep {
    due: Timers<Text>,
    health_checks: Timers<Text>,
    /// A node's settings have changed. Many nodes register at once, and one rebuild serves them all.
    pub is_config_stale: bool,
    pub newcomers: Vec<Newcomer>,
}

impl Upkeep {
    pub fn look_at(&mut self, node: &Text) {
        self.due.set(node, Some(Time::default()));
    }

    pub fn pace(&self, now: Time) -> Pace {
        match self.due.next().into_iter().chain(self.health_checks.next()).min() {
            Some(at) if at <= now => Pace::Busy,
            next => Pace::Idle(next),
        }
    }
}

impl Core {
    pub(crate) fn tend_nodes(&mut self) -> Pace {
        self.admit_newcomers();
        self.refit();
        while let Some(node) = self.upkeep.due.take_due(self.now) {
            let Some(index) = self.state.config().node_index(&node) else { continue };
            let times =
                [self.lift_lapsed(&node), self.tend_reboot(&node, index), self.tend_power(&node, index)];
            times.into_iter().flatten().for_each(|at| self.upkeep.due.set_by(&node, at));
            self.expect_node(&node, self.now);
        }
        while let Some(node) = self.upkeep.health_checks.take_due(self.now) {
            self.check_health(&node);
        }
        self.upkeep.pace(self.now)
    }

    /// The job has let go of its nodes.
    pub(crate) fn tend_nodes_of(&mut self, job: &Job) {
        let saves_power = self.state.config().power.suspend_program.is_some();
        for share in job.run.iter().flat_map(|run| &run.allocation.nodes) {
            if saves_power || self.node_record(&share.node).is_some_and(|record| record.reboot.is_some()) {
                self.upkeep.look_at(&share.node);
            }
        }
    }

    fn lift_lapsed(&mut self, node: &Text) -> Option<Time> {
        let now = self.now;
        self.lift(node, |excuse| excuse.until.is_some_and(|until| until <= now));
        let record = self.node_record(node)?;
        [&record.down, &record.drain].into_iter().flatten().filter_map(|excuse| excuse.until).min()
    }

    /// Takes away whichever of the node's down and drain pass the test.
    pub(crate) fn lift(&mut self, node: &Text, is_over: impl Fn(&Excuse) -> bool) {
        let mut lifted = Vec::new();
        self.change_node(node, |record| {
            lifted
                .extend([&mut record.down, &mut record.drain].map(|it| it.take_if(|excuse| is_over(excuse))));
        });
        for excuse in lifted.into_iter().flatten() {
            self.effect(Effect::Note(format!("node {node} is no longer out for {:?}", excuse.reason)));
        }
    }

    /// `ReturnToService=0` asks that only an admin bring a node back.
    pub(crate) fn may_try_again(&self) -> bool {
        self.state.config().return_to_service != Some(ReturnToService::Never)
    }

    /// How many failures of this kind have led up to now.
    pub(crate) fn recent_lapses(&self, node: &str, kind: Lapse) -> u32 {
        let lapses = self.node_record(node).and_then(|record| record.lapses);
        lapses.filter(|it| it.kind == kind && self.now <= it.last + STEADY).map_or(0, |it| it.count)
    }

    /// Returns the count with this one.
    pub(crate) fn note_lapse(&mut self, node: &Text, kind: Lapse) -> u32 {
        let lapses = Lapses { kind, count: self.recent_lapses(node, kind).saturating_add(1), last: self.now };
        self.change_node(node, |record| record.lapses = Some(lapses));
        lapses.count
    }

    /// Notes a failure, and says when the node is to be tried again: after `first`, then twice as long each time.
    pub(crate) fn back_off(&mut self, node: &Text, kind: Lapse, first: Seconds) -> Option<Time> {
        let factor = 2u32.saturating_pow(self.note_lapse(node, kind) - 1);
        let delay = Seconds(first.0.max(1).saturating_mul(factor)).min(LONGEST_BACK_OFF);
        self.may_try_again().then_some(self.now + delay)
    }

    pub(crate) fn is_idle(&self, index: usize) -> bool {
        self.state.ledger().is_idle(self.state.machine().node_at(index))
    }

    /// All nodes are checked in the same second, so that a parallel job is disturbed once, unless the site says CYCLE.
    pub(crate) fn plan_health_check(&mut self, node: &Text) {
        let config = self.state.config();
        let (upkeep, interval) = (&config.upkeep, i64::from(config.upkeep.health_interval.0));
        let index = config.node_index(node).filter(|_| interval > 0 && !upkeep.health_program.is_empty());
        let next = index.map(|index| {
            let share = interval * index as i64 / config.nodes.len() as i64;
            let offset = if upkeep.health_states.cycle { share } else { 0 };
            Time(self.now.0 + interval - (self.now.0 - offset).rem_euclid(interval))
        });
        self.upkeep.health_checks.set(node, next);
    }

    fn check_health(&mut self, node: &Text) {
        let Some((link, index)) = self.links.ticket(node).zip(self.state.config().node_index(node)) else {
            return;
        };
        let config = self.state.config();
        let used = self.state.ledger().held_on(self.state.machine().node_at(index)).cpus().len();
        let is_full = used >= config.nodes[index].hardware.usable_cpus();
        if is_checked(config.upkeep.health_states, &self.state.nodes()[index].record, used == 0, is_full) {
            self.effect(Effect::Order(link, Order::Instruct(Instruction::CheckHealth)));
        }
        self.plan_health_check(node);
    }
}

fn is_checked(states: HealthStates, record: &NodeRecord, is_idle: bool, is_full: bool) -> bool {
    let HealthStates { any, idle, undrained_idle, mixed, allocated, .. } = states;
    let is_named = match (is_idle, is_full) {
        _ if record.down.is_some() => false,
        (true, _) => idle || (undrained_idle && !record.is_drained()),
        (false, true) => allocated,
        (false, false) => mixed,
    };
    any || is_named || !(idle || undrained_idle || mixed || allocated)
}
