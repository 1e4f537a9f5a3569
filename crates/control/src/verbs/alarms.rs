//! What happens to a job at a set time: `--begin`, deadlines, warning signals and time limits.

use muster_model::{Job, JobId, Outcome, Prospect, Run, StepId, StopCause, Time};
use muster_wire::link::{Order, Reach};

use super::end::Conclusion;
use crate::core::{Core, Pace, SLICE};
use crate::event::JobEvent;
use crate::state::alarm;

impl Core {
    pub(crate) fn ring_alarms(&mut self) -> Pace {
        for _ in 0..SLICE {
            let Some(job) = self.state.take_alarm(self.now).and_then(|id| self.job(id)) else {
                return Pace::Idle(None);
            };
            match alarm::ticking(&job) {
                Some(run) => self.alarm_running(&job, run),
                None => self.alarm_pending(&job),
            }
        }
        Pace::Busy
    }

    fn alarm_pending(&mut self, job: &Job) {
        if self.is_due(alarm::missed_deadline(job)) {
            return self.end_job(job.id, Conclusion::of(Outcome::Deadline));
        }
        for &(position, prospect) in &job.unmet {
            if matches!(prospect, Prospect::MetAt(at) if at <= self.now) {
                self.settle(job.id, position, None);
            }
        }
        self.gate(job.id);
    }

    fn alarm_running(&mut self, job: &Job, run: &Run) {
        if self.is_due(alarm::warning(job, run)) {
            self.warn(job);
        }
        if self.is_due(run.doomed_at()) {
            return self.end_job(job.id, Conclusion::of(Outcome::Preempted));
        }
        if self.is_due(run.cutoff()) {
            return self
                .end_job(job.id, Conclusion::of(Outcome::Timeout).because("its reservation was over"));
        }
        if self.is_due(alarm::timeout(self.state.config(), run)) {
            return self.end_job(job.id, Conclusion::of(Outcome::Timeout));
        }
        for step in &run.steps {
            if self.is_due(alarm::step_timeout(step)) {
                self.stop_step(job.id, step.id, StopCause::TimeLimit);
            }
        }
    }

    pub(crate) fn warn(&mut self, job: &Job) {
        let Some(warning) = job.spec.warning else { return };
        let is_meant = |step: StepId| match step {
            StepId::Batch => warning.batch_shell,
            StepId::Numbered(_) => !warning.batch_shell,
            StepId::Extern | StepId::Interactive => false,
        };
        self.emit_for(job.id, JobEvent::Warned);
        if !job.steps().iter().any(|step| is_meant(step.id)) {
            return self.tell_unheard(job.id, warning.signal);
        }
        let reach = if warning.batch_shell { Reach::Leaders } else { Reach::All };
        self.order_steps(job.id, |step| is_meant(step.id), |key| Order::Signal(key, warning.signal, reach));
    }

    fn tell_unheard(&mut self, job: JobId, signal: i32) {
        let line = format!(
            "--signal: no step was running to receive signal {signal}; write --signal=B:{signal} to reach the script"
        );
        self.order_steps(job, |step| step.id == StepId::Batch, |key| Order::Tell(key, line.as_str().into()));
    }

    fn is_due(&self, at: Option<Time>) -> bool {
        at.is_some_and(|at| at <= self.now)
    }
}
