//! What the planner is told, and what it answers.

use muster_model::{Allocation, JobId, Seconds, Shared, Text, Time, TimeLimit, Uid};
use smallvec::SmallVec;

use super::ShapeRef;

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
}

impl Choice {
    pub fn new(shape: ShapeRef, time_limit: TimeLimit, priority: u32) -> Self {
        Self { shape, time_limit, priority }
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
}
