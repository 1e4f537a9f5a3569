//! job_container/tmpfs: a /tmp and a /dev/shm of the job's own.
//!
//! Each step has a mount namespace of its own, in which the job's folders cover the host's. So nothing stays
//! mounted anywhere when the steps are gone.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use muster_config::{NodeConfig, PrivateDirs};
use muster_model::{Identity, StepKey};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

/// What is kept in memory on the host is kept in memory for the job.
const SHARED_MEMORY: &str = "/dev/shm";
const NOTHING: Option<&str> = None;

#[derive(Clone)]
pub struct Stores {
    /// Each folder to cover, and a folder of root's alone in which this node keeps what covers it.
    dirs: Vec<(PathBuf, PathBuf)>,
    follows_mounts: bool,
}

impl Stores {
    /// `spool` has the scripts, which jobs have to reach.
    pub fn open(config: &PrivateDirs, node: &NodeConfig, node_tag: &str, spool: &Path) -> Result<Self> {
        let trial = std::thread::spawn(|| unshare(CloneFlags::CLONE_NEWNS)).join();
        trial
            .map_err(|_| anyhow!("it panicked"))?
            .context("cannot make a mount namespace, which takes root")?;
        let base = config.base_path.as_ref().context("BasePath is not set")?.expand(node);
        if config.auto_base_path {
            fs::create_dir_all(&base).with_context(|| format!("cannot make {}", base.display()))?;
        }
        ensure!(base.is_dir(), "BasePath {} is missing: make it, or set AutoBasePath=true", base.display());
        let with_store = |dir: &PathBuf| {
            ensure!(dir.is_dir(), "{} in Dirs is no folder", dir.display());
            ensure!(!spool.starts_with(dir), "{} in Dirs would hide SlurmdSpoolDir from jobs", dir.display());
            let top = if dir == Path::new(SHARED_MEMORY) { dir } else { &base };
            Ok((dir.clone(), top.join(format!("muster-{node_tag}"))))
        };
        Ok(Self {
            dirs: config.dirs.iter().map(with_store).collect::<Result<_>>()?,
            follows_mounts: config.shared,
        })
    }

    /// Makes the job's folders unless they exist, and returns them in the order of `dirs`.
    pub fn make(&self, key: StepKey, owner: &Identity) -> Result<Vec<PathBuf>> {
        let make = |(position, (_, store)): (usize, &(PathBuf, PathBuf))| {
            make_roots(store).with_context(|| store.display().to_string())?;
            let folder = store.join(job_name(key)).join(position.to_string());
            let made = fs::create_dir_all(&folder)
                .and_then(|()| chown(&folder, Some(owner.uid.0), Some(owner.gid.0)))
                .and_then(|()| fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)));
            made.with_context(|| format!("cannot make {}", folder.display())).map(|()| folder)
        };
        self.dirs.iter().enumerate().map(make).collect()
    }

    /// Moves this process, which has one thread, to where `folders` cover the host's.
    pub fn enter(&self, folders: &[PathBuf]) -> Result<()> {
        unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
        let propagation = if self.follows_mounts { MsFlags::MS_SLAVE } else { MsFlags::MS_PRIVATE };
        mount(NOTHING, "/", NOTHING, propagation | MsFlags::MS_REC, NOTHING)
            .context("cannot detach the mounts")?;
        // All are opened first, since one may lie under a folder that is about to be covered.
        let opened = folders.iter().map(File::open).collect::<Result<Vec<_>, _>>()?;
        for (source, (dir, _)) in opened.iter().zip(&self.dirs) {
            let source = format!("/proc/self/fd/{}", source.as_raw_fd());
            let mounted = mount(Some(&*source), dir, NOTHING, MsFlags::MS_BIND, NOTHING);
            mounted.with_context(|| format!("cannot cover {}", dir.display()))?;
        }
        Ok(())
    }

    pub fn remove(&self, key: StepKey) -> Result<()> {
        self.dirs.iter().try_for_each(|(_, store)| remove(&store.join(job_name(key))))
    }

    /// Removes the folders of every job but these.
    pub fn sweep(&self, live: &[StepKey]) -> Result<()> {
        let live: Vec<String> = live.iter().map(|&key| job_name(key)).collect();
        for (_, store) in self.dirs.iter().filter(|(_, store)| is_roots(store)) {
            let jobs = fs::read_dir(store)?.flatten();
            jobs.filter(|job| live.iter().all(|name| job.file_name() != **name))
                .try_for_each(|job| remove(&job.path()))?;
        }
        Ok(())
    }
}

fn job_name(key: StepKey) -> String {
    format!("{}.{}", key.job, key.attempt)
}

/// Its parent may be open to all, so one that is there already may be a trap.
fn make_roots(folder: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        made => made?,
    }
    ensure!(is_roots(folder), "it is not a folder of root's alone; remove it");
    Ok(())
}

fn is_roots(folder: &Path) -> bool {
    folder.symlink_metadata().is_ok_and(|it| it.is_dir() && it.uid() == 0 && it.mode() & 0o077 == 0)
}

/// `rm` copes with a tree of any depth, where the standard library runs out of descriptors.
fn remove(folder: &Path) -> Result<()> {
    if !folder.parent().is_some_and(is_roots) || !folder.exists() {
        return Ok(());
    }
    let arguments = |command: &mut Command| _ = command.args(["-rf", "--one-file-system", "--"]).arg(folder);
    muster_wire::program::run_all(&["rm".into()], None, arguments).map_err(|cause| anyhow!(cause))
}
