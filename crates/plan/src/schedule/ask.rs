//! One question to the timelines: this shape, for this user, for this long.

use muster_model::{Seconds, Time, TimeLimit, Uid};

use super::lane::{Demand, Entry};
use super::room::{NO_ROOM, Room};
use super::span::{NEVER, Span, just_before};
use super::{Choice, Prey, ShapeRef, Waiting};
use crate::place::{Amounts, Machine, NodeId, NodeSet, Placement, Wishes};

#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub shape: &'a ShapeRef,
    pub owner: Uid,
    /// The least time that it will start for.
    pub span: Span,
    pub limit: TimeLimit,
    pub deadline: Time,
    /// While it is set, `--switches` is binding. It is the moment when the job stops waiting for them.
    pub picky_until: Option<Time>,
    pub prey: Option<&'a Prey>,
}

pub fn shortest_span(waiting: &Waiting, choice: &Choice) -> Span {
    let least = waiting.time_min.map_or(TimeLimit::Unlimited, TimeLimit::Finite);
    choice.time_limit.min(least).into()
}

/// When a job gives up on its `--switches`, if it asked for any.
pub fn patience(machine: &Machine, waiting: &Waiting, choice: &Choice) -> Option<Time> {
    let longest = machine.config().max_switch_wait;
    Some(waiting.since + choice.shape.switches()?.wait.map_or(longest, |wait| wait.min(longest)))
}

impl<'a> Ask<'a> {
    pub fn new(machine: &Machine, now: Time, waiting: &Waiting, choice: &'a Choice) -> Self {
        Self {
            shape: &choice.shape,
            owner: waiting.owner,
            span: shortest_span(waiting, choice),
            limit: choice.time_limit,
            deadline: waiting.deadline.unwrap_or(NEVER),
            picky_until: patience(machine, waiting, choice).filter(|&until| until > now),
            prey: choice.prey.as_deref(),
        }
    }

    pub fn of(machine: &Machine, now: Time, entry: &'a Entry) -> Self {
        Self::new(machine, now, &entry.waiting, entry.choice())
    }

    pub fn lenient(&self) -> Self {
        Self { picky_until: None, ..*self }
    }

    pub fn demand(&self) -> Demand {
        Demand { memory: self.shape.memory_asked(), span: self.span }
    }

    /// The last start that meets the deadline and lies within its allotment. A job without any limit is stopped by
    /// the deadline itself.
    pub fn latest_start(&self) -> Time {
        let in_time = match self.span == TimeLimit::Unlimited.into() && self.deadline != NEVER {
            true => just_before(self.deadline),
            false => self.span.before(self.deadline),
        };
        self.shape.allotment().map_or(in_time, |allotment| in_time.min(just_before(allotment.closes())))
    }

    /// When a run that would last until `end` is over, if its allotment ends it sooner.
    pub fn cut(&self, end: Time) -> Time {
        self.shape.allotment().and_then(|allotment| allotment.cutoff).map_or(end, |cutoff| end.min(cutoff))
    }

    /// Its limit cut to the whole minutes in `available`, but never below its minimum.
    pub fn shortened(&self, available: Seconds) -> TimeLimit {
        let whole = TimeLimit::Finite(Seconds::from_minutes(available.0 / 60));
        self.limit.min(whole.max(self.span.into()))
    }

    pub fn wishes(&self) -> Wishes<'static> {
        Wishes { switches: self.picky_until.is_some(), ..Wishes::of(self.owner) }
    }

    pub fn place(
        &self,
        machine: &Machine,
        candidates: &NodeSet,
        free: impl FnMut(NodeId) -> Amounts,
    ) -> Option<Placement> {
        self.shape.place(machine, candidates, free, self.wishes())
    }

    /// The most that a node could add. Unless it is `exact`, only CPUs, GPUs and the least that any node must have
    /// are looked at.
    pub fn room(&self, machine: &Machine, node: NodeId, free: &Amounts, exact: bool) -> Room {
        let (shape, [_, gpus_needed]) = (self.shape, self.shape.room_needed());
        let tasks = match exact {
            true => shape.exact_room(machine, node, free, self.owner),
            false => shape.room(machine, node, free),
        };
        let gpus = if gpus_needed > 0 { machine.gpus_free(node, free) } else { 0 };
        if tasks == 0 || gpus < shape.least_size().gpus { NO_ROOM } else { [tasks, gpus.min(gpus_needed)] }
    }
}
