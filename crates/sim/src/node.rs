//! A stand-in for a node: it keeps `slurmd`'s side of the protocol, and its processes are only end times.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_config::{InitialState, NodeConfig};
use muster_control::Ticket;
use muster_model::{
    Exit, Fault, GresShare, IdSet, JobId, MiB, NodeFacts, NodeLoad, Seconds, StepId, StepKey, StepReport,
    Text, Time,
};
use muster_wire::link::{Brief, Order, Registration, Report, Work};

use crate::Finding;

/// What a script or a step does here: it takes this long, then exits with this code.
pub type Program = (u32, u8);

/// A script that exits with this finds the node's prolog failing.
pub const BAD_PROLOG: u8 = 255;

/// The code of RequeueExitHold, which a script gives up after its first tries.
pub const AGAIN: u8 = 3;

/// A process that exits with this outlives SIGKILL for `STUCK_FOR`.
pub const UNKILLABLE: u8 = 254;
const STUCK_FOR: Seconds = Seconds(100);

/// How long a node that the controller has refused waits before it dials again.
const REFUSAL_PAUSE: Seconds = Seconds(200);

pub struct Node {
    pub name: Text,
    pub(crate) is_on: bool,
    /// Whether it comes up when it is started or rebooted.
    pub boots: bool,
    pub has_bad_prolog: bool,
    /// How much less memory it finds than is configured.
    pub lacking: MiB,
    /// It can reach no controller before this.
    pub(crate) silent_until: Time,
    pub(crate) link: Option<Link>,
    facts: NodeFacts,
    /// The line of a dynamic node, and whether its daemon is still to be accepted with it.
    definition: Option<Text>,
    is_new: bool,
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
    is_unkillable: bool,
    has_ended: bool,
}

impl Node {
    pub(crate) fn new(config: &NodeConfig, definition: Option<Text>) -> Self {
        let hardware = &config.hardware;
        let found = |gres: &muster_config::GresConfig| GresShare {
            name: gres.name.clone(),
            kind: gres.kind.clone(),
            count: gres.count,
            devices: IdSet::default(),
        };
        let gres = hardware.gres.iter().map(found).collect();
        Self {
            name: config.name.clone(),
            is_on: config.state != InitialState::Cloud && definition.is_none(),
            boots: true,
            has_bad_prolog: false,
            lacking: MiB(0),
            silent_until: Time::default(),
            link: None,
            facts: NodeFacts {
                cpus: hardware.cpus,
                memory: hardware.real_memory,
                gres,
                ..NodeFacts::default()
            },
            definition,
            is_new: true,
            steps: BTreeMap::new(),
        }
    }

    /// Its processes die, and it remembers nothing.
    pub(crate) fn lose_power(&mut self) {
        self.steps.clear();
        self.facts.incarnation += 1;
        (self.is_on, self.is_new) = (false, true);
    }

    /// Ends its faults, and says whether it has to be started afresh for that.
    pub(crate) fn mend(&mut self) -> bool {
        let needs_start = !self.is_on || self.lacking > MiB(0);
        (self.boots, self.has_bad_prolog, self.lacking, self.is_new) = (true, false, MiB(0), true);
        self.silent_until = Time::default();
        // A half-open connection of a deleted node would never be noticed here.
        self.link.iter_mut().for_each(|link| link.is_closing = true);
        needs_start
    }

    pub(crate) fn dial(&mut self, ticket: Ticket) -> Registration {
        self.link =
            Some(Link { ticket, orders: VecDeque::new(), reports: VecDeque::new(), is_closing: false });
        let steps = self.steps.iter().map(|(key, step)| (*key, step.has_ended.then(|| step.report.clone())));
        Registration {
            node: self.name.clone(),
            facts: NodeFacts { memory: self.facts.memory - self.lacking, ..self.facts.clone() },
            load: NodeLoad::default(),
            steps: steps.collect(),
            definition: self.definition.clone().filter(|_| self.is_new),
        }
    }

    /// Returns the step that the order has started, if any.
    pub(crate) fn obey(
        &mut self,
        order: Order,
        now: Time,
        suspended: &BTreeSet<JobId>,
    ) -> Result<Option<StepKey>, Finding> {
        match order {
            Order::Launch(brief, work) if !self.steps.contains_key(&brief.key()) => {
                return self.launch(&brief, work, now, suspended).map(Some);
            }
            Order::Stop(key, _) | Order::Signal(key, 9, _) => self.kill(key, now),
            Order::Forget(key) if self.steps.remove(&key).is_some_and(|step| !step.has_ended) => {
                return Err(format!("{} was told to forget {key} while it runs", self.name));
            }
            Order::Heard => self.is_new = false,
            Order::Refused(_) => {
                self.silent_until = now + REFUSAL_PAUSE;
                self.link.iter_mut().for_each(|link| link.is_closing = true);
            }
            _ => {}
        }
        Ok(None)
    }

    fn kill(&mut self, key: StepKey, now: Time) {
        let Some(step) = self.steps.get_mut(&key).filter(|step| !step.has_ended) else { return };
        // Some processes take a while to go.
        let gone = now + if step.is_unkillable { STUCK_FOR } else { Seconds(key.job.0 % 3) };
        step.ends = Some(step.ends.map_or(gone, |ends| ends.min(gone)));
        step.report.exit = Exit::Signal(15);
        if let Some(link) = self.link.as_mut().filter(|_| step.is_unkillable) {
            link.reports.push_back(Report::Stuck(key, "Kill task failed".into()));
        }
    }

    fn launch(
        &mut self,
        brief: &Brief,
        work: Work<muster_model::Bytes>,
        now: Time,
        suspended: &BTreeSet<JobId>,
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
            .filter(|(other, step)| (other.job, other.attempt) != (key.job, key.attempt) && !step.has_ended)
            .filter(|(other, _)| !suspended.contains(&other.job) && !suspended.contains(&key.job));
        if let Some((other, _)) = others.find(|(_, step)| !step.cpus.is_disjoint(&cpus)) {
            return Err(format!("{} was sent {key} on CPUs where {other} still runs", self.name));
        }
        let program: Option<Program> = match work {
            Work::Script { script: bytes, .. } | Work::Tasks(bytes) => {
                muster_wire::frame::decode(&bytes).ok()
            }
            Work::Extern => None,
        };
        let code =
            program.map(|(_, code)| code).filter(|&code| code != AGAIN || key.attempt < 2).unwrap_or(0);
        let is_set_up =
            key.step != StepId::Batch || !(self.has_bad_prolog || (code == BAD_PROLOG && key.attempt < 2));
        let fault = (!is_set_up).then(|| Fault::Setup("prolog".into()));
        let report = StepReport { exit: Exit::Code(code), fault, ..StepReport::default() };
        let ends = program.map(|(seconds, _)| now + Seconds(if is_set_up { seconds } else { 0 }));
        self.steps
            .insert(key, Process { cpus, ends, report, is_unkillable: code == UNKILLABLE, has_ended: false });
        Ok(key)
    }

    pub(crate) fn let_time_pass(&mut self, now: Time) {
        for (key, step) in
            self.steps.iter_mut().filter(|(_, step)| !step.has_ended && step.ends.is_some_and(|at| at <= now))
        {
            step.has_ended = true;
            self.link
                .iter_mut()
                .for_each(|link| link.reports.push_back(Report::Ended(*key, step.report.clone())));
        }
    }

    /// When it next does something unasked.
    pub(crate) fn next_move(&self, now: Time) -> Option<Time> {
        let ends = self.steps.values().filter(|step| !step.has_ended).filter_map(|step| step.ends);
        ends.chain((self.silent_until > now).then_some(self.silent_until)).min()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}
