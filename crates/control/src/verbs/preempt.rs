//! Has running jobs make way for one that may preempt them, and lets those that were suspended go on.

use muster_config::PreemptMode;
use muster_model::{Job, JobId, Outcome, Preemption, Seconds, StepId};
use muster_plan::schedule::Start;
use muster_wire::link::{Order, Reach};

use super::end::Conclusion;
use crate::core::Core;
use crate::event::JobEvent;

const SIGTERM: i32 = 15;
const SIGCONT: i32 = 18;

impl Core {
    /// The job starts once they have gone, and goes before all others until then.
    pub(crate) fn preempt_for(&mut self, start: &Start) {
        let preemptor = self.next_task_of(start.job);
        self.emit_for(preemptor, JobEvent::Preempting);
        start.victims.iter().for_each(|&victim| self.condemn(victim, preemptor));
    }

    fn condemn(&mut self, id: JobId, by: JobId) {
        let Some(job) = self.job(id) else { return };
        let Some((run, fate)) =
            job.active_run().and_then(|run| Some((run, self.state.pecking().fate(&job, run)?)))
        else {
            return;
        };
        let is_running = !run.configuring && run.suspended_since.is_none();
        let grace = if is_running { fate.grace } else { Seconds(0) };
        let requeue = fate.mode == PreemptMode::Requeue && self.may_requeue(&job);
        let preemption = Preemption { by, at: self.now, until: Some(self.now + grace), requeue };
        self.emit_for(id, JobEvent::Preempted(preemption));
        let warns =
            self.state.config().preemption.send_user_signal && job.spec.warning.is_some() && !run.warned;
        if warns {
            self.warn(&job);
        }
        if grace == Seconds(0) {
            self.end_job(id, Conclusion::of(Outcome::Preempted));
        } else if !warns {
            self.give_notice(id, by, grace);
        }
    }

    /// As in Slurm, the tasks of its steps are signalled and its script is not.
    fn give_notice(&mut self, id: JobId, by: JobId, grace: Seconds) {
        let line = format!("job {id} is preempted by job {by}, and will be ended in {} s", grace.0);
        self.order_steps(id, |step| step.id == StepId::Batch, |key| Order::Tell(key, line.as_str().into()));
        for signal in [SIGCONT, SIGTERM] {
            let is_numbered = |id| matches!(id, StepId::Numbered(_));
            self.order_steps(id, |step| is_numbered(step.id), |key| Order::Signal(key, signal, Reach::All));
        }
    }

    pub(crate) fn displace(&mut self, id: JobId, by: JobId) {
        self.emit_for(id, JobEvent::Preempted(Preemption { by, at: self.now, until: None, requeue: false }));
        self.set_suspended(id, true);
    }

    pub(crate) fn set_suspended(&mut self, id: JobId, suspend: bool) {
        self.emit_for(id, if suspend { JobEvent::Suspended(self.now) } else { JobEvent::Resumed(self.now) });
        self.order_steps(id, |step| step.id != StepId::Extern, |key| Order::Suspend(key, suspend));
        self.serve_step_queue(id);
    }
}

/// A job that saves its work and exits within its grace time was preempted all the same, and may be requeued.
pub fn conclusion_of(job: &Job, outcome: Outcome) -> Option<Conclusion> {
    let run = job.run.as_ref().filter(|run| run.doomed_at().is_some())?;
    let Preemption { by, requeue, .. } = *run.preemption.as_deref()?;
    let conclusion = Conclusion::of(Outcome::Preempted).because(format!("job {by} needed its resources"));
    matches!(outcome, Outcome::Preempted | Outcome::Completed | Outcome::Failed)
        .then(|| conclusion.requeued_if(requeue))
}
