//! `sstat`: what running steps have used so far. Their supervisors measure it when asked, and call in.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use muster_model::usage::{self, Figure};
use muster_model::{JobRef, Step, StepId, Usage, hostlist};
use muster_wire::client::{self, Client};
use muster_wire::frame;
use muster_wire::query::{FieldName, Form, JobFilter, Query, Table};
use muster_wire::request::{Reply, Request, Selection};
use muster_wire::tasks::{Channel, Reading, ToSrun};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::doors::Doors;
use super::step;
use crate::cli::dashed::{self, Column, Content, Layout, Sheet};
use crate::cli::values::items;
use crate::cli::{self, Command, Entry, Error, Operands, Part, Reference, Result, Status, Value, set};

const NAME: &str = "sstat";
const PATIENCE: Duration = Duration::from_secs(10);
/// Where the columns of [`UNMEASURED`] stand among those of [`usage::FIELDS`].
const UNMEASURED_AT: usize = 16;

type Opt = cli::Opt<Sstat>;

#[derive(Default)]
pub struct Sstat {
    layout: Layout,
    jobs: Vec<JobRef>,
    format: Vec<String>,
    all_steps: bool,
    by_node: bool,
    plain_sizes: bool,
    list_fields: bool,
}

#[derive(Clone, Copy)]
enum Fact {
    Id,
    Nodes,
    Pids,
    Tasks,
    Used(Figure),
    Always(&'static str),
}

/// A name, a width and what it shows.
type Field = (&'static str, i32, Fact);

/// In the default format, as in Slurm.
const UNMEASURED: [Field; 5] = [
    ("AveCPUFreq", 10, Fact::Always("0")),
    ("ReqCPUFreqMin", 13, Fact::Always("Unknown")),
    ("ReqCPUFreqMax", 13, Fact::Always("Unknown")),
    ("ReqCPUFreqGov", 13, Fact::Always("Unknown")),
    ("ConsumedEnergy", 14, Fact::Always("0")),
];

const ON_REQUEST: [Field; 4] = [
    ("Nodelist", 20, Fact::Nodes),
    ("Pids", 20, Fact::Pids),
    ("ReqCPUFreq", 10, Fact::Always("Unknown")),
    ("ConsumedEnergyRaw", 17, Fact::Always("0")),
];

static SSTAT: Command<Sstat> = Command {
    name: NAME,
    operand_names: "JOB[.STEP]...",
    summary: "Shows what running steps have used so far: a job's first step, or else its script.",
    operands: Operands::Anywhere,
    variable_prefix: "SSTAT",
    misuse_status: 1,
    tables: &[&OPTIONS, &Part(dashed::OPTIONS, |sstat: &mut Sstat| &mut sstat.layout)],
};

static OPTIONS: &[Opt] = &[
    Opt::new("jobs", "these jobs or steps", add_jobs).short('j').takes("LIST"),
    Opt::new("allsteps", "every step of a job", |o, _| set(&mut o.all_steps, true)).short('a'),
    Opt::new("format", "the fields, each as NAME[%WIDTH]", |o: &mut Sstat, v| {
        o.format.extend(items(v.text()?).map(String::from));
        Ok(())
    })
    .short('o')
    .takes("LIST")
    .aliases(&["fields"]),
    Opt::new("helpformat", "list the fields", |o, _| set(&mut o.list_fields, true)).short('e'),
    Opt::new("pidformat", "the processes on each node", |o, _| set(&mut o.by_node, true)).short('i'),
    Opt::new("noconvert", "sizes in bytes", |o, _| set(&mut o.plain_sizes, true)),
    Opt::no_effect("verbose", "there is nothing more to show").short('v'),
];

pub fn reference() -> Reference {
    let entry = |(name, _, fact): Field| match fact {
        Fact::Id => Entry::new(name, Status::Implemented, "job and step"),
        Fact::Nodes => Entry::new(name, Status::Implemented, "nodes"),
        Fact::Pids => Entry::new(name, Status::Implemented, "processes"),
        Fact::Tasks => Entry::new(name, Status::Implemented, "tasks"),
        Fact::Used(_) => Entry::new(name, Status::Implemented, "measured over the tasks"),
        Fact::Always(text) => Entry::new(name, Status::NoEffect, format!("always \"{text}\"")),
    };
    SSTAT.reference().with("Output fields", fields().into_iter().map(entry))
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(NAME, || {
        let mut options = Sstat::default();
        for operand in SSTAT.parse(&mut options, arguments)? {
            add_jobs(&mut options, &operand).map_err(|error| error.or_headline("Bad job/step specified"))?;
        }
        if options.list_fields {
            return cli::print(field_list()).map(|()| ExitCode::SUCCESS);
        }
        let (columns, facts) = options.columns()?;
        if options.jobs.is_empty() {
            return Err(Error::new("You didn't give me any jobs to stat."));
        }
        muster_wire::daemon::allow_many_files()?;
        let (mut sheet, mut client) = (Sheet::new(&options.layout, &columns), Client::new());
        for job in &options.jobs {
            // As in Slurm, a job that has just ended is no reason to fail a script that polls.
            match options.rows(&mut client, job, &facts) {
                Ok(rows) => rows.into_iter().try_for_each(|row| sheet.row(row))?,
                Err(error) => error.report(NAME),
            }
        }
        sheet.finish().map(|()| ExitCode::SUCCESS)
    })
}

impl Sstat {
    /// A name may be cut short, and is then the first field that begins so.
    fn columns(&self) -> Result<(Vec<Column>, Vec<Fact>)> {
        let (all, of_pids) = (fields(), ["JobID", "Nodelist", "Pids"].map(String::from));
        let named = |item: &String| {
            let (name, width) = dashed::item(item)?;
            let begins =
                |field: &&Field| field.0.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
            let found = all
                .iter()
                .find(|field| field.0.eq_ignore_ascii_case(name))
                .or_else(|| all.iter().find(begins));
            let &(head, usual, fact) =
                found.ok_or_else(|| Error::new(format!("Invalid field requested: {name:?}")))?;
            Ok((head, width.unwrap_or(usual), fact))
        };
        let chosen = match (&self.format[..], self.by_node) {
            ([], false) => all[..all.len() - ON_REQUEST.len()].to_vec(),
            ([], true) => of_pids.iter().map(named).collect::<Result<_>>()?,
            (format, _) => format.iter().map(named).collect::<Result<_>>()?,
        };
        Ok(chosen
            .into_iter()
            .map(|(head, width, fact)| (Column::new(head, width, Content::Word), fact))
            .unzip())
    }

    fn rows(&self, client: &mut Client, wanted: &JobRef, facts: &[Fact]) -> Result<Vec<Vec<String>>> {
        let whole = JobRef { step: None, ..wanted.clone() };
        let lost = |error: Error| Error::new(format!("couldn't get steps for job {whole}")).because(error);
        let job = step::allocation(client, whole.clone(), false).map_err(lost)?.job;
        let steps = wanted.step.map_or_else(|| self.usual_steps(client, &whole), |step| Ok(vec![step]))?;
        let mut doors =
            Doors::open(client.site(), job.run.iter().flat_map(|run| run.allocation.node_names()))?;
        doors.callback.wants_usage = true;
        let mut rows = Vec::new();
        for id in steps {
            let (named, name) = (JobRef { step: Some(id), ..whole.clone() }, format!("{}.{id}", job.id));
            let Ok(Reply::StepStarted(step)) =
                client.call(Request::AttachStep(named, frame::encode(&doors.callback).into()))
            else {
                Error::new(format!("StepId={name} not found running.")).report(NAME);
                continue;
            };
            let readings = gather(&doors, &step)?;
            if readings.len() < step.live_on.len() {
                let silent = step.live_on.iter().filter(|node| readings.iter().all(|it| it.node != **node));
                cli::warn(
                    NAME,
                    format_args!("{name}: no word from {}", hostlist::compress(silent.map(|it| it.as_str()))),
                );
            }
            let row = |readings| facts.iter().map(|&fact| self.cell(fact, &name, &step, readings)).collect();
            rows.extend(readings.chunks(if self.by_node { 1 } else { readings.len().max(1) }).map(row));
        }
        Ok(rows)
    }

    fn usual_steps(&self, client: &mut Client, job: &JobRef) -> Result<Vec<StepId>> {
        let selection = Selection { jobs: vec![job.clone()], ..Selection::default() };
        let table = Table { columns: vec![FieldName::Letter('i')], ..Table::default() };
        let query =
            Query::Steps(JobFilter { selection, all: true, ..JobFilter::default() }, Form::Table(table));
        let Reply::Answer(answer) = client.call(Request::Query(query.into()))? else {
            return Err(client::Error::Unexpected.into());
        };
        let id = |cell: muster_wire::query::Cell<'_>| cell.plain()?.rsplit_once('.')?.1.parse().ok();
        let mut steps: Vec<StepId> = answer.cells.iter().filter_map(id).collect();
        steps.sort_unstable();
        let first = steps.iter().find(|step| matches!(step, StepId::Numbered(_))).or(steps.first());
        let first = *first.ok_or_else(|| Error::new(format!("No steps running for job {job}")))?;
        Ok(if self.all_steps { steps } else { vec![first] })
    }

    fn cell(&self, fact: Fact, name: &str, step: &Step, readings: &[Reading]) -> String {
        let mut used = Usage::default();
        readings.iter().for_each(|reading| used.merge(&reading.usage));
        let spell = |_, size: u64| if self.plain_sizes { size.to_string() } else { usage::exact_size(size) };
        match fact {
            Fact::Id => name.into(),
            Fact::Nodes => hostlist::compress(readings.iter().map(|reading| reading.node.as_str())),
            Fact::Pids => {
                readings.iter().flat_map(|it| &it.pids).map(i32::to_string).collect::<Vec<_>>().join(",")
            }
            Fact::Tasks => used.tasks.map_or(0, |tasks| tasks.count).to_string(),
            Fact::Used(figure) => used.show(figure, |rank| step.layout.node_of(rank), spell),
            Fact::Always(text) => text.into(),
        }
    }
}

/// For `scontrol listpids`.
pub fn readings(client: &mut Client, step: &JobRef) -> Result<Vec<Reading>> {
    let job = step::allocation(client, JobRef { step: None, ..step.clone() }, false)?.job;
    let mut doors = Doors::open(client.site(), job.run.iter().flat_map(|run| run.allocation.node_names()))?;
    doors.callback.wants_usage = true;
    match client.call(Request::AttachStep(step.clone(), frame::encode(&doors.callback).into()))? {
        Reply::StepStarted(step) => gather(&doors, &step),
        _ => Err(client::Error::Unexpected.into()),
    }
}

/// The readings of those of the step's nodes that answer in time, in the order of their names.
fn gather(doors: &Doors, step: &Step) -> Result<Vec<Reading>> {
    let (deadline, mut callers, mut readings) =
        (Instant::now() + PATIENCE, Vec::<Channel>::new(), Vec::new());
    while let Some(left) =
        deadline.checked_duration_since(Instant::now()).filter(|_| readings.len() < step.live_on.len())
    {
        let at_doors = doors.descriptors().map(|door| PollFd::new(door, PollFlags::POLLIN));
        let mut watched = Vec::from_iter(
            at_doors.chain(callers.iter().map(|it| PollFd::new(it.as_fd(), it.interest(true)))),
        );
        poll(&mut watched, PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX))
            .map_err(std::io::Error::from)?;
        for door in 0..doors.descriptors().count() {
            callers.extend(std::iter::from_fn(|| doors.admit(door).ok()).flatten());
        }
        callers.retain_mut(|caller| {
            let (messages, is_open) = caller.receive();
            let known = readings.len();
            readings.extend(messages.into_iter().filter_map(|message| match message {
                ToSrun::Usage(reading) if reading.step == step.id => Some(*reading),
                _ => None,
            }));
            is_open && readings.len() == known && caller.flush().is_ok()
        });
    }
    readings.sort_by(|a: &Reading, b| hostlist::natural_order(&a.node, &b.node));
    Ok(readings)
}

/// The default columns, and then [`ON_REQUEST`].
fn fields() -> Vec<Field> {
    let measured =
        usage::FIELDS.iter().map(|field| (field.name, field.width as i32, Fact::Used(field.figure)));
    let mut all: Vec<Field> = measured.chain(ON_REQUEST).collect();
    all.splice(UNMEASURED_AT..UNMEASURED_AT, [("NTasks", 8, Fact::Tasks)].into_iter().chain(UNMEASURED));
    all.insert(0, ("JobID", -12, Fact::Id));
    all
}

fn field_list() -> String {
    let mut names: Vec<&str> = fields().iter().map(|field| field.0).collect();
    names.sort_by_key(|name| name.to_ascii_lowercase());
    let line =
        |names: &[&str]| names.iter().map(|name| format!("{name:19}")).collect::<Vec<_>>().join(" ") + "\n";
    names.chunks(4).map(line).collect()
}

fn add_jobs(options: &mut Sstat, list: &std::ffi::OsStr) -> Result {
    for item in items(list.text()?) {
        options.jobs.push(item.parse()?);
    }
    Ok(())
}
