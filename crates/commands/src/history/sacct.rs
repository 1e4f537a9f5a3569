//! `sacct`: jobs and their steps, past and present.

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use muster_model::{JobState, ParseError, Text, Time, TimeLimit};
use muster_wire::client::{self, Client};
use muster_wire::query::{Answer, HistoryFilter, HistoryForm, Query, Units, Wanted};
use muster_wire::request::{Reply, Request};
use nix::unistd::User;

use super::{add, add_names, format, groups, print_dashed};
use crate::cli::dashed::{self, Layout};
use crate::cli::{self, Command, Error, Operands, Opt, Part, Result, Source, Value, put, set, values, when};
use crate::queue::document::Notation;
use crate::queue::squeue::task_list_bytes;
use crate::queue::{NO_FEDERATION, ask, check_clusters, job_list};

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";
const LONG_FORMAT: &str = "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,\
    MaxRSSNode,MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,MinCPUTask,AveCPU,\
    NTasks,AllocCPUS,Elapsed,State,ExitCode,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,ReqMem,\
    ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,MaxDiskWriteNode,\
    MaxDiskWriteTask,AveDiskWrite,ReqTRES,AllocTRES,TRESUsageInAve,TRESUsageInMax,TRESUsageInMaxNode,\
    TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,TRESUsageInTot,TRESUsageOutMax,\
    TRESUsageOutMaxNode,TRESUsageOutMaxTask,TRESUsageOutAve,TRESUsageOutTot";

const NO_COMPLETION_LOG: &str = "there is no log of completions besides the history";

#[derive(Default)]
pub struct Options {
    layout: Layout,
    filter: HistoryFilter,
    columns: Vec<Wanted>,
    /// From `--brief` and `--long`, which follow the others.
    implied: Vec<Wanted>,
    /// `None` is a table.
    form: Option<HistoryForm>,
    notation: Option<Notation>,
    units: Option<Units>,
    as_stored: bool,
    least_time: Option<TimeLimit>,
    most_time: Option<TimeLimit>,
    clusters: Vec<Text>,
    verbose: bool,
}

type Row = Opt<Options>;

pub static COMMAND: Command<Options> = Command {
    name: "sacct",
    operand_names: "",
    summary: "Lists jobs and their steps, from the moment of submission on. --helpformat lists the fields for -o.",
    operands: Operands::Anywhere,
    variable_prefix: "SACCT",
    misuse_status: 1,
    tables: &[&CHOICE, &SHAPE, &Part(dashed::OPTIONS, |o: &mut Options| &mut o.layout)],
};

#[rustfmt::skip]
static CHOICE: &[Row] = &[
    Row::new("jobs", "only these jobs or steps, however old", |o, v| o.name_jobs(v)).short('j').takes("IDS"),
    Row::new("starttime", "only jobs from this time on; by default midnight", |o, v| put(&mut o.filter.from, v.read(when::past)?)).short('S').takes("TIME"),
    Row::new("endtime", "only jobs up to this time", |o, v| put(&mut o.filter.until, v.read(when::past)?)).short('E').takes("TIME"),
    Row::new("state", "only jobs that were in these states in that time; by default now", |o, v| o.name_states(v)).short('s').takes("STATES"),
    Row::new("allusers", "everybody's jobs", |o, _| set(&mut o.filter.all_users, true)).short('a'),
    Row::new("user", "only these users' jobs", |o, v| o.name_users(v)).short('u').aliases(&["uid"]).takes("USERS"),
    Row::new("group", "only these groups' jobs", |o, v| add(&mut o.filter.groups, v.read(groups)?)).short('g').aliases(&["gid"]).takes("GROUPS"),
    Row::new("accounts", "only jobs of these accounts", |o, v| add_names(&mut o.filter.selection.accounts, v.text()?)).short('A').takes("NAMES"),
    Row::new("associations", "only jobs of these associations", |o, v| add(&mut o.filter.associations, v.read(numbers)?)).short('x').takes("IDS"),
    Row::new("name", "only jobs with these names", |o, v| add_names(&mut o.filter.selection.names, v.text()?)).takes("NAMES"),
    Row::new("partition", "only jobs in these partitions", |o, v| add_names(&mut o.filter.selection.partitions, v.text()?)).short('r').takes("NAMES"),
    Row::new("qos", "only jobs with these QOS", |o, v| add_names(&mut o.filter.selection.qos, v.text()?)).short('q').takes("NAMES"),
    Row::new("wckeys", "only jobs with these wckeys", |o, v| add_names(&mut o.filter.selection.wckeys, v.text()?)).short('W').takes("NAMES"),
    Row::new("constraints", "only jobs that asked for all these features", |o, v| add_names(&mut o.filter.constraints, v.text()?)).short('C').takes("NAMES"),
    Row::new("reason", "only jobs with one of these in the Reason field", |o, v| add_names(&mut o.filter.reasons, v.text()?)).short('R').takes("WORDS"),
    Row::new("nodelist", "only jobs that ran on one of these nodes", |o, v| put(&mut o.filter.selection.nodes, v.text()?.into())).short('N').takes("NODES"),
    Row::new("nnodes", "only jobs that had this many nodes", |o, v| put(&mut o.filter.node_count, v.read(range)?)).short('i').takes("MIN[-MAX]"),
    Row::new("ncpus", "only jobs that had this many CPUs", |o, v| put(&mut o.filter.cpu_count, v.read(range)?)).short('I').takes("MIN[-MAX]"),
    Row::new("timelimit-min", "only jobs with this time limit, or with -K at least this", |o, v| put(&mut o.least_time, v.parsed()?)).short('k').takes("TIME"),
    Row::new("timelimit-max", "only jobs with at most this time limit", |o, v| put(&mut o.most_time, v.parsed()?)).short('K').takes("TIME"),
    Row::new("duplicates", "every attempt of a job that was requeued", |o, _| set(&mut o.filter.duplicates, true)).short('D'),
    Row::new("allocations", "no steps", |o, _| set(&mut o.filter.allocations, true)).short('X'),
    Row::new("clusters", "this cluster's name, or all", |o, v| add_names(&mut o.clusters, v.text()?)).short('M').takes("NAMES"),
    Row::new("allclusters", "the same as --clusters=all", |o, _| add_names(&mut o.clusters, "all")).short('L'),
    Row::no_effect("federation", NO_FEDERATION).env(&["*_FEDERATION"]),
    Row::no_effect("local", NO_FEDERATION).env(&["*_LOCAL"]),
    Row::no_effect("whole-hetjob", "there are no heterogeneous jobs").may_take("yes|no"),
    Row::no_effect("use-local-uid", "a job keeps the name and the uid that its owner had"),
    Row::refused("flags", "one planner starts every job, so there are no flags for how").short('F').takes("FLAGS"),
    Row::refused("completion", NO_COMPLETION_LOG).short('c'),
    Row::refused("file", NO_COMPLETION_LOG).short('f').takes("FILE"),
];

#[rustfmt::skip]
static SHAPE: &[Row] = &[
    Row::new("format", "columns: NAME[%[-]WIDTH],... or ALL", |o, v| add(&mut o.columns, v.read(format)?)).short('o').aliases(&["fields"]).takes("FIELDS").env(&["*_FORMAT"]),
    Row::new("brief", "id, state and exit code", |o, _| add(&mut o.implied, format(BRIEF_FORMAT)?)).short('b'),
    Row::new("long", "the fields of measured use", |o, _| add(&mut o.implied, format(LONG_FORMAT)?)).short('l'),
    Row::new("helpformat", "list the fields", |o, _| put(&mut o.form, HistoryForm::Fields)).short('e').aliases(&["help-fields"]),
    Row::new("delimiter", "what stands between cells with -p or -P", |o, v| put(&mut o.layout.delimiter, v.text()?.into())).takes("TEXT"),
    Row::new("array", "a line for each task of an array", |o, _| set(&mut o.filter.each_task, true)),
    Row::new("truncate", "move starts and ends in to the times that were asked for", |o, _| set(&mut o.filter.truncate, true)).short('T'),
    Row::new("units", "show sizes in this unit", |o, v| put(&mut o.units, v.read(unit)?)).takes("K|M|G|T|P"),
    Row::new("noconvert", "keep sizes in mebibytes or bytes", |o, _| set(&mut o.as_stored, true)),
    Row::new("expand-patterns", "fill in %j and the like in file names", |o, _| set(&mut o.filter.expand_paths, true)),
    Row::new("json", "print JSON in Slurm's schema", |o, v| Notation::Json.choose(&mut o.notation, v)).may_take("SCHEMA"),
    Row::new("batch-script", "print the scripts of the jobs of -j", |o, _| put(&mut o.form, HistoryForm::Scripts)).short('B'),
    Row::new("env-vars", "print the environments of the jobs of -j", |o, _| put(&mut o.form, HistoryForm::Environments)),
    Row::new("verbose", "say which span of time is searched", |o, _| set(&mut o.verbose, true)).short('v'),
    Row::new("yaml", "the same as YAML", |o, v| Notation::Yaml.choose(&mut o.notation, v)).may_take("SCHEMA"),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let (mut settings, operands) = COMMAND.settings(arguments)?;
        if !operands.is_empty() {
            let listed = |error: Error, word: &OsString| error.because(format!(" {}", word.display()));
            return Err(operands.iter().fold(Error::new("Unknown arguments:"), listed));
        }
        // Columns add up, so the variable must not count beside any that were typed.
        let shapes = |long| ["format", "brief", "long"].contains(&long);
        if settings.iter().any(|it| shapes(it.option.long) && it.source == Source::CommandLine) {
            settings.retain(|it| !shapes(it.option.long) || it.source == Source::CommandLine);
        }
        let mut options = Options::default();
        COMMAND.apply(&mut options, &settings)?;
        options.settle()?;
        options.show().map(|()| ExitCode::SUCCESS)
    })
}

impl Options {
    fn name_jobs(&mut self, list: &OsStr) -> Result {
        let bad = |item: &str| Error::new(format!("Bad job/step specified: {item}"));
        let jobs = job_list(list.text()?).map_err(|(item, cause)| bad(item).because(cause))?;
        if jobs.is_empty() {
            return Err(bad("").because("the list of jobs is empty"));
        }
        add(&mut self.filter.selection.jobs, jobs)
    }

    fn name_users(&mut self, list: &OsStr) -> Result {
        match list.text()?.trim() {
            "-1" => set(&mut self.filter.all_users, true),
            list => add_names(&mut self.filter.selection.users, list),
        }
    }

    fn name_states(&mut self, list: &OsStr) -> Result {
        for word in values::items(list.text()?) {
            // No job has the states of resizing and of federations, as none has `Completing` in the history.
            let is_foreign =
                ["RESIZING", "RS", "REVOKED", "RV"].iter().any(|it| it.eq_ignore_ascii_case(word));
            let state = JobState::named(word).or(is_foreign.then_some(JobState::Completing));
            let unknown = || Error::new(format!("unrecognized job state value '{word}'"));
            self.filter.selection.states.push(state.ok_or_else(unknown)?);
        }
        Ok(())
    }

    /// Fills in the defaults that depend on several options.
    fn settle(&mut self) -> Result {
        let filter = &mut self.filter;
        if !filter.selection.states.is_empty() {
            filter.until = filter.until.or(filter.from);
        } else if filter.selection.jobs.is_empty() && filter.from.is_none() {
            filter.from = Some(when::past("today")?);
        }
        if let Some((from, until)) = filter.from.zip(filter.until).filter(|(from, until)| from > until) {
            let [from, until] = [from, until].map(when::local);
            return Err(Error::new(format!("Start time ({from}) requested is after end time ({until}).")));
        }
        filter.time_limit = match (self.least_time, self.most_time) {
            (None, Some(most)) => Some((TimeLimit::Finite(Default::default()), most)),
            (least, most) => least.map(|least| (least, most.unwrap_or(least))),
        };
        filter.task_list_bytes = task_list_bytes();
        self.columns.append(&mut self.implied);
        if self.columns.is_empty() {
            self.columns = format(DEFAULT_FORMAT)?;
        }
        Ok(())
    }

    fn show(self) -> Result {
        if self.verbose {
            self.tell_period();
        }
        let units = self.units.unwrap_or(if self.as_stored { Units::AsStored } else { Units::Fitting });
        let form = self.form.clone().or(self.notation.map(|_| HistoryForm::Json));
        let form = form.unwrap_or_else(|| HistoryForm::Table(self.columns.clone(), units));
        let query = Query::History(Box::new(self.filter.clone()), form.clone());
        if matches!(form, HistoryForm::Scripts | HistoryForm::Environments) {
            return self.print_payloads(query);
        }
        let answer = ask(&mut Client::new(), query)?;
        check_clusters(&self.clusters, &answer.cluster)?;
        match (form, self.notation) {
            (HistoryForm::Fields, _) => print_names(&answer),
            (_, Some(notation)) => notation.print_answer(&answer),
            _ => self.check_users(&answer).and_then(|()| print_dashed(&answer, &self.layout, |_, _| None)),
        }
    }

    fn tell_period(&self) {
        let HistoryFilter { from, until, selection, .. } = &self.filter;
        let spelt = |time: Option<Time>, default: &str| time.map_or(default.into(), when::local);
        let from = spelt(*from, if selection.jobs.is_empty() { "now" } else { "Epoch 0" });
        cli::note(
            COMMAND.name,
            format_args!("Jobs in the time window from {from} to {}", spelt(*until, "now")),
        );
    }

    /// Somebody who has left still has a history, so a name is looked up only if it found nothing.
    fn check_users(&self, answer: &Answer) -> Result {
        let is_unknown =
            |name: &&Text| name.parse::<u32>().is_err() && matches!(User::from_name(name), Ok(None));
        let is_empty = answer.cells.iter().nth(answer.shapes.len()).is_none();
        let unknown = self.filter.selection.users.iter().filter(|_| is_empty).find(is_unknown);
        unknown.map_or(Ok(()), |name| Err(Error::new(format!("Invalid user id: {name}"))))
    }

    fn print_payloads(&self, query: Query) -> Result {
        if self.filter.selection.jobs.is_empty() {
            return Err(Error::new("--batch-script and --env-vars need jobs to be named with -j"));
        }
        match client::call(Request::Query(Box::new(query)))? {
            Reply::Script(text) => cli::print(&text[..]),
            _ => Err(client::Error::Unexpected.into()),
        }
    }
}

fn print_names(answer: &Answer) -> Result {
    let names: Vec<String> =
        answer.cells.iter().filter_map(|cell| Some(format!("{:19} ", cell.plain()?))).collect();
    let line = |names: &[String]| names.concat().strip_suffix(' ').unwrap_or_default().to_owned() + "\n";
    cli::print(names.chunks(4).map(line).collect::<String>())
}

fn numbers(list: &str) -> std::result::Result<Vec<u32>, ParseError> {
    values::items(list).map(values::number).collect()
}

fn range(text: &str) -> std::result::Result<(u32, u32), ParseError> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = (values::number(least)?, values::number(most)?);
    if range.0 <= range.1 { Ok(range) } else { Err(ParseError(format!("the range {text} runs backwards"))) }
}

fn unit(text: &str) -> std::result::Result<Units, ParseError> {
    let letter = text.strip_suffix(['B', 'b']).unwrap_or(text);
    values::keyword(letter, &[("K", 1), ("M", 2), ("G", 3), ("T", 4), ("P", 5)]).map(Units::Power)
}
