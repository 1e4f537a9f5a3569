//! What the daemon measures of its own work, for `sdiag`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use muster_control::Snapshot;
use muster_model::{Identity, Text, Time, Uid};
use muster_wire::query::Query;
use muster_wire::request::{JobAction, JobTally, Request, Statistics, Timing};

/// Slurm's name and number for a kind of request, which exporters use as labels.
pub type Kind = (&'static str, u32);

pub struct Meters(Mutex<Readings>);

#[derive(Default)]
pub struct Readings {
    pub planning: Timing,
    pub commits: Timing,
    since: Time,
    by_kind: BTreeMap<Kind, Timing>,
    by_user: BTreeMap<Uid, (Text, Timing)>,
}

impl Meters {
    pub fn new(since: Time) -> Self {
        Self(Mutex::new(Readings { since, ..Readings::default() }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_request(&self, kind: Kind, caller: &Identity, arrived: Instant) {
        let (took, mut readings) = (arrived.elapsed(), self.lock());
        readings.by_kind.entry(kind).or_default().add(took);
        readings
            .by_user
            .entry(caller.uid)
            .or_insert_with(|| (caller.user.clone(), Timing::default()))
            .1
            .add(took);
    }

    pub fn reset(&self, since: Time) {
        *self.lock() = Readings { since, ..Readings::default() };
    }

    /// Where the users or their jobs are private, only admins see who else makes requests.
    pub fn read(&self, snapshot: &Snapshot, asker: &Identity, jobs: JobTally) -> Statistics {
        let count = |test: fn(&&muster_model::Job) -> bool| {
            snapshot.jobs().filter(test).map(|job| job.copies()).sum()
        };
        let (pending, running) = (count(|job| job.is_pending()), count(|job| job.active_run().is_some()));
        let private = snapshot.config.private_data;
        let sees_all = snapshot.rights(asker).is_operator() || !(private.users || private.jobs);
        let readings = self.lock();
        let users = readings.by_user.iter().filter(|&(&uid, _)| sees_all || uid == asker.uid);
        Statistics {
            now: snapshot.now,
            since: readings.since,
            jobs,
            pending,
            running,
            open_requests: 0,
            planning: readings.planning,
            commits: readings.commits,
            by_kind: readings
                .by_kind
                .iter()
                .map(|(&(name, id), &timing)| (name.into(), id, timing))
                .collect(),
            by_user: users.map(|(&uid, (name, timing))| (name.clone(), uid, *timing)).collect(),
        }
    }
}

pub fn kind(request: &Request) -> Kind {
    match request {
        Request::Ping => ("REQUEST_PING", 1008),
        Request::Submit(job) if job.script.is_some() => ("REQUEST_SUBMIT_BATCH_JOB", 4003),
        Request::Submit(_) => ("REQUEST_RESOURCE_ALLOCATION", 4001),
        Request::Estimate(_) => ("REQUEST_JOB_WILL_RUN", 4012),
        Request::Allocation(_) => ("REQUEST_JOB_ALLOCATION_INFO", 4014),
        Request::Finish(..) => ("REQUEST_COMPLETE_JOB_ALLOCATION", 5017),
        Request::StartStep(_) => ("REQUEST_JOB_STEP_CREATE", 5001),
        Request::Cancel(_) => ("REQUEST_KILL_JOB", 5032),
        Request::ChangeJobs(_, action) => match **action {
            JobAction::Requeue { .. } => ("REQUEST_JOB_REQUEUE", 5023),
            JobAction::Suspend | JobAction::Resume => ("REQUEST_SUSPEND", 5014),
            _ => ("REQUEST_UPDATE_JOB", 3001),
        },
        Request::ChangeNodes(..) => ("REQUEST_UPDATE_NODE", 3002),
        Request::ChangePartition(..) => ("REQUEST_UPDATE_PARTITION", 3005),
        Request::ChangeReservation(_) => ("REQUEST_UPDATE_RESERVATION", 3009),
        Request::Reconfigure => ("REQUEST_RECONFIGURE", 1003),
        Request::Statistics { .. } => ("REQUEST_STATS_INFO", 2035),
        Request::Query(query) => match **query {
            Query::Jobs(..) => ("REQUEST_JOB_INFO", 2003),
            Query::Steps(..) => ("REQUEST_JOB_STEP_INFO", 2005),
            Query::Nodes(..) => ("REQUEST_NODE_INFO", 2007),
            Query::Groups(..) | Query::Partitions(..) => ("REQUEST_PARTITION_INFO", 2009),
            Query::Licenses(..) => ("REQUEST_LICENSE_INFO", 1021),
            Query::Reservations(..) => ("REQUEST_RESERVATION_INFO", 2024),
            Query::Config => ("REQUEST_BUILD_INFO", 2001),
            _ => ("OTHER_QUERY", 0),
        },
        Request::Attend(_) | Request::Await(_) | Request::AwaitStep(..) => WAIT,
        _ => ("OTHER_REQUEST", 0),
    }
}

/// Its reply comes when a job is ready or has ended, so its time says nothing of the controller.
pub const WAIT: Kind = ("WAIT", 0);
