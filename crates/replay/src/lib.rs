//! `muster sim`: replays a log of jobs through the real core, and reports on the schedule.
//!
//! A `log` is read, and a `cluster` is configured. The `driver` plays the users and stand-in `nodes` run the jobs.
//! The schedule is summed up in `figures`, which each `report` shows.

mod accounts;
mod cluster;
mod command;
mod driver;
mod figures;
mod log;
mod nodes;
mod report;
mod schedule;
#[cfg(test)]
mod tests;

pub use command::Sim;
