//! A cgroup for each job on the node, and one in that for each of its steps.
//!
//! No process owns a job's cgroup: its first step makes it, and its last removes it.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_model::{IdSet, StepKey};
use nix::unistd::Pid;

use super::fence::{self, DeviceNumber};
use super::hierarchy::{Controller, Hierarchy, Version, read, write};
use crate::cpus::show_list;
use crate::supervisor::family;

/// How long killed processes have to leave a cgroup that is to be removed.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Cgroups {
    pub hierarchy: Hierarchy,
    /// Ends the names of this daemon's cgroups, since several daemons may share a home.
    suffix: String,
    /// Held while a job's cgroup is made or removed. It is not in the hierarchy, where any user could take it.
    lock: PathBuf,
}

#[derive(Default)]
pub struct Limits {
    pub cpus: Option<IdSet>,
    pub memory_bytes: Option<u64>,
    /// On top of the memory.
    pub swap_bytes: Option<u64>,
    pub denied: Vec<DeviceNumber>,
}

/// A step's cgroup. Dropping it kills what is in it, and removes it.
pub struct Group {
    cgroups: Cgroups,
    /// Below each home.
    path: PathBuf,
    is_frozen: Cell<bool>,
}

impl Cgroups {
    pub fn new(hierarchy: Hierarchy, node_tag: &str, spool: &Path) -> Self {
        Self { hierarchy, suffix: format!("@{node_tag}"), lock: spool.join("cgroups.lock") }
    }

    pub fn make(&self, key: StepKey, job: &Limits, step: &Limits) -> Result<Group> {
        // Before the lock, which dropping it takes again.
        let group = self.group(self.step_path(key));
        let (_lock, job_path) = (self.lock()?, self.job_path(key));
        // One that has a step in it was finished. Any other may be half made, and is made again.
        if !self.remove_if_empty(&job_path) {
            self.create(&job_path, job)?;
        }
        self.hierarchy.homes().try_for_each(|home| self.hierarchy.hand_down(&home.join(&job_path)))?;
        self.create(&group.path, step)?;
        Ok(group)
    }

    /// For a step whose supervisor has died.
    pub fn bury(&self, key: StepKey) {
        drop(self.group(self.step_path(key)));
    }

    /// Buries every step but these.
    pub fn sweep(&self, live: &[StepKey]) {
        let live: Vec<PathBuf> = live.iter().map(|&key| self.step_path(key)).collect();
        for home in self.hierarchy.homes() {
            for job in folders(home).filter(|job| job.to_string_lossy().ends_with(&self.suffix)) {
                // The last, which is no step's, stands for a job that has none.
                let steps = folders(&home.join(&job)).chain(["none".into()]).map(|step| job.join(step));
                steps.filter(|step| !live.contains(step)).for_each(|step| drop(self.group(step)));
            }
        }
    }

    fn group(&self, path: PathBuf) -> Group {
        Group { cgroups: self.clone(), path, is_frozen: Cell::new(false) }
    }

    fn job_path(&self, key: StepKey) -> PathBuf {
        format!("job_{}.{}{}", key.job, key.attempt, self.suffix).into()
    }

    fn step_path(&self, key: StepKey) -> PathBuf {
        self.job_path(key).join(format!("step_{}", key.step))
    }

    fn lock(&self) -> Result<File> {
        let file = File::options().append(true).create(true).mode(0o600).open(&self.lock);
        file.and_then(|file| file.lock().map(|()| file)).with_context(|| self.lock.display().to_string())
    }

    /// Returns whether it is still there in every home.
    fn remove_if_empty(&self, path: &Path) -> bool {
        let stays = |home: &Path| {
            fs::remove_dir(home.join(path)).is_err_and(|it| it.kind() == ErrorKind::ResourceBusy)
        };
        self.hierarchy.homes().filter(|home| !stays(home)).count() == 0
    }

    fn create(&self, path: &Path, limits: &Limits) -> Result<()> {
        for folder in self.hierarchy.homes().map(|home| home.join(path)) {
            fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        }
        let version = self.hierarchy.version;
        let folder = |controller| self.hierarchy.home(controller).map(|home| home.join(path));
        if let (Some(folder), Some(cpus)) = (folder(Controller::Cpuset), &limits.cpus) {
            limit_cpus(version, &folder, cpus)?;
        }
        if let Some(folder) = folder(Controller::Memory) {
            limit_memory(version, &folder, limits)?;
        }
        match folder(Controller::Devices).filter(|_| !limits.denied.is_empty()) {
            Some(folder) if version == Version::V2 => fence::deny(&folder, &limits.denied)
                .with_context(|| format!("cannot attach an eBPF device filter to {}", folder.display())),
            Some(folder) => limits.denied.iter().try_for_each(|it| write(&folder, "devices.deny", it.rule())),
            None => Ok(()),
        }
    }
}

impl Group {
    pub fn version(&self) -> Version {
        self.cgroups.hierarchy.version
    }

    pub fn folder(&self, controller: Controller) -> Option<PathBuf> {
        self.cgroups.hierarchy.home(controller).map(|home| home.join(&self.path))
    }

    /// A process with one thread enters the group by writing `0` to each.
    ///
    /// Under version 1 that moves a thread, which spares the machine-wide lock that moving a process takes.
    pub fn doors(&self) -> Result<Vec<File>> {
        let name = if self.version() == Version::V1 { "tasks" } else { "cgroup.procs" };
        let open = |path: PathBuf| {
            File::options().write(true).open(&path).with_context(|| path.display().to_string())
        };
        self.folders().map(|folder| open(folder.join(name))).collect()
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen.get()
    }

    pub fn freeze(&self, frozen: bool) -> Result<()> {
        let (file, states) = match self.version() {
            Version::V1 => ("freezer.state", ["THAWED", "FROZEN"]),
            Version::V2 => ("cgroup.freeze", ["0", "1"]),
        };
        self.folders().take(1).try_for_each(|folder| write(&folder, file, states[usize::from(frozen)]))?;
        self.is_frozen.set(frozen);
        Ok(())
    }

    /// Kills whatever is in the group, and waits for it to go.
    pub fn empty(&self) -> Result<()> {
        let deadline = Instant::now() + REMOVAL_PATIENCE;
        loop {
            let listed: String =
                self.folders().filter_map(|folder| read(&folder, "cgroup.procs").ok()).collect();
            let pids = listed.lines().filter_map(|pid| pid.parse().ok().filter(|&pid| pid > 0));
            let pids: Vec<Pid> = pids.map(Pid::from_raw).collect();
            if pids.is_empty() {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "process {} survives in {}", pids[0], self.path.display());
            family::signal(&pids, libc::SIGKILL);
            self.freeze(false)?;
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.cgroups.hierarchy.homes().map(|home| home.join(&self.path))
    }

    fn remove(&self) -> Result<()> {
        let deadline = Instant::now() + REMOVAL_PATIENCE;
        loop {
            let lock = self.cgroups.lock()?;
            self.cgroups.remove_if_empty(&self.path);
            if self.folders().all(|folder| !folder.exists()) {
                self.path.parent().map(|job| self.cgroups.remove_if_empty(job));
                return Ok(());
            }
            drop(lock);
            ensure!(Instant::now() < deadline, "cannot remove the cgroup {}", self.path.display());
            self.empty()?;
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.remove().unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
}

fn limit_cpus(version: Version, folder: &Path, cpus: &IdSet) -> Result<()> {
    if version == Version::V1 {
        write(folder, "cpuset.mems", read(folder, "../cpuset.mems")?)?;
    }
    write(folder, "cpuset.cpus", show_list(cpus.iter()))
}

fn limit_memory(version: Version, folder: &Path, limits: &Limits) -> Result<()> {
    if version == Version::V1 {
        // Older kernels would otherwise not count the steps towards their job.
        write(folder, "memory.use_hierarchy", 1)?;
    }
    let Some(memory) = limits.memory_bytes else { return Ok(()) };
    let (memory_file, swap_file, base) = match version {
        Version::V1 => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", memory),
        Version::V2 => ("memory.max", "memory.swap.max", 0),
    };
    write(folder, memory_file, memory)?;
    let Some(swap) = limits.swap_bytes else { return Ok(()) };
    // A kernel that does not count swap has no such file, which is no loss on a host that has no swap.
    let has_no_swap = || nix::sys::sysinfo::sysinfo().is_ok_and(|info| info.swap_total() == 0);
    write(folder, swap_file, base + swap).or_else(|error| if has_no_swap() { Ok(()) } else { Err(error) })
}

fn folders(parent: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()))
        .map(|entry| entry.file_name().into())
}
