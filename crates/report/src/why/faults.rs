//! The part that failures of nodes and earlier attempts have in a job's story.

use muster_model::{Outcome, Power, Run};
use serde_json::{Value as Json, json};

use super::{Story, counted};

const MOST_TOLD: usize = 5;

impl Story<'_> {
    pub(super) fn earlier_attempt(&mut self) {
        let Some(end) = &self.job.last_end else { return };
        let cause = match (&end.note, end.outcome) {
            (Some(note), _) => note.trim_end_matches('.').to_owned(),
            (None, Outcome::Requeued) => "somebody asked for that".into(),
            (None, outcome) => format!("it ended as {} with {}", outcome.state().name(), end.exit),
        };
        self.facts["requeued"] = json!({ "at": end.at.0, "restarts": self.job.restarts, "cause": cause });
        self.say_when("It was last requeued at", end.at, format_args!(": {cause}."));
    }

    /// Says what is wrong with those of these nodes that are not in service. They are given by index.
    pub(super) fn node_faults(&mut self, nodes: impl Iterator<Item = usize>) {
        let (snapshot, config) = (self.view.snapshot, self.view.config);
        if self.view.may_see_nodes().is_err() {
            return;
        }
        let fault = |index: usize| {
            let status = snapshot.node(index);
            let (reason, until) = match (status.record.excuse(), status.record.power) {
                (Some(excuse), _) => (format!("is out of service: {}", excuse.reason), excuse.until),
                (None, Power::Falling(_)) => ("is being powered down".into(), None),
                (None, Power::On) if !status.responding => ("is not responding".into(), None),
                _ => return None,
            };
            Some((&config.nodes[index].name, reason, until))
        };
        let faults: Vec<_> = nodes.filter_map(fault).collect();
        for (node, reason, until) in faults.iter().take(MOST_TOLD) {
            match until {
                Some(until) => {
                    self.say_when(format_args!("Node {node} {reason}. It is due back at"), *until, ".")
                }
                None => self.say(format_args!("Node {node} {reason}.")),
            }
        }
        if let Some(more) = faults.len().checked_sub(MOST_TOLD).filter(|&more| more > 0) {
            self.say(format_args!("For {} more, see: sinfo -R", counted(more as u64, "node")));
        }
        let facts = faults.iter().map(|(node, reason, until)| {
            json!({ "node": node.as_str(), "fault": reason, "until": until.map(|until| until.0) })
        });
        self.facts["node_faults"] = facts.collect::<Json>();
    }

    /// A job that runs on a drained node is none the worse for it, so only silent nodes are told of while it runs.
    pub(super) fn faults_of_run(&mut self, run: &Run) {
        let (snapshot, config, has_ended) = (self.view.snapshot, self.view.config, self.job.end.is_some());
        let is_busy = |node: &&str| run.steps.iter().any(|step| step.live_on.iter().any(|it| **it == **node));
        let nodes = run.allocation.node_names().filter(|node| !has_ended || is_busy(node));
        let nodes = nodes.filter_map(|node| config.node_index(node));
        self.node_faults(nodes.filter(|&index| has_ended || !snapshot.node(index).responding));
    }
}
