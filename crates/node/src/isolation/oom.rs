//! Noticing that the kernel has killed a process of a step for want of memory.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use muster_model::MiB;
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::cgroups::Group;
use super::hierarchy::{Controller, Version, read, write};

/// Version 1 rings before it kills, so the count is read again and again for a while.
const RECHECK_EVERY: Duration = Duration::from_millis(20);
const RECHECK_FOR: Duration = Duration::from_secs(2);

pub struct OomWatch {
    version: Version,
    folder: PathBuf,
    bell: Option<EventFd>,
    rang: Option<Instant>,
    known_kills: u64,
}

impl OomWatch {
    /// `None` if the group's memory is not limited. Without `ends_step`, only [`Self::new_kills`] tells.
    pub fn start(group: &Group, ends_step: bool) -> Result<Option<Self>> {
        let Some(folder) = group.folder(Controller::Memory) else { return Ok(None) };
        let mut watch = Self { version: group.version(), folder, bell: None, rang: None, known_kills: 0 };
        match watch.version {
            _ if !ends_step => {}
            // The kernel then kills the tasks too, and their deaths wake the supervisor.
            Version::V2 => write(&watch.folder, "memory.oom.group", 1)?,
            Version::V1 => {
                let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
                let control = File::open(watch.folder.join("memory.oom_control"))?;
                let pair = format!("{} {}", bell.as_raw_fd(), control.as_raw_fd());
                write(&watch.folder, "cgroup.event_control", pair)?;
                watch.bell = Some(bell);
            }
        }
        Ok(Some(watch))
    }

    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        self.bell.as_ref().map(AsFd::as_fd)
    }

    pub fn answer_bell(&mut self) {
        self.rang = self.bell.as_ref().and_then(|bell| bell.read().ok()).map(|_| Instant::now());
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.rang.filter(|rang| rang.elapsed() < RECHECK_FOR).map(|_| Instant::now() + RECHECK_EVERY)
    }

    /// How many processes were killed since the last call.
    pub fn new_kills(&mut self) -> u64 {
        let file = if self.version == Version::V1 { "memory.oom_control" } else { "memory.events" };
        let text = read(&self.folder, file).unwrap_or_default();
        let kills = text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
        let earlier = self.known_kills;
        self.known_kills = kills.unwrap_or(earlier);
        self.known_kills.saturating_sub(earlier)
    }

    /// The limit that was nearest to being met, the step's or the job's, and the kernel's own record of the peak.
    pub fn account(&self) -> Option<String> {
        let [limit, peak] = match self.version {
            Version::V1 => ["memory.limit_in_bytes", "memory.max_usage_in_bytes"],
            Version::V2 => ["memory.max", "memory.peak"],
        };
        let size = |folder: &Path, file| {
            Some(read(folder, file).ok()?.trim().parse::<u64>().ok()?.div_ceil(1 << 20))
        };
        let figures = |(whose, folder)| Some((whose, size(folder, limit)?, size(folder, peak)));
        let both = [("job", self.folder.parent()?), ("step", &*self.folder)].into_iter().filter_map(figures);
        let (whose, limit, peak) =
            both.min_by_key(|&(_, limit, peak)| limit.saturating_sub(peak.unwrap_or(0)))?;
        let peak = peak.map(|peak| format!(", and its peak was {}", MiB(peak))).unwrap_or_default();
        Some(format!("the {whose}'s limit is {}{peak}", MiB(limit)))
    }
}
