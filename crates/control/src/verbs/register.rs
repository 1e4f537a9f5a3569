//! A node's daemon has connected. The controller's picture of the node and the node's own are made to agree.

use foldhash::{HashMap, HashSet};
use muster_config::{Hardware, ReturnToService};
use muster_model::{
    Author, JobId, NodeFacts, NodeRecord, Power, StepId, StepKey, StepReport, StopCause, Text,
};
use muster_wire::link::{Order, Registration};

use super::links::NOT_RESPONDING;
use crate::core::Core;
use crate::io::{Effect, Ticket};

const REBOOTED: &str = "Node unexpectedly rebooted";

/// Firmware and kernels take a little more memory from one version to the next.
const LEAST_MEMORY_PERCENT: u64 = 98;

impl Core {
    pub(crate) fn register(
        &mut self,
        ticket: Ticket,
        Registration { node, facts, load, steps }: Registration,
    ) {
        let Some(index) = self.state.config().node_index(&node) else {
            let cause = format!("the controller's slurm.conf has no node {node:?}");
            return self.effect(Effect::Order(ticket, Order::Refused(cause.into())));
        };
        self.close_link(&node);
        let before = self.state.nodes()[index].record.clone();
        let has_rebooted = before.incarnation.is_some_and(|known| known != facts.incarnation);
        if has_rebooted {
            self.lose_node(&node, REBOOTED);
        }
        let record = self.record_on_return(index, before, &facts, has_rebooted);
        self.set_node(&node, record);

        let is_stray =
            |(key, report): &(StepKey, Option<StepReport>)| report.is_none() && !self.is_live_on(*key, &node);
        let strays: HashSet<StepKey> =
            steps.iter().filter(|step| is_stray(step)).map(|&(key, _)| key).collect();
        self.state.set_clearing(index, !strays.is_empty());
        self.links.open(&node, ticket, self.now, strays);
        self.state.observe_node(index, |status| {
            (status.responding, status.facts, status.load) = (true, Some(facts.into()), load);
        });
        self.effect(Effect::Order(ticket, Order::Heard));
        self.reconcile(ticket, &node, steps);
        self.jobs_on(&node).into_iter().for_each(|job| self.configure(job));
    }

    fn record_on_return(
        &self,
        index: usize,
        mut record: NodeRecord,
        facts: &NodeFacts,
        has_rebooted: bool,
    ) -> NodeRecord {
        let config = self.state.config();
        let policy = config.return_to_service.unwrap_or(ReturnToService::Always);
        let may_return = |excuse: &mut muster_model::Shared<muster_model::Excuse>| {
            excuse.by == Author::Monitor
                && match policy {
                    ReturnToService::Always => true,
                    ReturnToService::IfSilent => *excuse.reason == *NOT_RESPONDING,
                    ReturnToService::Never => false,
                }
        };
        if has_rebooted && record.down.is_none() {
            record.down = Some(self.excuse(REBOOTED.into(), Author::Monitor));
        }
        record.down.take_if(may_return);
        record.drain.take_if(|excuse| excuse.by == Author::Monitor);
        let shortfall = shortfall(&config.nodes[index].hardware, facts).filter(|_| !config.config_overrides);
        record.drain = record.drain.or(shortfall.map(|reason| self.excuse(reason.into(), Author::Monitor)));
        // A node that is being switched off may well dial once more.
        if !matches!(record.power, Power::Falling(_)) {
            (record.power, record.incarnation) = (Power::On, Some(facts.incarnation));
        }
        record
    }

    fn reconcile(&mut self, link: Ticket, node: &Text, steps: Vec<(StepKey, Option<StepReport>)>) {
        let known: HashMap<StepKey, bool> =
            steps.iter().map(|(key, report)| (*key, report.is_none())).collect();
        for (key, report) in steps {
            match report {
                Some(report) => {
                    self.step_ended(key, node, report);
                    self.effect(Effect::Order(link, Order::Forget(key)));
                }
                None if self.is_live_on(key, node) => {}
                None => self.effect(Effect::Order(link, Order::Stop(key, StopCause::NodeFailure))),
            }
        }
        for job in self.jobs_on(node) {
            for key in self.live_steps(job, node) {
                self.catch_up(link, node, key, known.contains_key(&key));
            }
        }
    }

    /// Repeats what the node may have missed about one step.
    fn catch_up(&mut self, link: Ticket, node: &Text, key: StepKey, is_known: bool) {
        let Some(job) = self.state.job(key.job) else { return };
        let ended = job.end.as_ref().map(|end| end.outcome.stop_cause());
        let stop = ended.or(job.step(key.step).and_then(|step| step.stopping));
        let is_suspended = job.run.as_ref().is_some_and(|run| run.suspended_since.is_some());
        let was_suspended = job.run.as_ref().is_some_and(|run| run.suspended_for.0 > 0);
        match (stop, is_known) {
            (Some(cause), true) => return self.effect(Effect::Order(link, Order::Stop(key, cause))),
            // It never arrived, and is no longer wanted.
            (Some(_), false) => return self.step_ended(key, node, StepReport::default()),
            (None, false) => self.send_launch(key.job, key.step, Some(link)),
            (None, true) => {}
        }
        if (is_suspended || was_suspended) && key.step != StepId::Extern {
            self.effect(Effect::Order(link, Order::Suspend(key, is_suspended)));
        }
    }

    pub(crate) fn live_steps(&self, id: JobId, node: &Text) -> Vec<StepKey> {
        let Some(job) = self.state.job(id) else { return Vec::new() };
        job.steps().iter().filter(|step| step.live_on.contains(node)).map(|step| job.key(step.id)).collect()
    }

    /// The jobs that hold any of this node.
    pub(crate) fn jobs_on(&self, node: &str) -> Vec<JobId> {
        let held = self.state.machine().node_id(node).map(|node| self.state.ledger().held_on(node));
        held.into_iter().flat_map(|held| held.jobs()).collect()
    }
}

/// What the node lacks of what slurm.conf promises, with both numbers.
fn shortfall(configured: &Hardware, found: &NodeFacts) -> Option<String> {
    if found.cpus < configured.cpus {
        return Some(format!("Low CPUs (reported:{} < configured:{})", found.cpus, configured.cpus));
    }
    if found.memory.0.saturating_mul(100) < configured.real_memory.0.saturating_mul(LEAST_MEMORY_PERCENT) {
        return Some(format!(
            "Low RealMemory (reported:{} < configured:{})",
            found.memory.0, configured.real_memory.0
        ));
    }
    if found.tmp_disk < configured.tmp_disk {
        return Some(format!(
            "Low TmpDisk (reported:{} < configured:{})",
            found.tmp_disk.0, configured.tmp_disk.0
        ));
    }
    configured.gres.iter().filter(|gres| !gres.files.is_empty() || gres.autodetect.is_some()).find_map(
        |gres| {
            let promised: u64 =
                configured.gres.iter().filter(|it| it.name == gres.name).map(|it| it.count).sum();
            let present: u64 = found.gres.iter().filter(|it| it.name == gres.name).map(|it| it.count).sum();
            (present < promised).then(|| {
                format!("gres/{} count reported lower than configured ({present} < {promised})", gres.name)
            })
        },
    )
}
