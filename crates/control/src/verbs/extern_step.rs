//! What passes between the controller and a job's extern step, which runs the Prolog and the Epilog on its nodes.

use foldhash::{HashMap, HashSet};
use muster_model::{Job, JobId, StepId, StepKey, Text};
use muster_wire::link::Order;

use crate::core::Core;

/// For each job whose script waits under PrologFlags=DeferBatch, the nodes whose Prolog has ended. They say so
/// again whenever they register, so a restart need not remember it.
pub type ReadyNodes = HashMap<JobId, HashSet<Text>>;

impl Core {
    pub(crate) fn node_ready(&mut self, key: StepKey, node: &Text) {
        if self.is_live_on(key, node) && self.state.job(key.job).is_some_and(|job| lacks_its_script(job)) {
            self.ready_nodes.entry(key.job).or_default().insert(node.clone());
            self.start_deferred_script(key.job);
        }
    }

    /// Also when the extern step has ended on a node, which is then no longer waited for.
    pub(crate) fn start_deferred_script(&mut self, id: JobId) {
        let Some(ready) = self.ready_nodes.get(&id) else { return };
        let Some(job) = self.job(id).filter(|job| lacks_its_script(job)) else { return };
        let nodes = job.step(StepId::Extern).map_or(&[][..], |step| &step.live_on);
        if ready.len() >= nodes.len() && nodes.iter().all(|node| ready.contains(node)) {
            self.ready_nodes.remove(&id);
            self.script_step(&job).into_iter().for_each(|step| self.begin_step(id, step));
        }
    }

    /// What has to precede the order that stops a job's extern step.
    pub(crate) fn outcome_for_epilog(&self, id: JobId) -> Option<Order> {
        let job = self.state.job(id).filter(|_| !self.state.config().hooks.epilog.is_empty())?;
        Some(Order::Outcome(job.key(StepId::Extern), job.end.clone()?, job.run.as_ref()?.derived_exit))
    }
}

/// A job ends with its script, so one that runs and has none has yet to start it.
fn lacks_its_script(job: &Job) -> bool {
    job.payload.is_some() && job.active_run().is_some() && job.step(StepId::Batch).is_none()
}
