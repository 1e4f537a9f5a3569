//! The one place where a job's priority is worked out.

use std::sync::Arc;

use foldhash::HashMap;
use muster_config::{PriorityConfig, PriorityType};
use muster_model::{Job, JobId, Seconds, Time, TimeLimit, Tres, TresCounts};
use smallvec::SmallVec;

use crate::responsive::Assessment;
use crate::{Measure, NORMAL, Policy, Terms, Tracker, Usage, shares};

/// Under priority/basic, that of job 1. Each later id has one less, so no stream of newer jobs can pass a job.
const FIRST_PRIORITY: i64 = 0xfffe_ffff;
pub const TOP_PRIORITY: u32 = u32::MAX - 1;
/// The time in which the responsive factor of an overdue job grows by 1.
const AGEING: Seconds = Seconds(7 * 86_400);

/// All that priorities depend on besides the jobs themselves, as of one moment. They stand until the next.
#[derive(Clone)]
pub struct Ranking {
    /// Under priority/responsive, of each job that is free to start. Unlike the rest, they change with every job.
    pub assessments: imbl::OrdMap<JobId, Assessment>,
    policy: Arc<Policy>,
    as_of: Time,
    /// By the id of the association.
    fair_shares: HashMap<u32, f64>,
    /// The highest priorities, which the others are fractions of.
    top_association: u32,
    top_qos: u32,
    top_partition: u16,
    /// Of the jobs under a limit on accruing, those that gain age, and since when.
    accruing: HashMap<JobId, Time>,
    /// Under INCR_ONLY, the most that the factors of a job in a partition have come to.
    peaks: HashMap<(JobId, usize), f64>,
}

/// A job, in one of its partitions.
pub struct Candidate<'a> {
    pub job: &'a Job,
    pub terms: &'a Terms,
    pub time_limit: TimeLimit,
    /// What it asks for. It is not called unless a weight needs it.
    pub asked: &'a dyn Fn() -> TresCounts,
}

/// Each is from 0 to 1, unless a flag says that it is not to be normalised.
#[derive(Clone, Debug, Default)]
pub struct Factors {
    pub age: f64,
    pub association: f64,
    pub fair_share: f64,
    pub job_size: f64,
    pub partition: f64,
    pub qos: f64,
    /// More than 1 for a job that is overdue.
    pub responsive: f64,
    /// One for each item of PriorityWeightTRES.
    pub tres: SmallVec<[f64; 4]>,
}

impl Ranking {
    pub fn new(policy: Arc<Policy>, usage: &Usage, now: Time) -> Self {
        let Policy { book, config, .. } = &*policy;
        let is_weighed =
            config.priority.kind() != PriorityType::Basic && config.priority.weights.fair_share > 0;
        let rows = if is_weighed { shares(book, usage, &config.priority) } else { Vec::new() };
        Self {
            as_of: now,
            assessments: imbl::OrdMap::new(),
            fair_shares: rows.iter().filter_map(|row| Some((row.association.id, row.factor?))).collect(),
            top_association: book.associations.values().filter_map(|it| it.priority).max().unwrap_or(0),
            top_qos: book.qos.values().map(|qos| qos.priority).max().unwrap_or(0),
            top_partition: config.partitions.iter().map(|it| it.priority_job_factor).max().unwrap_or(0),
            accruing: HashMap::default(),
            peaks: HashMap::default(),
            policy,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn as_of(&self) -> Time {
        self.as_of
    }

    /// Whether priorities can differ from one ranking to the next.
    pub fn is_moving(&self) -> bool {
        self.config().kind() != PriorityType::Basic
    }

    pub fn remembers_peaks(&self) -> bool {
        self.is_moving() && self.config().flags.increase_only
    }

    /// Takes over what a job's factors came to in the ranking before, for INCR_ONLY.
    pub fn keep_peak(&mut self, earlier: &Self, candidate: &Candidate<'_>) {
        self.peaks.extend(candidate.place().map(|place| (place, earlier.weighed(candidate))));
    }

    /// The same for every job, as they stand.
    pub fn keep_peaks_of(&mut self, earlier: &Self) {
        if self.remembers_peaks() {
            self.peaks.clone_from(&earlier.peaks);
        }
    }

    /// Shares out the places under limits on accruing. Jobs that had one in the `earlier` ranking keep it.
    pub fn admit_accruers<'a>(
        &mut self,
        earlier: Option<&Self>,
        tracker: &mut Tracker,
        waiting: impl Iterator<Item = &'a Job>,
    ) {
        let book = &self.policy.book;
        let limits =
            book.associations.values().map(|it| &it.limits).chain(book.qos.values().map(|it| &it.limits));
        if !self.is_moving() || !limits.flatten().any(|((limit, _), _)| limit.1 == Measure::Accruing) {
            return;
        }
        let since = |job: &Job| earlier.and_then(|earlier| earlier.accruing.get(&job.id).copied());
        let (old, new): (Vec<&Job>, Vec<&Job>) = waiting.partition(|job| since(job).is_some());
        let mut taken = HashMap::default();
        for job in old.into_iter().chain(new) {
            let Some((partition, eligible)) = job.spec.partitions.first().zip(job.eligible) else { continue };
            let terms = tracker.terms_of(job, partition);
            let caps = terms.caps.iter().filter(|cap| cap.limit.1 == Measure::Accruing);
            if caps.clone().all(|cap| !cap.binds || taken.get(&cap.gauge).copied().unwrap_or(0) < cap.most) {
                caps.for_each(|cap| *taken.entry(cap.gauge).or_insert(0) += job.copies());
                let since = since(job).or(earlier.map(|earlier| earlier.as_of));
                self.accruing.insert(job.id, since.map_or(eligible, |since| since.max(eligible)));
            }
        }
    }

    pub fn priority(&self, candidate: &Candidate<'_>) -> u32 {
        bounded(self.score(candidate))
    }

    /// Its priority, if that follows from the job alone.
    pub fn fixed_priority(&self, job: &Job) -> Option<u32> {
        self.fixed_score(job).map(bounded)
    }

    /// The priority before it is brought within bounds.
    pub fn score(&self, candidate: &Candidate<'_>) -> i64 {
        self.fixed_score(candidate.job)
            .unwrap_or_else(|| adjusted(self.weighed(candidate) as i64, candidate.job))
    }

    fn fixed_score(&self, job: &Job) -> Option<i64> {
        job.spec.priority.map(i64::from).or(match self.config().kind() {
            PriorityType::Basic => Some(adjusted(FIRST_PRIORITY + 1 - i64::from(job.family().0), job)),
            PriorityType::Multifactor | PriorityType::Responsive => None,
        })
    }

    /// A factor whose weight is zero is zero.
    pub fn factors(&self, candidate: &Candidate<'_>) -> Factors {
        let PriorityConfig { weights, flags, .. } = self.config();
        let (terms, partitions) = (candidate.terms, &self.policy.config.partitions);
        let when = |weight: u32, factor: &dyn Fn() -> f64| if weight > 0 { factor() } else { 0.0 };
        let part = |own: u32, top: u32, is_raw: bool| {
            f64::from(own) / f64::from(if is_raw { 1 } else { top.max(1) })
        };
        let own_partition =
            terms.partition.and_then(|at| partitions.get(at)).map_or(0, |it| it.priority_job_factor);
        let own_qos = terms.qos.as_ref().map_or(0, |qos| qos.priority);
        let asked =
            (weights.job_size > 0 || weights.tres.is_some()).then(candidate.asked).unwrap_or_default();
        let tres = weights.tres.iter().flat_map(|weights| &weights.each).map(|(tres, _)| {
            let whole = if flags.raw_tres { 1 } else { self.policy.capacity(terms.partition).get(tres) };
            if whole > 0 { asked.get(tres) as f64 / whole as f64 } else { 0.0 }
        });
        Factors {
            age: when(weights.age, &|| self.age(candidate)),
            association: when(weights.association, &|| {
                part(terms.association_priority, self.top_association, flags.raw_association)
            }),
            fair_share: terms.association.and_then(|id| self.fair_shares.get(&id)).copied().unwrap_or(0.0),
            job_size: when(weights.job_size, &|| self.size(candidate, &asked)),
            partition: when(weights.partition, &|| {
                part(own_partition.into(), self.top_partition.into(), flags.raw_partition)
            }),
            qos: when(weights.qos, &|| part(own_qos, self.top_qos, flags.raw_qos)),
            responsive: self.responsive(candidate.job),
            tres: tres.collect(),
        }
    }

    fn responsive(&self, job: &Job) -> f64 {
        let Some((assessment, since)) = self.assessments.get(&job.id).zip(job.eligible) else { return 0.0 };
        assessment.place.factor(f64::from(self.as_of.since(since).0) / f64::from(AGEING.0))
    }

    /// Whether resources may be kept free for it. Under priority/responsive that is not so for most jobs, since short
    /// ones could not pass them, but it stays so for those that the site has raised above the usual.
    pub fn reserves(&self, job: &Job, terms: &Terms) -> bool {
        let Some(assessment) = self.assessments.get(&job.id) else { return true };
        let Policy { book, config, .. } = &*self.policy;
        let tier = terms.partition.and_then(|at| config.partitions.get(at)).map(|it| it.priority_tier);
        let qos = terms.qos.as_ref().filter(|_| self.config().weights.qos > 0).map(|it| it.priority);
        assessment.place.reserves()
            || job.spec.priority.is_some()
            || adjusted(0, job) > 0
            || config.default_partition().is_some_and(|usual| tier > Some(usual.priority_tier))
            || qos > Some(book.qos.get(NORMAL).map_or(0, |usual| usual.priority))
    }

    fn weighed(&self, candidate: &Candidate<'_>) -> f64 {
        let sum = self.factors(candidate).weighed(self.config()).sum();
        candidate.place().and_then(|place| self.peaks.get(&place)).map_or(sum, |peak| peak.max(sum))
    }

    fn age(&self, Candidate { job, terms, .. }: &Candidate<'_>) -> f64 {
        let since = match self.config().flags.accrue_always {
            true => Some(job.submitted),
            false if terms.binding().any(|cap| cap.limit.1 == Measure::Accruing) => {
                self.accruing.get(&job.id).copied()
            }
            false => job.eligible,
        };
        let waited = since.map_or(0, |since| self.as_of.since(since).0);
        (f64::from(waited) / f64::from(self.config().max_age.0.max(1))).min(1.0)
    }

    /// As in Slurm, a job that names no number of nodes counts as one.
    fn size(&self, candidate: &Candidate<'_>, asked: &TresCounts) -> f64 {
        let (config, cluster) = (self.config(), self.policy.capacity(None));
        let (all_cpus, all_nodes) =
            (cluster.get(&Tres::Cpu).max(1) as f64, cluster.get(&Tres::Node).max(1) as f64);
        let nodes = f64::from(candidate.job.spec.resources.nodes.map_or(1, |range| range.min));
        let cpus = asked.get(&Tres::Cpu) as f64;
        let size = if config.flags.small_relative_to_time {
            let minutes = candidate.time_limit.finite().map_or(u32::MAX, |limit| limit.0.div_ceil(60).max(1));
            cpus.max(nodes * all_cpus / all_nodes) / f64::from(minutes) / all_cpus
        } else {
            f64::midpoint(nodes / all_nodes, cpus / all_cpus)
        };
        (if config.favor_small { 1.0 - size } else { size }).clamp(0.0, 1.0)
    }

    fn config(&self) -> &PriorityConfig {
        &self.policy.config.priority
    }
}

impl Candidate<'_> {
    fn place(&self) -> Option<(JobId, usize)> {
        Some((self.job.id, self.terms.partition?))
    }
}

impl Factors {
    /// Each times its weight.
    pub fn weighed(&self, PriorityConfig { weights, responsive_weight, .. }: &PriorityConfig) -> Self {
        let each = weights.tres.iter().flat_map(|weights| &weights.each);
        Self {
            age: self.age * f64::from(weights.age),
            association: self.association * f64::from(weights.association),
            fair_share: self.fair_share * f64::from(weights.fair_share),
            job_size: self.job_size * f64::from(weights.job_size),
            partition: self.partition * f64::from(weights.partition),
            qos: self.qos * f64::from(weights.qos),
            responsive: self.responsive * f64::from(*responsive_weight),
            tres: self.tres.iter().zip(each).map(|(factor, (_, weight))| factor * weight.0).collect(),
        }
    }

    fn sum(&self) -> f64 {
        let Self { age, association, fair_share, job_size, partition, qos, responsive, tres } = self;
        age + association + fair_share + job_size + partition + qos + responsive + tres.iter().sum::<f64>()
    }
}

fn adjusted(score: i64, job: &Job) -> i64 {
    score.saturating_add(i64::from(job.spec.site_factor.unwrap_or(0)) - i64::from(job.spec.nice))
}

/// Zero is for held jobs.
fn bounded(score: i64) -> u32 {
    score.clamp(1, TOP_PRIORITY.into()) as u32
}
