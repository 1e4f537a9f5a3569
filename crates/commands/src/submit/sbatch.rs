//! `sbatch`: submits a script.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use muster_model::{ArraySpec, JobKind, Streams};
use muster_wire::client::Client;
use muster_wire::request::Submitted;
use nix::unistd::{Gid, User};

use super::directives::Directives;
use super::script::{self, Script};
use super::values::reworded;
use super::{
    ALLOCATION_OPTIONS, JOB_OPTIONS, JobOptions, LAUNCH_OPTIONS, RESOURCE_OPTIONS, check_first_operand,
    estimate, resolve_conflicts, show_settings, submit, wait,
};
use crate::cli::values::yes_or_no;
use crate::cli::{self, Command, Error, Operands, Part, Result, Setting, Value, identity, put, set};

const NAME: &str = "sbatch";
const FAILED: &str = "Batch job submission failed";

type Opt = cli::Opt<Sbatch>;

#[derive(Debug, Default)]
pub struct Sbatch {
    pub options: JobOptions,
    wrap: Option<OsString>,
    parsable: bool,
    wait: bool,
    user: Option<User>,
    group: Option<Gid>,
}

static OPTIONS: &[Opt] = &[
    Opt::new("wrap", "run this shell command in place of a script", |o, v| put(&mut o.wrap, v.into()))
        .takes("COMMAND"),
    Opt::new("array", "one job for each index, as in 0-99, 1,5 or 0-99:3%10", set_array)
        .short('a')
        .takes("INDICES")
        .env(&["*_ARRAY_INX"]),
    Opt::new("parsable", "print the job's id alone", |o, _| set(&mut o.parsable, true)),
    Opt::new("wait", "return when the job ends, with status 0 only if it completed", |o, _| {
        set(&mut o.wait, true)
    })
    .short('W')
    .env(&["*_WAIT"]),
    Opt::new("requeue", "let the job start over, as after a node fails", |o, _| {
        put(&mut o.options.job.requeue, true)
    })
    .env(&["*_REQUEUE"]),
    Opt::new("no-requeue", "never start the job over", |o, _| put(&mut o.options.job.requeue, false))
        .env(&["*_NO_REQUEUE"]),
    Opt::new("kill-on-invalid-dep", "cancel the job if its dependency can never be met", |o, v| {
        put(&mut o.options.job.kill_on_invalid_dependency, v.read(yes_or_no)?)
    })
    .takes("yes|no"),
    Opt::new(
        "export-file",
        "take the variables from a file or descriptor, with NULs between them",
        |o, v| o.options.export.read_file(v),
    )
    .takes("FILE"),
    Opt::new("get-user-env", "add the variables of a login", |o, _| set(&mut o.options.export.login, true))
        .may_take("MODE")
        .env(&["*_GET_USER_ENV"]),
    // It decides which settings there are, so it is acted on before any is applied.
    Opt::new("ignore-pbs", "pass over #PBS and #BSUB lines", |_, _| Ok(())).env(&["*_IGNORE_PBS"]),
    Opt::new("uid", "for root: submit as this user", |o, v| put(&mut o.user, identity::user(v.text()?)?))
        .takes("USER"),
    Opt::new("gid", "for root: submit with this group", |o, v| {
        put(&mut o.group, identity::group(v.text()?)?)
    })
    .takes("GROUP"),
    Opt::refused("batch", "the script runs on the job's first node").takes("FEATURES").env(&["*_BATCH"]),
];

pub static SBATCH: Command<Sbatch> = Command {
    name: NAME,
    operand_names: "[SCRIPT [ARGUMENT...]]",
    summary: "Submits a script as a job. Without SCRIPT or --wrap, it is read from standard input.\n\
              Options also come from SBATCH_* variables and, below those, from its #SBATCH lines.",
    operands: Operands::EndOptions,
    variable_prefix: "SBATCH",
    misuse_status: 255,
    tables: &[
        &OPTIONS,
        &Part(RESOURCE_OPTIONS, shared),
        &Part(JOB_OPTIONS, shared),
        &Part(LAUNCH_OPTIONS, shared),
        &Part(ALLOCATION_OPTIONS, shared),
    ],
};

/// What is to run.
struct Work {
    script: Script,
    /// What messages call the script. `None` for `--wrap`, whose text has no directives.
    label: Option<String>,
    default_name: String,
    command: Vec<OsString>,
}

fn shared(sbatch: &mut Sbatch) -> &mut JobOptions {
    &mut sbatch.options
}

fn set_array(sbatch: &mut Sbatch, value: &OsStr) -> Result {
    let invalid = |error| reworded(error, "Invalid job array specification").during(FAILED);
    let array = (!value.is_empty()).then(|| value.parsed::<ArraySpec>()).transpose().map_err(invalid)?;
    set(&mut sbatch.options.job.array, array.map(Into::into))
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    super::run(NAME, || {
        let (given, operands) = SBATCH.settings(arguments)?;
        if given.iter().any(|setting| setting.option.long == "gres" && setting.value == "help") {
            return Err(super::values::list_gres_types());
        }
        check_first_operand(&operands)?;
        let work = Work::find(&given, operands)?;
        let directives = match &work.label {
            Some(label) => Directives::read(&SBATCH, &work.script, label)?,
            None => Directives::default(),
        };
        Sbatch::new(directives, given)?.submit(work)
    })
}

impl Work {
    fn find(given: &[Setting], mut operands: Vec<OsString>) -> Result<Self> {
        let last =
            |long| given.iter().rfind(|setting| setting.option.long == long).map(|setting| &setting.value);
        let nameless = |script, label: Option<&str>, name: &str| Self {
            script,
            label: label.map(Into::into),
            default_name: name.into(),
            command: vec![OsString::new()],
        };
        match (last("wrap"), operands.first()) {
            (Some(_), Some(_)) => Err(Error::new("Script arguments not permitted with --wrap option")
                .because("put the whole command in quotes, as in --wrap='echo hello'")),
            (Some(command), None) => Ok(nameless(Script::wrapping(command), None, "wrap")),
            (None, None) => Ok(nameless(Script::from_stdin()?, Some("(standard input)"), NAME)),
            (None, Some(name)) => {
                let path = script::locate(name.as_ref(), last("chdir").map(Path::new));
                let (script, label) = (Script::from_file(&path)?, Some(name.to_string_lossy().into()));
                let default_name = path.file_name().unwrap_or(name).to_string_lossy().into();
                operands[0] = std::path::absolute(path)?.into();
                Ok(Self { script, label, default_name, command: operands })
            }
        }
    }
}

impl Sbatch {
    /// `given` holds the environment's settings and the command line's, which override the script's.
    pub fn new(directives: Directives, given: Vec<Setting>) -> Result<Self> {
        let (mut settings, warnings) = directives.into_settings(&SBATCH, &given)?;
        warnings.iter().for_each(|warning| cli::warn(NAME, warning));
        let mut sbatch = Self::default();
        resolve_conflicts(NAME, &mut settings)?;
        SBATCH.apply(&mut sbatch, &settings)?;
        sbatch.options.settle(NAME)?;
        let Streams { input, output, error, .. } = &mut sbatch.options.streams;
        for file in
            [input, output, error].into_iter().flatten().filter(|file| file.eq_ignore_ascii_case(b"none"))
        {
            *file = "/dev/null".into();
        }
        show_settings(NAME, &sbatch.options, &settings);
        Ok(sbatch)
    }

    fn submit(&self, work: Work) -> Result<ExitCode> {
        let spec = self.options.spec(JobKind::Batch, &work.default_name, &work.command)?;
        identity::assume(self.user.as_ref(), self.group)?;
        if self.options.test_only {
            return estimate(NAME, spec);
        }
        let batch = (work.script.into_bytes().into(), self.options.inheritance(true)?);
        let mut client = Client::new();
        let submitted = submit(NAME, &mut client, &self.options, spec, Some(batch))
            .map_err(|error| error.during(FAILED))?;
        // The job exists whatever happens to its id, and a failure here would invite a second submission.
        if let Err(error) = cli::print(self.receipt(&submitted)) {
            error
                .during(format_args!("Job {} was submitted, but its id could not be written", submitted.job))
                .report(NAME);
        }
        Ok(if self.wait { wait::status_of(NAME, &mut client, &submitted.job.into())? } else { 0 }.into())
    }

    fn receipt(&self, Submitted { job, cluster, .. }: &Submitted) -> String {
        match (self.parsable, self.options.clusters.is_empty()) {
            _ if self.options.quiet => String::new(),
            (true, true) => format!("{job}\n"),
            (true, false) => format!("{job};{cluster}\n"),
            (false, true) => format!("Submitted batch job {job}\n"),
            (false, false) => format!("Submitted batch job {job} on cluster {cluster}\n"),
        }
    }
}
