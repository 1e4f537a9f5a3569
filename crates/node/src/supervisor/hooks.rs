//! Prolog and Epilog, which the supervisor of a job's extern step runs on each of the job's nodes.

#![expect(unsafe_code, reason = "calls between fork and exec")]

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use muster_model::hook::hook_variables;
use muster_model::{Exit, Fault, Job, Seconds};
use nix::sys::signal::SigSet;

use super::assignment::Assignment;
use super::node_fault;
use super::running::Supervisor;
use crate::binding::gpus;
use crate::cpus::show_list;
use crate::isolation::cgroups::Group;

impl Supervisor<'_> {
    /// The job's other steps wait for this.
    pub fn prepare_node(&mut self) -> Result<(), Fault> {
        let Assignment { host, brief, .. } = self.assignment;
        let (hooks, job) = (&host.config.hooks, self.assignment.job());
        // A daemon that a hook starts is the site's, and neither waited for nor killed.
        nix::sys::prctl::set_child_subreaper(false).map_err(node_fault)?;
        let made =
            host.isolation.private_dirs.iter().try_for_each(|it| it.make(brief.key(), &job.owner).map(drop));
        made.map_err(node_fault)?;
        let ran = run(self.assignment, job, "prolog_slurmd", &hooks.prolog, hooks.prolog_timeout);
        ran.context("Prolog error").map_err(node_fault)?;
        self.daemon.announce_ready();
        Ok(())
    }

    /// Once the job's other steps are gone. It also follows a failed Prolog, which may have done half its work.
    pub fn clear_node(&mut self) {
        let Assignment { host, brief, entrance, .. } = self.assignment;
        let (hooks, job) = (&host.config.hooks, self.ended_job.as_ref().unwrap_or(self.assignment.job()));
        let results = [
            run(self.assignment, job, "epilog_slurmd", &hooks.epilog, hooks.epilog_timeout)
                .context("Epilog error"),
            entrance.group().map_or(Ok(()), Group::empty).context("Kill task failed"),
            host.isolation.private_dirs.iter().try_for_each(|stores| stores.remove(brief.key())),
        ];
        if let Some(error) = results.into_iter().find_map(Result::err) {
            self.report.exit = Exit::Code(1);
            self.report.fault.get_or_insert(Fault::Cleanup(format!("{error:#}").into()));
        }
    }
}

fn run(
    assignment: &Assignment<'_>,
    job: &Job,
    context: &str,
    programs: &[PathBuf],
    timeout: Option<Seconds>,
) -> Result<()> {
    if programs.is_empty() {
        return Ok(());
    }
    let flags = assignment.host.config.hooks.prolog_flags;
    let _turn = flags.serial.then(|| take_turn(assignment)).transpose()?;
    let doors = assignment.entrance.group().filter(|_| flags.run_in_job).map(Group::doors).transpose()?;
    let (doors, variables) = (Arc::new(doors.unwrap_or_default()), variables(assignment, job, context));
    let prepare = |command: &mut Command| {
        let doors = doors.clone();
        let enter = move || doors.iter().try_for_each(|mut door| door.write_all(b"0"));
        unblock_signals(command);
        // SAFETY: the child only calls the kernel.
        unsafe { command.envs(variables.iter().cloned()).pre_exec(enter) };
    };
    let timeout = timeout.map(|span| Duration::from_secs(span.0.into()));
    muster_wire::program::run_all(programs, timeout, prepare).map_err(|cause| anyhow!(cause))
}

/// A supervisor's children would otherwise start with every signal blocked, as it has them.
pub fn unblock_signals(command: &mut Command) {
    // SAFETY: the child only calls the kernel.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

fn take_turn(assignment: &Assignment<'_>) -> Result<File> {
    let path = assignment.host.isolation.spool.join("hooks.lock");
    let file = File::options().append(true).create(true).mode(0o600).open(&path);
    file.and_then(|file| file.lock().map(|()| file)).with_context(|| path.display().to_string())
}

fn variables(assignment: &Assignment<'_>, job: &Job, context: &str) -> Vec<(OsString, OsString)> {
    let (host, cluster) = (assignment.host, &assignment.brief.grant.cluster);
    let mut all = hook_variables(job, cluster, context);
    all.push(("SLURM_CONF".into(), host.config.path.clone().into()));
    all.push(("SLURMD_NODENAME".into(), host.node().name.as_str().into()));
    let devices = &host.isolation.devices;
    let numbers = devices.gpus_in(&assignment.job_share().gres).into_iter().map(|gpu| gpu.number);
    let list = show_list(numbers);
    if !list.is_empty() {
        let is_fenced = host.config.hooks.prolog_flags.run_in_job && host.isolation.rules.devices;
        let visible = if is_fenced { show_list(0..list.split(',').count() as u32) } else { list.clone() };
        all.extend(gpus::variables(devices.makes).map(|name| (name.into(), visible.clone().into())));
        all.push(("SLURM_JOB_GPUS".into(), list.into()));
    }
    all
}
