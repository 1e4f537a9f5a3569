//! Takes each input in at once, and does the planning that it calls for in slices.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use muster_model::{JobId, Resources, Shared, Time};
use smallvec::SmallVec;

use super::ask::patience;
use super::occupancy::{Occupancy, licenses_of};
use super::outlook::{Findings, Outlook};
use super::pass::{Outcome, Pass, SLICE};
use super::plan::Plan;
use super::queue::places;
use super::shapes::Shapes;
use super::situation::Situation;
use super::span::{DAWN, held_end};
use super::{Availability, Choice, Holding, Progress, ShapeRef, Waiting};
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
    /// When jobs stop waiting for their switches.
    impatient: BTreeSet<(Time, JobId)>,
    version: u64,
    findings: OnceLock<Arc<Findings>>,
}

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
        let situation = Situation::new(machine);
        Self {
            occupancy: Occupancy::of(&situation),
            shapes: Shapes::default(),
            plan: Plan::new(&situation),
            pass: Pass::new(),
            validity: Validity::Current,
            committed: false,
            impatient: BTreeSet::new(),
            version: 0,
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

    /// The shape of a request in a partition, if it could ever run there.
    pub fn admit(&mut self, resources: &Shared<Resources>, partition: &str) -> Result<ShapeRef, Unfit> {
        let machine = &self.situation.machine;
        let partition = machine.partition_id(partition).ok_or_else(|| Unfit {
            headline: "Invalid partition name specified",
            detail: format!("there is no partition {partition:?}"),
        })?;
        self.shapes.intern(machine, partition, resources)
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
        self.impatient.extend(patiences(&self.situation.machine, &waiting).filter(|&(until, _)| until > now));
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
                if !plan.admit(rank, key) {
                    return Validity::Dated;
                }
                pass.admit(situation, occupancy, &choice.shape, rank, key);
            }
        }
        Validity::Current
    }

    pub fn withdraw(&mut self, job: JobId) {
        if let Some(waiting) = self.situation.queue.remove(&self.situation.machine, job) {
            for patience in patiences(&self.situation.machine, &waiting) {
                self.impatient.remove(&patience);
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
        let mut work = 0;
        while work < SLICE {
            self.renew_pass();
            match self.pass.step(&self.situation, &self.occupancy, &mut self.plan) {
                Outcome::Start(start) => return Progress::Start(start),
                Outcome::Worked(done) => work += done,
                Outcome::Shift => self.validity = Validity::Broken,
                Outcome::Finished => {
                    self.committed = false;
                    return Progress::Settled { wake: self.impatient.first().map(|&(until, _)| until) };
                }
            }
        }
        self.committed = true;
        Progress::More
    }

    fn set_clock(&mut self, now: Time) {
        let before = std::mem::replace(&mut self.situation.now, now);
        let mut relented = false;
        while self.impatient.first().is_some_and(|&(until, _)| until <= now) {
            relented = self.impatient.pop_first().is_some();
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
        self.review(&self.nodes_of(job));
        let clear = !self.plan.has_begun() || self.book(job, &holding);
        self.situation.holdings.insert(job, holding);
        self.changed(if clear { Validity::Current } else { Validity::Broken });
    }

    /// Puts a holding on the calendar, unless it is in the way of a reservation.
    fn book(&mut self, job: JobId, holding: &Holding) -> bool {
        let Situation { machine, ledger, .. } = &self.situation;
        let licenses: Vec<_> = licenses_of(machine, holding).collect();
        let (calendar, end) = (&mut self.plan.calendar, held_end(holding.until));
        let clear = calendar.lasts_until(DAWN, ledger.claims_of(job), &licenses) >= end;
        if clear {
            calendar.book((DAWN, end), ledger.claims_of(job), &licenses);
        }
        clear
    }

    pub fn set_end(&mut self, job: JobId, until: Option<Time>) {
        let Some(holding) = self.situation.holdings.get(&job).filter(|holding| holding.until != until) else {
            return;
        };
        let (later, moved) =
            (held_end(until) > held_end(holding.until), Holding { until, ..holding.clone() });
        self.occupancy.remove(&self.situation, job, holding);
        self.occupancy.add(&self.situation, job, &moved);
        self.situation.holdings.insert(job, moved);
        self.review(&self.nodes_of(job));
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
            self.plan.mark(node);
        }
    }

    fn changed(&mut self, validity: Validity) {
        self.validity = self.validity.max(validity);
        self.version += 1;
        self.findings.take();
    }
}

fn patiences<'a>(machine: &'a Machine, waiting: &'a Waiting) -> impl Iterator<Item = (Time, JobId)> + 'a {
    waiting.choices.iter().filter_map(move |choice| Some((patience(machine, waiting, choice)?, waiting.job)))
}
