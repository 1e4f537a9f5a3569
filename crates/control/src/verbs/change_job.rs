//! `scontrol hold`, `release`, `requeue`, `suspend` and `resume`.

use muster_model::{Hold, Identity, Job, JobId, JobKind, JobSpec, Outcome};
use muster_wire::request::{JobAction, Refusal, Reply, Selection, headline};

use super::Past;
use super::end::Conclusion;
use super::select::Pick;
use crate::core::Core;
use crate::event::JobEvent;

pub const ALREADY_FINISHED: &str = "Job has already finished";

impl Core {
    pub(crate) fn change_jobs(
        &mut self,
        caller: &Identity,
        selection: &Selection,
        action: &JobAction,
        past: &Past,
    ) -> Result<Reply, Refusal> {
        self.for_selected(caller, selection, |core, pick| {
            let job = core.job(pick.id).ok_or_else(|| Refusal::new(headline::INVALID_JOB))?;
            match action {
                JobAction::Requeue { hold, special } => core.requeue(caller, &job, *hold, *special),
                _ if job.end.as_ref().is_some_and(|end| !end.requeue) => Err(Refusal::new(ALREADY_FINISHED)),
                JobAction::Hold { by_user } => core.hold(caller, &job, pick, *by_user),
                JobAction::Release => core.release(caller, &job, pick),
                JobAction::Suspend => core.suspend(caller, &job, true),
                JobAction::Resume => core.suspend(caller, &job, false),
                JobAction::Update(changes) => core.update_job(caller, &job, pick, changes, past),
            }
        })
    }

    /// A running job goes on, and the hold takes effect if it is requeued.
    fn hold(&mut self, caller: &Identity, job: &Job, pick: &Pick, by_user: bool) -> Result<(), Refusal> {
        // Otherwise an owner could turn an admin's hold into one of their own, and release it.
        if job.hold != Some(Hold::Admin) || self.is_operator(caller) {
            let is_admins = self.is_operator(caller) && !by_user;
            self.set_hold(pick, Some(if is_admins { Hold::Admin } else { Hold::User }));
        }
        Ok(())
    }

    fn release(&mut self, caller: &Identity, job: &Job, pick: &Pick) -> Result<(), Refusal> {
        if job.hold == Some(Hold::Admin) && !self.is_operator(caller) {
            return Err(Refusal::because(headline::ACCESS_DENIED, "an admin has held this job"));
        }
        if job.hold.is_some() {
            let id = self.set_hold(pick, None);
            // As in Slurm, this is the way back from a priority that was set by hand.
            if job.spec.priority.is_some() && self.is_operator(caller) {
                let spec = JobSpec { priority: None, ..JobSpec::clone(&job.spec) };
                self.emit_for(id, JobEvent::Respecified(spec.into()));
            }
        }
        Ok(())
    }

    fn set_hold(&mut self, pick: &Pick, hold: Option<Hold>) -> JobId {
        let id = self.isolate(pick.id, pick.tasks.as_ref());
        self.emit_for(id, JobEvent::Held(hold));
        if let Some(job) = self.job(id) {
            self.free_singleton(&job);
        }
        self.gate(id);
        id
    }

    fn requeue(&mut self, caller: &Identity, job: &Job, hold: bool, special: bool) -> Result<(), Refusal> {
        if job.spec.kind != JobKind::Batch {
            return Err(Refusal::new("Only batch jobs are accepted or processed"));
        }
        if !self.may_requeue(job) {
            let detail = "the job has --no-requeue, or the cluster JobRequeue=0";
            return Err(Refusal::because("Requested operation is presently disabled", detail));
        }
        if job.is_pending() && !hold {
            return Err(Refusal::new(headline::JOB_PENDING));
        }
        let whole = Pick { id: job.id, tasks: None, step: None };
        if special && (job.hold != Some(Hold::Admin) || self.is_operator(caller)) {
            self.set_hold(&whole, Some(Hold::SpecialExit));
        } else if hold {
            self.hold(caller, job, &whole, false)?;
        }
        match job.end.as_deref() {
            None if job.is_pending() => {}
            None => self.end_job(job.id, Conclusion::of(Outcome::Requeued).requeued_if(true)),
            Some(_) if job.is_finished() => {
                self.requeue_now(job);
                self.watch_dependency(job.id, &Past::default());
            }
            Some(end) => self.emit_for(
                job.id,
                JobEvent::Ended(Box::new(muster_model::End { requeue: true, ..end.clone() })),
            ),
        }
        Ok(())
    }

    /// As in Slurm, it resumes at once, even if its CPUs have been given to another job.
    fn suspend(&mut self, caller: &Identity, job: &Job, suspend: bool) -> Result<(), Refusal> {
        self.require_operator(caller)?;
        let run = job
            .active_run()
            .filter(|run| !run.configuring)
            .ok_or_else(|| Refusal::new(headline::JOB_PENDING))?;
        if run.suspended_since.is_some() == suspend {
            return Err(Refusal::new(if suspend { "Job is not running" } else { "Job is not suspended" }));
        }
        if run.doomed_at().is_some() {
            return Err(Refusal::because("Job is not running", "it has been preempted, and is about to end"));
        }
        self.set_suspended(job.id, suspend);
        Ok(())
    }
}
