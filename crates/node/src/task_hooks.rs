//! The programs that run before and after each task, as its user and with its variables.
//!
//! A task that has prologs starts as this program, which runs them and then becomes the task. So they run side
//! by side, under the task's process id, and one that hangs does not hold the supervisor.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use muster_wire::program::run_all;
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::supervisor::files::find_program;

const MOST_OUTPUT_BYTES: u64 = 8 << 20;
const USER_EPILOG_PATIENCE: Duration = Duration::from_secs(5);

type Variables = BTreeMap<OsString, OsString>;

#[derive(clap::Args)]
pub struct TaskHooks {
    #[arg(long, hide = true)]
    task_prolog: Vec<PathBuf>,
    /// Where to look for the task's program if it has no PATH
    #[arg(long, hide = true)]
    search_path: Option<OsString>,
    #[arg(last = true, hide = true, requires = "task_prolog")]
    task: Vec<OsString>,
    /// The process id that the task had
    #[arg(long, hide = true)]
    after_task: Option<OsString>,
    #[arg(long, hide = true)]
    user_epilog: Option<PathBuf>,
    #[arg(long, hide = true)]
    site_epilog: Option<PathBuf>,
}

impl TaskHooks {
    /// `None` if this process was not started for them.
    pub fn run(&self) -> Option<ExitCode> {
        let result = match (&self.after_task, self.task.split_first()) {
            (Some(pid), _) => self.run_epilogs(pid),
            (None, Some((program, arguments))) => self.become_task(program, arguments),
            (None, None) => return None,
        };
        Some(result.unwrap_or_else(|error| complain(format_args!("{error:#}"), 1)))
    }

    fn become_task(&self, program: &OsStr, arguments: &[OsString]) -> Result<ExitCode> {
        let mut variables: Variables = std::env::vars_os().collect();
        for prolog in &self.task_prolog {
            let printed = run_prolog(prolog, &variables).context("TaskProlog failed")?;
            printed.split(|&byte| byte == b'\n').try_for_each(|line| obey(line, &mut variables))?;
        }
        let search_path = variables.get(OsStr::new("PATH")).or(self.search_path.as_ref());
        let found =
            find_program(program.as_bytes(), search_path.map_or(b"", |it| it.as_bytes()), Path::new("."))?;
        let mut task = Command::new(Path::new(".").join(OsStr::from_bytes(found.as_bytes())));
        let error = task.arg0(program).args(arguments).env_clear().envs(variables).exec();
        let errno = error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw);
        Ok(complain(format_args!("execve(): {}: {}", program.display(), errno.desc()), errno as u8))
    }

    fn run_epilogs(&self, pid: &OsStr) -> Result<ExitCode> {
        let prepare = |command: &mut Command| {
            command
                .envs(std::env::vars_os())
                .env("SLURM_TASK_PID", pid)
                .env("SLURM_SCRIPT_CONTEXT", "epilog_task");
        };
        let users = run_all(self.user_epilog.as_slice(), Some(USER_EPILOG_PATIENCE), prepare);
        let sites = run_all(self.site_epilog.as_slice(), None, prepare);
        sites.and(users).map(|()| ExitCode::SUCCESS).map_err(|cause| anyhow!("TaskEpilog failed: {cause}"))
    }
}

/// What it prints goes to a file, since a program that it leaves running would keep a pipe open.
fn run_prolog(prolog: &Path, variables: &Variables) -> Result<Vec<u8>> {
    let mut output = File::from(memfd_create("prolog", MFdFlags::MFD_CLOEXEC)?);
    let handle = std::cell::Cell::new(Some(output.try_clone()?));
    let prepare = |command: &mut Command| {
        command.envs(variables).env("SLURM_SCRIPT_CONTEXT", "prolog_task");
        handle.take().map(|output| command.stdout(output));
    };
    run_all(&[prolog.into()], None, prepare).map_err(|cause| anyhow!(cause))?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.take(MOST_OUTPUT_BYTES + 1).read_to_end(&mut printed)?;
    anyhow::ensure!(printed.len() as u64 <= MOST_OUTPUT_BYTES, "{} printed over 8 MiB", prolog.display());
    Ok(printed)
}

/// As in Slurm, any other line is dropped.
fn obey(line: &[u8], variables: &mut Variables) -> io::Result<()> {
    let (line, text) = (line.trim_ascii_start(), |bytes| OsStr::from_bytes(bytes).to_owned());
    if let Some(words) = line.strip_prefix(b"print ") {
        io::stdout().write_all(&[words, b"\n"].concat())?;
    } else if let Some(name) = line.strip_prefix(b"unset ") {
        variables.remove(OsStr::from_bytes(name.trim_ascii()));
    } else if let Some(setting) = line.strip_prefix(b"export ")
        && let Some(sign) = setting.iter().position(|&byte| byte == b'=')
    {
        variables.insert(text(setting[..sign].trim_ascii()), text(&setting[sign + 1..]));
    }
    Ok(())
}

fn complain(cause: std::fmt::Arguments<'_>, status: u8) -> ExitCode {
    // In one write, so that the lines of different tasks do not mix. If it fails there is nobody to tell.
    let _ = io::stderr().write_all(format!("slurmstepd: error: {cause}\n").as_bytes());
    status.into()
}
