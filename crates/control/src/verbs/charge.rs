//! Charges jobs for the time that they run, lets usage fade, and renews priorities.

use std::collections::BTreeMap;

use muster_accounts::{Kind, Lesson, Meter, UsageChange, Used, decay, responsive};
use muster_config::ResetPeriod;
use muster_model::{Job, JobId, Outcome, Real, Seconds, Shared};

use super::end::Conclusion;
use crate::core::{Core, Pace};
use crate::event::{Event, JobEvent};
use crate::state::alarm::ticking;

/// With more jobs and associations than this, changes to accounts renew the priorities once a second at most.
const FEW: u64 = 10_000;

impl Core {
    /// An empty queue needs no attention: what has faded meanwhile is made up for when it is next needed.
    pub(crate) fn keep_accounts(&mut self) -> Pace {
        if self.state.index().unfinished == 0 {
            return Pace::Idle(None);
        }
        self.settle_if_due();
        self.rerank_if_due();
        let next = self.records().usage.settled + self.state.config().priority.calc_period;
        Pace::Idle(Some(if self.state.is_ranking_dated() { self.now + Seconds(1) } else { next }))
    }

    pub(crate) fn rerank_if_due(&mut self) {
        let is_small = self.state.index().unfinished + self.records().book.associations.len() as u64 <= FEW;
        if self.state.is_ranking_dated() && (is_small || self.state.turnstile().ranking().as_of() != self.now)
        {
            self.state.rerank(self.now);
        }
    }

    pub(crate) fn settle_if_due(&mut self) {
        let (settled, config) = (self.records().usage.settled, &self.state.config().priority);
        if !(settled..settled + config.calc_period).contains(&self.now) {
            self.settle_usage(decay::kept(config, settled, self.now, decay::local_zone));
            self.state.rerank(self.now);
        }
    }

    /// `PriorityUsageResetPeriod=NOW`, when the configuration has been read.
    pub(crate) fn reset_usage_if_asked(&mut self) {
        if self.state.config().priority.reset_period == ResetPeriod::Now {
            self.settle_usage(0.0);
        }
    }

    /// To be called before an event is applied, since it may stop a job's clock.
    pub(crate) fn charge_before(&mut self, event: &Event) {
        if let Event::Job(id, JobEvent::Ended(_) | JobEvent::Suspended(_)) = event
            && let Some((meters, used)) = self.job(*id).and_then(|job| self.owed(&job))
        {
            self.emit(Event::Usage(UsageChange::Added(meters, used)));
        }
        if let Event::Job(id, JobEvent::Ended(end)) = event
            && let Some(lesson) = self.lesson(*id, end.outcome)
        {
            self.emit(Event::Usage(UsageChange::Learned(lesson)));
        }
    }

    /// What priority/responsive learns from a job's end. One that the cluster cut short tells nothing.
    fn lesson(&self, id: JobId, outcome: Outcome) -> Option<Lesson> {
        use Outcome::{Cancelled, Completed, Failed, OutOfMemory, Timeout};
        let turnstile = Some(self.state.turnstile()).filter(|it| it.is_responsive())?;
        let is_own = matches!(outcome, Completed | Failed | Cancelled(_) | Timeout | OutOfMemory);
        let job = self.state.job(id).filter(|_| is_own)?;
        let run = job.active_run().filter(|run| !run.configuring)?;
        let capacity = turnstile.policy().capacity(self.state.config().partition_index(&run.partition));
        Some(Lesson {
            user: job.owner.uid,
            kind: Kind::of(&job.spec),
            ran: job.elapsed(self.now),
            partition: run.partition.clone(),
            share: Real(responsive::share(&run.tres(), capacity)),
            ended: self.now,
        })
    }

    fn settle_usage(&mut self, kept: f64) {
        let running: Vec<_> =
            self.records().jobs.values().filter(|job| ticking(job).is_some()).cloned().collect();
        let mut owed: BTreeMap<Vec<Meter>, Used> = BTreeMap::new();
        for (meters, used) in running.iter().filter_map(|job| self.owed(job)) {
            owed.entry(meters).or_default().add(&used, 1.0);
        }
        let spared = self.records().book.lasting_meters();
        self.emit(Event::Usage(UsageChange::Settled { at: self.now, kept: Real(kept), spared }));
        owed.into_iter().for_each(|(meters, used)| self.emit(Event::Usage(UsageChange::Added(meters, used))));
        let overspent: Vec<_> = running.into_iter().filter_map(|job| self.overspent(&job)).collect();
        for (id, cause) in overspent {
            self.end_job(id, Conclusion::of(Outcome::Timeout).because(cause));
        }
    }

    /// What a job has used since it was last charged.
    fn owed(&mut self, job: &Shared<Job>) -> Option<(Vec<Meter>, Used)> {
        let run = ticking(job)?;
        let seconds =
            Some(self.now.since(run.paid_until(self.records().usage.settled)).0).filter(|&it| it > 0)?;
        let terms = self.state.terms(job, &run.partition);
        let seconds = Some(f64::from(seconds) * terms.usage_factor()).filter(|&it| it > 0.0)?;
        Some((terms.meters.clone(), Used::by(&run.tres(), run.billing(), seconds)))
    }

    /// A job whose budget was not set aside when it started runs only until that is spent.
    fn overspent(&mut self, job: &Job) -> Option<(JobId, String)> {
        let run = job.active_run().filter(|run| !self.state.turnstile().policy().covers(run.time_limit))?;
        let (terms, usage) = (self.state.terms(job, &run.partition), &self.records().usage);
        let mut budgets = terms.binding().filter(|cap| cap.is_budget() && cap.amount(&run.tres()) > 0);
        let cap =
            budgets.find(|cap| cap.spent(usage) >= cap.ceiling()).filter(|_| terms.usage_factor() > 0.0)?;
        Some((job.id, format!("{} has {cap}, and that is spent", cap.setter)))
    }
}
