//! Putting a step inside its cgroup, its job's private folders and its PAM session.

use std::fs::{self, File};
use std::io;
use std::time::Instant;

use anyhow::{Context, Result};
use muster_model::{Exit, Fault, StepId};
use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::assignment::Assignment;
use super::node_fault;
use super::process::Limit;
use super::running::{Source, Supervisor, Watches};
use crate::isolation::cgroups::Group;
use crate::isolation::hierarchy::Version;
use crate::isolation::oom::OomWatch;
use crate::isolation::pam::Session;

/// How the step's processes get into its cgroup.
#[derive(Default)]
pub enum Entrance {
    #[default]
    Open,
    /// See [`Group::doors`].
    Doors(Group, Vec<File>),
    /// They are born in it, because moving a process takes a lock that costs many milliseconds.
    Birth(Group, File),
}

#[derive(Default)]
pub struct Enclosure {
    oom: Option<OomWatch>,
    /// What was said of the first kill for want of memory.
    shortage: Option<String>,
    ends_on_shortage: bool,
    session: Option<Session>,
}

impl Entrance {
    /// The extern step has processes only where the site's hooks run in it.
    pub fn make(assignment: &Assignment<'_>) -> Result<Self> {
        let (host, is_extern) = (assignment.host, assignment.step() == StepId::Extern);
        let flags = host.config.hooks.prolog_flags;
        let Some(cgroups) =
            host.isolation.cgroups.as_ref().filter(|_| !is_extern || flags.run_in_job || flags.contain)
        else {
            return Ok(Self::Open);
        };
        let (job, step) = (assignment.job_share(), &assignment.part.share);
        let [job, step] = host.isolation.limits(&host.config.cgroup, &host.node().hardware, job, step)?;
        let group = cgroups.make(assignment.brief.key(), &job, &step)?;
        let folder = group.folders().next();
        match (group.version(), folder) {
            (Version::V2, Some(folder)) => Ok(Self::Birth(group, File::open(folder)?)),
            _ => group.doors().map(|doors| Self::Doors(group, doors)),
        }
    }

    pub fn group(&self) -> Option<&Group> {
        match self {
            Self::Open => None,
            Self::Doors(group, _) | Self::Birth(group, _) => Some(group),
        }
    }

    /// A child that froze before its `exec` would hold the supervisor, which alone can thaw it.
    pub fn while_thawed<T>(&self, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(group) = self.group().filter(|group| group.is_frozen()) else { return action() };
        group.freeze(false).map_err(io::Error::other)?;
        let result = action();
        group.freeze(true).unwrap_or_else(|error| tracing::error!("{error:#}"));
        result
    }
}

impl Enclosure {
    pub fn watch<'a>(&'a self, watches: &mut Watches<'a>) {
        if let Some(bell) = self.oom.as_ref().and_then(OomWatch::bell) {
            watches.add(bell, PollFlags::POLLIN, Source::MemoryBell);
        }
    }

    pub fn answer_bell(&mut self) {
        self.oom.iter_mut().for_each(OomWatch::answer_bell);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.oom.as_ref().and_then(OomWatch::deadline)
    }

    pub fn close_session(&mut self) {
        self.session = None;
    }
}

impl Supervisor<'_> {
    /// Before the user's files are opened, since they may be in the private folders.
    pub fn enter_private_dirs(&self) -> Result<(), Fault> {
        let Assignment { host, brief, .. } = self.assignment;
        // A job that began before the site turned them on has no extern step to remove them.
        let Some(stores) = host.isolation.private_dirs.as_ref().filter(|_| brief.after_extern) else {
            return Ok(());
        };
        let folders = stores.make(brief.key(), &self.assignment.job().owner);
        folders.and_then(|folders| stores.enter(&folders)).map_err(node_fault)
    }

    /// Returns the limit that the tasks are to have and the supervisor cannot live with.
    pub fn open_session(&mut self) -> Result<Option<Limit>> {
        let Some(pam) = self.assignment.host.isolation.pam else { return Ok(None) };
        let (files, user) = (Resource::RLIMIT_NOFILE, &self.assignment.job().owner.user);
        let (own_soft, own_hard) = getrlimit(files)?;
        self.enclosure.session = Some(pam.open(user).context("UsePAM")?);
        let (soft, hard) = getrlimit(files)?;
        // Without the right to raise a hard limit, it makes do with the one that it was given.
        setrlimit(files, own_soft, own_hard.max(hard)).or_else(|_| setrlimit(files, hard, hard))?;
        Ok(Some((files, soft, hard)))
    }

    /// Somebody who types at a shell wants to keep it.
    pub fn watch_memory(&mut self, is_refused: bool) -> Result<()> {
        let assignment = self.assignment;
        let Some(group) = assignment.entrance.group() else { return Ok(()) };
        let is_typed_at = assignment.tasks.terminal.is_some() || assignment.step() == StepId::Interactive;
        self.enclosure.ends_on_shortage = !is_typed_at && !is_refused;
        self.enclosure.oom = OomWatch::start(group, self.enclosure.ends_on_shortage)?;
        // Tasks must not inherit a daemon's protection from the kernel's killer, or nothing ends their shortage.
        const ADJUSTMENT: &str = "/proc/self/oom_score_adj";
        if self.enclosure.oom.is_some() && fs::read(ADJUSTMENT)?.starts_with(b"-") {
            fs::write(ADJUSTMENT, "0").context(ADJUSTMENT)?;
        }
        Ok(())
    }

    pub fn check_memory(&mut self) {
        let Some(watch) = &mut self.enclosure.oom else { return };
        let kills = watch.new_kills();
        if kills == 0 || (self.enclosure.ends_on_shortage && self.enclosure.shortage.is_some()) {
            return;
        }
        let (key, node) = (self.assignment.brief.key(), &self.assignment.host.node().name);
        let account = watch.account().map(|account| format!(" On {node} {account}.")).unwrap_or_default();
        let line = format!(
            "Detected {kills} oom_kill event{} in StepId={key}. Some of the step tasks have been OOM Killed.{account}",
            if kills == 1 { "" } else { "s" }
        );
        self.say(&line);
        self.enclosure.shortage.get_or_insert(line);
        if self.enclosure.ends_on_shortage {
            self.kill();
        }
    }

    /// When no process is left. A step that was spared and then succeeded has coped.
    pub fn conclude_memory(&mut self) {
        let Some(line) = self.enclosure.shortage.take() else { return };
        if self.enclosure.ends_on_shortage {
            self.report.exit = self.report.exit.max(Exit::Signal(libc::SIGKILL as u8));
        }
        if self.report.exit != Exit::SUCCESS {
            self.report.fault.get_or_insert(Fault::OutOfMemory(line.into()));
        }
    }

    /// False if the step has no cgroup, or that has failed, so that signals have to do it.
    pub fn freeze_group(&self, frozen: bool) -> bool {
        let Some(group) = self.assignment.entrance.group() else { return false };
        group.is_frozen() == frozen
            || group.freeze(frozen).inspect_err(|error| tracing::error!("{error:#}")).is_ok()
    }
}
