//! What became of each job of a log.

use muster_model::Seconds;

use crate::log::{Causes, Log, Logged};

pub struct Schedule {
    pub processors: u64,
    /// For each job of the log that ran to its end, all the time from its submission in which it did not run.
    pub waits: Vec<Option<Seconds>>,
    pub left_out: Causes,
}

impl Schedule {
    /// The one that the real machine made, if the log has every job's wait.
    pub fn logged(log: &Log, like: &Self) -> Option<Self> {
        let wait = |(job, replayed): (&Logged, &Option<Seconds>)| {
            replayed.map_or(Some(None), |_| job.wait.map(Some))
        };
        let waits = log.jobs.iter().zip(&like.waits).map(wait).collect::<Option<_>>()?;
        Some(Self { processors: like.processors, waits, left_out: like.left_out.clone() })
    }

    pub fn waits<'a>(&'a self, log: &'a Log) -> impl Iterator<Item = (&'a Logged, Seconds)> + Clone {
        log.jobs.iter().zip(&self.waits).filter_map(|(job, wait)| Some((job, (*wait)?)))
    }
}
