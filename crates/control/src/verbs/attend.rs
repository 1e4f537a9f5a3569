//! Commands that stay connected to hear of a job: `salloc` and `srun`, and those that wait for an end.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use muster_model::{Fault, Identity, Job, JobId, JobKind, JobRef, Outcome, Run, Seconds, StepId, Time, Uid};
use muster_wire::request::{Ending, Grant, Refusal, Reply, headline};

use super::end::Conclusion;
use super::fate::{Past, ending, severity};
use crate::core::{Core, Pace, Verdict};
use crate::io::{Effect, Ticket};

/// How long an allocation outlives a command that has vanished without hanging up, or has not yet come back
/// after a restart.
const ATTENDANT_GRACE: Seconds = Seconds(300);
const MOST_STEP_FAULTS: usize = 256;

#[derive(Default)]
pub struct Audience {
    /// By job, or by array for [`Interest::End`].
    listeners: HashMap<JobId, Vec<(Ticket, Interest)>>,
    jobs: HashMap<Ticket, JobId>,
    /// When each attended job that has no attendant is given up. `grace` has the same entries by job.
    unattended: BTreeSet<(Time, JobId)>,
    grace: HashMap<JobId, Time>,
    /// The latest, for an `srun` that a node failed to reach and that asks after its step has ended.
    step_faults: VecDeque<(JobId, StepId, Fault)>,
}

enum Interest {
    /// `holds` is whether hanging up gives the allocation back.
    Allocation {
        holds: bool,
    },
    /// With the worst ending among the tasks meant that have been retired.
    End(JobRef, Option<Ending>),
    StepEnd(StepId),
}

impl Audience {
    fn add(&mut self, job: JobId, ticket: Ticket, interest: Interest) {
        self.jobs.insert(ticket, job);
        self.listeners.entry(job).or_default().push((ticket, interest));
    }

    /// Takes out the listeners for which `last_reply` has one.
    fn dismiss<T>(
        &mut self,
        job: JobId,
        mut last_reply: impl FnMut(Ticket, &mut Interest) -> Option<T>,
    ) -> Vec<(Ticket, T)> {
        let mut dismissed = Vec::new();
        let Some(listeners) = self.listeners.get_mut(&job) else { return dismissed };
        listeners.retain_mut(|(ticket, interest)| {
            last_reply(*ticket, interest).map(|reply| dismissed.push((*ticket, reply))).is_none()
        });
        if listeners.is_empty() {
            self.listeners.remove(&job);
        }
        dismissed.iter().for_each(|(ticket, _)| _ = self.jobs.remove(ticket));
        dismissed
    }

    fn attendants(&self, job: JobId) -> impl Iterator<Item = (Ticket, bool)> {
        self.listeners.get(&job).into_iter().flatten().filter_map(|(ticket, interest)| match interest {
            Interest::Allocation { holds } => Some((*ticket, *holds)),
            _ => None,
        })
    }

    pub(crate) fn note_step_fault(&mut self, job: JobId, step: StepId, fault: Fault) {
        self.step_faults.truncate(MOST_STEP_FAULTS - 1);
        self.step_faults.push_front((job, step, fault));
    }

    fn step_ended(&self, job: JobId, step: StepId) -> Reply {
        let first = self.step_faults.iter().rfind(|(of, at, _)| (*of, *at) == (job, step));
        Reply::StepEnded(first.map(|(.., fault)| fault.clone()))
    }

    fn set_grace(&mut self, job: JobId, until: Option<Time>) {
        if let Some(earlier) = self.grace.remove(&job) {
            self.unattended.remove(&(earlier, job));
        }
        self.grace.extend(until.map(|until| (job, until)));
        self.unattended.extend(until.map(|until| (until, job)));
    }
}

impl Core {
    pub(crate) fn expect_attendant(&mut self, job: &Job) {
        if job.spec.kind == JobKind::Attended {
            self.audience.set_grace(job.id, Some(self.now + ATTENDANT_GRACE));
        }
    }

    pub(crate) fn attend(&mut self, ticket: Ticket, caller: &Identity, id: JobId) -> Verdict {
        let job = self.own_job(caller, &id.into())?;
        if let Some(ending) = ending(&job) {
            return Ok(Some(Reply::Ended(ending)));
        }
        let holds = job.spec.kind == JobKind::Attended && job.owner.uid == caller.uid;
        if holds {
            self.audience.set_grace(id, None);
        }
        self.audience.add(id, ticket, Interest::Allocation { holds });
        let is_granted = job.run.as_ref().is_some_and(|run| !run.configuring);
        Ok(Some(if is_granted { self.granted(&job) } else { Reply::Queued }))
    }

    pub(crate) fn allocation(&self, caller: &Identity, wanted: &JobRef) -> Result<Reply, Refusal> {
        let job = self.own_job(caller, wanted)?;
        let not_running = if job.is_pending() { headline::JOB_PENDING } else { headline::JOB_FINISHED };
        job.active_run().map(|_| self.granted(&job)).ok_or_else(|| Refusal::new(not_running))
    }

    pub(crate) fn script(&mut self, ticket: Ticket, caller: &Identity, wanted: &JobRef) -> Verdict {
        let payload =
            self.own_job(caller, wanted)?.payload.ok_or_else(|| Refusal::new("Job script not specified"))?;
        self.effect(Effect::Script(ticket, payload.script));
        Ok(None)
    }

    pub(crate) fn await_job(
        &mut self,
        ticket: Ticket,
        caller: &Identity,
        wanted: JobRef,
        past: &Past,
    ) -> Verdict {
        let wanted = self.canonical(&wanted, past);
        let live = self.state.roster().resolve(&wanted);
        let record = live.first().map(|job| &***job).or(past.family(wanted.id).first());
        let is_visible =
            |job: &&Job| !self.state.config().private_data.jobs || self.require_owner(caller, job).is_ok();
        record.filter(is_visible).ok_or_else(|| Refusal::new(headline::INVALID_JOB))?;
        match self.worst_ending(&wanted, past) {
            Some(ending) => Ok(Some(Reply::Ended(ending))),
            None if live.is_empty() => Err(Refusal::new(headline::INVALID_JOB)),
            None => {
                let so_far = self.endings(&wanted, past).max_by_key(severity);
                self.audience.add(wanted.id, ticket, Interest::End(wanted, so_far));
                Ok(None)
            }
        }
    }

    pub(crate) fn await_step(
        &mut self,
        ticket: Ticket,
        caller: &Identity,
        job: JobId,
        step: StepId,
    ) -> Verdict {
        if self.state.job(job).is_none() {
            return Ok(Some(Reply::StepEnded(None)));
        }
        if self.own_job(caller, &job.into())?.step(step).is_none() {
            return Ok(Some(self.audience.step_ended(job, step)));
        }
        self.audience.add(job, ticket, Interest::StepEnd(step));
        Ok(None)
    }

    pub(crate) fn hang_up(&mut self, ticket: Ticket, on_purpose: bool) {
        self.step_queues.forget(ticket);
        let Some(&id) = self.audience.jobs.get(&ticket) else { return };
        let is_held = |audience: &Audience| audience.attendants(id).any(|(_, holds)| holds);
        let was_held = is_held(&self.audience);
        self.audience.dismiss(id, |listener, _| (listener == ticket).then_some(()));
        let Some(job) = self.job(id).filter(|_| was_held && !is_held(&self.audience)) else { return };
        if on_purpose { self.abandon(id, job.owner.uid) } else { self.expect_attendant(&job) }
    }

    pub(crate) fn watch_attendants(&mut self) -> Pace {
        while let Some(&(_, id)) = self.audience.unattended.first().filter(|&&(until, _)| until <= self.now) {
            self.audience.set_grace(id, None);
            self.abandon(id, Uid::ROOT);
        }
        Pace::Idle(self.audience.unattended.first().map(|&(until, _)| until))
    }

    fn abandon(&mut self, id: JobId, by: Uid) {
        self.end_job(
            id,
            Conclusion::of(Outcome::Cancelled(by)).because("the command that held the allocation is gone"),
        );
    }

    pub(crate) fn grant(&mut self, job: &Job) {
        for (ticket, _) in self.audience.attendants(job.id).collect::<Vec<_>>() {
            self.reply(ticket, self.granted(job));
        }
    }

    /// Tells the attendants of a job that has just ended, without waiting for its processes to go.
    pub(crate) fn revoke(&mut self, id: JobId) {
        let is_final = |job: &&muster_model::Shared<Job>| job.end.as_ref().is_some_and(|end| !end.requeue);
        let Some(ending) = self.state.job(id).filter(is_final).and_then(|job| ending(job)) else { return };
        self.audience.set_grace(id, None);
        self.dismiss(id, |interest| {
            matches!(interest, Interest::Allocation { .. }).then(|| Reply::Ended(ending.clone()))
        });
    }

    pub(crate) fn tell_step_awaiters(&mut self, id: JobId, step: StepId) {
        if self.state.job(id).is_none_or(|job| job.step(step).is_none()) {
            let reply = self.audience.step_ended(id, step);
            self.dismiss(id, |interest| {
                matches!(interest, Interest::StepEnd(it) if *it == step).then(|| reply.clone())
            });
        }
    }

    /// Tells those who wait for this finished job, or for an array that it has completed.
    pub(crate) fn tell_awaiters(&mut self, job: &Job) {
        let mut audience = std::mem::take(&mut self.audience);
        let dismissed = audience.dismiss(job.family(), |_, interest| {
            let Interest::End(wanted, so_far) = interest else { return None };
            if !super::fate::is_meant(wanted, job) {
                return None;
            }
            *so_far = so_far.take().into_iter().chain(ending(job)).max_by_key(severity);
            let worst = self.worst_ending(wanted, &Past::default())?;
            so_far.take().into_iter().chain([worst]).max_by_key(severity)
        });
        self.audience = audience;
        dismissed.into_iter().for_each(|(ticket, ending)| self.reply(ticket, Reply::Ended(ending)));
    }

    fn dismiss(&mut self, job: JobId, last_reply: impl Fn(&Interest) -> Option<Reply>) {
        for (ticket, reply) in self.audience.dismiss(job, |_, interest| last_reply(interest)) {
            self.reply(ticket, reply);
        }
    }

    fn granted(&self, job: &Job) -> Reply {
        Reply::Granted(Box::new(self.grant_of(job)))
    }

    /// A job can have thousands of steps, and they are not copied.
    pub(crate) fn grant_of(&self, job: &Job) -> Grant {
        let bare = |run: &Run| Run {
            steps: Vec::new(),
            partition: run.partition.clone(),
            allocation: run.allocation.clone(),
            out_of_memory: None,
            tenure: run.tenure.clone(),
            preemption: None,
            ..*run
        };
        let job = Job {
            run: job.run.as_deref().map(bare).map(Box::new),
            owner: job.owner.clone(),
            spec: job.spec.clone(),
            array: job.array.clone(),
            hold: job.hold.clone(),
            unmet: Vec::new(),
            end: job.end.clone(),
            setup_failed_on: None,
            last_end: None,
            ..*job
        };
        Grant { job, cluster: self.state.config().cluster_name.clone() }
    }
}
