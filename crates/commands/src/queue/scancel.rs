//! `scancel`: ends or signals jobs and steps.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::ExitCode;

use muster_model::{JobState, Text};
use muster_wire::client::Client;
use muster_wire::query::{Cell, FieldName, Form, JobFilter, Query, SortKey, Table};
use muster_wire::request::{Cancellation, Failure, Request, Selection, headline};
use nix::unistd::{User, geteuid};

use super::{NO_FEDERATION, ask, change, confirm_cluster, job_list};
use crate::cli::{self, Command, Error, Operands, Opt, Result, Value, put, set, values};

/// Slurm's `scancel` exits with the low byte of an error's number.
const DENIED_STATUS: u8 = 210;
const NO_SUCH_STEP_STATUS: u8 = 225;

#[derive(Default)]
pub struct Options {
    order: Cancellation,
    interactive: bool,
    quiet: bool,
    verbose: bool,
    clusters: Vec<Text>,
}

type Row = Opt<Options>;

pub static COMMAND: Command<Options> = Command {
    name: "scancel",
    operand_names: "[JOB[_TASKS][.STEP]...]",
    summary: "Cancels or signals the jobs that are named and that match every filter.",
    operands: Operands::Anywhere,
    variable_prefix: "SCANCEL",
    misuse_status: 1,
    tables: &[&OPTIONS],
};

static OPTIONS: &[Row] = &[
    Row::new("signal", "send this to the steps, and leave the job running", |o, v| {
        let unknown = |error: Error| error.or_headline(format!("Unknown job signal: {}", v.display())).bare();
        put(&mut o.order.signal, v.read(values::signal).map_err(unknown)?)
    })
    .short('s')
    .takes("SIGNAL"),
    Row::new("batch", "signal the batch shell alone", |o, _| set(&mut o.order.batch, true))
        .short('b')
        .env(&["*_BATCH"]),
    Row::new("full", "signal the batch shell, its children and the steps", |o, _| {
        set(&mut o.order.full, true)
    })
    .short('f')
    .env(&["*_FULL"]),
    Row::new("user", "only this user's jobs", |o, v| one(&mut o.order.selection.users, known_user(v)?))
        .short('u')
        .takes("USER")
        .env(&["*_USER"]),
    Row::new("me", "only your jobs", |o, _| {
        set(&mut o.order.selection.users, vec![geteuid().to_string().into()])
    }),
    Row::new("name", "only jobs with this name", |o, v| one(&mut o.order.selection.names, v))
        .short('n')
        .aliases(&["jobname"])
        .takes("NAME")
        .env(&["*_NAME"]),
    Row::new("partition", "only jobs in this partition", |o, v| one(&mut o.order.selection.partitions, v))
        .short('p')
        .takes("NAME")
        .env(&["*_PARTITION"]),
    Row::new("account", "only jobs of this account", |o, v| one(&mut o.order.selection.accounts, v))
        .short('A')
        .takes("NAME")
        .env(&["*_ACCOUNT"]),
    Row::new("qos", "only jobs with this QOS", |o, v| one(&mut o.order.selection.qos, v))
        .short('q')
        .takes("NAME")
        .env(&["*_QOS"]),
    Row::new("reservation", "only jobs in this reservation", |o, v| {
        one(&mut o.order.selection.reservations, v)
    })
    .short('R')
    .takes("NAME"),
    Row::new("wckey", "only jobs with this wckey", |o, v| one(&mut o.order.selection.wckeys, v))
        .takes("KEY")
        .env(&["*_WCKEY"]),
    Row::new("state", "only jobs that are PENDING, RUNNING or SUSPENDED", |o, v| {
        set(&mut o.order.selection.states, states(v.text()?)?)
    })
    .short('t')
    .aliases(&["states"])
    .takes("STATE")
    .env(&["*_STATE"]),
    Row::new("nodelist", "only jobs on these nodes, or on those in this file", |o, v| {
        let list = if v.text()?.contains('/') { std::fs::read_to_string(v)? } else { v.text()?.into() };
        put(&mut o.order.selection.nodes, list.into())
    })
    .short('w')
    .takes("NODES"),
    Row::new("interactive", "ask about each job first", |o, _| set(&mut o.interactive, true))
        .short('i')
        .env(&["*_INTERACTIVE"]),
    Row::new("quiet", "say nothing of jobs that have ended", |o, _| set(&mut o.quiet, true)).short('Q'),
    Row::new("verbose", "report jobs that have ended too", |o, _| set(&mut o.verbose, true))
        .short('v')
        .env(&["*_VERBOSE"]),
    Row::new("clusters", "this cluster's name", |o, v| set(&mut o.clusters, v.read(values::list)?))
        .short('M')
        .takes("NAME")
        .env(&["SLURM_CLUSTERS"]),
    Row::no_effect("ctld", "every request goes to the controller").env(&["*_CTLD"]),
    Row::no_effect("hurry", "there are no burst buffers").short('H').env(&["*_HURRY"]),
    Row::no_effect("cron", "there is no scrontab").short('c').env(&["*_CRON"]),
    Row::refused("sibling", NO_FEDERATION).takes("CLUSTER"),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let mut options = Options::default();
        for operand in COMMAND.parse(&mut options, arguments)? {
            let jobs = job_list(operand.text()?)
                .map_err(|(item, cause)| Error::new(format!("Invalid job id {item}")).because(cause))?;
            // `scancel --me "$ID"` with ID unset must not cancel everything.
            if jobs.is_empty() {
                return Err(Error::new("Invalid job id").because("an argument is empty"));
            }
            options.order.selection.jobs.extend(jobs);
        }
        options.cancel()
    })
}

impl Options {
    fn cancel(mut self) -> Result<ExitCode> {
        if self.order.selection == Selection::default() {
            return Err(Error::new("No job identification provided"));
        }
        let mut client = Client::new();
        confirm_cluster(&mut client, &self.clusters)?;
        if self.interactive && !self.confirm(&mut client)? {
            return Ok(ExitCode::SUCCESS);
        }
        let verb = if self.order.signal.is_some() { "Signalling" } else { "Terminating" };
        for job in self.order.selection.jobs.iter().filter(|_| self.verbose) {
            cli::note(COMMAND.name, format_args!("{verb} job {job}"));
        }
        let failures = change(&mut client, Request::Cancel(Box::new(self.order.clone())))?;
        Ok(failures.iter().map(|failure| self.report(failure)).max().unwrap_or(0).into())
    }

    /// Narrows the order to the jobs that the user agrees to, and tells whether there are any.
    fn confirm(&mut self, client: &mut Client) -> Result<bool> {
        let selection = self.order.selection.clone();
        let named = selection.jobs.clone();
        let order = vec![SortKey { field: FieldName::Letter('i'), descending: false }];
        let table =
            Table { columns: ['i', 'j', 'P'].map(FieldName::Letter).into(), order, plain_sizes: false };
        let filter = JobFilter { selection, all: true, ..JobFilter::default() };
        let kind = if named.iter().any(|job| job.step.is_some()) { Query::Steps } else { Query::Jobs };
        let answer = ask(client, kind(filter, Form::Table(table)))?;
        let cells: Vec<&str> = answer.cells.iter().filter_map(Cell::plain).collect();
        self.order.selection.jobs.clear();
        for [id, name, partition] in cells.as_chunks().0.iter().skip(1) {
            let verb = if self.order.signal.is_some() { "Signal" } else { "Cancel" };
            if agrees(&format!("{verb} job_id={id} name={name} partition={partition} [y/n]? "))? {
                self.order.selection.jobs.push(id.parse()?);
            }
        }
        Ok(!self.order.selection.jobs.is_empty())
    }

    /// Returns the exit status that the failure calls for. A job that is gone needs no cancelling.
    fn report(&self, Failure { subject, refusal }: &Failure) -> u8 {
        let gone = [headline::INVALID_JOB, headline::JOB_FINISHED].contains(&refusal.headline.as_str());
        let is_step = subject.contains('.');
        let status = match refusal.headline.as_str() {
            headline::ACCESS_DENIED => DENIED_STATUS,
            _ if gone && self.quiet => 0,
            _ if gone && is_step => NO_SUCH_STEP_STATUS,
            _ if gone && self.order.signal.is_none() => 0,
            _ => 1,
        };
        if status != 0 || self.verbose {
            let kind = if is_step { "job step" } else { "job" };
            Error::from(refusal.clone())
                .during(format!("Kill job error on {kind} id {subject}"))
                .report(COMMAND.name);
        }
        status
    }
}

/// A filter that is empty, as from an unset shell variable, matches nothing and never everything.
fn one(slot: &mut Vec<Text>, name: &OsStr) -> Result {
    set(slot, vec![name.text()?.into()])
}

/// A slip in the name would otherwise cancel nothing, and say nothing.
fn known_user(user: &OsStr) -> Result<&OsStr> {
    let name = user.text()?;
    if name.parse::<u32>().is_err() && User::from_name(name) == Ok(None) {
        return Err(Error::new(format!("Invalid user name: {name}")));
    }
    Ok(user)
}

fn states(word: &str) -> Result<Vec<JobState>> {
    match JobState::named(word.trim()) {
        Some(JobState::Running) => Ok(vec![JobState::Running, JobState::Configuring]),
        Some(state @ (JobState::Pending | JobState::Suspended | JobState::Configuring)) => Ok(vec![state]),
        _ => Err(Error::new(format!("Invalid job state specified: {word}"))
            .because("Valid job states are PENDING, RUNNING, and SUSPENDED")
            .bare()),
    }
}

/// The end of the input is a no.
fn agrees(question: &str) -> Result<bool> {
    loop {
        cli::print(question)?;
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        match line.chars().next() {
            Some('y' | 'Y') => return Ok(true),
            Some('n' | 'N') | None => return Ok(false),
            Some(_) => {}
        }
    }
}
