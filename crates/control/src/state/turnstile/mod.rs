//! Stands between the jobs that may start and the planner. It gives each its priority, and lets in only as many as
//! their limits have room for, so a job that a limit keeps waiting holds no reservation.
//!
//! Equal jobs under equal terms form a [`Line`], which is judged as one. A line that is short of room waits on that
//! limit's [`Waiters`] and is looked at again only when the limit eases. A limit that tightens is noticed late: when
//! the planner is about to start one of the line's jobs, or has made it a reservation.

mod assessor;
mod line;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use muster_accounts::{Book, Candidate, Direction, GaugeId, Policy, Ranking, Terms, Tracker, Usage};
use muster_config::Config;
use muster_model::{Charge, Job, JobId, JobSpec, Real, Text, Time, TimeLimit, TresCounts};
use muster_plan::schedule::{Choice, Planner, ShapeRef, Start, Waiting};
use muster_wire::request::Refusal;
use smallvec::SmallVec;

use self::assessor::Assessor;
use self::line::{Line, LineKey};
use self::waiters::Waiters;
use crate::admission::{self, TimeRules};
use crate::limits::{self, Fitter, Measured};
use crate::records::Records;
use crate::usher::Usher;

/// What is known of shapes starts afresh at this many.
const MOST_MEASURED: usize = 4096;

pub struct Turnstile {
    pub tracker: Tracker,
    pub assessor: Assessor,
    ranking: Arc<Ranking>,
    /// The book has changed, or the clock was not known, since the ranking was made.
    pub is_dated: bool,
    /// By the address of the shape, which the entry keeps alive.
    measured: HashMap<usize, (ShapeRef, Arc<Measured>)>,
    /// The jobs that have a limit to pass.
    guarded: HashMap<JobId, Guarded>,
    lines: HashMap<LineKey, Line>,
    /// Those under `None` wait for any job to end.
    waiters: HashMap<Option<GaugeId>, Waiters>,
    /// Gauges that have fallen, and those whose waiters have not all been woken since.
    eased: Vec<Option<GaugeId>>,
    thawing: BTreeSet<Option<GaugeId>>,
    /// The jobs that room is saved for.
    claimants: BTreeMap<JobId, Vec<GaugeId>>,
    stale: Vec<LineKey>,
    /// The jobs whose entries in the planner are out of date.
    changed: Vec<JobId>,
    /// Counts the times that a limit may have tightened.
    tightenings: u64,
}

struct Guarded {
    waiting: Waiting,
    /// For each choice, its line if it has limits, and how many copies are let in.
    places: SmallVec<[(Option<LineKey>, u32); 1]>,
}

impl Turnstile {
    pub fn new(config: Arc<Config>, records: &Records, earlier: Option<&Ranking>) -> Self {
        let now = earlier.map_or(records.usage.settled, Ranking::as_of);
        let policy = Arc::new(Policy::new(records.book.clone(), config));
        let mut tracker =
            Tracker::of(policy.clone(), records.jobs.values().map(|job| &**job), records.usage.settled);
        let mut ranking = Ranking::new(policy, &records.usage, now);
        ranking.admit_accruers(earlier, &mut tracker, pending(records));
        earlier.into_iter().for_each(|earlier| ranking.keep_peaks_of(earlier));
        Self {
            tracker,
            assessor: Assessor::at(now),
            ranking: Arc::new(ranking),
            is_dated: true,
            measured: HashMap::default(),
            guarded: HashMap::default(),
            lines: HashMap::default(),
            waiters: HashMap::default(),
            eased: Vec::new(),
            thawing: BTreeSet::new(),
            claimants: BTreeMap::new(),
            stale: Vec::new(),
            changed: Vec::new(),
            tightenings: 0,
        }
    }

    pub fn policy(&self) -> &Arc<Policy> {
        self.tracker.policy()
    }

    pub fn ranking(&self) -> &Arc<Ranking> {
        &self.ranking
    }

    /// False if the book changes the terms of some job. Everything then has to be derived afresh.
    pub fn adopt(&mut self, book: &Book) -> bool {
        self.tracker.adopt(book.clone())
    }

    /// A record is counted out before it changes, and in again after.
    pub fn count(&mut self, job: &Job, settled: Time, direction: Direction) {
        if direction == Direction::In {
            self.tightenings += u64::from(job.run.is_some());
            return self.tracker.count(job, settled, direction, |_| {});
        }
        let (eased, waiters) = (&mut self.eased, &self.waiters);
        let mut ease =
            |gauge| eased.extend(waiters.get(&gauge).is_some_and(Waiters::has_any).then_some(gauge));
        self.tracker.count(job, settled, direction, |gauge| ease(Some(gauge)));
        if job.run.is_some() {
            ease(None);
        }
    }

    /// A job's place in one partition, if the partition and the job's limits could ever let it run there.
    pub fn admit(
        &mut self,
        planner: &mut Planner,
        terms: &Terms,
        spec: &JobSpec,
        partition: &Text,
    ) -> Result<Choice, Refusal> {
        let choice = self.choice(planner, terms, spec, partition)?;
        if terms.on_starts().next().is_none() {
            return Ok(choice);
        }
        let measured = self.measure(planner, &choice.shape);
        let (tracker, machine, time) = (&self.tracker, &**planner.machine(), choice.time_limit);
        let fitter = Fitter { tracker, machine, terms, time, usage: None, withheld: &|_| 0 };
        fitter.fit(&choice.shape, &measured, None).blocker().map_or(Ok(choice), |it| Err(it.refusal()))
    }

    /// Gives the job's choices their priorities.
    pub fn waiting(&mut self, job: &Job, mut choices: SmallVec<[Choice; 1]>) -> Waiting {
        for choice in &mut choices {
            choice.priority = self.priority(job, &choice.shape, choice.time_limit);
        }
        admission::waiting(job, choices)
    }

    /// Takes a job in place of what was known of it. False if none of its partitions would take it now.
    pub fn offer(&mut self, planner: &mut Planner, usher: Usher, job: &Job, copies: u64) -> bool {
        let (mut choices, mut all_terms) = (SmallVec::new(), SmallVec::<[Arc<Terms>; 1]>::new());
        for partition in &job.spec.partitions {
            let terms = self.tracker.terms_of(job, partition);
            if let (None, Ok(mut choice)) = (terms.lapse, self.choice(planner, &terms, &job.spec, partition))
            {
                choice.priority = priority(&self.ranking, job, &terms, &choice.shape, choice.time_limit);
                choice.reserves &= self.ranking.reserves(job, &terms);
                choice.has_preempted = job.has_preempted;
                choices.extend(usher.choices(planner, &job.owner, &job.spec, choice).unwrap_or_default());
                all_terms.resize(choices.len(), terms);
            }
        }
        let waiting =
            Waiting { copies: copies.try_into().unwrap_or(u32::MAX), ..admission::waiting(job, choices) };
        if all_terms.is_empty() {
            self.withdraw(planner, job.id);
            return false;
        }
        self.leave_lines(job.id);
        if all_terms.iter().any(|terms| terms.on_starts().next().is_some()) {
            self.join_lines(planner, waiting, all_terms);
        } else {
            planner.enqueue(waiting);
        }
        true
    }

    pub fn withdraw(&mut self, planner: &mut Planner, job: JobId) {
        self.leave_lines(job);
        planner.withdraw(job);
    }

    /// Brings the planner's queue up to date.
    pub fn refresh(&mut self, planner: &mut Planner, usage: &Usage) {
        self.wake_waiters(usage);
        for position in 0..self.stale.len() {
            self.share_out(planner, usage, self.stale[position], None);
        }
        self.stale.clear();
        self.changed.sort_unstable();
        self.changed.dedup();
        for id in self.changed.drain(..) {
            let Some(guarded) = self.guarded.get(&id) else { continue };
            match guarded.offered(&self.lines) {
                Some(waiting) => planner.enqueue(waiting),
                None => planner.withdraw(id),
            }
        }
    }

    /// To be called when the planner has nothing more to start. True if its queue may have changed.
    pub fn review(&mut self, planner: &Planner, usage: &Usage) -> bool {
        if !self.guarded.is_empty() {
            let places =
                planner.reserved().filter_map(|job| self.guarded.get(&job)).flat_map(|it| &it.places);
            for key in places.filter_map(|&(key, _)| key) {
                let line = self.lines.get_mut(&key).filter(|line| line.judged_at != self.tightenings);
                self.stale.extend(line.and_then(|line| line.spoil(key)));
            }
        }
        self.thaw(usage);
        !self.stale.is_empty()
    }

    /// Works out every priority afresh, and looks at every line again.
    pub fn rerank(&mut self, planner: &mut Planner, records: &Records, now: Time) {
        let mut ranking = Ranking::new(self.policy().clone(), &records.usage, now);
        ranking.assessments = self.ranking.assessments.clone();
        ranking.admit_accruers(Some(&self.ranking), &mut self.tracker, pending(records));
        if ranking.remembers_peaks() {
            self.keep_peaks(planner, records, &mut ranking);
        }
        (self.ranking, self.is_dated) = (Arc::new(ranking), false);
        self.reopen_lines(records);
        self.renew_claims(planner);
        if self.ranking.is_moving() {
            planner.reprioritize(|waiting, choice| {
                let known = self.guarded.get(&waiting.job).and_then(|guarded| guarded.priority_of(choice));
                let job = || records.jobs.get(&waiting.job);
                known.or_else(|| Some(self.priority(job()?, &choice.shape, choice.time_limit))).unwrap_or(1)
            });
        }
    }

    /// What the job is about to be charged to.
    pub fn charge(&mut self, planner: &mut Planner, job: &Job, start: &Start) -> Charge {
        let (terms, policy) = (self.tracker.terms_of(job, &start.partition), self.policy().clone());
        let weighed = policy.config.partition(&start.partition).filter(|it| it.billing_weights.is_some());
        let billing =
            weighed.and_then(|it| policy.billing(it, &TresCounts::of_allocation(&start.allocation)));
        let priority = self.ranking.fixed_priority(job).unwrap_or_else(|| {
            let choice = self.choice(planner, &terms, &job.spec, &start.partition);
            choice.map_or(1, |choice| priority(&self.ranking, job, &terms, &choice.shape, choice.time_limit))
        });
        Charge { association: terms.association, billing: billing.map(Real), priority, resumed: None }
    }

    /// A waiting job's priority in its first partition, before it is brought within bounds.
    pub fn score(&mut self, planner: &mut Planner, job: &Job) -> Option<i64> {
        let partition = job.spec.partitions.first()?;
        let terms = self.tracker.terms_of(job, partition);
        let Choice { shape, time_limit, .. } = self.choice(planner, &terms, &job.spec, partition).ok()?;
        Some(with_candidate(&self.ranking, job, &terms, &shape, time_limit, |it| self.ranking.score(it)))
    }

    fn choice(
        &mut self,
        planner: &mut Planner,
        terms: &Terms,
        spec: &JobSpec,
        partition: &Text,
    ) -> Result<Choice, Refusal> {
        let policy = self.policy().clone();
        let typical = || {
            let shape = planner.admit(&spec.resources, partition).ok()?;
            Some(self.measure(planner, &shape).typical(&policy, planner.machine(), &shape))
        };
        let rules = TimeRules::new(&policy, terms, spec, typical);
        admission::choice(planner, &policy.config, spec, partition, rules)
    }

    fn priority(&mut self, job: &Job, shape: &ShapeRef, time_limit: TimeLimit) -> u32 {
        let config = self.policy().config.clone();
        let terms = self.tracker.terms_of(job, &config.partitions[shape.partition().index()].name);
        priority(&self.ranking, job, &terms, shape, time_limit)
    }

    fn keep_peaks(&mut self, planner: &mut Planner, records: &Records, next: &mut Ranking) {
        for (job, partition) in
            pending(records).flat_map(|job| job.spec.partitions.iter().map(move |it| (job, it)))
        {
            let terms = self.tracker.terms_of(job, partition);
            if let Ok(Choice { shape, time_limit, .. }) = self.choice(planner, &terms, &job.spec, partition) {
                with_candidate(&self.ranking, job, &terms, &shape, time_limit, |it| {
                    next.keep_peak(&self.ranking, it)
                });
            }
        }
    }

    fn measure(&mut self, planner: &Planner, shape: &ShapeRef) -> Arc<Measured> {
        if self.measured.len() >= MOST_MEASURED {
            self.measured.clear();
        }
        let measure = || Measured::new(self.tracker.policy(), planner.machine(), shape, shape.resources());
        self.measured.entry(address(shape)).or_insert_with(|| (shape.clone(), Arc::new(measure()))).1.clone()
    }
}

impl Guarded {
    /// What the planner is to know of it.
    fn offered(&self, lines: &HashMap<LineKey, Line>) -> Option<Waiting> {
        let open = self.waiting.choices.iter().zip(&self.places).filter(|(_, (_, copies))| *copies > 0);
        let copies = open.clone().map(|(_, &(_, copies))| copies).max()?;
        let choices = open.map(|(choice, (key, _))| {
            let narrowed = key.and_then(|key| lines.get(&key)?.narrowed.as_ref());
            Choice { shape: narrowed.unwrap_or(&choice.shape).clone(), ..choice.clone() }
        });
        Some(Waiting { copies, choices: choices.collect(), ..self.waiting.clone() })
    }

    fn priority_of(&self, choice: &Choice) -> Option<u32> {
        let same = |own: &&Choice| own.shape.partition() == choice.shape.partition();
        self.waiting.choices.iter().find(same).map(|own| own.priority)
    }
}

fn priority(ranking: &Ranking, job: &Job, terms: &Terms, shape: &ShapeRef, time_limit: TimeLimit) -> u32 {
    with_candidate(ranking, job, terms, shape, time_limit, |candidate| ranking.priority(candidate))
}

fn with_candidate<T>(
    ranking: &Ranking,
    job: &Job,
    terms: &Terms,
    shape: &ShapeRef,
    time_limit: TimeLimit,
    work: impl FnOnce(&Candidate<'_>) -> T,
) -> T {
    work(&Candidate {
        job,
        terms,
        time_limit,
        asked: &|| limits::asked(ranking.policy(), shape, shape.resources()),
    })
}

fn pending(records: &Records) -> impl Iterator<Item = &Job> {
    records.jobs.values().map(|job| &**job).filter(|job| job.is_pending())
}

/// Equal requests in a partition share one shape.
fn address(shape: &ShapeRef) -> usize {
    std::ptr::from_ref(&**shape).addr()
}
