//! What the planner is told, and what it answers.

use std::sync::Arc;

use muster_model::{Allocation, JobId, Seconds, Shared, Text, Time, TimeLimit, Uid};
use smallvec::SmallVec;

use super::{AllotmentId, Exposure, Prey, ShapeRef};

/// A job that is free of holds and dependencies.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub job: JobId,
    pub owner: Uid,
    /// Among equal priorities lower goes first, then lower `job`.
    pub order: JobId,
    /// When its wait for `--switches` began.
    pub since: Time,
    /// How many array tasks may start now, each like the others.
    pub copies: u32,
    pub time_min: Option<Seconds>,
    pub deadline: Option<Time>,
    /// One for each of its partitions, the favourite first.
    pub choices: SmallVec<[Choice; 1]>,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub shape: ShapeRef,
    pub time_limit: TimeLimit,
    /// Higher goes first. A partition's PriorityTier comes before it.
    pub priority: u32,
    pub prey: Option<Arc<Prey>>,
    /// Jobs have been preempted for it, so it goes before all others.
    pub has_preempted: bool,
    /// Whether it may be given a binding reservation.
    pub reserves: bool,
}

impl Choice {
    pub fn new(shape: ShapeRef, time_limit: TimeLimit, priority: u32) -> Self {
        Self { shape, time_limit, priority, prey: None, has_preempted: false, reserves: true }
    }
}

/// What a job has, until it is released.
#[derive(Clone, Debug)]
pub struct Holding {
    pub owner: Uid,
    pub partition: Text,
    pub allocation: Shared<Allocation>,
    /// When it is expected to end. Nothing is free before its release, however late that comes.
    pub until: Option<Time>,
    pub started: Time,
    pub allotment: Option<AllotmentId>,
    pub exposure: Exposure,
}

impl Holding {
    /// For a job of no allotment that cannot be preempted.
    pub fn new(owner: Uid, partition: Text, allocation: Shared<Allocation>, started: Time) -> Self {
        Self { owner, partition, allocation, until: None, started, allotment: None, exposure: Exposure::Safe }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Ready,
    Booting,
    /// Powered down. It can be planned on and allocated, after those that are ready or booting.
    Asleep,
    Out,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Before the next slice the caller withdraws the job or enqueues it anew, and holds the allocation unless it
    /// declines the start.
    Start(Start),
    /// A start that can follow once its victims have gone. Before the next slice the caller makes them
    /// [`Exposure::Leaving`] or declines the start.
    Preempt(Start),
    /// The CPUs of a displaced job are its own again. The caller changes its exposure.
    Resume(JobId),
    More,
    /// Nothing starts until an input arrives or the time is `wake`.
    Settled {
        wake: Option<Time>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub job: JobId,
    pub partition: Text,
    pub allocation: Allocation,
    /// Less than was asked for where `--time-min` let the job into a gap.
    pub time_limit: TimeLimit,
    pub allotment: Option<AllotmentId>,
    /// The jobs that have to be suspended for it or, in [`Progress::Preempt`], ended.
    pub victims: Vec<JobId>,
    /// A job that is ahead of it goes on waiting.
    pub backfilled: bool,
}
