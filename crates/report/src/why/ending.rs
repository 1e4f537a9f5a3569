//! A job that has started: how it is doing, or how it ended.

use muster_model::variables::{FileContext, batch_output, file_name};
use muster_model::{End, Exit, Job, JobKind, Outcome, Run, hostlist};
use serde_json::json;

use super::{Story, duration};

pub fn succeeded(job: &Job) -> bool {
    job.end.as_ref().is_some_and(|end| end.outcome == Outcome::Completed)
}

impl Story<'_> {
    pub(super) fn running(&mut self, run: &Run) {
        let (subject, nodes) = (self.subject(), self.note_run(run));
        if run.configuring {
            return self
                .say(format_args!("{subject} has been given {nodes}, and waits for nodes to power up."));
        }
        if let Some(since) = run.suspended_since {
            self.say_when(format_args!("{subject} was suspended on {nodes} at"), since, ".");
            if !run.has_cpus() {
                self.say(format_args!(
                    "An administrator can resume it with: scontrol resume {}",
                    self.job.id
                ));
            }
            return self.tenure_and_exposure(run);
        }
        self.say_when(
            format_args!("{subject} is not waiting: it has run on {nodes} since"),
            run.started,
            ".",
        );
        match run.limit_end() {
            Some(end) => self.say_when("Its time limit runs out at", end, "."),
            None => self.say("It has no time limit."),
        }
        self.tenure_and_exposure(run);
    }

    pub(super) fn ended(&mut self, end: &End) {
        let (code, signal) = match end.exit {
            Exit::Code(code) => (Some(code), None),
            Exit::Signal(signal) => (None, Some(signal)),
        };
        self.facts["ending"] =
            json!({ "at": end.at.0, "exit_code": code, "signal": signal, "note": end.note.as_deref() });
        self.say_when(format_args!("{} {} at", self.subject(), self.outcome(end)), end.at, ".");
        if let Some(note) = &end.note {
            self.say(format_args!("The cause: {}.", note.trim_end_matches('.')));
        }
        let Some(run) = &self.job.run else { return self.say("It never started.") };
        let nodes = self.note_run(run);
        self.say(format_args!("It ran on {nodes} for {}.", duration(self.job.elapsed(self.view.now))));
        self.aftermath(end, run);
    }

    fn outcome(&self, end: &End) -> String {
        match (end.outcome, end.exit) {
            (Outcome::Completed, _) => "completed".into(),
            (Outcome::Failed, _) if end.note.is_some() => "failed".into(),
            (Outcome::Failed, Exit::Code(code)) => format!("failed with exit code {code}"),
            (Outcome::Failed, Exit::Signal(signal)) => format!("was killed by signal {signal}"),
            (Outcome::Cancelled(uid), _) if uid == self.job.owner.uid => "was cancelled by its owner".into(),
            (Outcome::Cancelled(uid), _) => format!("was cancelled by uid {uid}"),
            (Outcome::Timeout, _) if end.note.is_some() => "ran out of time".into(),
            (Outcome::Timeout, _) => {
                format!("reached its time limit of {}", self.view.snapshot.time_limit(self.job))
            }
            (Outcome::NodeFail, _) => "was ended by the failure of a node".into(),
            (Outcome::OutOfMemory, _) => "ran out of memory".into(),
            (Outcome::Deadline, _) => "could no longer meet its deadline".into(),
            (Outcome::Preempted, _) => "was preempted".into(),
            (Outcome::Requeued, _) => "was requeued".into(),
            (Outcome::BootFail, _) => "was ended because a node did not boot".into(),
        }
    }

    fn aftermath(&mut self, end: &End, run: &Run) {
        let mut busy: Vec<&str> =
            run.steps.iter().flat_map(|step| &step.live_on).map(|node| node.as_str()).collect();
        busy.sort_by(|a, b| hostlist::natural_order(a, b));
        busy.dedup();
        if !busy.is_empty() {
            self.say(format_args!("Its processes on {} are still being ended.", hostlist::compress(busy)));
        }
        if end.requeue {
            self.say("It will then wait in the queue again.");
        } else if self.job.spec.kind == JobKind::Batch
            && (end.note.is_none() || end.outcome != Outcome::Failed)
        {
            let pattern = self.job.spec.streams.error.clone().unwrap_or_else(|| batch_output(self.job));
            let name = file_name(&pattern, self.job, FileContext::batch(run.allocation.node_names().next()));
            let path = self.job.spec.origin.work_dir.as_path().join(name.as_path());
            self.say(format_args!("Its messages went to {}", path.display()));
        }
    }

    /// Returns its nodes.
    fn note_run(&mut self, run: &Run) -> String {
        let nodes = hostlist::compress(run.allocation.node_names());
        self.facts["partition"] = run.partition.as_str().into();
        self.facts["start"] = run.started.0.into();
        self.facts["nodes"] = nodes.as_str().into();
        nodes
    }
}
