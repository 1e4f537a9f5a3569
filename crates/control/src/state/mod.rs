//! The records, and everything that is derived from them. Verbs read it freely and change it by events alone.

mod accounts;
pub mod alarm;
mod blobs;
mod holdings;
mod index;
mod interner;
pub mod nodes;
mod offers;
mod turnstile;

use std::sync::Arc;

use foldhash::HashSet;
use imbl::Vector;
use muster_accounts::Direction;
use muster_config::Config;
use muster_model::{BlobId, Identity, Job, JobId, JobSpec, NodeStatus, Shared, Time};
use muster_plan::place::{Ledger, Machine};
use muster_plan::schedule::{Allotment, Choice, Planner};
use muster_wire::request::{PartitionChange, PartitionVerb, Refusal};
use smallvec::SmallVec;

use self::blobs::Blobs;
pub use self::blobs::blob_id;
use self::index::Index;
pub use self::interner::Interner;
use self::offers::{Entrance, Offers, Sources};
use self::turnstile::Turnstile;
use crate::event::{Event, JobEvent};
use crate::io::{Setup, Write};
use crate::loader::Restored;
use crate::pecking::Pecking;
use crate::records::{Archived, Checkpoint, Dirty, Records};
use crate::reservations::{self, Reservations};
use crate::roster::Roster;
use crate::usher::Usher;

pub struct State {
    /// With the partition settings of the records laid over slurm.conf's.
    setup: Setup,
    given_setup: Setup,
    records: Records,
    dirty: Dirty,
    interner: Interner,
    index: Index,
    blobs: Blobs,
    offers: Offers,
    turnstile: Turnstile,
    pecking: Arc<Pecking>,
    planner: Planner,
    nodes: Vector<NodeStatus>,
    clearing: HashSet<usize>,
    /// A node has changed since reservations were last looked at.
    nodes_changed: bool,
}

fn empty_planner(setup: &Setup, records: &Records) -> Planner {
    let machine = Machine::new(setup.config.clone());
    let allotments = reservations::allotments(&machine, &records.head.reservations);
    Planner::with_allotments(machine.into(), allotments)
}

fn reservations_of<'a>(setup: &'a Setup, records: &'a Records) -> Reservations<'a> {
    Reservations { all: &records.head.reservations, book: &records.book, admins: &setup.admins }
}

impl State {
    pub fn new(given_setup: Setup, restored: Restored) -> Self {
        let Restored { records, dirty, interner } = restored;
        let setup = nodes::in_force(&given_setup, &records);
        let mut state = Self {
            planner: empty_planner(&setup, &records),
            pecking: Pecking::new(&setup.config, &records.book).into(),
            nodes_changed: false,
            nodes: nodes::statuses(&setup.config, &records),
            index: Index::default(),
            blobs: Blobs::default(),
            offers: Offers::default(),
            turnstile: Turnstile::new(setup.config.clone(), &records, None),
            clearing: HashSet::default(),
            setup,
            given_setup,
            records,
            dirty,
            interner,
        };
        state.derive();
        state
    }

    /// Goes over to another configuration. Nodes that are in both keep what they have reported.
    pub fn reconfigure(&mut self, setup: Setup) {
        let old = std::mem::replace(&mut self.setup, nodes::in_force(&setup, &self.records)).config;
        self.given_setup = setup;
        let config = &self.setup.config;
        let reported = std::mem::replace(&mut self.nodes, nodes::statuses(config, &self.records));
        let moved = |index: usize| config.node_index(&old.nodes[index].name);
        for (index, status) in reported.into_iter().enumerate() {
            if let Some(node) = moved(index).map(|index| &mut self.nodes[index]) {
                *node = NodeStatus { record: std::mem::take(&mut node.record), ..status };
            }
        }
        self.clearing = self.clearing.iter().filter_map(|&index| moved(index)).collect();
        self.rederive();
    }

    fn rederive(&mut self) {
        self.planner = empty_planner(&self.setup, &self.records);
        self.pecking = Pecking::new(&self.setup.config, &self.records.book).into();
        self.turnstile =
            Turnstile::new(self.setup.config.clone(), &self.records, Some(self.turnstile.ranking()));
        (self.index, self.blobs, self.offers) = Default::default();
        self.derive();
    }

    /// Fills an empty index and planner from the records.
    fn derive(&mut self) {
        let config = &self.setup.config;
        for job in self.records.jobs.values() {
            self.index.insert(config, job);
            self.blobs.retain(blobs::used_by(job));
            holdings::restore(&mut self.planner, config, &self.pecking, job);
            if index::is_eligible(job) || job.active_run().is_some() {
                self.offers.touch(job.id);
            }
        }
        for partition in &config.partitions {
            self.planner.set_partition_open(&partition.name, partition.state.starts_jobs());
        }
        (0..self.nodes.len()).for_each(|node| self.offer_node(node));
    }

    pub fn apply(&mut self, event: &Event, writes: &mut Vec<Write>) {
        self.count_limits(event, Direction::Out);
        let config = &self.setup.config;
        event
            .jobs()
            .filter_map(|id| self.records.jobs.get(&id))
            .for_each(|job| self.index.remove(config, job));
        self.dirty.note(event, &self.records);
        let archived = self.records.apply(event);
        for job in event.jobs().filter_map(|id| self.records.jobs.get(&id)) {
            self.index.insert(config, job);
            self.offers.touch(job.id);
        }
        if let Some(Archived::Retired(job)) = &archived {
            // The room that it left in its array's throttle may not have been shared out yet.
            self.offers.touch(job.family());
        }
        self.count_limits(event, Direction::In);
        self.count_blobs(event, archived.as_ref(), writes);
        writes.extend(archived.map(Write::Archive));
        self.tell_planner(event);
    }

    fn count_blobs(&mut self, event: &Event, archived: Option<&Archived>, writes: &mut Vec<Write>) {
        if let Some(Archived::Retired(job)) = archived {
            writes.extend(blobs::kept(&self.setup.config, job));
        }
        let mut release = |id| writes.extend(self.blobs.release(id).then_some(Write::DropBlob(id)));
        match (event, archived) {
            (_, Some(Archived::Retired(job))) => blobs::used_by(job).for_each(release),
            (_, Some(Archived::Step(_, finished))) => finished.step.tasks.into_iter().for_each(&mut release),
            (Event::Submitted(job), _) => self.blobs.retain(blobs::used_by(job)),
            (Event::Split { to, .. }, _) => {
                self.blobs.retain(self.records.jobs.get(to).into_iter().flat_map(|job| blobs::used_by(job)));
            }
            (Event::Job(_, JobEvent::StepStarted(step)), _) => self.blobs.retain(step.tasks),
            _ => {}
        }
    }

    fn tell_planner(&mut self, event: &Event) {
        match event {
            Event::Job(id, event) => {
                if let Some(job) = self.records.jobs.get(id) {
                    holdings::follow(&mut self.planner, &self.setup.config, &self.pecking, job, event);
                }
            }
            Event::Node(name, record) => {
                if let Some(node) = self.config().node_index(name) {
                    self.observe_node(node, |status| status.record = muster_model::NodeRecord::clone(record));
                }
            }
            Event::Book(_) => self.adopt_book(),
            Event::Reservation(..) => self.rederive(),
            Event::Partition(name, change) => self.change_partition(name, change),
            _ => {}
        }
    }

    fn change_partition(&mut self, name: &str, change: &PartitionChange) {
        // The verb has tried these settings already.
        let _ = self.setup.change_partition(name, change);
        match (change.verb, &change.settings[..], self.setup.config.partition(name)) {
            (PartitionVerb::Update, [(key, _)], Some(partition)) if key.eq_ignore_ascii_case("State") => {
                self.planner.set_partition_open(name, partition.state.starts_jobs());
            }
            _ => self.rederive(),
        }
    }

    /// Notes what a node's daemon says or does, which is not stored: it says it again after a restart.
    pub fn observe_node(&mut self, node: usize, observe: impl FnOnce(&mut NodeStatus)) {
        observe(&mut self.nodes[node]);
        self.offer_node(node);
    }

    pub fn set_clearing(&mut self, node: usize, clearing: bool) {
        if clearing {
            self.clearing.insert(node)
        } else {
            self.clearing.remove(&node)
        };
        self.offer_node(node);
    }

    fn offer_node(&mut self, node: usize) {
        let config = &self.setup.config;
        let availability = nodes::availability(config, &self.nodes[node], self.clearing.contains(&node));
        self.nodes_changed = true;
        self.planner.set_node(&config.nodes[node].name, availability);
    }

    /// The planner, with its queue brought up to date.
    pub fn planner(&mut self) -> &mut Planner {
        let Self { offers, turnstile, planner, index, .. } = self;
        if turnstile.is_responsive() {
            turnstile.assess(planner, &self.records, &mut offers.stale);
        }
        let usher =
            Usher { reservations: reservations_of(&self.setup, &self.records), pecking: &self.pecking };
        let sources = Sources { roster: Roster { jobs: &self.records.jobs, members: &index.members }, index };
        offers.refresh(&mut Entrance { turnstile, planner, usher }, &sources);
        turnstile.refresh(planner, &self.records.usage);
        &mut self.planner
    }

    /// What [`Usher::choices`] makes of a job's place in a partition.
    pub fn choices(
        &mut self,
        owner: &Identity,
        spec: &JobSpec,
        plain: Choice,
    ) -> Result<SmallVec<[Choice; 1]>, Refusal> {
        let usher =
            Usher { reservations: reservations_of(&self.setup, &self.records), pecking: &self.pecking };
        usher.choices(&mut self.planner, owner, spec, plain)
    }

    pub fn reservations(&self) -> Reservations<'_> {
        reservations_of(&self.setup, &self.records)
    }

    pub fn allotment(&self, name: &str) -> Option<&Allotment> {
        self.planner.allotments().iter().map(|it| &**it).find(|it| *it.name == *name)
    }

    pub fn pecking(&self) -> &Arc<Pecking> {
        &self.pecking
    }

    pub fn take_nodes_changed(&mut self) -> bool {
        std::mem::take(&mut self.nodes_changed)
    }

    /// Takes the earliest alarm if it is due. The job's next event sets its next.
    pub fn take_alarm(&mut self, now: Time) -> Option<JobId> {
        self.index.alarms.first().filter(|&&(at, _)| at <= now)?;
        self.index.alarms.pop_first().map(|(_, id)| id)
    }

    pub fn take_retirement(&mut self, now: Time) -> Option<JobId> {
        self.index.retirements.first().filter(|&&(at, _)| at <= now)?;
        self.index.retirements.pop_first().map(|(_, id)| id)
    }

    pub fn take_checkpoint(&mut self, least_events: usize) -> Option<Checkpoint> {
        (self.dirty.events >= least_events).then(|| self.dirty.checkpoint(&self.records))
    }

    pub fn intern(&mut self, job: &mut Job) {
        self.interner.job(job);
    }

    /// Compares what was kept up event by event with the same built afresh.
    pub fn check(&self) -> Result<(), String> {
        let (mut index, mut blobs) = (Index::default(), Blobs::default());
        for job in self.records.jobs.values() {
            index.insert(self.config(), job);
            blobs.retain(blobs::used_by(job));
        }
        // An array's own record waits for its others without an entry.
        index
            .retirements
            .retain(|entry| self.index.retirements.contains(entry) || !index.arrays.contains_key(&entry.1));
        if index != self.index {
            return Err(format!("the index is {:?}, and should be {index:?}", self.index));
        }
        if blobs != self.blobs {
            return Err(format!("the blob counts are {:?}, and should be {blobs:?}", self.blobs));
        }
        self.check_limits()
    }

    pub fn given_setup(&self) -> &Setup {
        &self.given_setup
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.setup.config
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn roster(&self) -> Roster<'_> {
        Roster { jobs: &self.records.jobs, members: &self.index.members }
    }

    pub fn job(&self, id: JobId) -> Option<&Shared<Job>> {
        self.records.jobs.get(&id)
    }

    pub fn nodes(&self) -> &Vector<NodeStatus> {
        &self.nodes
    }

    pub fn machine(&self) -> &Machine {
        self.planner.machine()
    }

    pub fn ledger(&self) -> &Ledger {
        self.planner.ledger()
    }

    pub fn has_blob(&self, id: BlobId) -> bool {
        self.blobs.contains(id)
    }
}
