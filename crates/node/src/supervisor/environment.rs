//! The variables that a step's tasks start with.

use std::ffi::c_char;
use std::ops::Range;

use muster_config::Topology;
use muster_model::StepId;
use muster_model::variables::{self, Variable};

use super::assignment::Assignment;
use crate::host::Host;

/// How `sbatch --oom-kill-step` reaches the script's supervisor and its steps.
pub const OOM_KILL_STEP: &str = "SLURM_OOM_KILL_STEP";

/// `NAME=value` entries in one buffer, which makes a copy for each task cheap.
#[derive(Clone, Default)]
pub struct Environment {
    text: Vec<u8>,
    /// Each is followed by a NUL.
    entries: Vec<Range<usize>>,
}

impl Environment {
    /// From entries that are each ended by a NUL.
    pub fn parse(block: &[u8]) -> Self {
        let mut environment = Self { text: [block, b"\0"].concat(), entries: Vec::new() };
        let mut start = 0;
        for entry in block.split(|&byte| byte == 0) {
            environment.entries.extend(entry.contains(&b'=').then_some(start..start + entry.len()));
            start += entry.len() + 1;
        }
        environment
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.entries.iter().find_map(|entry| value_of(&self.text[entry.clone()], name.as_ref()))
    }

    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.remove(name.as_ref());
        let start = self.text.len();
        [name.as_ref(), b"=", value.as_ref(), b"\0"].iter().for_each(|part| self.text.extend(*part));
        self.entries.push(start..self.text.len() - 1);
    }

    pub fn set_default(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        if self.get(name.as_ref()).is_none() {
            self.set(name, value);
        }
    }

    pub fn set_all(&mut self, variables: Vec<Variable>) {
        variables.into_iter().for_each(|(name, value)| self.set(name, &*value));
    }

    pub fn remove(&mut self, name: impl AsRef<[u8]>) {
        self.entries.retain(|entry| value_of(&self.text[entry.clone()], name.as_ref()).is_none());
    }

    pub fn remove_where(&mut self, unwanted: impl Fn(&[u8]) -> bool) {
        self.entries.retain(|entry| !unwanted(split(&self.text[entry.clone()]).0));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.entries.iter().map(|entry| split(&self.text[entry.clone()]))
    }

    /// For `execve`.
    pub fn pointers(&self) -> impl Iterator<Item = *const c_char> {
        self.entries.iter().map(|entry| self.text[entry.start..].as_ptr().cast())
    }

    /// Adds what is the same for all of the step's tasks on this node.
    pub fn describe(&mut self, assignment: &Assignment<'_>) {
        self.describe_job(assignment);
        self.set_all(variables::node_variables(&assignment.part, assignment.position));
        self.describe_topology(assignment.host);
        self.set("SLURM_CONF", assignment.host.config.path.as_os_str().as_encoded_bytes());
        self.set("SLURM_PRIO_PROCESS", "0");
        self.set_default("TMPDIR", "/tmp");
        // Each task adds its own.
        self.remove("SLURM_TASK_PID");
        match assignment.step() {
            StepId::Batch => {
                self.set("ENVIRONMENT", "BATCH");
                self.set_default(OOM_KILL_STEP, "1");
                self.set("HOSTNAME", assignment.host.node().name.as_str());
            }
            StepId::Numbered(number) => self.describe_step(assignment, number),
            StepId::Interactive | StepId::Extern => {}
        }
    }

    /// Within the same job, what the script has changed stays changed. Nothing of another job's is kept.
    fn describe_job(&mut self, assignment: &Assignment<'_>) {
        let job = assignment.job();
        let same_job = assignment.step() != StepId::Batch
            && self.get("SLURM_JOB_ID") == Some(job.id.to_string().as_bytes());
        if !same_job {
            self.remove_where(variables::describes_a_job);
        }
        for (name, value) in variables::job_variables(job, &assignment.brief.grant.cluster) {
            self.set_default(name, &*value);
        }
    }

    fn describe_step(&mut self, assignment: &Assignment<'_>, number: u32) {
        let (tasks, layout) = (&assignment.tasks, &assignment.brief.step.layout);
        if tasks.resources.memory.is_some() {
            self.remove_where(|name| name.starts_with(b"SLURM_MEM_PER_"));
        }
        self.set_all(variables::request_variables(&tasks.resources));
        self.set_all(variables::step_variables(number, layout));
        if !tasks.preserve_environment {
            self.set_all(variables::step_size_variables(layout));
        }
        self.set("SLURM_UMASK", format!("{:04o}", tasks.inheritance.umask));
        self.set("SLURM_JOB_GROUP", assignment.job().owner.group.as_str());
        if let Some(callback) = &tasks.callback {
            self.set("SLURM_LAUNCH_NODE_IPADDR", callback.host.as_str());
            self.set("SLURM_SRUN_COMM_HOST", callback.host.as_str());
            self.set("SLURM_SRUN_COMM_PORT", callback.port.unwrap_or(0).to_string());
            self.set("SLURM_STEP_LAUNCHER_PORT", callback.port.unwrap_or(0).to_string());
        }
    }

    /// The switches above the node, from the top down, and then the node.
    fn describe_topology(&mut self, host: &Host) {
        let mut above = match &*host.config.topology {
            Topology::Tree(switches) => {
                switches.iter().filter(|switch| switch.nodes.binary_search(&host.index).is_ok()).collect()
            }
            Topology::Flat | Topology::Block(_) => Vec::new(),
        };
        above.sort_by_key(|switch| std::cmp::Reverse(switch.level));
        above.dedup_by_key(|switch| switch.level);
        let names: Vec<&str> = above.iter().map(|switch| &*switch.name).chain([&*host.node().name]).collect();
        self.set("SLURM_TOPOLOGY_ADDR", names.join("."));
        self.set("SLURM_TOPOLOGY_ADDR_PATTERN", "switch.".repeat(above.len()) + "node");
    }
}

fn value_of<'e>(entry: &'e [u8], name: &[u8]) -> Option<&'e [u8]> {
    (entry.get(name.len()) == Some(&b'=') && entry.starts_with(name)).then(|| &entry[name.len() + 1..])
}

fn split(entry: &[u8]) -> (&[u8], &[u8]) {
    let sign = entry.iter().position(|&byte| byte == b'=').unwrap_or(entry.len());
    (&entry[..sign], entry.get(sign + 1..).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_one_value_whatever_was_inherited() {
        let mut environment = Environment::parse(b"A=1\0junk\0AB=x=y\0A=2\0C=\xff");
        environment.set("A", "3");
        environment.set_default("AB", "ignored");
        let all: Vec<_> = environment.iter().collect();
        assert_eq!(all, [(&b"AB"[..], &b"x=y"[..]), (b"C", b"\xff"), (b"A", b"3")]);
    }
}
