//! Changes to the configuration of a running controller.

use std::sync::Arc;

use muster_config::{Config, InitialState};
use muster_model::{Author, Identity};
use muster_wire::link::Order;
use muster_wire::request::{Refusal, Reply};

use crate::core::{Core, Verdict};
use crate::event::Event;
use crate::io::{Effect, Setup, Ticket};
use crate::snapshot::SharedForecast;
use crate::state::nodes;

impl Core {
    pub(crate) fn reload(&mut self, ticket: Ticket, caller: &Identity) -> Verdict {
        self.require_admin(caller)?;
        self.effect(Effect::Reload(ticket));
        Ok(None)
    }

    /// All or nothing, and never at the cost of a running job.
    pub(crate) fn reconfigure(&mut self, ticket: Option<Ticket>, setup: Setup) {
        let reply = match self.check_reconfiguration(&setup.config) {
            Ok(()) => {
                self.go_over_to(setup);
                self.effect(Effect::Note("the configuration has been read again".into()));
                Reply::Done(Vec::new())
            }
            Err(cause) => {
                self.effect(Effect::Note(format!("the configuration stays as it was: {cause}")));
                Reply::Refused(Refusal::because("The configuration stays as it was", cause))
            }
        };
        ticket.into_iter().for_each(|ticket| self.reply(ticket, reply.clone()));
    }

    fn check_reconfiguration(&self, new: &Arc<Config>) -> Result<(), String> {
        let old = self.state.config();
        let fixed = |config: &Config| {
            let Config {
                cluster_name, controllers, controller_port, state_save_location, slurm_user, ..
            } = config;
            (
                cluster_name.clone(),
                controllers.clone(),
                *controller_port,
                state_save_location.clone(),
                slurm_user.clone(),
                config.standby.database.clone(),
            )
        };
        if fixed(old) != fixed(new) {
            return Err(
                "ClusterName, SlurmctldHost, SlurmctldPort, SlurmUser, StateSaveLocation and StateDatabase need a restart"
                    .into(),
            );
        }
        let new = nodes::amended(new, self.state.records());
        let new = new.map_err(|findings| format!("a dynamic node would not fit: {}", findings.errors()))?;
        let mut removed = old.nodes.iter().filter(|node| new.node_index(&node.name).is_none());
        match removed.find_map(|node| Some((&node.name, *self.jobs_on(&node.name).first()?))) {
            Some((node, job)) => Err(format!("node {node} would be removed while job {job} holds it")),
            None => Ok(()),
        }
    }

    fn go_over_to(&mut self, setup: Setup) {
        self.drop_partition_settings(&setup.config);
        for node in &self.state.config().clone().nodes {
            self.change_node(&node.name, |record| {
                (record.settings.weight, record.settings.features) = (None, None)
            });
        }
        self.rebuild(setup);
        for node in self.links.connected() {
            match self.links.ticket(&node).zip(self.state.config().node_index(&node)) {
                Some((link, index)) => {
                    self.effect(Effect::Order(link, Order::Reconfigure));
                    self.inspect(&node, index);
                    self.plan_health_check(&node);
                }
                None => self.close_link(&node),
            }
        }
        self.obey_node_lines();
        self.refit();
    }

    fn drop_partition_settings(&mut self, new: &Config) {
        if new.upkeep.keep_partition_settings {
            return;
        }
        let before = self.state.records().head.partition_changes.clone();
        self.emit(Event::PartitionsReset);
        for (name, change) in before.into_iter().filter(|_| new.upkeep.keep_partition_state) {
            let state = change.settings.into_iter().find(|(key, _)| key.eq_ignore_ascii_case("State"));
            state.into_iter().for_each(|state| self.emit(Event::Partition(name.clone(), vec![state].into())));
        }
    }

    /// Brings the machine into line with the nodes' records, if they have changed it.
    pub(crate) fn refit(&mut self) {
        if self.upkeep.is_config_stale {
            self.rebuild(self.state.given_setup().clone());
        }
    }

    fn rebuild(&mut self, setup: Setup) {
        self.upkeep.is_config_stale = false;
        self.forecast = SharedForecast::default();
        self.state.reconfigure(setup);
    }

    /// `State=DOWN` or `DRAIN` takes effect when it enters slurm.conf, and ends when it leaves. In between an admin
    /// may resume the node.
    pub(crate) fn obey_node_lines(&mut self) {
        for (index, node) in self.state.config().clone().nodes.iter().enumerate() {
            self.upkeep.look_at(&node.name);
            let is_barred = matches!(node.state, InitialState::Down | InitialState::Drain);
            if is_barred == self.state.nodes()[index].record.barred {
                continue;
            }
            self.change_node(&node.name, |record| record.barred = is_barred);
            let excuse = self.excuse(node.reason.clone().unwrap_or("set in slurm.conf".into()), Author::Conf);
            match node.state {
                InitialState::Down if self.is_idle(index) => self.set_down(&node.name, excuse),
                _ if is_barred => self.drain(&node.name, excuse),
                _ => self.lift(&node.name, |excuse| excuse.by == Author::Conf),
            }
        }
    }

    /// A restart can bring a slurm.conf that lacks nodes which jobs hold. Those nodes can never report again.
    pub(crate) fn write_off_removed_nodes(&mut self, job: &muster_model::Job) {
        let shares = job.run.iter().filter(|_| !job.is_finished()).flat_map(|run| &run.allocation.nodes);
        for share in shares {
            if self.state.config().node_index(&share.node).is_none() {
                self.lose_share(job.id, &share.node, "it was removed from slurm.conf");
            }
        }
    }
}
