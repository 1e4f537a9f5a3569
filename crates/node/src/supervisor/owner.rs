//! Acting as the user whom a job belongs to.
//!
//! These are the kernel's own calls, which change one thread. The C library's would reach into every thread
//! of the process, which a child that shares the supervisor's memory must not do.

#![expect(unsafe_code, reason = "raw system calls")]

use std::io;

use muster_model::{Identity, Shared};
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{getgid, getuid};

/// Leaves an id as it is.
const SAME: u32 = u32::MAX;

pub struct Owner {
    identity: Shared<Identity>,
    groups: Vec<libc::gid_t>,
    umask: Mode,
    /// A daemon that is not root can only be the owner already.
    is_root: bool,
}

impl Owner {
    pub fn new(identity: &Shared<Identity>, umask: u32) -> Self {
        let groups = identity.groups.iter().map(|group| group.0).collect();
        Self {
            identity: identity.clone(),
            groups,
            umask: Mode::from_bits_truncate(umask),
            is_root: getuid().is_root(),
        }
    }

    /// Whether this daemon can act as that user.
    pub fn check(identity: &Identity) -> io::Result<()> {
        let own = getuid();
        if (own.is_root() || own.as_raw() == identity.uid.0)
            && identity.uid.0 != SAME
            && identity.gid.0 != SAME
        {
            return Ok(());
        }
        Err(io::Error::other(format!("slurmd runs as uid {own}, so it cannot run jobs of {}", identity.user)))
    }

    /// Runs `action` with the owner's rights and umask, and no others.
    ///
    /// The real and saved ids stay root's, so the owner cannot signal or trace the supervisor meanwhile.
    pub fn act<T>(&self, action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        Self::check(&self.identity)?;
        let (own_umask, own_gid) = (umask(self.umask), getgid().as_raw());
        let result = self.take_ids(|id| [SAME, id, SAME]).map_err(io::Error::from).and_then(|()| action());
        umask(own_umask);
        if self.is_root {
            set_ids(libc::SYS_setresuid, [SAME, 0, SAME])?;
            set_ids(libc::SYS_setresgid, [SAME, own_gid, SAME])?;
            set_groups(&[])?;
        }
        result
    }

    /// For good, in a child that is about to `exec`.
    pub fn assume(&self) -> nix::Result<()> {
        umask(self.umask);
        self.take_ids(|id| [id; 3])
    }

    /// `places` puts an id among the real, effective and saved ones.
    fn take_ids(&self, places: fn(u32) -> [u32; 3]) -> nix::Result<()> {
        if !self.is_root {
            return Ok(());
        }
        set_groups(&self.groups)?;
        set_ids(libc::SYS_setresgid, places(self.identity.gid.0))?;
        set_ids(libc::SYS_setresuid, places(self.identity.uid.0))
    }
}

fn set_ids(call: libc::c_long, [real, effective, saved]: [u32; 3]) -> nix::Result<()> {
    // SAFETY: both calls that are passed here take three numbers and touch no memory.
    Errno::result(unsafe { libc::syscall(call, real, effective, saved) }).map(drop)
}

fn set_groups(groups: &[libc::gid_t]) -> nix::Result<()> {
    // SAFETY: the kernel reads as many ids as the slice has.
    Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) }).map(drop)
}
