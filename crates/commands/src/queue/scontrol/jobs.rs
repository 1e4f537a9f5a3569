//! The commands of `scontrol` that take a list of jobs.

use muster_model::{JobRef, JobState};
use muster_wire::client;
use muster_wire::query::{Form, JobFilter, Query, Table};
use muster_wire::request::{Failure, JobAction, Refusal, Reply, Request, Selection, headline};

use super::{COMMAND, Session, abbreviates, at_most, report, too_few};
use crate::cli::{self, Error, Result};
use crate::queue::clock::Clock;
use crate::queue::format::Format;
use crate::queue::table::print_table;
use crate::queue::{ask, change, job_list};

pub fn act(session: &mut Session, verb: &str, words: &[&str], action: JobAction) -> Result {
    apply(session, selection(verb, words)?, action)
}

pub fn requeue(session: &mut Session, words: &[&str], hold: bool) -> Result {
    let is_special = |word: &&str| {
        hold && ["State=SpecialExit", "State=SE"].iter().any(|it| word.eq_ignore_ascii_case(it))
    };
    let (special, words): (Vec<&str>, Vec<&str>) = words.iter().copied().partition(is_special);
    let (states, jobs) = match &words[..] {
        [first, jobs @ ..] if abbreviates(first, "incomplete", 3) => {
            (vec![JobState::Configuring, JobState::Running, JobState::Suspended], jobs)
        }
        words => (Vec::new(), words),
    };
    apply(
        session,
        Selection { states, ..selection("requeue", jobs)? },
        JobAction::Requeue { hold, special: !special.is_empty() },
    )
}

pub fn apply(session: &mut Session, selection: Selection, action: JobAction) -> Result {
    let failures = change(&mut session.client, Request::ChangeJobs(selection, Box::new(action)))?;
    report(failures, |Failure { subject, refusal }| {
        Refusal { headline: format!("{} for job {subject}", refusal.headline).into(), ..refusal }.into()
    })
}

/// Never empty, since that would mean every job.
pub fn named_jobs(list: &str) -> Result<Vec<JobRef>> {
    let invalid = |item: &str| Error::new(format!("{} for job {item}", headline::INVALID_JOB)).bare();
    match job_list(list) {
        Ok(jobs) if jobs.is_empty() => Err(invalid("\"\"")),
        Ok(jobs) => Ok(jobs),
        Err((item, cause)) => Err(invalid(item).because(cause)),
    }
}

/// Lists of ids, with or without `JobId=`, or `JobName=NAME`.
fn selection(verb: &str, words: &[&str]) -> Result<Selection> {
    let mut selection = Selection::default();
    for word in words {
        match word.split_once('=') {
            None => selection.jobs.extend(named_jobs(word)?),
            Some((key, ids)) if abbreviates(key, "jobid", 3) => selection.jobs.extend(named_jobs(ids)?),
            Some((key, name)) if abbreviates(key, "jobname", 4) || abbreviates(key, "name", 4) => {
                selection.names.push(name.into());
            }
            Some(_) => return Err(Error::new(format!("{word} is not supported for keyword:{verb}")).bare()),
        }
    }
    match (selection.jobs.is_empty(), selection.names.is_empty()) {
        (true, true) => Err(too_few(verb)),
        (false, false) => Err(Error::new(format!("{verb} takes job ids or job names, not both"))),
        _ => Ok(selection),
    }
}

pub fn write(session: &mut Session, words: &[&str]) -> Result {
    at_most(3, "write", words)?;
    match words {
        [kind, job, file @ ..] if abbreviates(kind, "batch_script", 5) => {
            write_script(session, job, file.first())
        }
        [kind, ..] if abbreviates(kind, "config", 6) => {
            Err(Error::new("write config is not supported").because("use scontrol show config"))
        }
        [kind, _, ..] => Err(Error::new(format!("invalid write argument:{kind}")).bare()),
        _ => Err(too_few("write")),
    }
}

fn write_script(session: &mut Session, job: &str, file: Option<&&str>) -> Result {
    let failed = |error: Error| error.during("job script retrieval failed").bare();
    let request = Request::Script(job.parse().map_err(|cause| failed(Error::from(cause)))?);
    let Reply::Script(script) = session.client.call(request).map_err(|error| failed(error.into()))? else {
        return Err(client::Error::Unexpected.into());
    };
    match file.map_or_else(|| format!("slurm-{job}.sh"), |&file| file.into()) {
        file if file == "-" => cli::print(&*script),
        file => {
            std::fs::write(&file, &*script).map_err(|cause| Error::new(format!("{file}: {cause}")))?;
            cli::print(format!("batch script for job {job} written to {}\n", cli::printable(&file)))
        }
    }
}

/// Scripts call this to wait for nodes that are powering up. Here no script starts before they are up.
pub fn wait_job(session: &mut Session, words: &[&str]) -> Result {
    at_most(1, "wait_job", words)?;
    let job = words.first().ok_or_else(|| too_few("wait_job"))?;
    let selection =
        Selection { jobs: named_jobs(job)?, states: vec![JobState::Running], ..Selection::default() };
    let filter = JobFilter { selection, ..JobFilter::default() };
    let answer = ask(&mut session.client, Query::Jobs(filter, Form::Table(Table::default())))?;
    answer.cells.iter().nth(1).ok_or_else(|| Error::new(format!("Job {job} is not running")))?;
    cli::note(COMMAND.name, format_args!("Nodes are ready for job {job}"));
    Ok(())
}

pub fn notify(session: &mut Session, words: &[&str]) -> Result {
    let [job, text @ ..] = words else { return Err(too_few("notify")) };
    if text.is_empty() {
        return Err(too_few("notify"));
    }
    let request = |job| Request::Notify(job, text.join(" ").into());
    named_jobs(job)?.into_iter().try_for_each(|job| session.change(request(job), "job notify failure"))
}

pub fn completing(session: &mut Session, words: &[&str]) -> Result {
    at_most(0, "completing", words)?;
    let format = Format::of_letters("JobId=%A EndTime=%e Nodes(COMPLETING)=%N")?;
    let selection = Selection { states: vec![JobState::Completing], ..Selection::default() };
    let filter = JobFilter { selection, all: session.all, ..JobFilter::default() };
    let table = Table { columns: format.fields(), ..Table::default() };
    let answer = ask(&mut session.client, Query::Jobs(filter, Form::Table(table)))?;
    print_table(&answer, &format, false, &Clock::new())
}
