//! Getting an allocation and holding it, for `salloc` and `srun`.

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use muster_model::{Exit, JobId, JobSpec, Outcome};
use muster_wire::client::{self, Client};
use muster_wire::frame;
use muster_wire::request::{Cancellation, Ending, Grant, Refusal, Reply, Request, Selection, headline};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::{JobOptions, status_from, submit};
use crate::cli::{Error, Result};

const UNABLE: &str = "Unable to allocate resources";
const INTERRUPTIONS: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

/// A running job that lasts as long as this process, or until [`Self::finish`].
///
/// Its descriptor is readable when there is [`Self::news`].
pub struct Attended {
    pub grant: Grant,
    replies: UnixStream,
}

/// A submitted job that has not started.
struct Waiting<'a> {
    command: &'a str,
    options: &'a JobOptions,
    job: JobId,
    replies: UnixStream,
    interruptions: SignalFd,
    give_up: Option<Instant>,
}

/// Holds signals back from this thread until it is dropped.
pub(super) struct Blocked {
    earlier: SigSet,
}

impl Attended {
    /// Submits the job and waits for it to start. A signal or `--immediate` ends the wait and cancels the job.
    pub fn obtain(command: &str, options: &JobOptions, spec: JobSpec) -> Result<Self> {
        let interruptions = SigSet::from_iter(INTERRUPTIONS);
        let _blocked = Blocked::new(&interruptions)?;
        let interruptions = SignalFd::with_flags(&interruptions, SfdFlags::SFD_CLOEXEC)?;
        let mut client = Client::new();
        let job = submit(command, &mut client, options, spec, None)
            .map_err(|error| error.during(failure(command)))?
            .job;
        let give_up = options.immediate.map(|patience| Instant::now() + patience);
        Waiting { command, options, job, replies: attend(client, job)?, interruptions, give_up }.wait()
    }

    pub fn id(&self) -> JobId {
        self.grant.job.id
    }

    /// Waits for the controller's next word: how the job ended, or else a fresh [`Self::grant`].
    pub fn news(&mut self) -> Result<Option<Ending>> {
        match next_reply(&mut self.replies)? {
            Reply::Ended(ending) => return Ok(Some(ending)),
            Reply::Granted(grant) => self.grant = *grant,
            _ => {}
        }
        Ok(None)
    }

    /// Gives the allocation back, and records `exit` as the job's. A job that has ended already stays as it is.
    pub fn finish(self, exit: Exit) -> Result {
        match client::call(Request::Finish(self.id(), exit)) {
            Err(client::Error::Refused(refusal)) if *refusal.headline == *headline::JOB_FINISHED => Ok(()),
            reply => Ok(reply.map(drop)?),
        }
    }
}

impl AsFd for Attended {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.replies.as_fd()
    }
}

impl Waiting<'_> {
    fn wait(mut self) -> Result<Attended> {
        let mut announced = false;
        loop {
            self.await_reply().inspect_err(|_| self.cancel())?;
            match next_reply(&mut self.replies).map_err(|error| error.during(failure(self.command)))? {
                Reply::Granted(grant) if grant.job.active_run().is_some_and(|run| !run.configuring) => {
                    if announced {
                        self.tell(format_args!("job {} has been allocated resources", self.job));
                    }
                    return Ok(Attended { grant: *grant, replies: self.replies });
                }
                Reply::Granted(_) => self.give_up = None,
                Reply::Ended(ending) => return Err(self.ended(&ending)),
                _ if announced || self.options.immediate == Some(Duration::from_secs(1)) => {}
                _ => announced = self.announce(),
            }
        }
    }

    fn await_reply(&self) -> Result {
        loop {
            let left = self.give_up.map(|give_up| give_up.saturating_duration_since(Instant::now()));
            match first_readable([self.interruptions.as_fd(), self.replies.as_fd()], left)? {
                Some(0) => return Err(self.interrupted()),
                Some(_) => return Ok(()),
                None if left == Some(Duration::ZERO) => {
                    let status = status_from("SLURM_EXIT_IMMEDIATE").unwrap_or(1);
                    Error::new(headline::NODES_BUSY).during(UNABLE).report(self.command);
                    return Err(Error::silent(status));
                }
                None => {}
            }
        }
    }

    fn announce(&self) -> bool {
        if self.command == "salloc" {
            self.tell(format_args!("Pending job allocation {}", self.job));
        }
        self.tell(format_args!("job {} queued and waiting for resources", self.job));
        true
    }

    fn interrupted(&self) -> Error {
        // Taken, or it would end the process as soon as it is unblocked.
        let _ = self.interruptions.read_signal();
        self.tell(format_args!("Job allocation {} has been revoked.", self.job));
        Error::new("Job aborted due to signal").unlabelled()
    }

    fn ended(&self, ending: &Ending) -> Error {
        if matches!(ending.outcome, Outcome::Cancelled(_)) {
            self.tell(format_args!("Job has been cancelled"));
        }
        let error = Error::new(headline::JOB_FINISHED).during(failure(self.command));
        error.because(super::wait::describe(self.job, ending))
    }

    /// Hanging up would give back an attended job, but not one from `--no-shell`.
    fn cancel(&self) {
        let selection = Selection { jobs: vec![self.job.into()], ..Selection::default() };
        let request = Request::Cancel(Box::new(Cancellation { selection, ..Cancellation::default() }));
        if let Err(error) = Client::new().call_once(request) {
            Error::from(error).during(format_args!("Unable to cancel job {}", self.job)).report(self.command);
        }
    }

    fn tell(&self, message: std::fmt::Arguments) {
        self.options.tell(self.command, message);
    }
}

fn failure(command: &str) -> &'static str {
    if command == "salloc" { "Job submit/allocate failed" } else { UNABLE }
}

/// Follows the job on a thread, because a client blocks while the controller is away and the caller must not.
fn attend(mut client: Client, job: JobId) -> Result<UnixStream> {
    let (replies, mut relay) = UnixStream::pair()?;
    // The thread inherits the mask, so that signals go to whoever else is waiting for them.
    let _blocked = Blocked::new(&SigSet::all())?;
    std::thread::Builder::new().spawn(move || {
        let mut next = client.follow(Request::Attend(job));
        loop {
            let reply = next.unwrap_or_else(|error| {
                Reply::Refused(Refusal {
                    headline: error.to_string().into(),
                    detail: error.detail().map(Into::into),
                })
            });
            if relay.write_all(&frame::framed(&reply)).is_err()
                || matches!(reply, Reply::Ended(_) | Reply::Refused(_))
            {
                break;
            }
            next = client.next_followed();
        }
    })?;
    Ok(replies)
}

fn next_reply(replies: &mut UnixStream) -> Result<Reply> {
    match frame::read(replies, frame::MOST_BYTES)? {
        Some(Reply::Refused(refusal)) => Err(refusal.into()),
        Some(reply) => Ok(reply),
        None => Err(Error::new(headline::JOB_FINISHED)),
    }
}

/// The position of the first descriptor that can be read. `None` if the wait ended without one.
pub(super) fn first_readable<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    patience: Option<Duration>,
) -> Result<Option<usize>> {
    let mut watched: Vec<_> = descriptors.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    let rounded_up = patience.map(|patience| patience + Duration::from_micros(999));
    match poll(
        &mut watched,
        rounded_up.map_or(PollTimeout::NONE, |time| time.try_into().unwrap_or(PollTimeout::MAX)),
    ) {
        Ok(_) | Err(Errno::EINTR) => Ok(watched.iter().position(|fd| fd.any() == Some(true))),
        Err(errno) => Err(errno.into()),
    }
}

impl Blocked {
    pub fn new(signals: &SigSet) -> Result<Self> {
        Ok(Self { earlier: signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }

    /// Leaves the signals blocked, and returns the mask from before.
    pub fn for_good(self) -> SigSet {
        std::mem::ManuallyDrop::new(self).earlier
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let _ = self.earlier.thread_set_mask();
    }
}
