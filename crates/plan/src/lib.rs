//! Placement, timelines and backfill.

pub mod place;
#[allow(clippy::type_complexity)]
pub mod schedule;
