//! `salloc`: holds an allocation for as long as a command runs on this host.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use muster_model::variables::{describes_a_job, is_only_a_default, job_variables};
use muster_model::{Exit, JobKind, Outcome, hostlist};
use muster_wire::local::Site;
use muster_wire::request::Grant;
use nix::libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT};
use nix::sys::signal::Signal;
use nix::unistd::{User, getuid};

use super::attended::first_readable;
use super::child::{Child, Event};
use super::inheritance::Environment;
use super::{
    ALLOCATION_OPTIONS, ATTENDED_OPTIONS, Attended, JOB_OPTIONS, JobOptions, RESOURCE_OPTIONS,
    check_first_operand, resolve_conflicts, show_settings,
};
use crate::cli::{self, Command, Error, Operands, Part, Result, Value, put, set, values};

const NAME: &str = "salloc";
/// After a wait this long, the user has probably turned to something else.
const BELL_AFTER: Duration = Duration::from_secs(10);
const DEFAULT_STEP_OPTIONS: &str = "--interactive --preserve-env --pty $SHELL";

type Opt = cli::Opt<Salloc>;

#[derive(Debug, Default)]
pub struct Salloc {
    options: JobOptions,
    no_shell: bool,
    bell: Option<bool>,
    kill_command: Option<Signal>,
}

static OPTIONS: &[Opt] = &[
    Opt::new("no-shell", "run nothing, and leave the allocation until scancel or its time limit", |o, _| {
        set(&mut o.no_shell, true)
    }),
    Opt::new("kill-command", "signal the command when the allocation is taken away", set_kill_command)
        .short('K')
        .may_take("SIGNAL")
        .env(&["*_KILL_CMD"]),
    Opt::new("bell", "ring when the job starts, and not only after a long wait", |o, _| {
        put(&mut o.bell, true)
    })
    .env(&["*_BELL"]),
    Opt::new("no-bell", "never ring", |o, _| put(&mut o.bell, false)).env(&["*_NO_BELL"]),
];

pub static SALLOC: Command<Salloc> = Command {
    name: NAME,
    operand_names: "[COMMAND [ARGUMENT...]]",
    summary: "Gets an allocation, runs COMMAND or your shell on this host, and gives the allocation back.\n\
              Within it, srun starts tasks on the job's nodes.",
    operands: Operands::EndOptions,
    variable_prefix: "SALLOC",
    misuse_status: 255,
    tables: &[
        &OPTIONS,
        &Part(RESOURCE_OPTIONS, shared),
        &Part(JOB_OPTIONS, shared),
        &Part(ATTENDED_OPTIONS, shared),
        &Part(ALLOCATION_OPTIONS, shared),
    ],
};

fn shared(salloc: &mut Salloc) -> &mut JobOptions {
    &mut salloc.options
}

/// An interactive shell ignores SIGTERM.
fn set_kill_command(salloc: &mut Salloc, value: &OsStr) -> Result {
    let signal = match value.is_empty() {
        true if std::io::stdin().is_terminal() => Signal::SIGHUP,
        true => Signal::SIGTERM,
        false => value.read(values::signal)?.try_into()?,
    };
    put(&mut salloc.kill_command, signal)
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    super::run(NAME, || {
        let (mut settings, command) = SALLOC.settings(arguments)?;
        check_first_operand(&command)?;
        let mut salloc = Salloc::default();
        resolve_conflicts(NAME, &mut settings)?;
        SALLOC.apply(&mut salloc, &settings)?;
        salloc.options.settle(NAME)?;
        show_settings(NAME, &salloc.options, &settings);
        if salloc.no_shell { salloc.detach(&command) } else { salloc.attend(command) }
    })
}

impl Salloc {
    fn detach(&self, command: &[OsString]) -> Result<ExitCode> {
        if let Some(program) = command.first() {
            cli::warn(NAME, format_args!("{program:?} is not run, because of --no-shell"));
        }
        self.obtain(JobKind::Detached, "no-shell", &[]).map(|_| ExitCode::SUCCESS)
    }

    fn attend(&self, command: Vec<OsString>) -> Result<ExitCode> {
        let command = if command.is_empty() { default_command() } else { command };
        let job = self.obtain(JobKind::Attended, "interactive", &command)?;
        let environment = self.environment(&job.grant);
        let mut job = Some(job);
        let exit = self.run_command(&command, &environment, &mut job).unwrap_or_else(|error| {
            error.report(NAME);
            Exit::Code(1)
        });
        if let Some(job) = job {
            self.options.tell(NAME, format_args!("Relinquishing job allocation {}", job.id()));
            // The command's status matters more, and hanging up gives the allocation back all the same.
            job.finish(exit)
                .unwrap_or_else(|error| error.during("Unable to record the job's end").report(NAME));
        }
        Ok(status(exit).into())
    }

    fn obtain(&self, kind: JobKind, default_name: &str, command: &[OsString]) -> Result<Attended> {
        let spec = self.options.spec(kind, default_name, command)?;
        if self.options.chdir.is_some() {
            let folder = spec.origin.work_dir.as_path();
            std::env::set_current_dir(folder)
                .map_err(|cause| Error::new(format!("chdir({}): {cause}", folder.display())))?;
        }
        let began = Instant::now();
        let job = Attended::obtain(NAME, &self.options, spec)?;
        let nodes = job.grant.job.run.iter().flat_map(|run| run.allocation.node_names());
        self.options.tell(NAME, format_args!("Granted job allocation {}", job.id()));
        self.options.tell(NAME, format_args!("Nodes {} are ready for job", hostlist::compress(nodes)));
        if self.bell.unwrap_or(began.elapsed() > BELL_AFTER) && std::io::stdout().is_terminal() {
            cli::print("\x07")?;
        }
        Ok(job)
    }

    fn environment(&self, grant: &Grant) -> Environment {
        let inherited = std::env::vars_os().filter(|(name, _)| !describes_a_job(name.as_encoded_bytes()));
        let mut environment: Environment = inherited.collect();
        self.options.hand_down_step_defaults(&mut environment);
        for (name, value) in job_variables(&grant.job, &grant.cluster) {
            if !(is_only_a_default(name) && environment.contains_key(OsStr::new(name))) {
                environment.insert(name.into(), value.as_os_str().into());
            }
        }
        environment
    }

    /// The command may outlive its allocation, which is then taken out of `job`.
    fn run_command(
        &self,
        command: &[OsString],
        environment: &Environment,
        job: &mut Option<Attended>,
    ) -> Result<Exit> {
        let mut child = Child::start(command, environment)?;
        loop {
            match first_readable(job.iter().map(AsFd::as_fd).chain([child.as_fd()]), None)? {
                Some(0) if job.is_some() => self.hear_news(job, &child),
                Some(_) => match child.next_event()? {
                    Some(Event::Ended(exit)) => return Ok(exit),
                    Some(Event::HungUp) => return Ok(Exit::Signal(SIGHUP as u8)),
                    None => {}
                },
                None => {}
            }
        }
    }

    fn hear_news(&self, job: &mut Option<Attended>, child: &Child) {
        let Some(attended) = job else { return };
        let id = attended.id();
        match attended.news() {
            Ok(None) => return,
            Ok(Some(ending)) if ending.outcome == Outcome::Timeout => {
                cli::note(
                    NAME,
                    format_args!("Job {id} has exceeded its time limit and its allocation has been revoked."),
                );
            }
            Ok(Some(ending)) => {
                cli::note(NAME, format_args!("Job allocation {id} has been revoked."));
                if !matches!(ending.outcome, Outcome::Cancelled(_)) {
                    cli::note(NAME, super::wait::describe(id, &ending));
                }
            }
            Err(error) => error.during(format_args!("Job allocation {id} is lost")).report(NAME),
        }
        *job = None;
        self.kill_command.into_iter().for_each(|signal| child.signal(signal));
    }
}

/// The user's shell, here or, where the site wants it so, on the job's first node.
fn default_command() -> Vec<OsString> {
    let from_account = || Some(User::from_uid(getuid()).ok()??.shell.into_os_string());
    let shell = std::env::var_os("SHELL").or_else(from_account).filter(|shell| !shell.is_empty());
    let shell = shell.unwrap_or_else(|| "/bin/sh".into());
    let site = Site::from_environment();
    let parameters = site.setting("LaunchParameters").unwrap_or_default();
    if !values::items(&parameters).any(|word| word.eq_ignore_ascii_case("use_interactive_step")) {
        return vec![shell];
    }
    // The setting is written for a shell to expand. The user's shell reaches it as an argument, not as text.
    let options = site.setting("InteractiveStepOptions").unwrap_or_else(|| DEFAULT_STEP_OPTIONS.into());
    vec!["/bin/sh".into(), "-c".into(), format!("SHELL=$0; exec srun {options}").into(), shell]
}

/// As in Slurm, the signals with which people end a session are no failure.
fn status(exit: Exit) -> u8 {
    match exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => u8::from(![SIGHUP, SIGINT, SIGKILL, SIGQUIT].contains(&signal.into())),
    }
}
