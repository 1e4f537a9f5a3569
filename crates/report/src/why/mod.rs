//! `muster why`: in plain sentences, what a job waits for or how it ended.

mod ending;
mod faults;
mod gates;
mod limits;
mod queueing;
mod reserved;
mod responsive;

use std::fmt::Display;

use muster_model::{IndexSet, Job, JobId, JobRef, Seconds, Time};
use muster_wire::query::{Answer, Cells};
use muster_wire::request::{Refusal, headline};
use serde_json::{Value as Json, json};

use crate::view::View;
use crate::{Result, json};

/// The sentences so far, and the same facts for programs.
struct Story<'a> {
    view: View<'a>,
    job: &'a Job,
    sentences: Cells,
    facts: Json,
}

pub fn why(view: View, name: &JobRef) -> Result {
    let is_well_formed = name.tasks.as_ref().is_none_or(IndexSet::is_well_formed);
    let records = if is_well_formed { view.resolve(name) } else { Vec::new() };
    // Of an array, what waits is of most interest, then what runs, then what failed.
    let interest =
        |job: &&&Job| (!job.is_pending(), job.is_finished(), ending::succeeded(job), job.eligible.is_none());
    let job = records.iter().min_by_key(interest).ok_or_else(|| unknown(name))?;
    let facts = json!({
        "job": label(job),
        "name": *job.spec.name,
        "state": job.state().name(),
        "reason": view.reason(job),
    });
    let mut story = Story { view, job, sentences: Cells::default(), facts };
    if records.len() > 1 {
        story.array(&records);
    }
    match (&job.run, &job.end) {
        (_, Some(end)) => story.ended(end),
        (Some(run), None) => story.running(run),
        (None, None) => story.waiting(),
    }
    job.run.iter().for_each(|run| story.faults_of_run(run));
    story.earlier_attempt();
    Ok(story.finish())
}

fn unknown(name: &JobRef) -> Refusal {
    Refusal::because(headline::INVALID_JOB, format!("job {name} is not in the queue or the history"))
}

/// The job as people name it.
fn label(job: &Job) -> String {
    JobRef { id: job.family(), tasks: job.array.as_ref().map(|part| part.tasks.clone()), step: None }
        .to_string()
}

impl Story<'_> {
    fn say(&mut self, sentence: impl Display) {
        self.sentences.push(sentence);
    }

    /// `before`, the time, how far off it is, and `after`.
    fn say_when(&mut self, before: impl Display, time: Time, after: impl Display) {
        let now = self.view.now;
        self.sentences.display(format_args!("{before} "));
        self.sentences.time(time);
        match time.cmp(&now) {
            std::cmp::Ordering::Greater => {
                self.say(format_args!(" (in {}){after}", duration(time.since(now))))
            }
            std::cmp::Ordering::Less => self.say(format_args!(" ({} ago){after}", duration(now.since(time)))),
            std::cmp::Ordering::Equal => self.say(format_args!(" (now){after}")),
        }
    }

    /// `Job 12 (train)`.
    fn subject(&self) -> String {
        format!("Job {} ({})", label(self.job), self.job.spec.name)
    }

    /// Another job, unless `PrivateData` keeps it from the asker.
    fn other(&self, id: JobId) -> Option<&Job> {
        self.view.snapshot.job(id).filter(|job| self.view.may_see(job))
    }

    fn array(&mut self, records: &[&Job]) {
        let count = |test: fn(&Job) -> bool| {
            records.iter().filter(|job| test(job)).map(|job| job.copies()).sum::<u64>()
        };
        let waiting = count(Job::is_pending);
        let running = count(|job| job.active_run().is_some());
        let succeeded = count(ending::succeeded);
        let failed = count(|job| job.end.is_some() && !ending::succeeded(job));
        self.facts["tasks"] =
            json!({ "waiting": waiting, "running": running, "succeeded": succeeded, "failed": failed });
        self.say(format_args!(
            "Tasks of array {} in the queue: {waiting} waiting, {running} running, {succeeded} completed, {failed} ended otherwise.",
            self.job.family()
        ));
    }

    fn finish(self) -> Answer {
        let mut cells = Cells::default();
        json::write_ascii(&self.facts, &mut cells);
        cells.end();
        cells.append(&self.sentences);
        Answer { cells, ..Answer::default() }
    }
}

/// In its two largest units: `2 d 3 h`, `25 min`.
fn duration(span: Seconds) -> String {
    let parts =
        span.parts().into_iter().zip(["d", "h", "min", "s"]).skip_while(|&(count, _)| count == 0).take(2);
    let words: Vec<String> =
        parts.filter(|&(count, _)| count > 0).map(|(count, unit)| format!("{count} {unit}")).collect();
    if words.is_empty() { "0 s".into() } else { words.join(" ") }
}

/// `1 job`, `2 jobs`.
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_two_units_at_most() {
        for (seconds, words) in
            [(0, "0 s"), (59, "59 s"), (1500, "25 min"), (3661, "1 h 1 min"), (86_405, "1 d")]
        {
            assert_eq!(duration(Seconds(seconds)), words);
        }
    }
}
