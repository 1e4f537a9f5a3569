//! Preemption and advance reservations.

use std::path::PathBuf;

use muster_model::{Seconds, TimeLimit};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PreemptionConfig {
    /// `None` is no preemption.
    pub by: Option<PreemptBy>,
    /// For a partition or QOS that has none of its own.
    pub mode: PreemptMode,
    /// It is only shown: a suspended job always resumes, and none is time-sliced.
    pub gang: bool,
    pub exempt_time: Seconds,
    pub exempt_priority: Option<u32>,
    pub reclaim_licenses: bool,
    pub youngest_first: bool,
    pub send_user_signal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptBy {
    Partition,
    Qos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptMode {
    #[default]
    Off,
    Cancel,
    Requeue,
    Suspend,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReservationConfig {
    /// How long jobs may go on after their reservation has ended.
    pub overrun: TimeLimit,
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    /// Whoever may use a reservation may delete it.
    pub users_delete: bool,
}

impl PreemptionConfig {
    /// The cluster's mode, or a partition's own, as `scontrol` spells it.
    pub fn mode_name(&self, own: Option<PreemptMode>) -> &'static str {
        match (own.unwrap_or(self.mode), self.gang && own.is_none()) {
            (PreemptMode::Off, false) => "OFF",
            (PreemptMode::Off, true) => "GANG",
            (PreemptMode::Cancel, false) => "CANCEL",
            (PreemptMode::Cancel, true) => "GANG,CANCEL",
            (PreemptMode::Requeue, false) => "REQUEUE",
            (PreemptMode::Requeue, true) => "GANG,REQUEUE",
            (PreemptMode::Suspend, false) => "SUSPEND",
            (PreemptMode::Suspend, true) => "GANG,SUSPEND",
        }
    }
}

impl Default for ReservationConfig {
    fn default() -> Self {
        Self { overrun: TimeLimit::Finite(Seconds(0)), prolog: None, epilog: None, users_delete: false }
    }
}
