//! Waiting for jobs to end: `sbatch --wait` and `muster wait`.

use std::fmt::Display;
use std::process::ExitCode;

use muster_model::{Exit, JobRef, Outcome};
use muster_wire::client::{self, Client};
use muster_wire::request::{Ending, Reply, Request};

use crate::cli::{self, Error, Result};

/// Returns when all of `jobs` have ended, with the highest of their statuses: 0 only if all completed.
pub fn wait(jobs: Vec<JobRef>) -> ExitCode {
    const COMMAND: &str = "muster wait";
    let mut client = Client::new();
    cli::run(COMMAND, || {
        // Following a job outlasts any outage, so first make sure that there is a controller at all.
        client.call(Request::Ping)?;
        let statuses = jobs.iter().map(|job| {
            status_of(COMMAND, &mut client, job).unwrap_or_else(|error| {
                error.during(format_args!("job {job}")).report(COMMAND);
                1
            })
        });
        Ok(statuses.max().unwrap_or(0).into())
    })
}

/// Waits for one job or array. An ending that the status alone does not explain gets a line.
pub(super) fn status_of(command: &str, client: &mut Client, job: &JobRef) -> Result<u8> {
    let Reply::Ended(ending) = client.follow(Request::Await(job.clone()))? else {
        return Err(Error::from(client::Error::Unexpected));
    };
    let is_plain =
        matches!((ending.outcome, ending.exit), (Outcome::Completed | Outcome::Failed, Exit::Code(_)));
    if !is_plain || ending.note.is_some() {
        cli::note(command, describe(job, &ending));
    }
    Ok(status(&ending))
}

fn status(ending: &Ending) -> u8 {
    match (ending.outcome, ending.exit) {
        (Outcome::Completed, _) => 0,
        (_, Exit::Code(code)) => code.max(1),
        (_, Exit::Signal(_)) => 1,
    }
}

pub(super) fn describe(job: impl Display, ending: &Ending) -> String {
    let cause = match (&ending.note, ending.outcome, ending.exit) {
        (Some(note), ..) => format!(": {note}"),
        (None, Outcome::Failed, Exit::Signal(signal)) => format!(": killed by signal {signal}"),
        _ => String::new(),
    };
    format!("job {job} ended as {}{cause}", ending.outcome.state().name())
}
