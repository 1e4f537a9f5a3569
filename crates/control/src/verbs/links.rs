//! The connections of nodes' daemons: sending orders over them, and noticing silence.
//!
//! An order for a node that is not connected is dropped. Whatever still matters is sent when it registers.

use foldhash::{HashMap, HashSet};
use muster_model::{Author, JobId, NodeRecord, Power, Seconds, Step, StepId, StepKey, Text, Time};
use muster_wire::link::{Brief, Order, Report, Work};

use crate::core::{Core, Pace};
use crate::io::{Effect, Ticket};
use crate::timers::Timers;

/// After a restart no job starts until the nodes are back or this has passed, so that the first few to return
/// are not given to small jobs that a wide one was ahead of.
const GATHERING: Seconds = Seconds(3);

pub const NOT_RESPONDING: &str = "Not responding";

#[derive(Default)]
pub struct Links {
    by_node: HashMap<Text, Link>,
    nodes: HashMap<Ticket, Text>,
    /// When each silent node goes down.
    silent: Timers<Text>,
    awaited: HashSet<Text>,
    gathering_ends: Time,
}

struct Link {
    ticket: Ticket,
    last_heard: Time,
    /// Steps that still run there although the controller has written them off.
    strays: HashSet<StepKey>,
}

impl Links {
    pub fn gathering_until(&self, now: Time) -> Option<Time> {
        (!self.awaited.is_empty() && now < self.gathering_ends).then_some(self.gathering_ends)
    }

    pub fn ticket(&self, node: &str) -> Option<Ticket> {
        self.by_node.get(node).map(|link| link.ticket)
    }

    pub fn connected(&self) -> Vec<Text> {
        let mut nodes: Vec<Text> = self.by_node.keys().cloned().collect();
        nodes.sort_unstable();
        nodes
    }

    pub fn open(&mut self, node: &Text, ticket: Ticket, now: Time, strays: HashSet<StepKey>) {
        self.nodes.insert(ticket, node.clone());
        self.by_node.insert(node.clone(), Link { ticket, last_heard: now, strays });
        self.awaited.remove(node);
        self.silent.set(node, None);
    }
}

impl Core {
    /// After a restart, waits a moment for the nodes that were there before it.
    pub(crate) fn gather_nodes(&mut self) {
        self.links.gathering_ends = self.now + GATHERING;
        let names = self.state.config().nodes.iter().map(|node| &node.name).zip(self.state.nodes());
        let known = names.filter(|(_, node)| is_expected(&node.record) && node.record.incarnation.is_some());
        self.links.awaited = known.map(|(name, _)| name.clone()).collect();
    }

    /// Starts the clock on a node that should be connected and is not. The silence may have been the controller's
    /// own, so a node always gets some time to dial again.
    pub(crate) fn expect_node(&mut self, node: &Text, last_heard: Time) {
        let timeout = self.state.config().slurmd_timeout;
        if timeout.0 == 0
            || self.links.ticket(node).is_some()
            || !self.node_record(node).is_some_and(is_expected)
        {
            self.links.silent.set(node, None);
        } else if !self.links.silent.contains(node) {
            let deadline = (last_heard + timeout).max(self.now + Seconds(timeout.0.div_ceil(2)));
            self.links.silent.set(node, Some(deadline + Seconds(1)));
        }
    }

    /// What a dynamic node says after its registration must not overtake that.
    fn admit_if_newcomer(&mut self, ticket: Ticket) {
        if !self.links.nodes.contains_key(&ticket) {
            self.admit_newcomers();
        }
    }

    pub(crate) fn hear(&mut self, ticket: Ticket, report: Report) {
        self.admit_if_newcomer(ticket);
        let Some(node) = self.links.nodes.get(&ticket).cloned() else { return };
        let (Some(link), Some(index)) =
            (self.links.by_node.get_mut(&node), self.state.config().node_index(&node))
        else {
            return;
        };
        link.last_heard = self.now;
        match report {
            Report::Heartbeat(load) => {
                self.state.observe_node(index, |status| status.load = load);
                self.effect(Effect::Order(ticket, Order::Heard));
            }
            Report::Ended(key, report) => {
                if link.strays.remove(&key) && link.strays.is_empty() {
                    self.state.set_clearing(index, false);
                }
                self.step_gone(key, &node);
                self.step_ended(key, &node, report);
                self.effect(Effect::Order(ticket, Order::Forget(key)));
            }
            Report::Ready(key) => self.node_ready(key, &node),
            Report::Stuck(key, cause) => self.step_stuck(key, &node, cause),
        }
    }

    pub(crate) fn disconnect(&mut self, ticket: Ticket) {
        self.upkeep.newcomers.retain(|(waiting, _)| *waiting != ticket);
        let Some((node, link)) =
            self.links.nodes.remove(&ticket).and_then(|node| self.links.by_node.remove_entry(&node))
        else {
            return;
        };
        if let Some(index) = self.state.config().node_index(&node) {
            self.state.observe_node(index, |status| status.responding = false);
            self.expect_node(&node, link.last_heard);
        }
    }

    /// A daemon that is alive dials again at once, and so registers afresh.
    pub(crate) fn close_link(&mut self, node: &str) {
        if let Some(ticket) = self.links.ticket(node) {
            self.effect(Effect::Close(ticket));
            self.disconnect(ticket);
        }
    }

    pub(crate) fn watch_nodes(&mut self) -> Pace {
        while let Some(node) = self.links.silent.take_due(self.now) {
            if self.node_record(&node).is_some_and(is_expected) {
                self.set_down(&node, self.excuse(NOT_RESPONDING, Author::Monitor));
            }
        }
        Pace::Idle(self.links.silent.next())
    }

    /// Sends an order to every node where one of the chosen steps still runs.
    pub(crate) fn order_steps(
        &mut self,
        id: JobId,
        chosen: impl Fn(&Step) -> bool,
        order: impl Fn(StepKey) -> Order,
    ) {
        let Some(job) = self.state.job(id) else { return };
        for step in job.steps().iter().filter(|step| chosen(step)) {
            let links = step.live_on.iter().filter_map(|node| self.links.ticket(node));
            self.batch.effects.extend(links.map(|link| Effect::Order(link, order(job.key(step.id)))));
        }
    }

    /// Sends a step to one link, or else to all its nodes.
    pub(crate) fn send_launch(&mut self, id: JobId, step: StepId, only: Option<Ticket>) {
        let Some((job, step)) = self.state.job(id).and_then(|job| Some((job, job.step(step)?))) else {
            return;
        };
        let work = match (step.tasks, job.payload) {
            (Some(tasks), _) => Work::Tasks(tasks),
            (None, Some(payload)) if step.id == StepId::Batch => {
                Work::Script { script: payload.script, inheritance: payload.inheritance }
            }
            (None, _) => Work::Extern,
        };
        let after_extern = step.id != StepId::Extern && job.step(StepId::Extern).is_some();
        let brief =
            muster_model::Shared::new(Brief { grant: self.grant_of(job), step: step.clone(), after_extern });
        let all = step.live_on.iter().filter_map(|node| self.links.ticket(node));
        let links = all.filter(|link| only.is_none_or(|only| only == *link));
        self.batch.effects.extend(links.map(|link| Effect::Launch(link, brief.clone(), work.clone())));
    }
}

/// Whether its daemon should be connected.
fn is_expected(record: &NodeRecord) -> bool {
    record.power == Power::On && record.down.is_none() && !record.future && record.reboot_issued().is_none()
}
