//! A stand-in for a node: it keeps `slurmd`'s side of the protocol, and its processes are only end times.

use std::collections::{BTreeMap, VecDeque};

use muster_control::Ticket;
use muster_model::{
    Exit, Fault, IdSet, NodeFacts, NodeLoad, Seconds, StepId, StepKey, StepReport, Text, Time,
};
use muster_wire::link::{Brief, Order, Registration, Report, Work};

use crate::Finding;

/// What a script or a step does here: it takes this long, then exits with this code.
pub type Program = (u32, u8);

/// A script that exits with this finds the node's prolog failing.
pub const BAD_PROLOG: u8 = 255;

pub struct Node {
    pub name: Text,
    pub is_on: bool,
    pub link: Option<Link>,
    incarnation: u64,
    steps: BTreeMap<StepKey, Process>,
}

/// Messages keep their order, and those under way are lost with the connection.
pub struct Link {
    pub ticket: Ticket,
    pub orders: VecDeque<Order>,
    pub reports: VecDeque<Report>,
    /// The controller has closed it, and the node will notice after the orders above.
    pub is_closing: bool,
}

struct Process {
    /// Empty for a step that keeps no other job from its CPUs.
    cpus: IdSet,
    ends: Option<Time>,
    report: StepReport,
    has_ended: bool,
}

impl Node {
    pub fn new(name: Text, is_on: bool) -> Self {
        Self { name, is_on, link: None, incarnation: 1, steps: BTreeMap::new() }
    }

    /// Its processes die, and it remembers nothing.
    pub fn lose_power(&mut self) {
        self.steps.clear();
        self.incarnation += 1;
        self.is_on = false;
    }

    pub fn dial(&mut self, ticket: Ticket) -> Registration {
        self.link =
            Some(Link { ticket, orders: VecDeque::new(), reports: VecDeque::new(), is_closing: false });
        let steps = self.steps.iter().map(|(key, step)| (*key, step.has_ended.then(|| step.report.clone())));
        let facts = NodeFacts { incarnation: self.incarnation, ..NodeFacts::default() };
        Registration { node: self.name.clone(), facts, load: NodeLoad::default(), steps: steps.collect() }
    }

    /// Returns the step that the order has started, if any.
    pub fn obey(&mut self, order: Order, now: Time) -> Result<Option<StepKey>, Finding> {
        match order {
            Order::Launch(brief, work) if !self.steps.contains_key(&brief.key()) => {
                return self.launch(&brief, work, now).map(Some);
            }
            Order::Stop(key, _) | Order::Signal(key, 9, _) => {
                if let Some(step) = self.steps.get_mut(&key).filter(|step| !step.has_ended) {
                    // Some processes take a while to go.
                    let gone = now + Seconds(key.job.0 % 3);
                    step.ends = Some(step.ends.map_or(gone, |ends| ends.min(gone)));
                    step.report.exit = Exit::Signal(15);
                }
            }
            Order::Forget(key) if self.steps.remove(&key).is_some_and(|step| !step.has_ended) => {
                return Err(format!("{} was told to forget {key} while it runs", self.name));
            }
            _ => {}
        }
        Ok(None)
    }

    fn launch(
        &mut self,
        brief: &Brief,
        work: Work<muster_model::Bytes>,
        now: Time,
    ) -> Result<StepKey, Finding> {
        let key = brief.key();
        let share = brief.grant.job.run.as_ref().and_then(|run| run.allocation.share_of(&self.name));
        let cpus = share
            .ok_or_else(|| format!("{} was sent {key}, which has no share of it", self.name))?
            .cpus
            .clone();
        let mut others = self
            .steps
            .iter()
            .filter(|(other, step)| (other.job, other.attempt) != (key.job, key.attempt) && !step.has_ended);
        if let Some((other, _)) = others.find(|(_, step)| !step.cpus.is_disjoint(&cpus)) {
            return Err(format!("{} was sent {key} on CPUs where {other} still runs", self.name));
        }
        let program: Option<Program> = match work {
            Work::Script { script: bytes, .. } | Work::Tasks(bytes) => {
                muster_wire::frame::decode(&bytes).ok()
            }
            Work::Extern => None,
        };
        let code = program.map_or(0, |(_, code)| code);
        let fault = (code == BAD_PROLOG && key.step == StepId::Batch && key.attempt < 2)
            .then(|| Fault::Setup("prolog".into()));
        let report = StepReport { exit: Exit::Code(code), fault, ..StepReport::default() };
        let ends = program.map(|(seconds, _)| now + Seconds(seconds));
        self.steps.insert(key, Process { cpus, ends, report, has_ended: false });
        Ok(key)
    }

    pub fn let_time_pass(&mut self, now: Time) {
        for (key, step) in
            self.steps.iter_mut().filter(|(_, step)| !step.has_ended && step.ends.is_some_and(|at| at <= now))
        {
            step.has_ended = true;
            self.link
                .iter_mut()
                .for_each(|link| link.reports.push_back(Report::Ended(*key, step.report.clone())));
        }
    }

    pub fn next_end(&self) -> Option<Time> {
        self.steps.values().filter(|step| !step.has_ended).filter_map(|step| step.ends).min()
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}
