//! The state at one moment, for readers on other threads. Taking one copies nothing large.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use imbl::{OrdMap, OrdSet, Vector};
use muster_accounts::{Book, Rights, Usage};
use muster_config::{Config, PartitionConfig, PartitionState};
use muster_model::{
    End, Exit, Hold, Identity, Job, JobId, JobRef, NodeStatus, Outcome, Prospect, Reservation,
    ReservationFlag, Resources, Shared, Text, Time, hostlist,
};
use muster_plan::place::Shape;
use muster_plan::schedule::{self, AllotmentId, Forecast, Outlook, Waiting};
use muster_wire::request::{Estimate, Refusal};

use crate::admission;
use crate::io::Setup;
use crate::pecking::Pecking;
use crate::reason::Reason;
use crate::reservations::Reservations;
use crate::roster::{Member, Roster};
use crate::standings::Standings;
use crate::state::State;

/// Equal requests are one value in memory, so the address of one stands for it.
type ShapeKey = (usize, Text);

pub struct Snapshot {
    pub now: Time,
    pub config: Arc<Config>,
    pub outlook: Outlook,
    pub book: Book,
    pub usage: Usage,
    pub(crate) standings: Standings,
    pub pecking: Arc<Pecking>,
    reservations: Vec<Shared<Reservation>>,
    setup: Setup,
    jobs: OrdMap<JobId, Shared<Job>>,
    members: OrdSet<Member>,
    nodes: Vector<NodeStatus>,
    forecast: Arc<OnceLock<Forecast>>,
    shapes: Mutex<HashMap<ShapeKey, Result<Arc<Shape>, Refusal>>>,
}

/// Lets every snapshot of the same plan in the same second share one forecast.
#[derive(Default)]
pub struct SharedForecast {
    of: Option<(Time, u64)>,
    forecast: Arc<OnceLock<Forecast>>,
}

impl SharedForecast {
    fn for_plan(&mut self, now: Time, outlook: &Outlook) -> Arc<OnceLock<Forecast>> {
        let of = Some((now, outlook.version()));
        if self.of != of {
            *self = Self { of, forecast: Arc::default() };
        }
        self.forecast.clone()
    }
}

impl Snapshot {
    pub(crate) fn of(state: &mut State, now: Time, forecast: &mut SharedForecast) -> Self {
        let outlook = state.planner().outlook();
        Self {
            now,
            config: state.config().clone(),
            forecast: forecast.for_plan(now, &outlook),
            outlook,
            book: state.records().book.clone(),
            usage: state.records().usage.clone(),
            standings: Standings::new(
                state.turnstile().policy().clone(),
                state.turnstile().ranking().clone(),
            ),
            pecking: state.pecking().clone(),
            reservations: state.records().head.reservations.clone(),
            setup: state.setup().clone(),
            jobs: state.records().jobs.clone(),
            members: state.index().members.clone(),
            nodes: state.nodes().clone(),
            shapes: Mutex::default(),
        }
    }

    /// Live and recently finished jobs, by id.
    pub fn jobs(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.jobs.values().map(|job| &**job)
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).map(|job| &**job)
    }

    pub fn record(&self, id: JobId) -> Option<&Shared<Job>> {
        self.jobs.get(&id)
    }

    /// Puts jobs from the history back, for a query about them.
    pub fn remember(&mut self, retired: Vec<Job>) {
        for job in retired {
            if !self.jobs.contains_key(&job.id) {
                self.members.extend(crate::roster::member(&job));
                self.jobs.insert(job.id, job.into());
            }
        }
    }

    /// The records that hold any of the jobs meant. A record of waiting tasks may hold others too.
    pub fn resolve(&self, wanted: &JobRef) -> Vec<&Job> {
        Roster { jobs: &self.jobs, members: &self.members }
            .resolve(wanted)
            .into_iter()
            .map(|job| &**job)
            .collect()
    }

    /// By index in `Config::nodes`.
    pub fn node(&self, index: usize) -> &NodeStatus {
        &self.nodes[index]
    }

    /// In the order of `Config::nodes`.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeStatus> {
        self.nodes.iter()
    }

    pub fn rights(&self, who: &Identity) -> Rights {
        Rights::new(who, &self.setup.admins, self.config.private_data, &self.book)
    }

    pub fn is_in_allowed_groups(&self, who: &Identity, partition: &PartitionConfig) -> bool {
        self.setup.is_in_allowed_groups(who, partition)
    }

    /// The job's request as the first of its partitions that could run it reads it.
    pub fn shape(&self, job: &Job) -> Option<Arc<Shape>> {
        job.spec.partitions.iter().find_map(|partition| self.shape_in(&job.spec.resources, partition).ok())
    }

    /// Why none of its partitions, as they are configured now, could run a job that was accepted earlier.
    pub fn misfit(&self, job: &Job) -> Option<Refusal> {
        let mut verdicts = job.spec.partitions.iter().map(|name| {
            self.time_limit_in(job, name)?;
            self.shape_in(&job.spec.resources, name).map(drop)
        });
        let first = verdicts.next()?.err()?;
        verdicts.all(|verdict| verdict.is_err()).then_some(first)
    }

    /// Start times for the whole queue. The first call for a plan is costly.
    pub fn forecast(&self) -> &Forecast {
        self.forecast.get_or_init(|| self.outlook.forecast(self.now))
    }

    /// When and where a job would start if it were submitted now.
    pub fn estimate(&self, waiting: Waiting, begin: Option<Time>) -> Estimate {
        let (job, machine) = (waiting.job, self.outlook.machine());
        let asked = waiting.choices.first().map(|choice| choice.shape.clone());
        let planned = self.outlook.estimate(self.now, waiting);
        let nodes =
            planned.iter().flat_map(|planned| planned.nodes.iter()).map(|&node| &**machine.node_name(node));
        let partition = planned.as_ref().map(|planned| planned.partition.clone());
        let first_choice = || asked.as_ref().map(|shape| machine.partition(shape.partition()).name.clone());
        Estimate {
            job,
            start: planned.as_ref().map(|planned| planned.start.max(begin.unwrap_or(self.now))),
            partition: partition.or_else(first_choice).unwrap_or_default(),
            nodes: hostlist::compress(nodes).into(),
            cpus: asked.map_or(0, |shape| shape.request_totals().cpus),
        }
    }

    pub fn reason(&self, job: &Job) -> Reason {
        match &job.end {
            Some(end) => ending_reason(end),
            None if job.run.is_some() => Reason::None,
            None => {
                gate_reason(job).or_else(|| self.limit_reason(job)).unwrap_or_else(|| self.queue_reason(job))
            }
        }
    }

    pub fn reservations(&self) -> Reservations<'_> {
        Reservations { all: &self.reservations, book: &self.book, admins: &self.setup.admins }
    }

    /// Whether its partitions could run it, but no reservation that it has to run in could.
    pub fn is_shut_out(&self, job: &Job) -> bool {
        let (machine, allotments) = (self.outlook.machine(), self.outlook.allotments());
        let is_open = |partition: &PartitionConfig| {
            let shape = self.shape_in(&job.spec.resources, &partition.name);
            let holds = |id: AllotmentId| {
                shape.as_ref().is_ok_and(|shape| allotments[id.0 as usize].could_hold(machine, shape))
            };
            self.reservations()
                .open_to(&job.owner, &job.spec, partition)
                .into_iter()
                .any(|own| own.is_none_or(holds))
        };
        self.outlook.waiting(job.id).is_none()
            && !self.partitions(job).any(is_open)
            && self.misfit(job).is_none()
    }

    fn queue_reason(&self, job: &Job) -> Reason {
        match self.outlook.reason(job.id) {
            None if self.is_shut_out(job) => Reason::Reservation,
            Some(schedule::Reason::Resources) => Reason::Resources,
            Some(schedule::Reason::AllotmentClosed) => Reason::Reservation,
            Some(schedule::Reason::Allotted(id)) => Reason::NodesReserved {
                maintenance: self.reservations[id.0 as usize].has(ReservationFlag::Maint),
            },
            Some(schedule::Reason::Priority) => Reason::Priority,
            Some(schedule::Reason::Licenses) => Reason::Licenses,
            Some(schedule::Reason::NodesUnavailable(nodes)) => {
                let names = nodes.iter().map(|node| &**self.outlook.machine().node_name(node));
                Reason::ReqNodeNotAvail(hostlist::compress(names).into())
            }
            Some(schedule::Reason::PartitionDown) => {
                let is_inactive =
                    self.partitions(job).all(|partition| partition.state == PartitionState::Inactive);
                if is_inactive { Reason::PartitionInactive } else { Reason::PartitionDown }
            }
            None => match self.misfit(job) {
                Some(refusal) if *refusal.headline == *admission::TIME_LIMIT_INVALID => {
                    Reason::PartitionTimeLimit
                }
                Some(refusal) if *refusal.headline == *admission::NODE_COUNT_INVALID => {
                    Reason::PartitionNodeLimit
                }
                Some(_) => Reason::PartitionConfig,
                None if self.is_behind_its_like(job) => Reason::Priority,
                None => Reason::JobArrayTaskLimit,
            },
        }
    }

    fn partitions<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a PartitionConfig> {
        job.spec.partitions.iter().filter_map(|name| self.config.partition(name))
    }

    pub(crate) fn shape_in(&self, resources: &Resources, partition: &Text) -> Result<Arc<Shape>, Refusal> {
        let compile = || {
            let machine = self.outlook.machine();
            let id = machine.partition_id(partition).ok_or_else(|| Refusal::new("its partition is gone"))?;
            Shape::new(machine, id, resources).map(Arc::new).map_err(admission::refusal)
        };
        let key = (std::ptr::from_ref(resources).addr(), partition.clone());
        self.shapes.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_insert_with(compile).clone()
    }
}

/// What keeps a pending job from the planner, if anything does.
fn gate_reason(job: &Job) -> Option<Reason> {
    match job.hold {
        Some(Hold::User | Hold::SpecialExit) => Some(Reason::JobHeldUser),
        Some(Hold::Unreserved(_)) => Some(Reason::ReservationDeleted),
        Some(Hold::Admin) => Some(Reason::JobHeldAdmin),
        Some(Hold::Fault(_)) => Some(Reason::LaunchFailed),
        None if is_hopeless(job) => Some(Reason::DependencyNeverSatisfied),
        None if !job.unmet.is_empty() => Some(Reason::Dependency),
        None => job.eligible.is_none().then_some(Reason::BeginTime),
    }
}

/// Whether its dependency can no longer be met.
pub fn is_hopeless(job: &Job) -> bool {
    let mut lost = job.unmet.iter().map(|&(_, prospect)| prospect == Prospect::Never);
    match &job.spec.dependency {
        Some(dependency) if dependency.any => !job.unmet.is_empty() && lost.all(|lost| lost),
        _ => lost.any(|lost| lost),
    }
}

fn ending_reason(end: &End) -> Reason {
    match (end.outcome, end.exit) {
        (Outcome::Failed, _) if end.note.is_some() => Reason::JobLaunchFailure,
        (Outcome::Failed, Exit::Signal(signal)) => Reason::RaisedSignal(signal),
        (Outcome::Failed, Exit::Code(_)) => Reason::NonZeroExitCode,
        (Outcome::Timeout, _) => Reason::TimeLimit,
        (Outcome::Deadline, _) => Reason::DeadLine,
        (Outcome::NodeFail | Outcome::BootFail, _) => Reason::NodeDown,
        (Outcome::OutOfMemory, _) => Reason::OutOfMemory,
        _ => Reason::None,
    }
}
