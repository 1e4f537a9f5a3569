//! Runs one of the site's own programs, such as a prolog, and says how it failed.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use muster_model::{Seconds, Text};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, pidfd_open};

/// Scripts expect some PATH, and must not get the daemon's or a user's.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// How much of the end of its error output is kept.
const MOST_ERROR_BYTES: usize = 4096;

/// Runs each program in turn until one fails. The matches of a pattern run in reverse order of their names, as in
/// Slurm. `prepare` adds arguments and variables to an otherwise empty environment.
pub fn run_all(
    patterns: &[PathBuf],
    timeout: Option<Duration>,
    prepare: impl Fn(&mut Command),
) -> Result<(), String> {
    for path in patterns.iter().flat_map(|pattern| matches(pattern)) {
        let mut command = Command::new(&path);
        command.env_clear().env("PATH", PATH).stdin(Stdio::null()).stdout(Stdio::null());
        prepare(&mut command);
        run(&mut command, timeout).map_err(|cause| format!("{} {cause}", path.display()))?;
    }
    Ok(())
}

/// Runs a path with its arguments, if there is one. A time-out of zero is none.
pub fn run_words(words: &[Text], timeout: Seconds, prepare: impl Fn(&mut Command)) -> Result<(), String> {
    let Some((path, arguments)) = words.split_first() else { return Ok(()) };
    let timeout = (timeout.0 > 0).then(|| Duration::from_secs(timeout.0.into()));
    run_all(&[path.as_str().into()], timeout, |command| {
        prepare(command.args(arguments.iter().map(Text::as_str)))
    })
}

fn matches(pattern: &Path) -> Vec<PathBuf> {
    let Some(pattern) = pattern.to_str().filter(|text| text.contains(['*', '?', '['])) else {
        return vec![pattern.into()];
    };
    let mut paths: Vec<PathBuf> = glob::glob(pattern).into_iter().flatten().flatten().collect();
    paths.reverse();
    paths
}

fn run(command: &mut Command, timeout: Option<Duration>) -> Result<(), String> {
    let mut child = command
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(|cause| format!("cannot run: {cause}"))?;
    let mut said = Vec::new();
    let ended = watch(&mut child, timeout.map(|timeout| Instant::now() + timeout), &mut said);
    if !matches!(ended, Ok(Some(_))) {
        let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        let _ = child.wait();
    }
    let said = String::from_utf8_lossy(&said);
    let last_line = said.trim().lines().next_back().map(|line| format!(": {line}")).unwrap_or_default();
    match ended {
        Ok(Some(status)) if status.success() => Ok(()),
        Ok(Some(status)) => Err(format!("failed ({status}){last_line}")),
        Ok(None) => Err(format!("did not end in {} s{last_line}", timeout.unwrap_or_default().as_secs())),
        Err(cause) => Err(format!("cannot be waited for: {cause}")),
    }
}

/// `None` at the deadline. It waits for the process and not for its pipe, which a daemon that it starts may keep.
fn watch(child: &mut Child, deadline: Option<Instant>, said: &mut Vec<u8>) -> io::Result<Option<ExitStatus>> {
    let process = pidfd_open(rustix::process::Pid::from_child(child), PidfdFlags::empty())?;
    let mut pipe = child.stderr.take();
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let wait = left.map_or(PollTimeout::NONE, |left| left.try_into().unwrap_or(PollTimeout::MAX));
        let sources = [Some(process.as_fd()), pipe.as_ref().map(AsFd::as_fd)].into_iter().flatten();
        let mut watched: Vec<PollFd> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        match poll(&mut watched, wait) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(cause) => return Err(cause.into()),
        }
        if watched.get(1).is_some_and(|pipe| pipe.any() == Some(true)) {
            pipe.take_if(|pipe| !read_tail(pipe, said));
        }
        let status = child.try_wait()?;
        if status.is_some() || left == Some(Duration::ZERO) {
            return Ok(status);
        }
    }
}

/// False at the end of the stream.
fn read_tail(pipe: &mut impl Read, said: &mut Vec<u8>) -> bool {
    let mut chunk = [0; 1 << 16];
    let got = pipe.read(&mut chunk).unwrap_or(0);
    said.extend(&chunk[..got]);
    said.drain(..said.len().saturating_sub(MOST_ERROR_BYTES));
    got > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, timeout: Option<Duration>) -> Result<(), String> {
        run_all(&["/bin/sh".into()], timeout, |command| _ = command.args(["-c", script]))
    }

    #[test]
    fn a_failure_is_told_with_the_last_line_of_its_errors() {
        assert_eq!(shell("true", None), Ok(()));
        assert_eq!(
            shell("echo a >&2; echo no disk >&2; exit 3", None).unwrap_err(),
            "/bin/sh failed (exit status: 3): no disk"
        );
    }

    #[test]
    fn a_program_that_hangs_is_ended() {
        assert!(shell("sleep 60", Some(Duration::from_millis(20))).unwrap_err().contains("did not end"));
    }
}
