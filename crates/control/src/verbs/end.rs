//! Ends steps, attempts and jobs, and draws the consequences.

use muster_model::{
    End, Exit, Fault, Hold, Identity, Job, JobId, JobKind, MailType, Outcome, Seconds, StepId, StepKey,
    StepReport, StopCause, Text,
};
use muster_wire::link::Order;
use muster_wire::request::{Refusal, Reply};

use crate::core::{Core, Pace, SLICE};
use crate::event::{Event, JobEvent};

/// How a job is to end.
pub struct Conclusion {
    outcome: Outcome,
    exit: Exit,
    note: Option<Text>,
    requeue: bool,
    failed_node: Option<Text>,
}

impl Conclusion {
    pub fn of(outcome: Outcome) -> Self {
        Self { outcome, exit: Exit::SUCCESS, note: None, requeue: false, failed_node: None }
    }

    fn by_exit(exit: Exit) -> Self {
        Self { exit, ..Self::of(if exit == Exit::SUCCESS { Outcome::Completed } else { Outcome::Failed }) }
    }

    /// A job that fails after one of its steps has run out of memory has failed of that.
    fn by_own_exit(job: &Job, exit: Exit) -> Self {
        match job.run.as_ref().and_then(|run| run.out_of_memory.clone()) {
            Some(cause) if exit != Exit::SUCCESS => {
                Self { exit, ..Self::of(Outcome::OutOfMemory).because(cause) }
            }
            _ => Self::by_exit(exit),
        }
    }

    /// Something other than its own script has failed the job.
    pub fn failure(note: impl Into<Text>) -> Self {
        Self::by_exit(Exit::Code(1)).because(note)
    }

    pub fn because(self, note: impl Into<Text>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    pub fn node_failure(node: &Text) -> Self {
        Self { failed_node: Some(node.clone()), ..Self::of(Outcome::NodeFail) }
    }

    pub fn requeued_if(self, requeue: bool) -> Self {
        Self { requeue, ..self }
    }
}

impl Core {
    /// Ends the job's attempt. Its nodes come free one by one, as its processes there go.
    pub(crate) fn end_job(&mut self, id: JobId, conclusion: Conclusion) {
        let preempted =
            self.state.job(id).and_then(|job| super::preempt::conclusion_of(job, conclusion.outcome));
        let conclusion = preempted.map(|it| Conclusion { exit: conclusion.exit, ..it }).unwrap_or(conclusion);
        let Conclusion { outcome, exit, note, requeue, failed_node } = conclusion;
        if self.state.job(id).is_none_or(|job| job.end.is_some()) {
            return;
        }
        self.emit_for(
            id,
            JobEvent::Ended(Box::new(End { at: self.now, outcome, exit, note, requeue, failed_node })),
        );
        self.ready_nodes.remove(&id);
        if let Some(order) = self.outcome_for_epilog(id) {
            self.order_steps(id, |step| step.id == StepId::Extern, |_| order.clone());
        }
        self.order_steps(id, |_| true, |key| Order::Stop(key, outcome.stop_cause()));
        self.serve_step_queue(id);
        self.revoke(id);
    }

    /// `salloc` or `srun` is done with its allocation.
    pub(crate) fn finish(&mut self, caller: &Identity, id: JobId, exit: Exit) -> Result<Reply, Refusal> {
        let job = self.own_job(caller, &id.into())?;
        if job.spec.kind == JobKind::Batch {
            return Err(Refusal::new("A batch job ends with its script"));
        }
        let conclusion = match &job.run {
            None => Conclusion::of(Outcome::Cancelled(caller.uid)),
            Some(_) => Conclusion::by_own_exit(&job, exit),
        };
        drop(job);
        self.end_job(id, conclusion);
        Ok(Reply::Done(Vec::new()))
    }

    /// A step has no processes left on `node`. A report that is late or repeated changes nothing.
    pub(crate) fn step_ended(&mut self, key: StepKey, node: &Text, report: StepReport) {
        if !self.is_live_on(key, node) {
            return;
        }
        let StepKey { job, step, .. } = key;
        let (exit, fault) = (report.exit, report.fault.clone());
        self.emit_for(job, JobEvent::StepEnded { at: self.now, step, node: node.clone(), report });
        if let (StepId::Numbered(_) | StepId::Interactive, Some(fault)) = (step, &fault) {
            self.step_faulted(job, step, fault.clone());
        }
        match (step, fault) {
            (_, Some(Fault::Setup(cause))) => self.setup_failed(job, step, node, cause),
            (_, Some(Fault::Cleanup(cause))) => self.cleanup_failed(node, cause),
            (StepId::Batch, Some(Fault::Launch(cause))) => self.end_job(job, Conclusion::failure(cause)),
            (StepId::Batch, Some(Fault::OutOfMemory(cause))) => {
                self.end_job(job, Conclusion { exit, ..Conclusion::of(Outcome::OutOfMemory).because(cause) });
            }
            (StepId::Batch, Some(Fault::Lost)) => {
                let note = format!("the supervisor of its script on {node} vanished");
                self.end_job(job, Conclusion::node_failure(node).because(note));
            }
            _ => {}
        }
        if step == StepId::Batch {
            self.script_exited(job, exit);
        }
        self.start_deferred_script(job);
        self.tell_step_awaiters(job, step);
        self.serve_step_queue(job);
    }

    /// `srun` may never have heard from that node, and the tasks elsewhere would wait for it for ever.
    fn step_faulted(&mut self, job: JobId, step: StepId, fault: Fault) {
        if matches!(fault, Fault::Launch(_) | Fault::Setup(_)) {
            self.stop_step(job, step, StopCause::Cancelled);
        }
        self.audience.note_step_fault(job, step, fault);
    }

    pub(crate) fn is_live_on(&self, key: StepKey, node: &Text) -> bool {
        let job = self.state.job(key.job).filter(|job| job.attempt == key.attempt);
        job.and_then(|job| job.step(key.step)).is_some_and(|step| step.live_on.contains(node))
    }

    fn script_exited(&mut self, id: JobId, exit: Exit) {
        let config = self.state.config();
        let is_among = |codes: &[u8]| matches!(exit, Exit::Code(code) if codes.contains(&code));
        let (requeue, hold) = (is_among(&config.requeue_exit), is_among(&config.requeue_exit_hold));
        if self.state.job(id).is_none_or(|job| job.end.is_some()) {
            return;
        }
        if hold {
            self.emit_for(id, JobEvent::Held(Some(Hold::SpecialExit)));
        }
        let conclusion = self.job(id).map(|job| Conclusion::by_own_exit(&job, exit));
        conclusion.into_iter().for_each(|it| self.end_job(id, it.requeued_if(requeue || hold)));
    }

    pub(crate) fn may_requeue(&self, job: &Job) -> bool {
        job.spec.kind == JobKind::Batch && job.spec.requeue.unwrap_or(self.state.config().job_requeue)
    }

    /// The attempt has ended and its last process is gone.
    pub(crate) fn conclude(&mut self, id: JobId) {
        let Some(job) = self.job(id).filter(|job| job.steps().is_empty()) else { return };
        let Some(end) = &job.end else { return };
        self.run_epilog(&job);
        self.note_tenure_ended(&job);
        self.power.note_use(self.state.config(), &job, self.now);
        self.tend_nodes_of(&job);
        if end.requeue {
            self.mail(&job, MailType::Requeue);
            return self.requeue_now(&job);
        }
        self.mail_end(&job, end.outcome);
        self.wake_dependents(&job);
        self.tell_awaiters(&job);
    }

    pub(crate) fn requeue_now(&mut self, job: &Job) {
        let was_launched = job.run.as_ref().is_some_and(|run| !run.configuring);
        self.emit_for(job.id, JobEvent::Requeued { counts_as_restart: was_launched });
        self.gate(job.id);
    }

    /// Moves finished jobs from memory to the history.
    pub(crate) fn retire(&mut self) -> Pace {
        if self.recalls > 0 {
            return Pace::Idle(None);
        }
        if self.has_retired_enough() {
            return Pace::Idle(Some(self.now + Seconds(1)));
        }
        for _ in 0..SLICE {
            let due = (self.now >= self.retire_from).then(|| self.state.take_retirement(self.now)).flatten();
            let Some(id) = due else {
                return Pace::Idle(
                    self.state.index().retirements.first().map(|&(at, _)| at.max(self.retire_from)),
                );
            };
            self.retire_job(id);
        }
        Pace::Busy
    }

    /// A second's worth of jobs comes due at once. They are spread over the commits, since submissions wait for each.
    fn has_retired_enough(&self) -> bool {
        let is_due = self.state.index().retirements.first().is_some_and(|&(at, _)| at <= self.now);
        let retired = || self.batch.events.iter().filter(|event| matches!(event, Event::Retired(_))).count();
        is_due && 2 * retired() >= self.batch.events.len() + SLICE
    }

    /// The record with an array's id speaks for the array, so it goes last.
    fn retire_job(&mut self, id: JobId) {
        let records =
            |core: &Self, array| core.state.index().arrays.get(&array).map_or(0, |tally| tally.records);
        let Some(array) = self.state.job(id).map(|job| job.family()) else { return };
        if records(self, id) > 1 {
            return;
        }
        self.emit(Event::Retired(id));
        let is_due = |job: &Job| {
            job.is_finished()
                && crate::state::alarm::retirement(self.state.config(), job).is_some_and(|at| at <= self.now)
        };
        if records(self, array) == 1 && self.state.job(array).is_some_and(|job| is_due(job)) {
            self.emit(Event::Retired(array));
        }
    }
}
