//! A node's daemon has connected. The controller's picture of the node and the node's own are made to agree.

use foldhash::{HashMap, HashSet};
use muster_config::{InitialState, ReturnToService};
use muster_model::{
    Author, Excuse, JobId, Lapse, NodeFacts, Power, StepId, StepKey, StepReport, StopCause, Text,
};
use muster_wire::link::{Order, Registration};

use super::links::NOT_RESPONDING;
use super::upkeep::LONGEST_BACK_OFF;
use crate::core::Core;
use crate::io::{Effect, Ticket};

const REBOOTED: &str = "Node unexpectedly rebooted";

/// A node that comes back from this many failures in a row is flapping.
const FLAPS: u32 = 4;

/// The registration of a dynamic node that is still to be made.
pub type Newcomer = (Ticket, Registration);

impl Core {
    pub(crate) fn register(&mut self, ticket: Ticket, registration: Registration) {
        match self.state.config().node_index(&registration.node) {
            Some(index) => self.take_back(ticket, index, registration),
            None if registration.definition.is_some() => self.upkeep.newcomers.push((ticket, registration)),
            None => {
                let cause = format!("the controller has no node {:?}", registration.node);
                self.effect(Effect::Order(ticket, Order::Refused(cause.into())));
            }
        }
    }

    /// Makes the nodes together if it can, because each change of the machine costs a rebuild.
    pub(crate) fn admit_newcomers(&mut self) {
        let newcomers = std::mem::take(&mut self.upkeep.newcomers);
        let line = |it: &Registration| (it.node.clone(), it.definition.clone().unwrap_or_default());
        if newcomers.len() > 1 {
            let _ = self.define_nodes(&newcomers.iter().map(|(_, it)| line(it)).collect::<Vec<_>>());
        }
        for (ticket, registration) in newcomers {
            let is_made = self.state.config().node_index(&registration.node).is_some();
            match if is_made { Ok(()) } else { self.define_nodes(&[line(&registration)]) } {
                Ok(()) => self.register(ticket, Registration { definition: None, ..registration }),
                Err(refusal) => {
                    let cause = refusal.detail.unwrap_or(refusal.headline);
                    self.effect(Effect::Order(ticket, Order::Refused(cause)));
                }
            }
        }
    }

    fn take_back(&mut self, ticket: Ticket, index: usize, registration: Registration) {
        let Registration { node, facts, load, steps, .. } = registration;
        self.close_link(&node);
        self.note_return(&node, index, &facts);
        let runs = |key| steps.iter().any(|(known, report)| *known == key && report.is_none());
        self.lift(&node, |excuse| matches!(excuse.by, Author::Unkillable(key) if !runs(key)));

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
        self.inspect(&node, index);
        self.reconcile(ticket, &node, steps);
        self.jobs_on(&node).into_iter().for_each(|job| self.configure(job));
        self.repeat_reboot(&node, index);
        self.plan_health_check(&node);
        self.upkeep.look_at(&node);
    }

    fn note_return(&mut self, node: &Text, index: usize, facts: &NodeFacts) {
        let before = self.state.nodes()[index].record.clone();
        // A node that is being switched off may well dial once more.
        if matches!(before.power, Power::Falling(_)) {
            return;
        }
        let is_fresh = before.incarnation != Some(facts.incarnation);
        let has_rebooted = is_fresh && before.incarnation.is_some();
        if has_rebooted {
            self.lose_node(node, REBOOTED);
            self.lift(node, |excuse| matches!(excuse.by, Author::Prolog(_) | Author::Epilog));
        }
        let was_asked = is_fresh && self.finish_reboot(node);
        if has_rebooted && !was_asked && !before.future && before.down.is_none() {
            self.set_down(node, self.excuse(REBOOTED, Author::Monitor));
        }
        self.return_to_service(node, before.incarnation.is_some() && !was_asked);
        let is_cloud = self.state.config().nodes[index].state == InitialState::Cloud;
        self.change_node(node, |record| {
            (record.power, record.incarnation) = (Power::On, Some(facts.incarnation));
            record.future &= !is_fresh;
            record.lapses.take_if(|lapses| lapses.kind == Lapse::Boot);
            if is_cloud || record.definition.is_some() {
                let labels = record.labels.make_mut();
                (labels.address, labels.hostname) = (facts.address.clone(), facts.hostname.clone());
            }
        });
    }

    /// `has_failed` is false of a node that is only late for the first time, or back from a reboot that was wanted.
    fn return_to_service(&mut self, node: &Text, has_failed: bool) {
        let policy = self.state.config().return_to_service;
        let may_return = |down: &Excuse| match policy {
            _ if down.by != Author::Monitor => false,
            None | Some(ReturnToService::Always) => true,
            Some(ReturnToService::IfSilent) => *down.reason == *NOT_RESPONDING,
            Some(ReturnToService::Never) => false,
        };
        let down = self.node_record(node).and_then(|record| record.down.clone());
        let Some(down) = down.filter(|down| may_return(down)) else { return };
        self.lift(node, |excuse| *excuse == *down);
        let failures = if has_failed && policy.is_none() { self.note_lapse(node, Lapse::Absence) } else { 0 };
        if failures >= FLAPS {
            let reason =
                format!("Flapping: it has failed {failures} times in a row, lastly \"{}\"", down.reason);
            self.lift(node, |excuse| excuse.by == Author::Monitor);
            let until = Some(self.now + LONGEST_BACK_OFF);
            self.drain(node, Excuse { until, ..self.excuse(reason, Author::Monitor) });
        }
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
        let was_suspended = job.run.as_ref().is_some_and(|run| run.charge.resumed.is_some());
        match (stop, is_known) {
            (Some(cause), true) => {
                let outcome = self.outcome_for_epilog(key.job).filter(|_| key.step == StepId::Extern);
                let orders = outcome.into_iter().chain([Order::Stop(key, cause)]);
                return orders.for_each(|order| self.effect(Effect::Order(link, order)));
            }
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
