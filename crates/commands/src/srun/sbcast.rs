//! `sbcast`: copying a file to every node of a job.
//!
//! The copy is a step that reads the file as its input. So it is written with the user's rights, in the job's
//! own view of /tmp, and no daemon has to take files.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use muster_model::{Bytes, Exit, Inheritance, JobRef};
use muster_wire::client::Client;
use muster_wire::request::Grant;
use muster_wire::tasks::{Program, Route, Tasks};

use super::routes::Ends;
use super::session::{Manner, Session};
use super::sink::duplicate;
use super::step::{self, Plan};
use crate::cli::{self, Command, Error, Operands, Result, Value, put, set};

const NAME: &str = "sbcast";
const NO_FAN_OUT: &str = "each node is sent the file directly";

/// The file appears whole or not at all. Names reach this script only as its arguments.
const RECEIVE: &str = r#"set -e
name=$1 size=$2 mode=$3 force=$4 modified=$5 read=$6
if [ -z "$force" ] && [ -e "$name" ]; then printf '%s: %s: File exists\n' "$0" "$name" >&2; exit 1; fi
draft=$(mktemp "$name.XXXXXX")
trap 'rm -f "$draft"' EXIT
trap 'exit 1' INT TERM
cat >"$draft"
if [ "$(wc -c <"$draft")" -ne "$size" ]; then echo "$0: the file changed while it was sent" >&2; exit 1; fi
chmod "$mode" "$draft"
if [ -n "$modified" ]; then touch -m -d "@$modified" "$draft"; touch -a -d "@$read" "$draft"; fi
mv -fT "$draft" "$name"
"#;

type Opt = cli::Opt<Sbcast>;

#[derive(Clone, Copy, Default)]
pub struct Habits {
    pub force: bool,
    pub preserve: bool,
}

#[derive(Default)]
pub struct Sbcast {
    job: Option<JobRef>,
    habits: Habits,
}

pub static SBCAST: Command<Sbcast> = Command {
    name: NAME,
    operand_names: "SOURCE DESTINATION",
    summary: "Copies a file to every node of a job. A DESTINATION that ends with / is a folder.",
    operands: Operands::Anywhere,
    variable_prefix: "SBCAST",
    misuse_status: 1,
    tables: &[&OPTIONS],
};

static OPTIONS: &[Opt] = &[
    Opt::new("force", "replace a file that is there", |o, _| set(&mut o.habits.force, true))
        .short('f')
        .env(&["SBCAST_FORCE"]),
    Opt::new("preserve", "keep the file's times as well as its mode", |o, _| {
        set(&mut o.habits.preserve, true)
    })
    .short('p')
    .env(&["SBCAST_PRESERVE"]),
    Opt::new("jobid", "the job, if not the one that this runs in", |o, v| put(&mut o.job, v.parsed()?))
        .short('j')
        .takes("JOB")
        .env(&["SLURM_JOB_ID"]),
    Opt::no_effect("compress", "files are sent as they are").short('C').may_take("TYPE"),
    Opt::no_effect("size", "the size of the pieces is fixed").short('s').takes("SIZE"),
    Opt::no_effect("timeout", "it waits for as long as the job lives").short('t').takes("SECONDS"),
    Opt::no_effect("treewidth", NO_FAN_OUT).short('F').aliases(&["fanout"]).takes("N"),
    Opt::no_effect("verbose", "there is nothing more to show").short('v'),
    Opt::refused("send-libs", "libraries are not sent").may_take("yes|no"),
    Opt::refused("exclude", "libraries are not sent").takes("PATHS"),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(NAME, || {
        let mut options = Sbcast::default();
        let [source, destination] = &SBCAST.parse(&mut options, arguments)?[..] else {
            return Err(Error::new("Need two file names").because("write: sbcast SOURCE DESTINATION"));
        };
        let outside =
            || Error::new("Need a job id to run this command.").because("run it in a job, or give --jobid");
        let job = options.job.ok_or_else(outside)?;
        if job.step.is_some() {
            return Err(
                Error::new("Invalid --jobid specification").because("a file goes to all nodes of a job")
            );
        }
        let mut copy = std::path::absolute(destination)?;
        if destination.as_encoded_bytes().ends_with(b"/") {
            copy.push(Path::new(source).file_name().unwrap_or_default());
        }
        let mut client = Client::new();
        let grant = step::allocation(&mut client, job, false)?;
        send(&mut client, NAME, &grant, Path::new(source), &copy, options.habits).map(|()| ExitCode::SUCCESS)
    })
}

/// `copy` has to be an absolute path.
pub fn send(
    client: &mut Client,
    command: &'static str,
    grant: &Grant,
    source: &Path,
    copy: &Path,
    habits: Habits,
) -> Result {
    let unreadable = |cause: io::Error| Error::new(format!("Can't open `{}`: {cause}", source.display()));
    let file = File::open(source).map_err(unreadable)?;
    let tasks = Tasks {
        programs: vec![receiver(command, &file, copy, habits).map_err(unreadable)?],
        work_dir: "/".into(),
        inheritance: Inheritance {
            environment: "PATH=/usr/bin:/bin\0".into(),
            umask: 0o077,
            ..Inheritance::default()
        },
        input: Route::Srun,
        error: Route::Srun,
        ..Tasks::default()
    };
    let mut plan = Plan::new(grant, NAME.into(), tasks);
    plan.request.fit.external_launcher = true;
    let (step, doors) = plan.start(client, command, grant)?;
    let ends = Ends { input: Some(file), output: duplicate(io::stdout())?, error: duplicate(io::stderr())? };
    let manner =
        Manner { kill_on_bad_exit: Some(false), wait: Some(Default::default()), ..Manner::of(command) };
    let mut session = Session::new(grant.job.id, step, doors, ends, manner)?;
    let exit = session.run()?;
    session.close()?;
    if exit == Exit::SUCCESS {
        Ok(())
    } else {
        Err(Error::new(format!("Unable to copy to {}", copy.display())))
    }
}

fn receiver(command: &str, file: &File, copy: &Path, habits: Habits) -> io::Result<Program> {
    let about = file.metadata()?;
    if !about.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let only_if = |wanted: bool, word: String| if wanted { word } else { String::new() };
    let details = [
        about.len().to_string(),
        format!("{:o}", about.mode() & 0o777),
        only_if(habits.force, "force".into()),
        only_if(habits.preserve, about.mtime().to_string()),
        only_if(habits.preserve, about.atime().to_string()),
    ];
    let shell = ["/bin/sh", "-c", RECEIVE, command].map(Bytes::from);
    let details = details.iter().map(|word| word.as_str().into());
    Ok(Program::plain(shell.into_iter().chain([copy.as_os_str().into()]).chain(details)))
}
