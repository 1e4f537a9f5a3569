//! The cluster that a log is replayed on.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{bail, ensure};
use muster_config::{Config, Finding, InitialState};
use muster_model::{Seconds, Text};

/// Each job in a pool has a bit for every processor.
pub const MOST_PROCESSORS: u32 = 1_000_000;

/// Where findings on the settings are said to be.
const SETTINGS: &str = "--set";

const POOL: &str = "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
    NodeName=pool CPUs=1\nPartitionName=all Nodes=pool Default=YES\n";

#[derive(Clone)]
pub enum Machine {
    /// Processors that are all alike. A job asks only for a number of them.
    Pool(u32),
    /// What this slurm.conf describes.
    Site(PathBuf),
}

pub struct Cluster {
    pub config: Arc<Config>,
    pub is_pool: bool,
    /// As `sacctmgr dump` writes them.
    pub accounts: Option<Text>,
}

impl Cluster {
    /// `settings` are lines of slurm.conf, which override those of the machine.
    pub fn new(machine: &Machine, settings: &[String], accounts: Option<Text>) -> anyhow::Result<Self> {
        for setting in settings {
            ensure!(setting.contains('=') && !setting.contains('\n'), "{setting:?} is not KEY=VALUE");
        }
        let loaded = match machine {
            Machine::Pool(_) => Config::from_text(POOL, &[]),
            Machine::Site(path) => Config::load(path),
        };
        let mut config = match loaded.and_then(|config| config.overridden(SETTINGS, &settings.join("\n"))) {
            Ok(config) => config,
            Err(findings) => bail!("the configuration cannot be used:\n{findings}"),
        };
        if let Machine::Pool(processors) = *machine {
            ensure!(config.nodes.len() == 1, "a pool of processors has no nodes: use --conf");
            let hardware = Arc::make_mut(&mut config.nodes[0].hardware);
            (hardware.cpus, hardware.sockets, hardware.cores_per_socket) = (processors, 1, processors);
        }
        keep_only_scheduling(&mut config);
        if accounts.is_none() {
            do_without_accounts(&mut config);
        }
        Ok(Self { accounts, config: Arc::new(config), is_pool: matches!(machine, Machine::Pool(_)) })
    }

    /// What there is to say of the settings, such as that one has no effect.
    pub fn remarks(&self) -> impl Iterator<Item = &Finding> {
        let is_of_settings = |finding: &&Finding| finding.place.file.ends_with(SETTINGS);
        self.config
            .findings
            .iter()
            .filter(is_of_settings)
            .filter(|it| !it.message.contains("is overridden by"))
    }

    pub fn processors(&self) -> u64 {
        let present = self.config.nodes.iter().filter(|node| node.state != InitialState::Future);
        present.map(|node| u64::from(node.hardware.usable_cpus())).sum()
    }
}

/// A log says nothing of hooks, power, failures, groups or login hosts.
fn keep_only_scheduling(config: &mut Config) {
    let plain = Config::default();
    (config.hooks, config.power, config.job_container) = (plain.hooks, plain.power, plain.job_container);
    // No command is repeated, so a job can be forgotten as soon as it ends.
    (config.upkeep, config.message_timeout) = (plain.upkeep, Seconds(0));
    (config.config_overrides, config.slurmd_timeout) = (true, Seconds(0));
    (config.first_job_id, config.max_job_count, config.min_job_age) = (1, None, Seconds(1));
    (config.requeue_exit, config.requeue_exit_hold) = (plain.requeue_exit, plain.requeue_exit_hold);
    for node in config.nodes.iter_mut().filter(|node| node.state != InitialState::Future) {
        node.state = InitialState::default();
    }
    for partition in &mut config.partitions {
        (partition.allow_groups, partition.alloc_nodes, partition.root_only) = (None, None, false);
        (partition.suspend_time, partition.power_down_on_idle) = (None, false);
    }
}

/// Nobody can be refused for lack of an account. Unless age or usage is weighed, no priority changes with time either.
fn do_without_accounts(config: &mut Config) {
    config.accounting = Default::default();
    if config.priority.weights.age == 0 && config.priority.weights.fair_share == 0 {
        config.priority.calc_period = Seconds(86_400);
    }
}
