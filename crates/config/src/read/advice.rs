//! Settings that work as written, and will probably hurt.

use std::path::{Path, PathBuf};

use muster_model::{Memory, TimeLimit};

use super::Reader;
use crate::report::{Outcome, Report, warning};
use crate::source::Files;
use crate::table::Written;
use crate::{Config, OverSubscribe, PartitionConfig, SelectUnit};

/// Keys that set the same thing. The second wins.
const RIVALS: [(&str, &str); 6] = [
    ("DefMemPerCPU", "DefMemPerNode"),
    ("MaxMemPerCPU", "MaxMemPerNode"),
    ("PriorityTier", "Priority"),
    ("PriorityJobFactor", "Priority"),
    ("PropagateResourceLimits", "PropagateResourceLimitsExcept"),
    ("ControlAddr", "SlurmctldAddr"),
];

pub(super) fn rival_keys(written: &Written, report: &mut Report) {
    for (loser, winner) in RIVALS {
        if let Some(place) = written.place(loser).filter(|_| written.place(winner).is_some()) {
            report.add(place, warning(format!("{loser} is overridden by {winner}")));
        }
    }
}

pub(super) fn on_default_memory(config: &Config, partition: &PartitionConfig) -> Outcome {
    let shares_nodes =
        config.select.unit != SelectUnit::Linear && partition.oversubscribe != OverSubscribe::Exclusive;
    let sizes = partition.nodes.iter().map(|&node| config.nodes[node].hardware.usable_memory());
    let Some(largest) = sizes.max().filter(|_| partition.select_memory.unwrap_or(config.select.memory))
    else {
        return Ok(());
    };
    match partition.default_memory.or(config.default_memory) {
        None if shares_nodes => {
            Err(warning("with no DefMemPerCPU, a job that names no memory takes all of its nodes' memory"))
        }
        Some(Memory::PerNode(size) | Memory::PerCpu(size)) if size > largest => Err(warning(format!(
            "no node here has the default memory of {size}, so a job that names no memory cannot run"
        ))),
        _ => Ok(()),
    }
}

impl Reader<'_> {
    pub(super) fn advise(&mut self) {
        for (key, harm) in
            self.harms().into_iter().filter_map(|(applies, key, harm)| applies.then_some((key, harm)))
        {
            self.note(key, warning(harm));
        }
        if matches!(self.files, Files::Disk(_)) {
            for (key, program) in self.missing_programs() {
                self.note(key, warning(format!("{} is not on this host", program.display())).about(key));
            }
        }
    }

    /// Whether each applies, the key to point at, and what to say.
    fn harms(&self) -> [(bool, &'static str, &'static str); 9] {
        let config = &self.config;
        let shares_cpus = |partition: &PartitionConfig| {
            matches!(partition.oversubscribe, OverSubscribe::Force(2..) | OverSubscribe::Yes(2..))
        };
        let (power, on_disk) = (&config.power, matches!(self.files, Files::Disk(_)));
        let suspends =
            |partition: &PartitionConfig| matches!(partition.suspend_time, Some(TimeLimit::Finite(_)));
        let saves_power = power.suspend_time.is_some() || config.partitions.iter().any(suspends);
        let is_known = |name: &muster_model::Text| config.partition(name).is_some();
        let state = &config.state_save_location;
        [
            (on_disk && self.written.place("ClusterName").is_none(), "ClusterName", "ClusterName is not set"),
            (
                config.preemption.gang && config.partitions.iter().any(shares_cpus),
                "PreemptMode",
                "PreemptMode=GANG: Muster does not time-slice jobs, so those that share CPUs run side by side",
            ),
            (
                config.preemption.by.is_none() && config.preemption.mode != crate::PreemptMode::Off,
                "PreemptMode",
                "PreemptMode: without a PreemptType, no job is preempted",
            ),
            (config.partitions.is_empty(), "PartitionName", "there is no partition, so no job can run"),
            (
                !config.partitions.is_empty() && config.default_partition().is_none(),
                "PartitionName",
                "no partition has Default=YES, so every job has to name one",
            ),
            (
                state.is_relative()
                    || ["/tmp", "/run", "/var/run", "/dev/shm"].iter().any(|top| state.starts_with(top)),
                "StateSaveLocation",
                "StateSaveLocation: the queue is safe only in an absolute path that outlasts a reboot",
            ),
            (
                config.select.memory
                    && !(config.launch.task_cgroup && config.cgroup.constrain_ram == Some(true)),
                "SelectTypeParameters",
                "memory is scheduled but not enforced, so one job can take another's: set TaskPlugin=task/cgroup, \
                 and ConstrainRAMSpace=yes in cgroup.conf",
            ),
            (
                saves_power && (power.suspend_program.is_none() || power.resume_program.is_none()),
                "SuspendTime",
                "SuspendTime: power saving needs both SuspendProgram and ResumeProgram",
            ),
            (
                !power.excluded_partitions.iter().all(is_known),
                "SuspendExcParts",
                "SuspendExcParts: it names a partition that does not exist",
            ),
        ]
    }

    fn missing_programs(&self) -> Vec<(&'static str, PathBuf)> {
        let (hooks, power) = (&self.config.hooks, &self.config.power);
        let programs: [(&str, &[PathBuf]); 12] = [
            ("Prolog", &hooks.prolog),
            ("Epilog", &hooks.epilog),
            ("PrologSlurmctld", &hooks.prolog_slurmctld),
            ("EpilogSlurmctld", &hooks.epilog_slurmctld),
            ("TaskProlog", hooks.task_prolog.as_slice()),
            ("TaskEpilog", hooks.task_epilog.as_slice()),
            ("SrunProlog", hooks.srun_prolog.as_slice()),
            ("SrunEpilog", hooks.srun_epilog.as_slice()),
            ("MailProg", hooks.mail_program.as_slice()),
            ("SuspendProgram", power.suspend_program.as_slice()),
            ("ResumeProgram", power.resume_program.as_slice()),
            ("ResumeFailProgram", power.resume_fail_program.as_slice()),
        ];
        let exists = |path: &Path| {
            path.exists()
                || self
                    .files
                    .matching(Path::new(""), &path.to_string_lossy())
                    .is_ok_and(|found| !found.is_empty())
        };
        let named =
            programs.into_iter().flat_map(|(key, paths)| paths.iter().map(move |path| (key, path.clone())));
        named.filter(|(_, path)| !exists(path)).collect()
    }
}
