//! When jobs start: the queue, reservations, backfill, forecasts, and why a job waits.
//!
//! A [`Planner`] keeps the `situation` that it is told of. A `pass` walks the `queue` for jobs that fit at
//! `present`, and judges each against a `plan` of reservations for those ahead. The plan books them on a `calendar`,
//! where a `search` finds each its earliest start. An [`Outlook`] carries the same plan on to the end of the queue.
//! An `allotment` is booked before any job, and a job that may preempt goes on a `hunt` when it does not fit.

mod allotment;
mod ask;
mod bounds;
mod calendar;
mod explain;
mod exposure;
mod forecast;
mod holes;
mod hunt;
mod indexes;
mod lane;
mod level;
mod occupancy;
mod outlook;
mod pass;
mod plan;
mod planner;
mod pool;
mod present;
mod queue;
mod remedy;
mod room;
mod search;
mod shapes;
mod shortage;
mod situation;
mod span;
mod sweep;
mod tail;
mod terms;
#[cfg(test)]
mod tests;
mod timeline;
mod vacancy;
mod views;
mod walls;

pub use allotment::{Allotment, AllotmentId};
pub use explain::{Ahead, Explanation, Holder, Precedence};
pub use exposure::{Caste, Exposure, Prey, without_cpus};
pub use forecast::{Forecast, Planned};
pub use outlook::{Outlook, Reason};
pub use planner::Planner;
pub use remedy::Remedy;
pub use shapes::ShapeRef;
pub use shortage::{Resource, Shortage};
pub use terms::{Availability, Choice, Holding, Progress, Start, Waiting};
