//! Takes each input in at once, and does the planning that it calls for in slices.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use muster_model::{JobId, Resources, Shared, Time};
use smallvec::SmallVec;

use super::ask::patience;
use super::calendar::Booking;
use super::exposure;
use super::occupancy::{Occupancy, licenses_of};
use super::outlook::{Findings, Outlook};
use super::pass::{Outcome, Pass, SLICE, may_start};
use super::plan::Plan;
use super::queue::places;
use super::shapes::Shapes;
use super::situation::Situation;
use super::span::{DAWN, held_end};
use super::{Allotment, AllotmentId, Availability, Choice, Exposure, Holding, Progress, ShapeRef, Waiting};
use crate::place::{Ledger, Machine, NodeId, Unfit};

pub struct Planner {
    situation: Situation,
    occupancy: Occupancy,
    shapes: Shapes,
    plan: Plan,
    pass: Pass,
    validity: Validity,
    /// The pass has outlasted a slice. It is then seen through, or a stream of inputs could keep it from ending.
    committed: bool,
    /// When jobs stop waiting for their switches or can first be preempted, and when allotments open.
    turns: BTreeSet<(Time, JobId)>,
    /// Jobs that may have been displaced, and on whose nodes something has changed.
    stirred: BTreeSet<JobId>,
    has_displaced: bool,
    version: u64,
    findings: OnceLock<Arc<Findings>>,
}

/// Where the versions of the next planner begin, so that none is mistaken for one of the planner that it replaces.
static PLANNERS: AtomicU64 = AtomicU64::new(0);

/// How far the inputs since the pass began have left it behind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Validity {
    Current,
    /// Its reservations can all be met, but another pass may do better.
    Dated,
    Broken,
}

impl Planner {
    /// All nodes are out until they are set otherwise.
    pub fn new(machine: Arc<Machine>) -> Self {
        Self::with_allotments(machine, Vec::new())
    }

    /// Like the machine, the allotments never change: once the first window of one is over, it takes another planner.
    pub fn with_allotments(machine: Arc<Machine>, allotments: Vec<Allotment>) -> Self {
        let situation = Situation::new(machine, allotments);
        Self {
            occupancy: Occupancy::of(&situation),
            shapes: Shapes::default(),
            plan: Plan::new(&situation),
            pass: Pass::new(),
            validity: Validity::Current,
            committed: false,
            turns: situation.allotments.iter().map(|allotment| (allotment.opens(), JobId(0))).collect(),
            stirred: BTreeSet::new(),
            has_displaced: false,
            version: PLANNERS.fetch_add(1 << 40, Ordering::Relaxed),
            findings: OnceLock::new(),
            situation,
        }
    }

    pub fn machine(&self) -> &Arc<Machine> {
        &self.situation.machine
    }

    pub fn ledger(&self) -> &Ledger {
        &self.situation.ledger
    }

    pub fn allotments(&self) -> &[Arc<Allotment>] {
        &self.situation.allotments
    }

    /// The shape of a request in a partition, if it could ever run there.
    pub fn admit(&mut self, resources: &Shared<Resources>, partition: &str) -> Result<ShapeRef, Unfit> {
        self.admit_within(None, resources, partition)
    }

    /// The same for an insider of an allotment.
    pub fn admit_within(
        &mut self,
        allotment: Option<AllotmentId>,
        resources: &Shared<Resources>,
        partition: &str,
    ) -> Result<ShapeRef, Unfit> {
        let allotment = allotment.map(|id| &self.situation.allotments[id.0 as usize]);
        let machine = &self.situation.machine;
        let partition = machine.partition_id(partition).ok_or_else(|| Unfit {
            headline: "Invalid partition name specified",
            detail: format!("there is no partition {partition:?}"),
        })?;
        self.shapes.intern(machine, partition, allotment, resources)
    }

    /// Adds a job, or replaces what was known of it.
    pub fn enqueue(&mut self, waiting: Waiting) {
        self.withdraw(waiting.job);
        if waiting.copies == 0 {
            return;
        }
        let waiting = Arc::new(waiting);
        self.situation.queue.insert(&self.situation.machine, &waiting);
        let now = self.situation.now;
        self.turns.extend(patiences(&self.situation.machine, &waiting).filter(|&(until, _)| until > now));
        let validity = self.join_pass(&waiting);
        self.changed(validity);
    }

    fn join_pass(&mut self, waiting: &Waiting) -> Validity {
        let Self { situation, occupancy, plan, pass, .. } = self;
        if self.validity != Validity::Current && !self.committed {
            return self.validity;
        }
        for ((rank, key), choice) in places(&situation.machine, waiting).zip(&waiting.choices) {
            if situation.is_open(choice.shape.partition()) {
                if !plan.admit(rank, key, &choice.shape) {
                    return Validity::Dated;
                }
                pass.admit(may_start(situation, occupancy, &choice.shape, choice.prey.as_deref()), rank, key);
            }
        }
        Validity::Current
    }

    pub fn withdraw(&mut self, job: JobId) {
        if let Some(waiting) = self.situation.queue.remove(&self.situation.machine, job) {
            for patience in patiences(&self.situation.machine, &waiting) {
                self.turns.remove(&patience);
            }
            self.changed(if self.plan.copies_of(job) > 0 { Validity::Dated } else { Validity::Current });
        }
    }

    /// Gives every choice of every waiting job a new priority.
    pub fn reprioritize(&mut self, priority: impl FnMut(&Waiting, &Choice) -> u32) {
        self.situation.queue.reprioritize(&self.situation.machine, priority);
        self.changed(Validity::Broken);
    }

    /// The jobs for which something is being kept free, once for each copy. Some may have been withdrawn since.
    pub fn reserved(&self) -> impl Iterator<Item = JobId> + '_ {
        self.plan.binding().iter().map(|reservation| reservation.job)
    }

    /// Does a bounded slice of work.
    pub fn advance(&mut self, now: Time) -> Progress {
        self.set_clock(now);
        if let Some(job) = self.take_resumable() {
            return Progress::Resume(job);
        }
        let mut work = 0;
        while work < SLICE {
            self.renew_pass();
            match self.pass.step(&self.situation, &self.occupancy, &mut self.plan) {
                Outcome::Start(start) => return Progress::Start(start),
                Outcome::Preempt(start) => {
                    self.validity = Validity::Broken;
                    return Progress::Preempt(start);
                }
                Outcome::Worked(done) => work += done,
                Outcome::Shift => self.validity = Validity::Broken,
                Outcome::Finished => {
                    self.committed = false;
                    return Progress::Settled { wake: self.turns.first().map(|&(until, _)| until) };
                }
            }
        }
        self.committed = true;
        Progress::More
    }

    fn take_resumable(&mut self) -> Option<JobId> {
        let situation = &self.situation;
        std::iter::from_fn(|| self.stirred.pop_first()).find(|&job| exposure::may_resume(situation, job))
    }

    fn set_clock(&mut self, now: Time) {
        let before = std::mem::replace(&mut self.situation.now, now);
        let mut relented = false;
        while self.turns.first().is_some_and(|&(until, _)| until <= now) {
            relented = self.turns.pop_first().is_some();
        }
        if relented || now < before || now > before && self.plan.is_overtaken(now) {
            self.changed(Validity::Dated);
        }
    }

    fn renew_pass(&mut self) {
        let due = match self.validity {
            Validity::Current => false,
            Validity::Dated => !self.committed || self.pass.is_finished(),
            Validity::Broken => true,
        };
        if due {
            (self.validity, self.committed) = (Validity::Current, false);
            self.plan.drop_all();
            self.pass.begin(&self.situation, &self.occupancy);
        }
    }

    /// Records what a job has, in place of anything that it had.
    pub fn hold(&mut self, job: JobId, holding: Holding) {
        self.release(job);
        let partition = self.situation.machine.partition_id(&holding.partition);
        self.situation.ledger.hold(job, holding.owner, partition, &holding.allocation);
        self.occupancy.add(&self.situation, job, &holding);
        let clear = !self.plan.has_begun() || self.book(job, &holding);
        self.note(job, holding);
        self.changed(if clear { Validity::Current } else { Validity::Broken });
    }

    fn note(&mut self, job: JobId, holding: Holding) {
        match holding.exposure {
            Exposure::Endable { from, .. } if from > self.situation.now => {
                self.turns.insert((from, JobId(0)));
            }
            Exposure::Displaced { .. } => self.has_displaced = true,
            _ => {}
        }
        self.situation.holdings.insert(job, holding);
        self.review(&self.nodes_of(job));
    }

    /// Puts a holding on the calendar, unless it is in the way of a reservation.
    fn book(&mut self, job: JobId, holding: &Holding) -> bool {
        let Situation { machine, ledger, .. } = &self.situation;
        let licenses: Vec<_> = licenses_of(machine, holding).collect();
        let (views, allotment, end) = (&mut self.plan.views, holding.allotment, held_end(holding.until));
        let clear = views.calendar(allotment).lasts_until(DAWN, ledger.claims_of(job), &licenses) >= end;
        if clear {
            views.book(Booking { time: (DAWN, end), allotment, licenses: &licenses }, ledger.claims_of(job));
        }
        clear
    }

    pub fn set_end(&mut self, job: JobId, until: Option<Time>, exposure: Exposure) {
        let differs = |holding: &&Holding| (holding.until, holding.exposure) != (until, exposure);
        let Some(holding) = self.situation.holdings.get(&job).filter(differs) else { return };
        let (later, moved) =
            (held_end(until) > held_end(holding.until), Holding { until, exposure, ..holding.clone() });
        self.occupancy.remove(&self.situation, job, holding);
        self.occupancy.add(&self.situation, job, &moved);
        self.note(job, moved);
        self.changed(if later { Validity::Broken } else { Validity::Dated });
    }

    pub fn release_node(&mut self, job: JobId, node: &str) {
        let (holding, node) = (self.situation.holdings.get(&job), self.situation.machine.node_id(node));
        if let Some((holding, node)) = holding.zip(node)
            && self.occupancy.remove_from(node, job, holding)
        {
            self.situation.ledger.release_node(job, node);
            self.review(&[node]);
            self.changed(Validity::Dated);
            if self.situation.ledger.nodes_of(job).next().is_none() {
                self.release(job);
            }
        }
    }

    pub fn release(&mut self, job: JobId) {
        if let Some(holding) = self.situation.holdings.remove(&job) {
            let nodes = self.nodes_of(job);
            self.occupancy.remove(&self.situation, job, &holding);
            self.situation.ledger.release(job);
            self.review(&nodes);
            self.changed(Validity::Dated);
        }
    }

    pub fn set_node(&mut self, name: &str, state: Availability) {
        let Some(node) = self.situation.machine.node_id(name) else { return };
        let before = self.situation.nodes.get(node);
        if before != state {
            Arc::make_mut(&mut self.situation.nodes).set(node, state);
            self.review(&[node]);
            self.changed(if [before, state].contains(&Availability::Out) {
                Validity::Broken
            } else {
                Validity::Current
            });
        }
    }

    pub fn set_partition_open(&mut self, name: &str, open: bool) {
        let partition = self.situation.machine.partition_id(name);
        if let Some(partition) = partition.filter(|&partition| self.situation.is_open(partition) != open) {
            self.situation.set_open(partition, open);
            self.changed(Validity::Broken);
        }
    }

    /// A snapshot for readers on other threads.
    pub fn outlook(&self) -> Outlook {
        let kept = (self.validity == Validity::Current).then(|| Arc::clone(self.plan.binding()));
        let findings = Arc::clone(self.findings.get_or_init(Arc::default));
        Outlook::new(self.situation.clone(), kept.unwrap_or_default(), self.version, findings)
    }

    fn nodes_of(&self, job: JobId) -> SmallVec<[NodeId; 4]> {
        self.situation.ledger.nodes_of(job).collect()
    }

    fn review(&mut self, nodes: &[NodeId]) {
        for &node in nodes {
            self.occupancy.vacancy.review(&self.situation, node);
            self.plan.views.mark(node);
            if self.has_displaced {
                self.stirred.extend(self.occupancy.on(node).iter().map(|stay| stay.job));
            }
        }
    }

    fn changed(&mut self, validity: Validity) {
        self.validity = self.validity.max(validity);
        self.version = self.version.wrapping_add(1);
        self.findings.take();
    }
}

fn patiences<'a>(machine: &'a Machine, waiting: &'a Waiting) -> impl Iterator<Item = (Time, JobId)> + 'a {
    waiting.choices.iter().filter_map(move |choice| Some((patience(machine, waiting, choice)?, waiting.job)))
}
