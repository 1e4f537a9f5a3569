//! What priority/responsive has learned from jobs that ended: how long each user's jobs run.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use imbl::OrdMap;
use minicbor::{Decode, Encode};
use muster_model::{JobSpec, Real, Seconds, Shared, Text, Time, TimeLimit, Uid};

/// A shorter run counts as this long, as it does in a bounded slowdown.
const LEAST_RUN: f64 = 10.0;
/// The weight of the latest run in an average.
const LATEST: f64 = 0.2;
/// How much of a prediction comes from the user's jobs, and then from those of the very kind.
const TRUST_IN_USER: f64 = 0.9;
const TRUST_IN_KIND: f64 = 0.8;
/// Any job may fail at once, whatever its limit: this is one in ten.
const FAILING_RATE: f64 = 0.1 / LEAST_RUN;
/// What stands in for the time limit of a job that has none.
const USUAL_LIMIT: Seconds = Seconds(86_400);
/// A user's kinds that are remembered.
const MOST_KINDS: usize = 64;
/// After this long a job counts 1/e as much in its partition's turnover.
const MEMORY: Seconds = Seconds(30 * 86_400);

/// A user's jobs that ask for the same are of one kind. It is a hash, and a version of Muster that hashes otherwise
/// only has to learn the kinds again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Kind(#[n(0)] u64);

/// Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Habits {
    pub users: OrdMap<Uid, Shared<Habit>>,
    pub partitions: Shared<BTreeMap<Text, Turnover>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Habit {
    #[n(0)]
    all: Average,
    /// The latest last.
    #[n(1)]
    kinds: Vec<(Kind, Average)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
struct Average {
    #[n(0)]
    seconds: Real,
    #[n(1)]
    rate: Real,
    #[n(2)]
    runs: u32,
}

/// Fading sums of the work that a partition's jobs did, and of that work times their run times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Turnover {
    #[n(0)]
    work: Real,
    #[n(1)]
    timed_work: Real,
    #[n(2)]
    as_of: Time,
}

/// A job that ran to its end.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Lesson {
    #[n(0)]
    pub user: Uid,
    #[n(1)]
    pub kind: Kind,
    #[n(2)]
    pub ran: Seconds,
    #[n(3)]
    pub partition: Text,
    /// Of its partition.
    #[n(4)]
    pub share: Real,
    #[n(5)]
    pub ended: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prediction {
    /// The expected run time, which is what the job costs those behind it.
    pub seconds: f64,
    /// The expected inverse of the run time, which is what each second of waiting adds to its slowdown.
    pub rate: f64,
}

impl Kind {
    pub fn of(JobSpec { resources, time_limit, partitions, labels, .. }: &JobSpec) -> Self {
        Self(FixedState::default().hash_one((
            &**resources,
            time_limit,
            partitions,
            &labels.account,
            &labels.qos,
        )))
    }
}

impl Habits {
    pub fn learn(&mut self, lesson: &Lesson) {
        let (habit, ran) = (self.users.entry(lesson.user).or_default().make_mut(), f64::from(lesson.ran.0));
        let known = habit.kinds.iter().rposition(|&(kind, _)| kind == lesson.kind);
        let before = known.map(|at| habit.kinds.remove(at).1).unwrap_or_default();
        habit.kinds.drain(..habit.kinds.len().saturating_sub(MOST_KINDS - 1));
        habit.kinds.push((lesson.kind, before.with(ran)));
        habit.all = habit.all.with(ran);

        let turnover = self.partitions.make_mut().entry(lesson.partition.clone()).or_default();
        let kept = (-f64::from(lesson.ended.since(turnover.as_of).0) / f64::from(MEMORY.0)).exp();
        let work = lesson.share.0 * ran;
        *turnover = Turnover {
            work: Real(turnover.work.0 * kept + work),
            timed_work: Real(turnover.timed_work.0 * kept + work * ran),
            as_of: lesson.ended,
        };
    }

    pub fn predict(&self, user: Uid, kind: Kind, limit: TimeLimit) -> Prediction {
        let most = limit.finite().map_or(f64::INFINITY, |limit| f64::from(limit.0).max(LEAST_RUN));
        let usual = if most.is_finite() { most } else { USUAL_LIMIT.0.into() };
        let blind =
            Prediction { seconds: usual / 2.0, rate: (FAILING_RATE + 1.0 / usual).min(1.0 / LEAST_RUN) };
        let Some(habit) = self.users.get(&user) else { return blind };
        let by_user = blind.towards(habit.all, most, TRUST_IN_USER);
        let own = habit.kinds.iter().rfind(|&&(known, _)| known == kind);
        own.map_or(by_user, |&(_, average)| by_user.towards(average, most, TRUST_IN_KIND))
    }

    /// The run time of the job that a busy processor of the partition has lately had, on average. Zero at first.
    pub fn turnover(&self, partition: &str) -> f64 {
        let known = self.partitions.get(partition).filter(|it| it.work.0 > 0.0);
        known.map_or(0.0, |it| it.timed_work.0 / it.work.0)
    }
}

impl Average {
    fn with(self, ran: f64) -> Self {
        let (ran, runs) = (ran.max(LEAST_RUN), self.runs.saturating_add(1));
        let weight = LATEST.max(1.0 / f64::from(runs));
        let moved = |from: Real, to: f64| Real(mixed(from.0, to, weight));
        Self { seconds: moved(self.seconds, ran), rate: moved(self.rate, 1.0 / ran), runs }
    }
}

impl Prediction {
    fn towards(self, average: Average, most: f64, trust: f64) -> Self {
        Self {
            seconds: mixed(self.seconds, average.seconds.0.min(most), trust),
            rate: mixed(self.rate, average.rate.0.max(1.0 / most), trust),
        }
    }
}

fn mixed(from: f64, to: f64, weight: f64) -> f64 {
    from + weight * (to - from)
}
