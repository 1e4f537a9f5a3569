//! The variables of a login, for a job that does not bring its submitter's.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, User};

use super::assignment::Assignment;
use super::environment::Environment;
use super::process::Process;

const PATIENCE: Duration = Duration::from_secs(60);
const MOST_BYTES: u64 = 8 << 20;
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Whatever the profiles print comes before the empty entry.
const SHOW_VARIABLES: &std::ffi::CStr = c"/usr/bin/printf '\\0\\0'; exec /usr/bin/env -0";

/// What the user's shell has once it has read its profiles, such as the functions of environment modules.
pub fn environment(assignment: &Assignment<'_>) -> io::Result<Environment> {
    let owner = &assignment.job().owner;
    let account = User::from_uid(owner.uid.0.into())?;
    let shell = account.as_ref().map(|user| user.shell.as_path()).filter(|shell| is_a_shell(shell));
    let shell = shell.unwrap_or(Path::new("/bin/sh")).as_os_str().as_encoded_bytes();
    let mut basics = Environment::default();
    basics.set("HOME", account.as_ref().map_or(&b"/"[..], |user| user.dir.as_os_str().as_encoded_bytes()));
    basics.set("SHELL", shell);
    basics.set("PATH", DEFAULT_PATH);
    ["USER", "LOGNAME"].into_iter().for_each(|name| basics.set(name, owner.user.as_str()));
    let printed = ask(shell, &basics, assignment)?;
    let start = printed.windows(2).position(|pair| pair == [0, 0]);
    let mut found = start.map_or(basics, |start| Environment::parse(&printed[start..]));
    ["PWD", "OLDPWD", "SHLVL", "_"].into_iter().for_each(|name| found.remove(name));
    Ok(found)
}

fn is_a_shell(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name != "nologin" && name != "false")
}

/// The answer goes to a file, since a program that a profile leaves running would keep a pipe open.
fn ask(shell: &[u8], basics: &Environment, assignment: &Assignment<'_>) -> io::Result<Vec<u8>> {
    let mut answer = File::from(memfd_create("login", MFdFlags::MFD_CLOEXEC)?);
    // A dash before its name makes any shell a login shell.
    let name = CString::new([b"-", shell.rsplit(|&byte| byte == b'/').next().unwrap_or(shell)].concat())?;
    let program = CString::new(shell)?;
    let process = Process {
        arguments: &[name, c"-c".into(), SHOW_VARIABLES.into()],
        streams: [None, Some(answer.as_fd()), None],
        ..Process::of(assignment, &program, basics)
    };
    wait_for(process.start()?.pid)?;
    let mut printed = Vec::new();
    answer.rewind()?;
    answer.take(MOST_BYTES).read_to_end(&mut printed)?;
    Ok(printed)
}

fn wait_for(shell: Pid) -> io::Result<()> {
    let (deadline, children) = (Instant::now() + PATIENCE, super::running::child_signals()?);
    while waitpid(shell, Some(WaitPidFlag::WNOHANG))? == WaitStatus::StillAlive {
        if Instant::now() >= deadline {
            killpg(shell, Signal::SIGKILL)?;
            return Err(io::Error::other(format!(
                "the login shell took over {} seconds",
                PATIENCE.as_secs()
            )));
        }
        let mut watched = [nix::poll::PollFd::new(children.as_fd(), nix::poll::PollFlags::POLLIN)];
        nix::poll::poll(&mut watched, super::running::time_until(Some(deadline)))?;
        children.read_signal()?;
    }
    Ok(())
}
