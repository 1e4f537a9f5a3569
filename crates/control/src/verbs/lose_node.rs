//! A node has failed, or has been taken out with jobs on it.

use muster_model::{Author, Excuse, Fault, Job, JobId, StepId, StepReport, StopCause, Text};

use super::end::Conclusion;
use crate::core::Core;
use crate::event::JobEvent;
use crate::io::Effect;

impl Core {
    /// Neither Muster's own finding nor slurm.conf takes the place of an admin's word.
    pub(crate) fn set_down(&mut self, node: &Text, excuse: Excuse) {
        let reason = excuse.reason.clone();
        self.change_node(node, |record| {
            let is_admins = matches!(excuse.by, Author::Admin(..));
            if is_admins || !record.down.as_ref().is_some_and(|old| old.is_deliberate()) {
                record.down = Some(excuse.into());
            }
        });
        self.effect(Effect::Note(format!("node {node} is down: {reason:?}")));
        self.lose_node(node, &reason);
    }

    /// Writes off everything that runs on the node. If its daemon is alive, it ends those processes when it next
    /// registers, and takes no work until they are gone.
    pub(crate) fn lose_node(&mut self, node: &Text, reason: &str) {
        let jobs = self.jobs_on(node);
        if !jobs.is_empty() {
            self.close_link(node);
        }
        jobs.into_iter().for_each(|job| self.lose_share(job, node, reason));
    }

    pub(crate) fn lose_share(&mut self, id: JobId, node: &Text, reason: &str) {
        let Some(job) = self.job(id) else { return };
        let lost = self.live_steps(id, node);
        if can_go_on_without(&job, node) {
            self.emit_for(id, JobEvent::Shrunk(node.clone()));
            let broken = lost.iter().filter(|key| key.step != StepId::Extern);
            broken.for_each(|key| self.stop_step(id, key.step, StopCause::NodeFailure));
        } else {
            // A job that was never launched loses nothing by waiting again, whatever its kind.
            let requeue = self.may_requeue(&job) || job.run.as_ref().is_some_and(|run| run.configuring);
            let note = format!("node {node} failed: {reason}");
            self.end_job(id, Conclusion::node_failure(node).because(note).requeued_if(requeue));
        }
        for key in lost {
            self.step_ended(key, node, StepReport { fault: Some(Fault::Lost), ..StepReport::default() });
        }
    }
}

fn can_go_on_without(job: &Job, node: &Text) -> bool {
    let has_others = job.active_run().is_some_and(|run| !run.configuring && run.allocation.nodes.len() > 1);
    let runs_script = job.step(StepId::Batch).is_some_and(|script| script.live_on.contains(node));
    job.spec.no_kill && has_others && !runs_script
}
