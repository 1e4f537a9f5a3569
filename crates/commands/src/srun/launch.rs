//! `srun`: from its command line to a step that it attends.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use muster_model::{
    Bytes, Exit, JobKind, JobRef, MpiType, NodeRange, Resources, Sharing, StepId, TimeLimit, variables,
};
use muster_wire::client::Client;
use muster_wire::request::{Grant, Request};
use muster_wire::tasks::{Program, Tasks};

use super::hooks::Hooks;
use super::options::{NAME, SRUN, Srun};
use super::routes::Routes;
use super::session::{Manner, Session};
use super::step::{self, Plan};
use super::{mpi, multi_prog, sbcast, terminal};
use crate::cli::{self, Error, Result, Setting, Source, Value};
use crate::submit::{self, Attended};

/// Options that shape a job, and that a step of an existing one cannot act on.
const JOB_ONLY: [&str; 14] = [
    "account",
    "begin",
    "comment",
    "deadline",
    "dependency",
    "hold",
    "licenses",
    "mail-type",
    "nice",
    "partition",
    "qos",
    "reservation",
    "signal",
    "wckey",
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    submit::run(NAME, || {
        let (mut settings, command) = SRUN.settings(arguments)?;
        let mut client = Client::new();
        let enclosing = enclosing_job(&mut client, &settings)?;
        if let Some(grant) = &enclosing {
            keep_what_the_user_said(&mut settings, grant);
        }
        let srun = read_options(settings)?;
        if srun.list_mpi_types {
            return cli::print(mpi::TYPES).map(|()| ExitCode::SUCCESS);
        }
        let tasks = describe_tasks(&srun, &command)?;
        let name = Path::new(&command[0]).file_name().unwrap_or(&command[0]).to_string_lossy();
        match enclosing {
            _ if srun.job.test_only => {
                submit::estimate(NAME, srun.job.spec(JobKind::Attended, &name, &command)?)
            }
            Some(grant) => {
                let plan = plan_inside(&srun, &grant, &name, tasks);
                attend(&mut client, &srun, &command, &grant, plan)?.close()
            }
            None => {
                let job =
                    Attended::obtain(NAME, &srun.job, srun.job.spec(JobKind::Attended, &name, &command)?)?;
                run_as_a_job(&mut client, &srun, &command, job, tasks)
            }
        }
    })
}

fn enclosing_job(client: &mut Client, settings: &[Setting]) -> Result<Option<Grant>> {
    let Some(setting) = settings.iter().rfind(|setting| setting.option.long == "jobid") else {
        return Ok(None);
    };
    let invalid =
        |error: Error| SRUN.misuse(error.or_headline("Invalid --jobid specification"), &setting.source);
    let job: JobRef = setting.value.parsed().map_err(invalid)?;
    step::allocation(client, job, setting.source != Source::CommandLine).map(Some)
}

/// A job's own variables are no requests: the controller fills in a step from the job itself.
fn keep_what_the_user_said(settings: &mut Vec<Setting>, grant: &Grant) {
    let (own, is_inside) = (variables::job_variables(&grant.job, &grant.cluster), is_inside(grant));
    let repeats = |name: &str, value: &OsStr| {
        own.iter().any(|(known, held)| *known == name && held.as_os_str() == value)
    };
    settings.retain(|Setting { option, value, source, .. }| match source {
        Source::Variable(name) if !is_inside => !variables::describes_a_job(name.as_bytes()),
        Source::Variable(name)
            if name == "SLURM_NNODES" && env::var_os("SLURM_STEP_NUM_NODES").as_ref() == Some(value) =>
        {
            false
        }
        Source::Variable(name) => option.long != "job-name" && !repeats(name, value),
        _ => {
            if JOB_ONLY.contains(&option.long)
                && !repeats(&format!("SLURM_JOB_{}", option.long.to_uppercase()), value)
            {
                cli::warn(
                    NAME,
                    format_args!("--{} has no effect on a step of job {}", option.long, grant.job.id),
                );
            }
            true
        }
    });
}

fn is_inside(grant: &Grant) -> bool {
    let own = env::var("SLURM_JOB_ID").or_else(|_| env::var("SLURM_JOBID"));
    own.is_ok_and(|id| id == grant.job.id.to_string())
}

fn read_options(mut settings: Vec<Setting>) -> Result<Srun> {
    let mut srun = Srun::default();
    submit::resolve_conflicts(NAME, &mut settings)?;
    SRUN.apply(&mut srun, &settings)?;
    srun.job.settle(NAME)?;
    submit::show_settings(NAME, &srun.job, &settings);
    if srun.pty && !std::io::stdin().is_terminal() {
        Error::new("Not using a pseudo-terminal, disregarding --pty option").report(NAME);
        srun.pty = false;
    }
    if srun.pty
        && srun
            .job
            .streams
            .input
            .iter()
            .chain(&srun.job.streams.output)
            .chain(&srun.job.streams.error)
            .count()
            > 0
    {
        return Err(Error::new("--pty and --input, --output or --error are mutually exclusive"));
    }
    Ok(srun)
}

/// All that can be known before there is a job, so that a mistake costs no wait in the queue.
fn describe_tasks(srun: &Srun, command: &[OsString]) -> Result<Tasks> {
    submit::check_first_operand(command)?;
    let Some((first, rest)) = command.split_first() else {
        return Err(Error::new("No command given to execute."));
    };
    let words =
        |words: &[OsString]| words.iter().map(|word| Bytes::from(word.as_os_str())).collect::<Vec<_>>();
    let programs = match srun.multi_prog {
        true if srun.broadcast.is_some() => {
            return Err(Error::new("--bcast and --multi-prog are mutually exclusive"));
        }
        true => multi_prog::read(Path::new(first), &words(rest))?,
        false => vec![Program::plain(words(command))],
    };
    Ok(Tasks {
        programs,
        work_dir: step::work_dir(srun.job.chdir.as_deref())?,
        inheritance: srun.job.inheritance(false)?,
        search_path: env::var_os("PATH").unwrap_or_default().as_os_str().into(),
        resources: srun.job.resources.clone(),
        open_mode: srun.job.streams.open_mode,
        label: srun.label && !srun.pty,
        unbuffered: srun.unbuffered,
        preserve_environment: srun.preserve_environment,
        // A launcher serves its ranks itself.
        mpi: srun.mpi.or(srun.fit.external_launcher.then_some(MpiType::None)),
        bindings: srun.bindings()?,
        outlives_oom: srun.outlives_oom(),
        prolog: srun.task_prolog.as_ref().map(|path| path.as_os_str().into()),
        epilog: srun.task_epilog.as_ref().map(|path| path.as_os_str().into()),
        ..Tasks::default()
    })
}

fn plan_inside(srun: &Srun, grant: &Grant, default_name: &str, tasks: Tasks) -> Plan {
    let asked = &srun.job.resources;
    let mut plan = Plan::new(grant, srun.job.name.clone().unwrap_or_else(|| default_name.into()), tasks);
    plan.request.resources = Resources { sharing: Sharing::Unstated, ..asked.clone() };
    plan.request.fit = srun.fit;
    // For a step, --exclusive is the old name of --exact.
    plan.request.fit.exact |= asked.sharing == Sharing::Exclusive;
    plan.request.parent =
        env::var("SLURM_STEP_ID").ok().filter(|_| is_inside(grant)).and_then(|id| id.parse::<StepId>().ok());
    if srun.interactive {
        // One task on the first node, which sees all that the job has there and keeps no step waiting.
        (plan.request.interactive, plan.request.fit.external_launcher) = (true, true);
        plan.request.resources.nodes = Some(NodeRange { min: 1, max: 1 });
    }
    plan.request.time_limit = srun.job.job.time_limit.and_then(TimeLimit::finite);
    plan.patience = srun.job.immediate;
    plan
}

/// The job is given back before the last output is written, which a slow reader could make take long.
fn run_as_a_job(
    client: &mut Client,
    srun: &Srun,
    command: &[OsString],
    job: Attended,
    tasks: Tasks,
) -> Result<ExitCode> {
    let grant = job.grant.clone();
    let spec = &grant.job.spec;
    let mut plan = Plan::new(&grant, spec.name.clone(), tasks);
    plan.request.resources = (*spec.resources).clone();
    plan.request.fit = srun.fit;
    let ran = attend(client, srun, command, &grant, plan);
    let finished = match &ran {
        // Hanging up cancels the job.
        Ok(ran) if ran.session.was_interrupted() => Ok(()),
        Ok(ran) => job.finish(ran.exit),
        Err(error) => job.finish(Exit::Code(error.status())),
    };
    let status = ran?.close();
    finished.unwrap_or_else(|error| error.during("Unable to give the allocation back").report(NAME));
    status
}

/// A step that is over, whose last output may still be on its way.
struct Ran<'a> {
    exit: Exit,
    session: Session,
    hooks: Hooks<'a>,
}

fn attend<'a>(
    client: &mut Client,
    srun: &Srun,
    command: &'a [OsString],
    grant: &'a Grant,
    plan: Plan,
) -> Result<Ran<'a>> {
    let hooks = Hooks::choose(client.site(), srun, command, grant);
    hooks.run_prolog()?;
    let mut session = start(client, srun, grant, plan)?;
    let exit = session.run()?;
    if session.ran_out_of_memory() {
        // The controller has to know the cause before the job ends of it. If it is away, the job is merely FAILED.
        let _ = client.call_once(Request::AwaitStep(grant.job.id, session.step_id()));
    }
    Ok(Ran { exit, session, hooks })
}

impl Ran<'_> {
    fn close(self) -> Result<ExitCode> {
        let step = self.session.step_id();
        let status = self.session.close();
        self.hooks.run_epilog(step);
        status
    }
}

fn start(client: &mut Client, srun: &Srun, grant: &Grant, mut plan: Plan) -> Result<Session> {
    if let Some(destination) = &srun.broadcast {
        send_program(client, grant, &mut plan.tasks, destination)?;
    }
    let mut routes = Routes::choose(&srun.job.streams, &grant.job, &mut plan.tasks)?;
    plan.tasks.terminal = srun.pty.then(terminal::window);
    plan.is_quiet = srun.job.quiet;
    let (step, doors) = plan.start(client, NAME, grant)?;
    let manner = Manner {
        label: srun.label && !srun.pty,
        terminal: srun.pty,
        quiet: srun.job.quiet,
        no_kill: grant.job.spec.no_kill || srun.job.job.no_kill,
        outlives_oom: srun.outlives_oom(),
        // The task that the kernel has killed must not take the others with it.
        kill_on_bad_exit: srun.kill_on_bad_exit.or(srun.outlives_oom().then_some(false)),
        wait: srun.wait,
        on_interrupt: srun.on_interrupt,
        ..Manner::of(NAME)
    };
    let ends = routes.open(step.id)?;
    Session::new(grant.job.id, step, doors, ends, manner)
}

/// `--bcast`: the tasks run a copy.
fn send_program(client: &mut Client, grant: &Grant, tasks: &mut Tasks, destination: &OsStr) -> Result {
    let mut words = tasks.command(0).unwrap_or_default();
    let Some(program) = words.first_mut() else { return Ok(()) };
    let source = locate(program.as_path());
    let mut copy = tasks.work_dir.as_path().join(destination);
    if destination.is_empty() || destination.as_encoded_bytes().ends_with(b"/") {
        copy.push(format!(
            "slurm_bcast_{}_{}",
            grant.job.id,
            source.file_name().unwrap_or_default().display()
        ));
    }
    sbcast::send(client, NAME, grant, &source, &copy, sbcast::Habits { force: true, preserve: false })?;
    *program = copy.as_os_str().into();
    tasks.programs = vec![Program::plain(words)];
    Ok(())
}

fn locate(program: &Path) -> PathBuf {
    let path = env::var_os("PATH").filter(|_| program.components().count() == 1).unwrap_or_default();
    env::split_paths(&path)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
        .unwrap_or(program.into())
}
