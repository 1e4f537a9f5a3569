//! `scancel`: ends jobs and steps, or sends them a signal.

use muster_model::{End, Identity, JobId, Outcome, Step, StepId, StopCause, Uid};
use muster_wire::link::{Order, Reach};
use muster_wire::request::{Cancellation, Refusal, Reply, headline};

use super::end::Conclusion;
use super::select::Pick;
use crate::core::Core;
use crate::event::JobEvent;

const SIGKILL: i32 = 9;

impl Core {
    pub(crate) fn cancel(
        &mut self,
        caller: &Identity,
        cancellation: &Cancellation,
    ) -> Result<Reply, Refusal> {
        self.for_selected(caller, &cancellation.selection, |core, pick| {
            core.cancel_one(caller.uid, pick, cancellation)
        })
    }

    fn cancel_one(&mut self, by: Uid, pick: &Pick, how: &Cancellation) -> Result<(), Refusal> {
        let job = self.job(pick.id).ok_or_else(|| Refusal::new(headline::INVALID_JOB))?;
        let is_pending = job.is_pending();
        match (pick.step, how.signal, job.end.as_deref()) {
            (None, None | Some(SIGKILL), Some(end)) if end.requeue => self.call_off_requeue(job.id, end, by),
            (.., Some(_)) => return Err(Refusal::new(headline::JOB_FINISHED)),
            (Some(step), ..) if job.step(step).is_none() => return Err(Refusal::new(headline::INVALID_JOB)),
            (Some(step), Some(signal), _) => self.signal(job.id, |it| it.id == step, signal, Reach::All),
            (Some(StepId::Batch | StepId::Extern) | None, None, _) if !how.batch || is_pending => {
                self.cancel_job(pick, by)
            }
            (Some(step), None, _) => self.stop_step(job.id, step, StopCause::Cancelled),
            (None, Some(SIGKILL), _) if !how.batch || is_pending => {
                self.signal(job.id, |step| step.id != StepId::Extern, SIGKILL, Reach::All);
                self.cancel_job(pick, by);
            }
            (None, ..) if is_pending => return Err(Refusal::new(headline::JOB_PENDING)),
            (None, signal, _) => self.signal_job(job.id, signal.unwrap_or(SIGKILL), how),
        }
        Ok(())
    }

    fn cancel_job(&mut self, pick: &Pick, by: Uid) {
        let id = self.isolate(pick.id, pick.tasks.as_ref());
        self.end_job(id, Conclusion::of(Outcome::Cancelled(by)));
    }

    /// The job is between two attempts, and the processes of the first have been told to go.
    fn call_off_requeue(&mut self, id: JobId, end: &End, by: Uid) {
        let end =
            End { outcome: Outcome::Cancelled(by), requeue: false, note: None, failed_node: None, ..*end };
        self.emit_for(id, JobEvent::Ended(Box::new(end)));
        self.revoke(id);
    }

    fn signal_job(&mut self, id: JobId, signal: i32, how: &Cancellation) {
        let is_meant = |step: &Step| match step.id {
            StepId::Batch => how.batch || how.full,
            StepId::Numbered(_) | StepId::Interactive => !how.batch || how.full,
            StepId::Extern => false,
        };
        self.signal(id, is_meant, signal, if how.batch && !how.full { Reach::Leaders } else { Reach::All });
    }

    fn signal(&mut self, id: JobId, is_meant: impl Fn(&Step) -> bool, signal: i32, reach: Reach) {
        self.order_steps(id, is_meant, |key| Order::Signal(key, signal, reach));
    }
}
