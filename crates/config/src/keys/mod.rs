//! Every key of every file, with what Muster does about it.
//!
//! To implement a key, take its name out of the row that reports it and give it a row of its own.

pub(crate) mod cluster;
pub(crate) mod companions;
pub(crate) mod history;
pub(crate) mod node;
pub(crate) mod partition;
mod preemption;
mod priority;
mod words;

use crate::Config;

const DROPPED: &str = "Slurm itself has dropped it";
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
        let shown = cluster::KEYS.iter().filter_map(|key| Some((shown_name(key.name()), key.value(self)?)));
        let derived = [("SLURM_CONF", self.path.display().to_string()), ("JobDefaults", self.job_defaults())];
        let mut settings: Vec<_> = shown.chain(derived).collect();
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

    fn job_defaults(&self) -> String {
        let cpus = self.default_cpus_per_gpu.map(|count| format!("DefCpuPerGPU={count}"));
        let memory = self.default_memory_per_gpu.map(|size| format!("DefMemPerGPU={}", size.0));
        crate::value::list(cpus.into_iter().chain(memory))
    }
}

/// Slurm numbers the keys that may repeat.
fn shown_name(key: &'static str) -> &'static str {
    let numbered = ["SlurmctldHost[0]", "Prolog[0]", "Epilog[0]", "PrologSlurmctld[0]", "EpilogSlurmctld[0]"];
    numbered.into_iter().find(|name| name.strip_suffix("[0]") == Some(key)).unwrap_or(key)
}
