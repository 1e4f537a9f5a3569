//! `scontrol`: shows and changes jobs, nodes and partitions.

mod controllers;
mod daemons;
mod job_keys;
mod jobs;
mod nodes;
mod partitions;
mod processes;
mod reservations;
mod show;
mod update;

use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::Text;
use muster_wire::client::Client;
use muster_wire::request::{Failure, JobAction, Request};
use nix::unistd::User;

use super::document::Notation;
use super::{NO_FEDERATION, change, confirm_cluster};
use crate::cli::{
    self, Command, Entry, Error, Operands, Opt, Reference, Result, Status, VERSION, Value, identity, put,
    set, values,
};

/// The options, which an interactive session can change, and the connection.
#[derive(Default)]
struct Session {
    client: Client,
    all: bool,
    future: bool,
    details: bool,
    one_line: bool,
    notation: Option<Notation>,
    user: Option<User>,
    quiet: bool,
    help: bool,
    clusters: Vec<Text>,
}

/// A word of a command line, in any letter case and cut short to no fewer than `least` letters.
struct Keyword {
    name: &'static str,
    least: usize,
    /// What it does, or why it does not.
    help: &'static str,
    run: Option<Action>,
}

/// Gets the words after its own.
type Action = fn(&mut Session, &[&str]) -> Result;
type Row = Opt<Session>;

static COMMAND: Command<Session> = Command {
    name: "scontrol",
    operand_names: "[COMMAND...]",
    summary: "Shows and changes jobs, nodes and partitions. With no command, it reads one from each line.",
    operands: Operands::Anywhere,
    variable_prefix: "SCONTROL",
    misuse_status: 1,
    tables: &[&OPTIONS],
};

static OPTIONS: &[Row] = &[
    Row::new("help", "show this help", |s, _| set(&mut s.help, true)).short('h'),
    Row::new("all", "include hidden partitions", |s, _| set(&mut s.all, true)).short('a').env(&["*_ALL"]),
    Row::new("hide", "leave out hidden partitions, as by default", |s, _| set(&mut s.all, false)),
    Row::new("future", "include FUTURE nodes", |s, _| set(&mut s.future, true)).short('F').env(&["*_FUTURE"]),
    Row::new("details", "show what jobs have on each node", |s, _| set(&mut s.details, true)).short('d'),
    Row::new("oneliner", "a line for each record", |s, _| set(&mut s.one_line, true)).short('o'),
    Row::new("json", "print JSON in Slurm's schema", |s, v| Notation::Json.choose(&mut s.notation, v))
        .may_take("SCHEMA"),
    Row::new("quiet", "do not say that something was not found", |s, _| set(&mut s.quiet, true)).short('Q'),
    Row::new("clusters", "this cluster's name", |s, v| set(&mut s.clusters, v.read(values::list)?))
        .short('M')
        .takes("NAME")
        .env(&["SLURM_CLUSTERS"]),
    Row::no_effect("federation", NO_FEDERATION).env(&["*_FEDERATION"]),
    Row::no_effect("local", NO_FEDERATION).env(&["*_LOCAL"]),
    Row::no_effect("sibling", NO_FEDERATION).env(&["*_SIBLING"]),
    Row::no_effect("verbose", "there is nothing more to tell").short('v'),
    Row::new("uid", "for root: act as this user", |s, v| put(&mut s.user, identity::user(v.text()?)?))
        .short('u')
        .takes("USER"),
    Row::new("yaml", "print the same as YAML", |s, v| Notation::Yaml.choose(&mut s.notation, v))
        .may_take("SCHEMA"),
];

const NOT_BUILT: &str = "it is not built yet";
const ONE_LOG: &str = "each daemon has one log, and setdebug sets its detail";

static VERBS: &[Keyword] = &[
    Keyword::new("show", 3, "KIND [NAME]: print records", show::show),
    Keyword::new(
        "update",
        1,
        "JobId=, NodeName=, PartitionName= or ReservationName=, then KEY=VALUE...",
        update::update,
    ),
    Keyword::new("create", 2, "NodeName=, PartitionName= or reservation, then KEY=VALUE...", update::create),
    Keyword::new("delete", 3, "NodeName=NODES, PartitionName=NAME or ReservationName=NAME", update::delete),
    Keyword::new("hold", 4, "JOBS: keep waiting jobs from starting", |s, jobs| {
        jobs::act(s, "hold", jobs, JobAction::Hold { by_user: false })
    }),
    Keyword::new("uhold", 5, "JOBS: hold, so that the owner may release", |s, jobs| {
        jobs::act(s, "uhold", jobs, JobAction::Hold { by_user: true })
    }),
    Keyword::new("holdu", 5, "JOBS: the same as uhold", |s, jobs| {
        jobs::act(s, "holdu", jobs, JobAction::Hold { by_user: true })
    }),
    Keyword::new("release", 3, "JOBS: lift a hold", |s, jobs| {
        jobs::act(s, "release", jobs, JobAction::Release)
    }),
    Keyword::new("requeue", 3, "[Incomplete] JOBS: run again", |s, jobs| jobs::requeue(s, jobs, false)),
    Keyword::new("requeuehold", 8, "[Incomplete] JOBS: requeue and hold", |s, jobs| {
        jobs::requeue(s, jobs, true)
    }),
    Keyword::new("suspend", 2, "JOBS: stop their processes", |s, jobs| {
        jobs::act(s, "suspend", jobs, JobAction::Suspend)
    }),
    Keyword::new("resume", 3, "JOBS: let them go on", |s, jobs| {
        jobs::act(s, "resume", jobs, JobAction::Resume)
    }),
    Keyword::new("write", 2, "batch_script JOB [FILE|-]: save a job's script", jobs::write),
    Keyword::new("top", 3, "JOBS: put them first among their owner's like jobs", |s, words| {
        s.change(Request::Top(jobs::named_jobs(&words.join(","))?), "top")
    }),
    Keyword::new("wait_job", 2, "JOB: succeed if its nodes are ready", jobs::wait_job),
    Keyword::new("completing", 2, "list jobs whose processes are still being ended", jobs::completing),
    Keyword::new("power", 2, "up|down [asap|force] NODES: run ResumeProgram or SuspendProgram", nodes::power),
    Keyword::new(
        "reboot",
        3,
        "[ASAP] [nextstate=RESUME|DOWN] [reason=TEXT] NODES: reboot when idle",
        nodes::reboot,
    ),
    Keyword::new("cancel_reboot", 3, "NODES: call a reboot off", nodes::cancel_reboot),
    Keyword::new("ping", 2, "say which controllers answer", controllers::ping),
    Keyword::new("reconfigure", 3, "read slurm.conf again", |s, words| {
        at_most(0, "reconfigure", words)?;
        s.change(Request::Reconfigure, "slurm_reconfigure error")
    }),
    Keyword::new("notify", 3, "JOB TEXT: put a line in the job's log", jobs::notify),
    Keyword::new("setdebug", 8, "LEVEL [nodes=NODES]: how much to log, until a restart", daemons::set_debug),
    Keyword::new("shutdown", 8, "[slurmctld]: stop the daemons; jobs run on", daemons::shut_down),
    Keyword::new("getaddrs", 8, "NODES: their addresses and ports", daemons::get_addresses),
    Keyword::new("listjobs", 5, "[NODE]: the jobs with a step on this host", processes::list_jobs),
    Keyword::new("liststeps", 5, "[NODE]: those steps", processes::list_steps),
    Keyword::new("listpids", 5, "[JOB[.STEP]] [NODE]: their processes", processes::list_pids),
    Keyword::new("pidinfo", 3, "PID: the job that a process of this host belongs to", processes::pid_info),
    Keyword::new("version", 4, "print the version of Slurm that this stands in for", |_, _| {
        cli::print(format!("{VERSION}\n"))
    }),
    Keyword::new("help", 2, "show this help", |_, _| cli::print(help())),
    Keyword::new("all", 3, "as --all, from here on", |s, _| set(&mut s.all, true)),
    Keyword::new("hide", 2, "as --hide, from here on", |s, _| set(&mut s.all, false)),
    Keyword::new("details", 3, "as --details, from here on", |s, _| set(&mut s.details, true)),
    Keyword::new("oneliner", 1, "as --oneliner, from here on", |s, _| set(&mut s.one_line, true)),
    Keyword::new("quiet", 4, "as --quiet, from here on", |s, _| set(&mut s.quiet, true)),
    Keyword::new("quit", 4, "end the session", |_, _| Err(Error::silent(0))),
    Keyword::new("exit", 3, "end the session", |_, _| Err(Error::silent(0))),
    Keyword::refused("abort", "send the daemon a signal"),
    Keyword::refused("cluster", NO_FEDERATION),
    Keyword::refused("setdebugflags", ONE_LOG),
    Keyword::refused("schedloglevel", ONE_LOG),
    Keyword::refused("errnumstr", "errors have no numbers"),
    Keyword::refused("fsdampeningfactor", "set FairShareDampeningFactor and run scontrol reconfigure"),
    Keyword::new("takeover", 8, "[N]: hand the lead to a standby controller", controllers::take_over),
    Keyword::refused("token", NOT_BUILT),
    Keyword::refused("verbose", "there is nothing more to tell"),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let mut session = Session::default();
        let operands = COMMAND.parse(&mut session, arguments)?;
        let words: Vec<&str> = operands.iter().map(|word| word.text()).collect::<Result<_>>()?;
        identity::assume(session.user.as_ref(), None)?;
        confirm_cluster(&mut session.client, &session.clusters)?;
        match words[..] {
            _ if session.help => cli::print(help())?,
            [] => return cli::converse(COMMAND.name, |words| session.run(words)),
            _ => session.run(&words)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

pub fn reference() -> Reference {
    COMMAND
        .reference()
        .with("Commands", VERBS.iter().map(Keyword::entry))
        .with("Kinds for `show`", show::KINDS.iter().map(Keyword::entry))
        .with("Keys for `update JobId=`", job_keys::entries())
        .with("Keys for `create reservation` and `update ReservationName=`", reservations::entries())
}

fn help() -> String {
    COMMAND.help() + &reference().help()
}

impl Keyword {
    const fn new(name: &'static str, least: usize, help: &'static str, run: Action) -> Self {
        Self { name, least, help, run: Some(run) }
    }

    const fn refused(name: &'static str, reason: &'static str) -> Self {
        Self { name, least: 3, help: reason, run: None }
    }

    fn run(&self, session: &mut Session, words: &[&str]) -> Result {
        let unsupported = || Error::new(format!("{} is not supported", self.name)).because(self.help);
        self.run.ok_or_else(unsupported)?(session, words)
    }

    fn entry(&self) -> Entry {
        Entry::new(
            self.name,
            if self.run.is_some() { Status::Implemented } else { Status::Refused },
            self.help,
        )
    }
}

/// Whether `word` is `name`, in any letter case and cut short to no fewer than `least` letters.
fn abbreviates(word: &str, name: &str, least: usize) -> bool {
    word.len() >= least.min(name.len())
        && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// The error is `complaint`, with the nearest name.
fn find<'a>(keywords: &'a [Keyword], word: &str, complaint: impl Fn() -> String) -> Result<&'a Keyword> {
    let found = keywords.iter().find(|keyword| abbreviates(word, keyword.name, keyword.least));
    found.ok_or_else(|| suggesting(Error::new(complaint()).bare(), word, keywords.iter().map(|k| k.name)))
}

fn suggesting<'a>(error: Error, word: &str, names: impl IntoIterator<Item = &'a str>) -> Error {
    cli::nearest(word, names)
        .into_iter()
        .fold(error, |error, name| error.because(format!("did you mean {name}?")))
}

fn at_most(count: usize, verb: &str, words: &[&str]) -> Result {
    if words.len() > count {
        return Err(Error::new(format!("too many arguments for keyword:{verb}")).bare());
    }
    Ok(())
}

fn too_few(verb: &str) -> Error {
    Error::new(format!("too few arguments for keyword:{verb}")).bare()
}

impl Session {
    fn run(&mut self, words: &[&str]) -> Result {
        let [verb, rest @ ..] = words else { return Ok(()) };
        find(VERBS, verb, || format!("invalid keyword: {verb}"))?.run(self, rest)
    }

    /// `failing` is Slurm's words before an error.
    fn change(&mut self, request: Request, failing: &str) -> Result {
        let failures = change(&mut self.client, request).map_err(|error| error.during(failing).bare())?;
        report(failures, |Failure { subject, refusal }| {
            Error::from(refusal).during(failing).because(format!("{subject} was not changed"))
        })
    }
}

fn report(failures: Vec<Failure>, describe: impl Fn(Failure) -> Error) -> Result {
    let outcome = if failures.is_empty() { Ok(()) } else { Err(Error::silent(1)) };
    failures.into_iter().for_each(|failure| describe(failure).bare().report(COMMAND.name));
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_keyword_is_hidden_by_an_earlier_one() {
        for keywords in [VERBS, show::KINDS] {
            for keyword in keywords {
                let found = find(keywords, &keyword.name.to_uppercase(), String::new).unwrap();
                assert_eq!(found.name, keyword.name);
            }
        }
    }
}
