//! The command that `salloc` runs.
//!
//! It stays in `salloc`'s process group, so the terminal's keys reach it and a pipeline stays one job. An
//! interactive shell then takes the terminal for itself, as it would from any parent.

use std::ffi::{CString, OsStr, OsString};
use std::io::stdin;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use muster_model::Exit;
use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::attended::Blocked;
use super::inheritance::Environment;
use crate::cli::{Error, Result};

/// None of these may end `salloc` under its command. With SIGTTOU blocked, it can take the terminal back.
const WATCHED: [Signal; 8] = {
    use Signal::*;
    [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTTOU]
};

/// Its descriptor is readable when [`Self::next_event`] will not block.
pub struct Child {
    pid: Pid,
    signals: SignalFd,
    /// The terminal's settings, if `salloc` started in its foreground.
    terminal: Option<Termios>,
}

pub enum Event {
    Ended(Exit),
    /// The session is gone, and the command has been told.
    HungUp,
}

impl Child {
    /// The watched signals stay blocked from here on, so that none can cut short giving the job back.
    pub fn start(command: &[OsString], environment: &Environment) -> Result<Self> {
        let watched = SigSet::from_iter(WATCHED);
        let mask = Blocked::new(&watched)?.for_good();
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_CLOEXEC)?;
        let terminal = (tcgetpgrp(stdin()) == Ok(getpgrp())).then(|| tcgetattr(stdin()).ok()).flatten();
        let pid = spawn(command, environment, &mask).map_err(|errno| {
            let verb = if errno == Errno::ENOENT { "find" } else { "run" };
            Error::new(format!("Unable to {verb} command {:?}", command[0])).because(errno.desc())
        })?;
        Ok(Self { pid, signals, terminal })
    }

    pub fn signal(&self, signal: Signal) {
        // It may have ended this instant, which the next event tells.
        let _ = kill(self.pid, signal);
    }

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        let Some(caught) = self.signals.read_signal()? else { return Ok(None) };
        match Signal::try_from(caught.ssi_signo as i32)? {
            Signal::SIGCHLD => return self.reap(),
            Signal::SIGHUP => {
                self.signal(Signal::SIGHUP);
                return Ok(Some(Event::HungUp));
            }
            Signal::SIGTERM => self.signal(Signal::SIGTERM),
            _ => {}
        }
        Ok(None)
    }

    fn reap(&self) -> Result<Option<Event>> {
        let exit = match waitpid(self.pid, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
            WaitStatus::Exited(_, code) => Exit::Code(code as u8),
            WaitStatus::Signaled(_, signal, _) => Exit::Signal(signal as u8),
            WaitStatus::Stopped(..) => return self.stop_with_it().map(|()| None),
            _ => return Ok(None),
        };
        // A killed shell or editor leaves the terminal as it had it. One that has gone away needs nothing.
        if let (Some(settings), Exit::Signal(_)) = (&self.terminal, exit)
            && tcgetpgrp(stdin()).is_ok_and(|group| group == getpgrp() || killpg(group, None).is_err())
        {
            let _ =
                tcsetpgrp(stdin(), getpgrp()).and_then(|()| tcsetattr(stdin(), SetArg::TCSANOW, settings));
        }
        Ok(Some(Event::Ended(exit)))
    }

    /// A shell that suspends itself still has the terminal, which would hang unless `salloc` stopped too.
    fn stop_with_it(&self) -> Result {
        let (own, its) = (getpgrp(), getpgid(Some(self.pid))?);
        if its != own && tcgetpgrp(stdin()) == Ok(its) {
            tcsetpgrp(stdin(), own)?;
            killpg(own, Signal::SIGTSTP)?;
            if tcgetpgrp(stdin()) == Ok(own) {
                tcsetpgrp(stdin(), its)?;
            }
            killpg(its, Signal::SIGCONT)?;
        }
        Ok(())
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// `std::process` would hand the blocked signals on to the command.
fn spawn(command: &[OsString], environment: &Environment, mask: &SigSet) -> nix::Result<Pid> {
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(mask)?;
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    attributes.set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF)?;
    let entries = environment.iter().map(|(name, value)| [name.as_os_str(), value].join(OsStr::new("=")));
    let (entries, words) = (c_strings(entries)?, c_strings(command)?);
    let actions = PosixSpawnFileActions::init()?;
    let start = |words: &[CString]| posix_spawnp(&words[0], &actions, &attributes, words, &entries);
    match start(&words) {
        Err(Errno::ENOENT) if !command[0].as_bytes().contains(&b'/') && Path::new(&command[0]).is_file() => {
            let here = [Path::new(".").join(&command[0]).into()];
            spawn(&[&here, &command[1..]].concat(), environment, mask)
        }
        // A script with no `#!` line, which a shell runs itself.
        Err(Errno::ENOEXEC) => start(&[c_strings(["/bin/sh", "-c", "exec \"$0\" \"$@\""])?, words].concat()),
        result => result,
    }
}

fn c_strings(texts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> nix::Result<Vec<CString>> {
    texts.into_iter().map(|text| CString::new(text.as_ref().as_bytes()).map_err(|_| Errno::EINVAL)).collect()
}
