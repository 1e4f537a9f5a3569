//! `squeue`: the jobs or steps in the queue.

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use muster_model::{JobId, JobRef, JobState, Text};
use muster_wire::query::{JobFilter, Query};

use super::format::Format;
use super::listing::{self, Listing, Subject};
use super::{NO_FEDERATION, job_list};
use crate::cli::{self, Command, Error, Operands, Opt, Part, Result, Value, put, set, values};

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const STEP_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";
const STATE_FORMAT: &str = "%.18i %.2t";

/// States that tools ask Slurm for, and that no job has here.
const OTHER_STATES: &str = "RESV_DEL_HOLD RD REQUEUE_FED RF REQUEUE_HOLD RH RESIZING RS REVOKED RV SIGNALING SI \
                            SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST";

#[derive(Default)]
pub struct Options {
    listing: Listing,
    filter: JobFilter,
    /// `-j` or `-s` came with no list, which may follow as an operand.
    awaits_list: bool,
    steps: bool,
    start: bool,
    state_only: bool,
    list_states: bool,
}

type Row = Opt<Options>;

pub static COMMAND: Command<Options> = Command {
    name: "squeue",
    operand_names: "",
    summary: "Lists the jobs that wait or run. --helpformat lists the fields for -o, -O and -S.",
    operands: Operands::Anywhere,
    variable_prefix: "SQUEUE",
    misuse_status: 1,
    tables: &[&OPTIONS, &Part(listing::OPTIONS, |o: &mut Options| &mut o.listing)],
};

static OPTIONS: &[Row] = &[
    Row::new("jobs", "only these jobs", |o, v| o.name_jobs(v)).short('j').may_take("IDS"),
    Row::new("steps", "list steps, or only these", |o, v| set(&mut o.steps, true).and(o.name_jobs(v)))
        .short('s')
        .may_take("IDS"),
    Row::new("states", "only jobs in these states, or all", |o, v| {
        set(&mut o.filter.selection.states, states(v.text()?)?)
    })
    .short('t')
    .takes("STATES")
    .env(&["*_STATES"]),
    Row::new("helpstate", "list the states", |o, _| set(&mut o.list_states, true)),
    Row::new("user", "only these users' jobs", |o, v| names(&mut o.filter.selection.users, v))
        .short('u')
        .aliases(&["users"])
        .takes("USERS")
        .env(&["*_USERS"]),
    Row::new("me", "only your jobs", |o, _| put(&mut o.filter.mine, true)),
    Row::new("notme", "only other people's jobs", |o, _| put(&mut o.filter.mine, false)),
    Row::new("name", "only jobs with these names", |o, v| names(&mut o.filter.selection.names, v))
        .short('n')
        .aliases(&["names"])
        .takes("NAMES")
        .env(&["*_NAMES"]),
    Row::new("partition", "only jobs in these partitions", |o, v| {
        names(&mut o.filter.selection.partitions, v)
    })
    .short('p')
    .aliases(&["partitions"])
    .takes("NAMES")
    .env(&["*_PARTITION"]),
    Row::new("account", "only jobs of these accounts", |o, v| names(&mut o.filter.selection.accounts, v))
        .short('A')
        .aliases(&["accounts"])
        .takes("NAMES")
        .env(&["*_ACCOUNT"]),
    Row::new("qos", "only jobs with these QOS", |o, v| names(&mut o.filter.selection.qos, v))
        .short('q')
        .takes("NAMES")
        .env(&["*_QOS"]),
    Row::new("reservation", "only jobs in this reservation", |o, v| {
        names(&mut o.filter.selection.reservations, v)
    })
    .short('R')
    .takes("NAME"),
    Row::new("licenses", "only jobs that ask for these licences", |o, v| names(&mut o.filter.licenses, v))
        .short('L')
        .takes("NAMES")
        .env(&["*_LICENSES"]),
    Row::new("nodelist", "only jobs on these nodes", |o, v| {
        put(
            &mut o.filter.selection.nodes,
            if v == "localhost" { super::this_host()? } else { v.text()?.into() },
        )
    })
    .short('w')
    .aliases(&["nodes"])
    .takes("NODES"),
    Row::new("array", "a line for each task of an array", |o, _| set(&mut o.filter.each_task, true))
        .short('r')
        .env(&["*_ARRAY"]),
    Row::new("priority", "a line for each partition that a job waits in", |o, _| {
        set(&mut o.filter.each_partition, true)
    })
    .short('P')
    .env(&["*_PRIORITY"]),
    Row::new("start", "when and where waiting jobs should start", |o, _| set(&mut o.start, true)),
    Row::new("only-job-state", "ids and states alone", |o, _| set(&mut o.state_only, true)),
    Row::new("expand-patterns", "fill in %j and the like in file names", |o, _| {
        set(&mut o.filter.expand_paths, true)
    }),
    Row::no_effect("sibling", NO_FEDERATION).env(&["*_SIBLING"]),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let mut options = Options::default();
        for operand in listing::parse(&COMMAND, &mut options, |o| &mut o.listing, arguments)? {
            if !options.awaits_list {
                return Err(Error::new(format!("Unrecognized option: {}", operand.display())));
            }
            // `squeue -j "$IDS"` with IDS unset lists nothing. One unknown job alone would be an error.
            if operand.is_empty() {
                options.filter.selection.jobs.extend([JobId(0); 2].map(JobRef::from));
            }
            options.name_jobs(&operand)?;
        }
        options.show().map(|()| ExitCode::SUCCESS)
    })
}

/// How long a list of array tasks may be before it is cut short.
pub fn task_list_bytes() -> u32 {
    std::env::var("SLURM_BITSTR_LEN").ok().and_then(|bytes| bytes.trim().parse().ok()).unwrap_or(64)
}

impl Options {
    fn name_jobs(&mut self, list: &OsStr) -> Result {
        self.awaits_list = list.is_empty();
        let jobs: Vec<JobRef> = job_list(list.text()?)
            .map_err(|(item, cause)| Error::new(format!("Invalid job id: {item}")).because(cause))?;
        self.filter.selection.jobs.extend(jobs);
        Ok(())
    }

    fn show(mut self) -> Result {
        if self.list_states {
            let lines = JobState::all().map(|state| state.name().to_lowercase() + "\n");
            return cli::print(lines.collect::<String>());
        }
        if self.start && self.filter.selection.states.is_empty() {
            self.filter.selection.states.push(JobState::Pending);
        }
        self.filter.all = self.listing.all;
        self.filter.expand_paths |= self.listing.notation.is_some();
        self.filter.task_list_bytes = task_list_bytes();
        let kind = if self.steps { Query::Steps } else { Query::Jobs };
        self.listing.show(&Subject {
            command: COMMAND.name,
            failing: if self.steps { "slurm_get_job_steps error" } else { "slurm_load_jobs error" },
            format: self.format()?,
            default_sort: if self.steps {
                "P,i"
            } else if self.start {
                "S,i"
            } else {
                "P,t,-p"
            },
            query: &|form| kind(self.filter.clone(), form),
        })
    }

    fn format(&self) -> Result<Format> {
        let Listing { format, format_typed, long, .. } = &self.listing;
        if *format_typed && *long {
            return Err(Error::new("Options -o(--format) and -l(--long) are mutually exclusive"));
        }
        let choices = [
            (self.steps, STEP_FORMAT),
            (self.start, START_FORMAT),
            (self.state_only, STATE_FORMAT),
            (*long, LONG_FORMAT),
        ];
        let implied = choices.into_iter().find_map(|(chosen, format)| chosen.then_some(format));
        match format {
            Some(format) if *format_typed || implied.is_none() => Ok(format.clone()),
            _ => Format::of_letters(implied.unwrap_or(DEFAULT_FORMAT)),
        }
    }
}

fn names(slot: &mut Vec<Text>, list: &OsStr) -> Result {
    set(slot, values::items(list.text()?).map(Text::from).collect())
}

fn states(list: &str) -> Result<Vec<JobState>> {
    let mut states = Vec::new();
    for word in values::items(list) {
        match JobState::named(word) {
            Some(state) => states.push(state),
            None if word.eq_ignore_ascii_case("all") => states.extend(JobState::all()),
            // No job stays in this state, so the list is not empty and yet matches nothing more.
            None if OTHER_STATES.split(' ').any(|other| other.eq_ignore_ascii_case(word)) => {
                states.push(JobState::Requeued);
            }
            None => {
                let valid: Vec<&str> = JobState::all().map(JobState::name).collect();
                return Err(Error::new(format!("Invalid job state specified: {word}"))
                    .because(format!("Valid job states include: {}", valid.join(","))));
            }
        }
    }
    Ok(states)
}
