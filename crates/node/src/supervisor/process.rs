//! Starting one of the user's programs.
//!
//! The child borrows the supervisor's memory until it has called `exec`, as `posix_spawn` does, which spares
//! a copy of the page tables for each task. So everything is prepared first, and the child only calls the kernel.

#![expect(unsafe_code, reason = "a child that shares memory, and the calls that it makes")]

use std::cell::Cell;
use std::convert::Infallible;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use muster_model::Exit;
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, chdir, getpid, setpgid, setsid};

use super::assignment::Assignment;
use super::enclosure::Entrance;
use super::environment::Environment;
use super::owner::Owner;
use super::pins::Pin;

pub const THIS_PROGRAM: &CStr = c"/proc/self/exe";
const STACK_BYTES: usize = 64 << 10;
const CLONE_INTO_CGROUP: u64 = 1 << 33;
const PID_VARIABLE: &[u8] = b"SLURM_TASK_PID=";

/// A soft and a hard limit.
pub type Limit = (Resource, u64, u64);

pub struct Process<'a> {
    pub program: &'a CStr,
    pub arguments: &'a [CString],
    pub environment: &'a Environment,
    pub work_dir: &'a CStr,
    /// Standard input, output and error. `None` is /dev/null.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    /// Its standard input is a terminal, which is to be its controlling one.
    pub has_terminal: bool,
    pub limits: &'a [Limit],
    pub owner: &'a Owner,
    pub entrance: &'a Entrance,
    pub pin: Pin,
}

/// A child that has been made. One that could not run its program exits with the error's number.
pub struct Started {
    pub pid: Pid,
    /// The call that failed, and how.
    pub failure: Failure,
}

type Failure = Option<(&'static str, Errno)>;

/// What the child is lent.
struct Errand<'a> {
    process: &'a Process<'a>,
    arguments: Vec<*const c_char>,
    /// The first entry is the child's to fill in.
    environment: Vec<*const c_char>,
    /// In memory that the two share.
    failure: &'a Cell<Failure>,
}

#[repr(align(16))]
struct Stack(MaybeUninit<[u8; STACK_BYTES]>);

impl<'a> Process<'a> {
    /// One of the step's, with no arguments or streams yet.
    pub fn of(assignment: &'a Assignment<'_>, program: &'a CStr, environment: &'a Environment) -> Self {
        Self {
            program,
            arguments: &[],
            environment,
            work_dir: c"/",
            streams: [None; 3],
            has_terminal: false,
            limits: &[],
            owner: &assignment.owner,
            entrance: &assignment.entrance,
            pin: Pin::default(),
        }
    }

    pub fn start(&self) -> io::Result<Started> {
        self.entrance.while_thawed(|| match self.entrance {
            Entrance::Birth(_, cgroup) => self.start_in(cgroup.as_raw_fd()),
            Entrance::Open | Entrance::Doors(..) => self.start_here(),
        })
    }

    fn start_here(&self) -> io::Result<Started> {
        let failure = Cell::new(None);
        let (mut errand, mut stack) = (self.errand(&failure), Stack(MaybeUninit::uninit()));
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child has called `exec` or exited, so the stack and the errand
        // outlive its use of them and nothing else touches them. Every signal is blocked and none has a handler.
        let pid = unsafe {
            libc::clone(child, stack.0.as_mut_ptr().add(1).cast(), flags, (&raw mut errand).cast())
        };
        Ok(Started { pid: Pid::from_raw(Errno::result(pid)?), failure: failure.get() })
    }

    /// The C library has no call that gives `clone3` a stack, so this child has a copy of the memory.
    fn start_in(&self, cgroup: c_int) -> io::Result<Started> {
        let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // The flags, the signal and the cgroup of `struct clone_args`.
        let mut arguments = [0; 11];
        arguments[0] = libc::CLONE_VFORK as u64 | CLONE_INTO_CGROUP;
        (arguments[4], arguments[10]) = (libc::SIGCHLD as u64, cgroup as u64);
        // SAFETY: the page is new, and is filled in before it is used and not used after it is unmapped. This
        // process has one thread, which sleeps until the child has called `exec` or exited.
        unsafe {
            let page = libc::mmap(std::ptr::null_mut(), size_of::<Failure>(), access, sharing, -1, 0);
            let failure = Errno::result(page)?.cast::<Cell<Failure>>();
            failure.write(Cell::new(None));
            let mut errand = self.errand(&*failure);
            let pid = Errno::result(libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)));
            if pid == Ok(0) {
                libc::_exit(child((&raw mut errand).cast()));
            }
            let failure = failure.read_volatile().get();
            libc::munmap(page, size_of::<Failure>());
            Ok(Started { pid: Pid::from_raw(pid? as i32), failure })
        }
    }

    fn errand<'e>(&'e self, failure: &'e Cell<Failure>) -> Errand<'e> {
        let null = std::ptr::null();
        Errand {
            process: self,
            arguments: self.arguments.iter().map(|word| word.as_ptr()).chain([null]).collect(),
            environment: [null].into_iter().chain(self.environment.pointers()).chain([null]).collect(),
            failure,
        }
    }

    fn enter(&self) -> Result<(), (&'static str, Errno)> {
        let during = |call| move |errno| (call, errno);
        if let Entrance::Doors(_, doors) = self.entrance {
            doors
                .iter()
                .try_for_each(|door| nix::unistd::write(door, b"0").map(drop))
                .map_err(during("cgroup"))?;
        }
        self.pin.apply()?;
        for (number, stream) in (0..).zip(self.streams).filter_map(|(number, stream)| Some((number, stream?)))
        {
            // SAFETY: the child has a descriptor table of its own, in which nothing else needs 0, 1 or 2.
            Errno::result(unsafe { libc::dup2(stream.as_raw_fd(), number) }).map_err(during("dup2"))?;
        }
        if self.has_terminal {
            setsid().map_err(during("setsid"))?;
            // SAFETY: this request takes a number and touches no memory.
            Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) }).map_err(during("ioctl"))?;
        } else {
            setpgid(Pid::from_raw(0), Pid::from_raw(0)).map_err(during("setpgid"))?;
        }
        for &(resource, soft, hard) in self.limits {
            setrlimit(resource, soft, hard).map_err(during("setrlimit"))?;
        }
        self.owner.assume().map_err(during("setuid"))?;
        // After the change of user, which would clear it.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).map_err(during("prctl"))?;
        chdir(self.work_dir).map_err(during("chdir"))?;
        SigSet::empty().thread_set_mask().map_err(during("sigprocmask"))
    }
}

/// A child that has died, if one has. It is an error if there are no children at all.
pub fn reap() -> nix::Result<Option<(Pid, Exit, libc::rusage)>> {
    // SAFETY: the record is all integers.
    let (mut status, mut used) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: the kernel writes those two. nix's own call loses a child that a real-time signal killed.
    let pid =
        Errno::result(unsafe { libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut used) })?;
    let exit = match libc::WIFSIGNALED(status) {
        true => Exit::Signal(libc::WTERMSIG(status) as u8),
        false => Exit::Code(libc::WEXITSTATUS(status) as u8),
    };
    Ok((pid != 0).then_some((Pid::from_raw(pid), exit, used)))
}

extern "C" fn child(errand: *mut c_void) -> c_int {
    // SAFETY: `start` passed its errand, and sleeps while the child uses it.
    let errand = unsafe { &mut *errand.cast::<Errand<'_>>() };
    let Err((call, errno)) = errand.run();
    errand.failure.set(Some((call, errno)));
    errno as c_int
}

impl Errand<'_> {
    fn run(&mut self) -> Result<Infallible, (&'static str, Errno)> {
        self.process.enter()?;
        let mut own_pid = [0; PID_VARIABLE.len() + 12];
        own_pid[..PID_VARIABLE.len()].copy_from_slice(PID_VARIABLE);
        write!(&mut own_pid[PID_VARIABLE.len()..], "{}", getpid()).map_err(|_| ("getpid", Errno::ERANGE))?;
        self.environment[0] = own_pid.as_ptr().cast();
        // SAFETY: both lists end with a null pointer, and all their strings end with a NUL and are alive.
        unsafe {
            libc::execve(self.process.program.as_ptr(), self.arguments.as_ptr(), self.environment.as_ptr())
        };
        Err(("execve", Errno::last()))
    }
}
