//! Lengths of time, and the moments that stand for "already" and "nobody knows when".

use std::ops::Add;

use muster_model::{Seconds, Time, TimeLimit};

/// Before everything. A job that starts at once books from here, and so cannot count on overdue releases.
pub const DAWN: Time = Time(-EPOCH);
/// Where running jobs without a limit end. Jobs are reserved beyond it, but no such start is a forecast.
pub const HORIZON: Time = Time(EPOCH);
pub const NEVER: Time = Time(1 << 62);

/// Some 35,000 years.
const EPOCH: i64 = 1 << 40;

/// How long a job needs its resources to stay free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(i64);

impl Span {
    pub const NONE: Self = Self(0);
    /// Outlasts every reservation, so a job without a limit never fits in front of one.
    const ENDLESS: Self = Self(1 << 61);

    pub fn between(start: Time, end: Time) -> Self {
        Self(end.0 - start.0)
    }

    /// The last start that is over by `end`.
    pub fn before(self, end: Time) -> Time {
        Time(end.0.saturating_sub(self.0))
    }
}

impl From<TimeLimit> for Span {
    fn from(limit: TimeLimit) -> Self {
        limit.finite().map_or(Self::ENDLESS, |span| Self(span.0.max(1).into()))
    }
}

impl From<Span> for TimeLimit {
    fn from(span: Span) -> Self {
        u32::try_from(span.0).map_or(Self::Unlimited, |seconds| Self::Finite(Seconds(seconds)))
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

pub fn just_after(moment: Time) -> Time {
    moment + Seconds(1)
}

pub fn just_before(moment: Time) -> Time {
    Time(moment.0.saturating_sub(1))
}

/// Where a booking ends. One without a limit ends with its epoch, which leaves a place for those behind it.
pub fn booked_end(start: Time, limit: TimeLimit) -> Time {
    match limit {
        TimeLimit::Finite(_) => start + Span::from(limit),
        TimeLimit::Unlimited => Time((start.0.max(0) / EPOCH + 1) * EPOCH),
    }
}

/// Where a holding ends on a timeline.
pub fn held_end(until: Option<Time>) -> Time {
    until.map_or(HORIZON, |until| until.clamp(just_after(DAWN), HORIZON))
}
