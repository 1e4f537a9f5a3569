//! Changes to the configuration of a running controller.

use muster_config::Config;
use muster_model::Identity;
use muster_wire::link::Order;
use muster_wire::request::{Refusal, Reply};

use crate::core::{Core, Verdict};
use crate::event::Event;
use crate::io::{Effect, Setup, Ticket};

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

    fn check_reconfiguration(&self, new: &Config) -> Result<(), String> {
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
            )
        };
        if fixed(old) != fixed(new) {
            return Err(
                "ClusterName, SlurmctldHost, SlurmctldPort, SlurmUser and StateSaveLocation need a restart"
                    .into(),
            );
        }
        let mut removed = old.nodes.iter().filter(|node| new.node_index(&node.name).is_none());
        match removed.find_map(|node| Some((&node.name, *self.jobs_on(&node.name).first()?))) {
            Some((node, job)) => Err(format!("node {node} would be removed while job {job} holds it")),
            None => Ok(()),
        }
    }

    fn go_over_to(&mut self, setup: Setup) {
        for node in self.links.connected() {
            match self.links.ticket(&node).filter(|_| setup.config.node_index(&node).is_some()) {
                Some(link) => self.effect(Effect::Order(link, Order::Reconfigure)),
                None => self.close_link(&node),
            }
        }
        self.emit(Event::PartitionsReset);
        self.state.reconfigure(setup, self.now);
        self.expect_nodes();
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
