//! What the signals that reach the command mean for its step.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};

const HANDLED: [Signal; 9] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTTIN];
const SECOND_INTERRUPT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OnInterrupt {
    /// Show the tasks' states, and end the step if another comes within a second.
    #[default]
    Status,
    Forward,
    Quit,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Wish {
    Status,
    Forward(Signal),
    Resize,
    /// End the step with this signal, and wait for it.
    End(Signal),
    /// Kill the step and do not wait.
    Leave(Signal),
}

/// The signals are blocked while this lives, also in threads that are started meanwhile.
pub struct Signals {
    queue: SignalFd,
    earlier: SigSet,
    on_interrupt: OnInterrupt,
    last_interrupt: Option<Instant>,
    has_ended_step: bool,
}

impl Signals {
    pub fn catch(on_interrupt: OnInterrupt) -> io::Result<Self> {
        let handled = SigSet::from_iter(HANDLED);
        let earlier = handled.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let queue = SignalFd::with_flags(&handled, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { queue, earlier, on_interrupt, last_interrupt: None, has_ended_step: false })
    }

    pub fn next_wish(&mut self) -> Option<Wish> {
        let signal = Signal::try_from(self.queue.read_signal().ok()??.ssi_signo as i32).ok()?;
        let wish = self.meaning(signal)?;
        self.has_ended_step |= matches!(wish, Wish::End(_) | Wish::Leave(_));
        Some(wish)
    }

    pub fn have_ended_step(&self) -> bool {
        self.has_ended_step
    }

    /// A repeated SIGTERM or SIGHUP does not cut the tasks' grace short: shells and `timeout` send them twice.
    fn meaning(&mut self, signal: Signal) -> Option<Wish> {
        Some(match signal {
            SIGHUP if is_ignored(signal) => return None,
            SIGINT | SIGQUIT if self.has_ended_step => Wish::Leave(signal),
            SIGINT => self.interrupt(),
            SIGTERM | SIGHUP | SIGQUIT => Wish::End(SIGTERM),
            SIGWINCH => Wish::Resize,
            SIGTTIN => return None,
            _ => Wish::Forward(signal),
        })
    }

    fn interrupt(&mut self) -> Wish {
        let is_second =
            self.last_interrupt.replace(Instant::now()).is_some_and(|last| last.elapsed() < SECOND_INTERRUPT);
        match self.on_interrupt {
            OnInterrupt::Status if !is_second => Wish::Status,
            OnInterrupt::Forward if !is_second => Wish::Forward(SIGINT),
            _ => Wish::End(SIGINT),
        }
    }

    /// From here on a signal ends the command as it would any other. Those that are late for the step are dropped.
    pub fn release(self) {
        while let Ok(Some(_)) = self.queue.read_signal() {}
        let _ = self.earlier.thread_set_mask();
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

/// As under `nohup`. A blocked signal is queued even if it is ignored.
fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as u32 - 1) & 1 == 1)
}

/// As the C library words it, which is what people search their logs for.
pub fn description(number: u8) -> String {
    let words = match Signal::try_from(i32::from(number)) {
        Ok(SIGHUP) => "Hangup",
        Ok(SIGINT) => "Interrupt",
        Ok(SIGQUIT) => "Quit",
        Ok(SIGILL) => "Illegal instruction",
        Ok(SIGTRAP) => "Trace/breakpoint trap",
        Ok(SIGABRT) => "Aborted",
        Ok(SIGBUS) => "Bus error",
        Ok(SIGFPE) => "Floating point exception",
        Ok(SIGKILL) => "Killed",
        Ok(SIGUSR1) => "User defined signal 1",
        Ok(SIGSEGV) => "Segmentation fault",
        Ok(SIGUSR2) => "User defined signal 2",
        Ok(SIGPIPE) => "Broken pipe",
        Ok(SIGALRM) => "Alarm clock",
        Ok(SIGTERM) => "Terminated",
        Ok(SIGXCPU) => "CPU time limit exceeded",
        Ok(SIGXFSZ) => "File size limit exceeded",
        _ => return format!("Signal {number}"),
    };
    words.into()
}
