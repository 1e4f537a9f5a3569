//! The small process that forks supervisors.
//!
//! It is forked before the agent has threads, keys or users' data, so its children need no `exec`.

#![expect(unsafe_code, reason = "fork, and signals and descriptors by number")]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use muster_model::Uid;
use muster_wire::daemon;
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, recv, socketpair};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use crate::host::Host;
use crate::reserve::{Fitness, Reserve};
use crate::spool::{Lock, Spool};
use crate::{parcel, supervisor};

/// The one byte of a message to the spawner.
#[derive(Clone, Copy)]
pub enum Errand {
    /// With the socket that the supervisor is to serve.
    Fork,
    Reload,
    ReopenLog,
}

/// The agent's end.
pub struct Spawner {
    pid: Pid,
    requests: OwnedFd,
    /// A supervisor that was forked ahead of need, which takes the fork off the next launch's path.
    spare: Option<UnixStream>,
    reserve: Reserve,
    /// How many errands have changed what supervisors start with. The spawner counts them too.
    generation: u32,
    lock: Lock,
}

impl Spawner {
    /// The process must have one thread.
    pub fn start(host: &Host, spool: &Spool, lock: Lock) -> io::Result<Self> {
        let (requests, theirs) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        // SAFETY: there is no other thread, so the child may do anything.
        let ForkResult::Parent { child: pid } = (unsafe { fork() })? else {
            drop(requests);
            finish(|| serve(theirs, host, spool, lock));
        };
        Ok(Self { pid, requests, spare: None, reserve: Reserve::default(), generation: 0, lock })
    }

    /// A connection to a supervisor that waits for its launch.
    pub fn supervisor(&mut self, user: Uid) -> io::Result<UnixStream> {
        let wanted = Fitness { user, generation: self.generation };
        if let Some(used) = self.reserve.call_up(&self.requests, wanted, &self.lock) {
            return Ok(used);
        }
        let lives = |spare: &UnixStream| {
            recv(spare.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT)
                == Err(Errno::EAGAIN)
        };
        self.spare.take().filter(lives).map_or_else(|| self.fork(), Ok)
    }

    pub fn prepare_spare(&mut self) {
        self.spare = self.spare.take().or_else(|| self.fork().ok());
    }

    pub fn dismiss_reserve(&mut self) {
        self.reserve.dismiss(&self.requests);
    }

    /// What the errand changes holds for every launch from now on.
    pub fn ask(&mut self, errand: Errand) -> io::Result<()> {
        self.spare = None;
        parcel::send(&self.requests, &[errand as u8], None, MsgFlags::empty())?;
        self.generation += 1;
        Ok(())
    }

    pub fn has_died(&self) -> bool {
        waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) != Ok(WaitStatus::StillAlive)
    }

    fn fork(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        parcel::send(&self.requests, &[Errand::Fork as u8], Some(theirs.as_fd()), MsgFlags::empty())?;
        Ok(ours)
    }
}

/// Closes what the daemon's parent left open, which would otherwise reach users' jobs.
pub fn close_inherited_files() -> io::Result<()> {
    let names: Vec<_> =
        std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name()).collect();
    for number in names.iter().filter_map(|name| name.to_str()?.parse::<RawFd>().ok()).filter(|&fd| fd > 2) {
        // SAFETY: this runs before the program has opened anything, so nothing owns these descriptors.
        unsafe { libc::close(number) };
    }
    Ok(())
}

/// Ends a forked process without running what its parent had left to do.
fn finish(body: impl FnOnce() -> io::Result<()>) -> ! {
    let result =
        catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(io::Error::other("it panicked")));
    if let Err(error) = &result {
        tracing::error!("process {} of the node failed: {error}", std::process::id());
    }
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(result.is_err().into()) }
}

fn serve(requests: OwnedFd, host: &Host, spool: &Spool, lock: Lock) -> io::Result<()> {
    leave_the_agent()?;
    let (mut reloaded, mut generation) = (None, 0);
    // An agent that leaves with supervisors' offers unread resets the line.
    while let Ok(Some(([errand], socket))) = parcel::receive(&requests, MsgFlags::empty()) {
        let Some(agent) = socket else {
            generation += 1;
            if errand == Errand::Reload as u8 {
                reloaded = host.reload().inspect_err(|error| tracing::error!("{error:#}")).ok().or(reloaded);
            } else if errand == Errand::ReopenLog as u8 {
                daemon::reopen_log().unwrap_or_else(|error| tracing::error!("{error}"));
            }
            continue;
        };
        // SAFETY: the spawner never has another thread.
        match unsafe { fork() } {
            Ok(ForkResult::Parent { .. }) => {}
            Ok(ForkResult::Child) => {
                let host = reloaded.as_ref().unwrap_or(host);
                finish(|| supervise((agent.into(), lock), &requests, generation, host, spool));
            }
            Err(error) => tracing::error!("cannot fork a supervisor: {error}"),
        }
    }
    Ok(())
}

/// One step after another, for as long as this process is fit for more and is wanted.
fn supervise(
    first: (UnixStream, Lock),
    line: &OwnedFd,
    generation: u32,
    host: &Host,
    spool: &Spool,
) -> io::Result<()> {
    on_signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
    setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut next = Some(first);
    while let Some((agent, lock)) = next
        && let Some(user) = supervisor::main(agent, host, spool, lock)?
    {
        next = Fitness { user, generation }.await_call(line)?;
    }
    Ok(())
}

/// Done once here, so that no supervisor or task has to: every signal is blocked and has its default action.
fn leave_the_agent() -> io::Result<()> {
    setsid()?;
    std::env::set_current_dir("/")?;
    nix::sys::prctl::set_name(c"slurmstepd")?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    SigSet::all().thread_block()?;
    for number in 1..=libc::SIGRTMAX() {
        // The C library's own call refuses its two private signals, which its `posix_spawn` leaves ignored.
        // SAFETY: the kernel reads an action, which is the default one when all zeroes, and writes nothing.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, number, &[0u64; 8], 0usize, size_of::<u64>()) };
    }
    // The kernel then reaps the supervisors.
    on_signal(Signal::SIGCHLD, SigHandler::SigIgn)
}

fn on_signal(which: Signal, action: SigHandler) -> io::Result<()> {
    // SAFETY: callers pass only the default action or "ignore", which run no code.
    unsafe { signal(which, action) }?;
    Ok(())
}
