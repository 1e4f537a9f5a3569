//! `seff`: how much of its CPUs and memory a job used.

use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::JobRef;
use muster_wire::client::Client;
use muster_wire::query::{HistoryFilter, HistoryForm, Query};
use muster_wire::request::Selection;

use crate::cli::{self, Command, Error, Operands, Opt, Result, Value};
use crate::queue::ask;
use crate::queue::clock::Clock;
use crate::queue::table::print_lines;

/// What Slurm's `seff` exits with for a job that it does not find.
const NOT_FOUND: u8 = 2;

pub static COMMAND: Command<()> = Command {
    name: "seff",
    operand_names: "JOB...",
    summary: "Says how much of its CPUs and memory a job used. The id of an array stands for each of its tasks.",
    operands: Operands::Anywhere,
    variable_prefix: "SEFF",
    misuse_status: 1,
    tables: &[&OPTIONS],
};

static OPTIONS: &[Opt<()>] = &[Opt::no_effect("debug", "sacct --long has the raw figures").short('d')];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let named =
            |word: &OsString| word.parsed::<JobRef>().map_err(|error| error.or_headline("Invalid job id"));
        let jobs: Vec<JobRef> =
            COMMAND.parse(&mut (), arguments)?.iter().map(named).collect::<Result<_>>()?;
        if jobs.is_empty() {
            return Err(Error::new("name a job, as in: seff 1234"));
        }
        let filter = HistoryFilter {
            selection: Selection { jobs, ..Selection::default() },
            ..HistoryFilter::default()
        };
        let answer = ask(&mut Client::new(), Query::History(Box::new(filter), HistoryForm::Efficiency))?;
        if answer.cells.size() == 0 {
            return Err(Error::new("Job not found.").bare().with_status(NOT_FOUND));
        }
        print_lines(&answer, &Clock::new()).map(|()| ExitCode::SUCCESS)
    })
}
