//! `srun`'s own options.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use muster_model::binding::{self, Binding, Bindings, CpuBind, GpuBind, Kind};
use muster_model::{MpiType, StepFit};

use super::hooks;
use super::signals::OnInterrupt;
use crate::cli::values::{number, yes_or_no};
use crate::cli::{self, Command, Error, Operands, Part, Result, Value, put, set};
use crate::submit::{ATTENDED_OPTIONS, JOB_OPTIONS, JobOptions, LAUNCH_OPTIONS, RESOURCE_OPTIONS};

pub const NAME: &str = "srun";

type Opt = cli::Opt<Srun>;

#[derive(Default)]
pub struct Srun {
    pub job: JobOptions,
    pub fit: StepFit,
    pub label: bool,
    pub unbuffered: bool,
    pub pty: bool,
    pub multi_prog: bool,
    pub mpi: Option<MpiType>,
    pub list_mpi_types: bool,
    pub preserve_environment: bool,
    pub interactive: bool,
    pub kill_on_bad_exit: Option<bool>,
    /// Zero is for ever.
    pub wait: Option<Duration>,
    pub on_interrupt: OnInterrupt,
    /// Where `--bcast` puts the program. Empty is the working folder.
    pub broadcast: Option<OsString>,
    pub cpu_bind: Binding<CpuBind>,
    /// Unset, SrunProlog holds.
    pub prolog: Option<OsString>,
    pub epilog: Option<OsString>,
    pub task_prolog: Option<PathBuf>,
    pub task_epilog: Option<PathBuf>,
}

pub static SRUN: Command<Srun> = Command {
    name: NAME,
    operand_names: "PROGRAM [ARGUMENT...]",
    summary: "Runs PROGRAM as tasks on the nodes, joined to this terminal or pipe.\n\
              Inside a job it makes a step of that job, and otherwise it gets an allocation of its own.",
    operands: Operands::EndOptions,
    variable_prefix: "SLURM",
    misuse_status: 255,
    tables: &[
        &OPTIONS,
        &Part(RESOURCE_OPTIONS, shared),
        &Part(JOB_OPTIONS, shared),
        &Part(LAUNCH_OPTIONS, shared),
        &Part(ATTENDED_OPTIONS, shared),
    ],
};

const NO_FAN_OUT: &str = "each node calls srun itself";

static OPTIONS: &[Opt] = &[
    // It is read before the others are applied, since it decides which variables count.
    Opt::new("jobid", "make a step of this job", |_, v| v.parsed::<muster_model::JobRef>().map(drop))
        .takes("JOB")
        .env(&["SLURM_JOBID", "SLURM_JOB_ID"]),
    Opt::new("exact", "take only the CPUs that the tasks need", |o, _| set(&mut o.fit.exact, true))
        .env(&["SLURM_EXACT"]),
    Opt::new("overlap", "share CPUs and memory with other steps", |o, _| set(&mut o.fit.overlap, true))
        .env(&["SLURM_OVERLAP"]),
    Opt::new("external-launcher", "one overlapping task a node, with all that the job has there", |o, _| {
        set(&mut o.fit.external_launcher, true)
    }),
    Opt::new("relative", "start from the job's node at this position, counted from 0", |o, v| {
        put(&mut o.fit.relative, v.read(number)?)
    })
    .short('r')
    .takes("N"),
    Opt::new("interactive", "be the job's interactive step, as salloc's shell is", |o, _| {
        set(&mut o.interactive, true)
    }),
    Opt::new("label", "put the task's rank before each line of output", |o, _| set(&mut o.label, true))
        .short('l')
        .env(&["SLURM_LABELIO"]),
    Opt::new("unbuffered", "pass output on as it is written", |o, _| set(&mut o.unbuffered, true))
        .short('u')
        .env(&["SLURM_UNBUFFEREDIO"]),
    Opt::new("pty", "run task 0 on a terminal of its own", set_pty).may_take("0"),
    Opt::new("multi-prog", "PROGRAM is a file that gives each rank its program", |o, _| {
        set(&mut o.multi_prog, true)
    }),
    Opt::new("mpi", "offer only this to MPI programs: none, pmi2 or pmix; or list those", set_mpi)
        .takes("TYPE")
        .env(&["SLURM_MPI_TYPE"]),
    Opt::new("bcast", "copy PROGRAM to the job's nodes first, and run the copy", |o, v| {
        put(&mut o.broadcast, v.to_owned())
    })
    .may_take("PATH")
    .env(&["SLURM_BCAST"]),
    Opt::new("preserve-env", "leave SLURM_NTASKS and SLURM_NNODES as the job has them", |o, _| {
        set(&mut o.preserve_environment, true)
    })
    .short('E'),
    Opt::new(
        "kill-on-bad-exit",
        "end the step when any task fails; with 0, not even for a killed one",
        |o, v| put(&mut o.kill_on_bad_exit, v.is_empty() || v.read(yes_or_no)?),
    )
    .short('K')
    .may_take("0|1")
    .env(&["SLURM_KILL_BAD_EXIT"]),
    Opt::new("wait", "end the step this long after its first task has exited; 0 is never", |o, v| {
        put(&mut o.wait, Duration::from_secs(v.read(number)?.into()))
    })
    .short('W')
    .takes("SECONDS")
    .env(&["SLURM_WAIT"]),
    Opt::new("disable-status", "pass Ctrl-C to the tasks", |o, _| {
        set(&mut o.on_interrupt, OnInterrupt::Forward)
    })
    .short('X')
    .env(&["SLURM_DISABLE_STATUS"]),
    Opt::new("quit-on-interrupt", "end the step at the first Ctrl-C", |o, _| {
        set(&mut o.on_interrupt, OnInterrupt::Quit)
    }),
    Opt::new(
        "cpu-bind",
        "bind tasks to threads, cores, sockets, ldoms or a list; help lists all",
        set_cpu_bind,
    )
    .takes("HOW")
    .aliases(&["cpu_bind"])
    .env(&["SLURM_CPU_BIND"]),
    Opt::new("prolog", "run this here before the step; none runs nothing", |o, v| {
        put(&mut o.prolog, v.into())
    })
    .takes("PROGRAM")
    .env(&["SLURM_PROLOG"]),
    Opt::new("epilog", "run this here after the step; none runs nothing", |o, v| {
        put(&mut o.epilog, v.into())
    })
    .takes("PROGRAM")
    .env(&["SLURM_EPILOG"]),
    Opt::new("task-prolog", "run this before each task; it may print `export NAME=value`", |o, v| {
        set(&mut o.task_prolog, hooks::program(v))
    })
    .takes("PROGRAM")
    .env(&["SLURM_TASK_PROLOG"]),
    Opt::new("task-epilog", "run this after each task, for 5 seconds at most", |o, v| {
        set(&mut o.task_epilog, hooks::program(v))
    })
    .takes("PROGRAM")
    .env(&["SLURM_TASK_EPILOG"]),
    Opt::no_effect("compress", "files are sent as they are").may_take("TYPE").env(&["SLURM_COMPRESS"]),
    Opt::no_effect("msg-timeout", "srun waits for as long as the step lives").takes("SECONDS"),
    Opt::no_effect("slurmd-debug", "what concerns a step is always shown").takes("LEVEL"),
    Opt::no_effect("threads", NO_FAN_OUT).short('T').takes("N").env(&["SLURM_THREADS"]),
    Opt::no_effect("treewidth", NO_FAN_OUT).takes("N"),
    Opt::refused("bcast-exclude", "libraries are not sent").takes("PATHS").env(&["SLURM_BCAST_EXCLUDE"]),
    Opt::refused("send-libs", "libraries are not sent").may_take("yes|no").env(&["SLURM_SEND_LIBS"]),
    Opt::refused("het-group", "there are no heterogeneous jobs").takes("GROUPS").aliases(&["pack-group"]),
    Opt::refused("no-allocate", "every task runs inside an allocation").short('Z'),
];

fn shared(srun: &mut Srun) -> &mut JobOptions {
    &mut srun.job
}

impl Srun {
    pub fn bindings(&self) -> Result<Bindings> {
        let asked = &self.job.step_defaults;
        let by_tres = asked.tres_bind.as_deref().map(binding::gpu_part);
        let gpus = asked.gpu_bind.as_deref().map(str::parse).or(by_tres).transpose();
        let gpus =
            gpus.map_err(|cause| Error::from(cause).or_headline("Invalid --tres-bind specification"))?;
        let memory = asked.mem_bind.as_deref().unwrap_or_default().parse()?;
        let frequency = asked.cpu_freq.as_deref().map(str::parse).transpose()?;
        let mut bindings =
            Bindings { cpus: self.cpu_bind.clone(), memory, gpus: gpus.unwrap_or_default(), frequency };
        // The one task of a launcher or a shell stands for all that it will start.
        if self.fit.external_launcher || self.interactive {
            (bindings.cpus.kind, bindings.gpus.kind) = (Some(CpuBind::None), Some(GpuBind::None));
        }
        Ok(bindings)
    }

    pub fn outlives_oom(&self) -> bool {
        self.job.step_defaults.oom_kill_step == Some(false)
    }
}

fn set_cpu_bind(srun: &mut Srun, how: &OsStr) -> Result {
    if how == "help" {
        cli::print(format!("--cpu-bind=[verbose,]TYPE, where TYPE is one of: {}\n", CpuBind::CHOICES))?;
        return Err(Error::silent(0));
    }
    set(&mut srun.cpu_bind, how.parsed()?)
}

fn set_mpi(srun: &mut Srun, name: &OsStr) -> Result {
    if name == "list" { set(&mut srun.list_mpi_types, true) } else { put(&mut srun.mpi, name.parsed()?) }
}

fn set_pty(srun: &mut Srun, descriptor: &OsStr) -> Result {
    if !descriptor.is_empty() && descriptor != "0" {
        return Err(Error::cause("only the terminal on standard input can be used"));
    }
    set(&mut srun.pty, true)
}
