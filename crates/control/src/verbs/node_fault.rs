//! What a node that is up reports against itself: a failed prolog or epilog, and processes that will not die.

use muster_model::{Author, Excuse, Hold, Job, JobId, Lapse, Seconds, StepId, StepKey, Text};

use super::end::Conclusion;
use crate::core::Core;
use crate::event::JobEvent;
use crate::io::Effect;

const PROLOG_BACK_OFF: Seconds = Seconds(300);

/// The tasks of an array start side by side, so each would be the first to fail on its node.
const MOST_DRAINS_PER_ARRAY: usize = 2;

/// Whose fault it is that a job could not be set up on a node.
#[derive(PartialEq, Eq)]
enum Blame {
    Node,
    Job,
    Array,
}

impl Core {
    pub(crate) fn setup_failed(&mut self, id: JobId, step: StepId, node: &Text, cause: Text) {
        let Some(job) = self.job(id) else { return };
        let blame = self.blame(&job, node);
        if blame == Blame::Node && self.node_record(node).is_some_and(|record| record.drain.is_none()) {
            let until = self.back_off(node, Lapse::Prolog, PROLOG_BACK_OFF);
            self.drain(node, Excuse { until, ..self.excuse(cause.clone(), Author::Prolog(job.family())) });
        }
        // srun reports the failure of its own step, and the job may well go on.
        if job.end.is_some() || !matches!(step, StepId::Batch | StepId::Extern) {
            return;
        }
        let note = Text::from(format!("it could not be set up on {node}: {cause}"));
        self.emit_for(id, JobEvent::SetupFailed(node.clone()));
        let config = self.state.config();
        let is_forced = config.hooks.prolog_flags.force_requeue_on_fail && job.payload.is_some();
        let is_worn_out = config.upkeep.max_batch_requeue.is_some_and(|most| job.restarts >= most);
        if blame != Blame::Node || is_worn_out {
            self.emit_for(id, JobEvent::Held(Some(Hold::Fault(note.clone()))));
        }
        if blame == Blame::Array {
            self.hold_waiting_tasks(job.family(), &note);
        }
        self.end_job(id, Conclusion::failure(note).requeued_if(is_forced || self.may_requeue(&job)));
    }

    /// The node pays for the first failure and the job for the second, so that one job cannot drain a cluster.
    fn blame(&self, job: &Job, node: &Text) -> Blame {
        let drains = self.state.records().nodes.values().filter_map(|record| record.drain.as_ref());
        let by_this_array = drains.filter(|drain| drain.by == Author::Prolog(job.family()));
        if self.recent_lapses(node, Lapse::Prolog) > 0 {
            Blame::Node
        } else if job.array.is_some()
            && by_this_array.take(MOST_DRAINS_PER_ARRAY).count() == MOST_DRAINS_PER_ARRAY
        {
            Blame::Array
        } else if job.setup_failed_on.as_ref().is_some_and(|first| first != node) {
            Blame::Job
        } else {
            Blame::Node
        }
    }

    fn hold_waiting_tasks(&mut self, array: JobId, note: &Text) {
        let eligible = self.state.index().arrays.get(&array).map(|tally| tally.eligible.clone());
        for id in eligible.into_iter().flatten() {
            self.emit_for(id, JobEvent::Held(Some(Hold::Fault(note.clone()))));
            if let Some(job) = self.job(id) {
                self.free_singleton(&job);
            }
            self.gate(id);
        }
    }

    pub(crate) fn cleanup_failed(&mut self, node: &Text, cause: Text) {
        self.drain(node, self.excuse(cause, Author::Epilog));
    }

    /// The step goes on holding what it has. The node repeats this for as long as it is so.
    pub(crate) fn step_stuck(&mut self, key: StepKey, node: &Text, cause: Text) {
        self.drain(node, self.excuse(cause, Author::Unkillable(key)));
    }

    pub(crate) fn step_gone(&mut self, key: StepKey, node: &Text) {
        let is_for_it = |excuse: &Excuse| excuse.by == Author::Unkillable(key);
        if self.node_record(node).and_then(|record| record.drain.as_deref()).is_some_and(is_for_it) {
            self.lift(node, is_for_it);
        }
    }

    /// A drain that the node has stays, unless it would lift itself sooner than the new one.
    pub(crate) fn drain(&mut self, node: &Text, excuse: Excuse) {
        let endurance = |excuse: &Excuse| match excuse.by {
            Author::Admin(..) | Author::Conf => 3,
            Author::Epilog => 2,
            Author::Unkillable(_) => 1,
            Author::Monitor | Author::Prolog(_) => 0,
        };
        let old = self.node_record(node).and_then(|record| record.drain.as_deref());
        if old.is_none_or(|old| endurance(old) < endurance(&excuse)) {
            self.effect(Effect::Note(format!("node {node} is drained: {:?}", excuse.reason)));
            self.change_node(node, |record| record.drain = Some(excuse.into()));
        }
    }
}
