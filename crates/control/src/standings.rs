//! What a snapshot says of priorities and limits. It is worked out only when a reader asks.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use muster_accounts::{
    Candidate, Cap, Direction, Lapse, Meter, Policy, Ranking, Standing, Terms, Tracker, Used,
};
use muster_model::{Job, Text, TimeLimit, TresCounts};
use muster_wire::request::Refusal;

use crate::admission::{self, TimeRules};
use crate::limits::{self, Fitter, Measured};
use crate::reason::Reason;
use crate::snapshot::Snapshot;

pub struct Standings {
    pub policy: Arc<Policy>,
    pub ranking: Arc<Ranking>,
    desk: Mutex<Desk>,
}

struct Desk {
    tracker: Tracker,
    is_counted: bool,
    /// By the addresses of the terms and of the request, and the time limit.
    verdicts: HashMap<(usize, usize, TimeLimit), Verdict>,
}

/// It keeps the terms alive, so that no others get their address.
type Verdict = (Arc<Terms>, Option<Arc<Standing>>);

impl Standings {
    pub fn new(policy: Arc<Policy>, ranking: Arc<Ranking>) -> Self {
        let desk =
            Desk { tracker: Tracker::new(policy.clone()), is_counted: false, verdicts: HashMap::default() };
        Self { policy, ranking, desk: Mutex::new(desk) }
    }

    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Snapshot {
    pub fn policy(&self) -> &Policy {
        &self.standings.policy
    }

    pub fn ranking(&self) -> &Ranking {
        &self.standings.ranking
    }

    pub fn terms(&self, job: &Job, partition: &Text) -> Arc<Terms> {
        self.standings.desk().tracker.terms_of(job, partition)
    }

    /// The id of the association that it is, or would be, charged to.
    pub fn association(&self, job: &Job) -> Option<u32> {
        let waiting = || self.terms(job, job.spec.partitions.first()?).association;
        job.run.as_ref().map_or_else(waiting, |run| run.charge.association)
    }

    /// Zero for a held job. Of one that waits in several partitions, the highest.
    pub fn priority(&self, job: &Job) -> u32 {
        let is_moving = job.active_run().is_some() && self.config.priority.flags.calculate_running;
        let known = match &job.run {
            _ if job.hold.is_some() => Some(0),
            Some(run) if !is_moving => Some(run.charge.priority),
            _ => self.ranking().fixed_priority(job),
        };
        let queued =
            || self.outlook.waiting(job.id).filter(|it| it.choices.len() == job.spec.partitions.len());
        let each = || job.spec.partitions.iter().map(|partition| self.priority_in(job, partition));
        let planned = || queued()?.choices.iter().map(|choice| choice.priority).max();
        known.or_else(planned).or_else(|| each().max()).unwrap_or(1)
    }

    pub fn priority_in(&self, job: &Job, partition: &Text) -> u32 {
        self.as_candidate(job, partition, |candidate| self.ranking().priority(candidate))
    }

    pub fn as_candidate<T>(&self, job: &Job, partition: &Text, work: impl FnOnce(&Candidate<'_>) -> T) -> T {
        let time_limit = self.time_limit_in(job, partition).unwrap_or(TimeLimit::Unlimited);
        work(&Candidate {
            job,
            terms: &self.terms(job, partition),
            time_limit,
            asked: &|| self.asked_in(job, partition),
        })
    }

    /// Slurm's ReqTRES: what it asks of the first of its partitions that could run it.
    pub fn asked(&self, job: &Job) -> TresCounts {
        let shape = self.shape(job);
        shape.map(|shape| limits::asked(self.policy(), &shape, &job.spec.resources)).unwrap_or_default()
    }

    /// The limit that a job runs under or, if it has not started, would in its first partition.
    pub fn time_limit(&self, job: &Job) -> TimeLimit {
        let is_open = self.policy().is_limited && job.run.is_none() && job.spec.time_limit.is_none();
        let capped =
            job.spec.partitions.first().filter(|_| is_open).and_then(|it| self.time_limit_in(job, it).ok());
        capped.unwrap_or_else(|| admission::effective_time(&self.config, job))
    }

    /// The jobs that take up some of a limit, with how much.
    pub fn users_of(&self, cap: &Cap) -> Vec<(&Job, u128)> {
        let share = |job| {
            let run = Job::active_run(job)?;
            let terms = self.terms(job, &run.partition);
            terms.caps.iter().find(|own| own.gauge.is_some() && own.gauge == cap.gauge)?;
            Some((job, cap.taken(run, &run.tres(), terms.usage_factor(), self.usage.settled)))
        };
        self.jobs().filter_map(share).filter(|&(_, taken)| taken > 0).collect()
    }

    /// What running jobs will have used more if they run to their time limits.
    pub fn time_left(&self) -> HashMap<Meter, Used> {
        let mut left: HashMap<Meter, Used> = HashMap::default();
        for (job, run) in self.jobs().filter_map(|job| Some((job, job.active_run()?))) {
            let terms = self.terms(job, &run.partition);
            let seconds = run.end_by().map_or(0, |end| end.since(run.suspended_since.unwrap_or(self.now)).0);
            let used = Used::by(&run.tres(), run.billing(), f64::from(seconds) * terms.usage_factor());
            terms.meters.iter().for_each(|&meter| left.entry(meter).or_default().add(&used, 1.0));
        }
        left
    }

    pub(crate) fn time_limit_in(&self, job: &Job, name: &Text) -> Result<TimeLimit, Refusal> {
        let (partition, terms) = (admission::find_partition(&self.config, name)?, self.terms(job, name));
        let typical = || {
            let (shape, machine) = (self.shape_in(&job.spec.resources, name).ok()?, self.outlook.machine());
            Some(Measured::new(self.policy(), machine, &shape, &job.spec.resources).typical(
                self.policy(),
                machine,
                &shape,
            ))
        };
        admission::time_limit(&job.spec, partition, TimeRules::new(self.policy(), &terms, &job.spec, typical))
    }

    /// Why its account or its limits keep a job from every partition that could run it.
    pub(crate) fn limit_reason(&self, job: &Job) -> Option<Reason> {
        if !self.policy().is_limited && !self.config.accounting.demanded().associations {
            return None;
        }
        let open =
            job.spec.partitions.iter().filter_map(|name| Some((name, self.time_limit_in(job, name).ok()?)));
        let mut reasons =
            open.filter(|(name, _)| self.shape_in(&job.spec.resources, name).is_ok()).map(|(name, time)| {
                match self.terms(job, name).lapse {
                    Some(Lapse::Account) => Some(Reason::InvalidAccount),
                    Some(Lapse::Qos) => Some(Reason::InvalidQOS),
                    None => self.blocker(job, name, time).map(Reason::Limit),
                }
            });
        reasons.next()?.filter(|_| reasons.all(|reason| reason.is_some()))
    }

    /// Whether the jobs like it that are ahead may have taken all the room that its limits have.
    pub(crate) fn is_behind_its_like(&self, job: &Job) -> bool {
        let throttle = self.job(job.family()).and_then(|leader| leader.spec.array.as_ref()?.throttle);
        let has_limits = |partition| self.terms(job, partition).on_starts().next().is_some();
        throttle.is_none() && self.policy().is_limited && job.spec.partitions.iter().any(has_limits)
    }

    fn blocker(&self, job: &Job, partition: &Text, time: TimeLimit) -> Option<Arc<Standing>> {
        let (terms, resources) = (self.terms(job, partition), &job.spec.resources);
        terms.on_starts().next()?;
        let (shape, machine) = (self.shape_in(resources, partition).ok()?, self.outlook.machine());
        let Desk { tracker, is_counted, verdicts } = &mut *self.standings.desk();
        if !std::mem::replace(is_counted, true) {
            let started = self.jobs().filter(|job| job.run.is_some());
            started.for_each(|job| tracker.count(job, self.usage.settled, Direction::In, |_| {}));
        }
        let judge = || {
            let fitter =
                Fitter { tracker, machine, terms: &terms, time, usage: Some(&self.usage), withheld: &|_| 0 };
            let measured = Measured::new(self.policy(), machine, &shape, resources);
            let blocker = fitter.fit(&shape, &measured, None).blocker().cloned();
            (terms.clone(), blocker.or_else(|| fitter.confining(&measured)).map(Arc::new))
        };
        let key = (Arc::as_ptr(&terms).addr(), std::ptr::from_ref(&**resources).addr(), time);
        verdicts.entry(key).or_insert_with(judge).1.clone()
    }

    fn asked_in(&self, job: &Job, partition: &Text) -> TresCounts {
        let shape = self.shape_in(&job.spec.resources, partition);
        shape.map(|shape| limits::asked(self.policy(), &shape, &job.spec.resources)).unwrap_or_default()
    }
}
