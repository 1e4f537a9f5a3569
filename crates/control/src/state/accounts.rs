//! The state's side of limits and priorities: it keeps the turnstile in step with the records.

use std::sync::Arc;

use muster_accounts::{Direction, Terms, Tracker, UsageChange};
use muster_model::{Charge, Job, JobSpec, Text, Time};
use muster_plan::schedule::{Choice, Start, Waiting};
use muster_wire::request::Refusal;
use smallvec::SmallVec;

use super::State;
use super::turnstile::Turnstile;
use crate::event::{Event, JobEvent};
use crate::pecking::Pecking;
use crate::usher::qos_rules;

impl State {
    pub fn turnstile(&self) -> &Turnstile {
        &self.turnstile
    }

    pub fn terms(&mut self, job: &Job, partition: &Text) -> Arc<Terms> {
        self.tracker().terms_of(job, partition)
    }

    pub fn tracker(&mut self) -> &mut Tracker {
        &mut self.turnstile.tracker
    }

    pub fn admit(&mut self, terms: &Terms, spec: &JobSpec, partition: &Text) -> Result<Choice, Refusal> {
        self.turnstile.admit(&mut self.planner, terms, spec, partition)
    }

    /// A job that is not in the queue, as the planner would have it.
    pub fn waiting(&mut self, job: &Job, choices: SmallVec<[Choice; 1]>) -> Waiting {
        self.turnstile.waiting(job, choices)
    }

    pub fn score(&mut self, job: &Job) -> Option<i64> {
        self.turnstile.score(&mut self.planner, job)
    }

    /// False if the start would pass a limit. The planner then has the job in a narrower form, or not at all.
    pub fn clear_to_start(&mut self, start: &Start) -> bool {
        self.turnstile.clear_to_start(&mut self.planner, &self.records.usage, start)
    }

    pub fn charge(&mut self, start: &Start) -> Charge {
        let job = self.records.jobs.get(&start.job);
        job.map(|job| self.turnstile.charge(&mut self.planner, job, start)).unwrap_or_default()
    }

    /// To be called when the planner has nothing more to start. True if it should be asked again.
    pub fn review_limits(&mut self) -> bool {
        self.turnstile.review(&self.planner, &self.records.usage)
    }

    /// Jobs whose due times have come are overdue from the planner's next turn on.
    pub fn set_clock(&mut self, now: Time) {
        self.turnstile.assessor.now = now;
    }

    pub fn is_ranking_dated(&self) -> bool {
        self.turnstile.is_dated
    }

    pub fn rerank(&mut self, now: Time) {
        self.planner();
        self.turnstile.rerank(&mut self.planner, &self.records, now);
    }

    /// Takes out of the limits' sums the jobs whose parts in them the event changes, or puts them back.
    pub(super) fn count_limits(&mut self, event: &Event, direction: Direction) {
        use JobEvent::{Condition, Eligible, Held, StepEnded, StepStarted, StepStopping, Unmet, Warned};
        let (jobs, settled) = (&self.records.jobs, self.records.usage.settled);
        let is_limited = self.turnstile.policy().is_limited;
        let count = |job: &muster_model::Shared<Job>| self.turnstile.count(job, settled, direction);
        match event {
            _ if !is_limited => {}
            Event::Job(_, StepStarted(_) | StepStopping(..) | StepEnded { .. } | Warned) => {}
            Event::Job(_, Held(_) | Eligible(_) | Unmet(_) | Condition(..)) | Event::Retired(_) => {}
            Event::Usage(UsageChange::Settled { .. }) => {
                jobs.values().filter(|job| job.run.is_some()).for_each(count)
            }
            _ => event.jobs().filter_map(|id| jobs.get(&id)).for_each(count),
        }
    }

    /// Most changes concern no job in the queue, and cost nothing that grows with it.
    pub(super) fn adopt_book(&mut self) {
        let (old, new) = (&self.turnstile.policy().book, &self.records.book);
        let names_accounts = self.records.head.reservations.iter().any(|it| !it.accounts.members.is_empty());
        let changes_choices = names_accounts
            || qos_rules(old).ne(qos_rules(new))
            || Pecking::new(self.config(), new) != *self.pecking;
        if changes_choices || !self.turnstile.adopt(new) {
            self.rederive();
        }
        self.turnstile.is_dated = true;
    }

    pub(super) fn check_limits(&self) -> Result<(), String> {
        let jobs = self.records.jobs.values().map(|job| &**job);
        let fresh = Tracker::of(self.turnstile.policy().clone(), jobs, self.records.usage.settled);
        self.turnstile.tracker.difference(&fresh).map_or(Ok(()), Err)
    }
}
