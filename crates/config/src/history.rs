//! What the history keeps, and for how long.

use muster_model::Seconds;

/// `None` keeps a thing for ever.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HistoryConfig {
    pub keep_jobs: Option<Seconds>,
    pub keep_steps: Option<Seconds>,
    pub keep_events: Option<Seconds>,
    pub keep_usage: Option<Seconds>,
    /// `AccountingStoreFlags=job_script`.
    pub store_scripts: bool,
    /// `AccountingStoreFlags=job_env`.
    pub store_environments: bool,
}
