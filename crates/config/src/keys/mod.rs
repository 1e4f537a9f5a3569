//! Every key of every file, with what Muster does about it.
//!
//! To implement a key, take its name out of the row that reports it and give it a row of its own.

pub(crate) mod cluster;
pub(crate) mod companions;
pub(crate) mod node;
pub(crate) mod partition;
mod words;

use crate::Config;

const DROPPED: &str = "Slurm itself has dropped it";
const ACCOUNTS: &str = "Muster has no accounts, QOS or limits on them yet";
const PRIORITY: &str =
    "Muster has no priority factors or fair-share yet, and takes jobs in order of submission";
const PREEMPTION: &str = "Muster has no preemption yet";
const RESERVATIONS: &str = "Muster has no advance reservations yet";
pub(crate) const SHARED_GPUS: &str = "Muster counts mps and shard, and does not tie them to GPUs";
const AUTHENTICATION: &str =
    "Muster always authenticates, with the cluster key and the kernel's word on who calls";
const PLANNING: &str = "Muster plans the whole queue as things happen, so there is no effort to ration";
const MESSAGING: &str = "it tunes Slurm's own messaging, and Muster keeps one connection to each node";
const HISTORY: &str = "Muster keeps its history itself, under StateSaveLocation, and has no slurmdbd";
pub(crate) const SPANK: &str = "Muster loads no SPANK plugins";

impl Config {
    /// The values in effect, as `scontrol show config` names, orders and spells them.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let name = |name| if name == "SlurmctldHost" { "SlurmctldHost[0]" } else { name };
        let shown = cluster::KEYS.iter().filter_map(|key| Some((name(key.name()), key.value(self)?)));
        let mut settings: Vec<_> = shown.chain([("SLURM_CONF", self.path.display().to_string())]).collect();
        settings.sort_by_cached_key(|(name, _)| name.to_ascii_lowercase());
        settings
    }

    /// The same for cgroup.conf.
    pub fn cgroup_settings(&self) -> Vec<(&'static str, String)> {
        let shown = companions::CGROUP.iter().filter_map(|key| Some((key.name(), key.value(&self.cgroup)?)));
        let mut settings: Vec<_> = shown.collect();
        settings.sort();
        settings
    }
}
