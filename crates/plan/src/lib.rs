//! Placement, timelines and backfill.

pub mod place;
pub mod schedule;
