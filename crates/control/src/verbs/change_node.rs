//! `scontrol update node`, and the small changes to a node's record that other verbs make.

use muster_model::{Author, Excuse, Identity, NodeRecord, Outage, Power, Shared, Text, Wish, hostlist};
use muster_wire::request::nodes::{NodeCommand, NodeUpdate, ResumeAfter, Urgency};
use muster_wire::request::{Failure, Refusal, Reply, headline};

use crate::core::Core;
use crate::event::Event;
use crate::io::Write;

pub const INVALID_STATE: &str = "Invalid node state specified";

impl Core {
    pub(crate) fn change_nodes(
        &mut self,
        caller: &Identity,
        nodes: &str,
        update: &NodeUpdate,
    ) -> Result<Reply, Refusal> {
        self.require_admin(caller)?;
        let nodes = self.named_nodes(nodes)?;
        self.check_node_update(update, nodes.len())?;
        let reason = update.reason.clone().unwrap_or_default();
        let by = Author::Admin(caller.uid, caller.user.clone());
        let until = update.resume_delay().map(|delay| self.now + delay);
        let excuse = Excuse { reason, since: self.now, by, until };
        let mut failures = Vec::new();
        for (position, node) in nodes.iter().enumerate() {
            let commanded = update.state.map_or(Ok(()), |command| self.command_node(node, command, &excuse));
            match commanded {
                Ok(()) => self.change_node(node, |record| describe(record, update, &excuse, position)),
                Err(refusal) => failures.push(Failure { subject: node.clone(), refusal }),
            }
        }
        self.refit();
        Ok(Reply::Done(failures))
    }

    fn check_node_update(&self, update: &NodeUpdate, nodes: usize) -> Result<(), Refusal> {
        use NodeCommand::{Down, Drain, PowerDown, PowerUp, Reboot};
        let config = self.state.config();
        let lacks = |key| Err(Refusal::because(INVALID_STATE, format!("slurm.conf has no {key}")));
        let counts = [update.addresses.len(), update.hostnames.len()];
        match update.state {
            _ if update.lacks_reason() => Err(Refusal::new(headline::REASON_NEEDED)),
            Some(PowerUp) if config.power.resume_program.is_none() => lacks("ResumeProgram"),
            Some(PowerDown(_)) if config.power.suspend_program.is_none() => lacks("SuspendProgram"),
            Some(Reboot { .. }) if config.upkeep.reboot_program.is_empty() => lacks("RebootProgram"),
            state if update.resume_delay().is_some() && !matches!(state, Some(Drain | Down)) => {
                Err(Refusal::new(
                    "You can only specify a resume time when DOWNING or DRAINING a node. Request denied",
                ))
            }
            _ if counts.iter().any(|&count| count != 0 && count != nodes) => Err(Refusal::because(
                headline::INVALID_NODE,
                format!("NodeAddr and NodeHostname need one value for each of the {nodes} nodes"),
            )),
            _ => Ok(()),
        }
    }

    /// Nodes and node sets in the order written, or `ALL`.
    pub(crate) fn named_nodes(&self, list: &str) -> Result<Vec<Text>, Refusal> {
        let config = self.state.config();
        if list.eq_ignore_ascii_case("all") {
            return Ok(config.nodes.iter().map(|node| node.name.clone()).collect());
        }
        let invalid = |cause: String| Refusal::because(headline::INVALID_NODE, cause);
        let (mut nodes, mut seen) = (Vec::new(), foldhash::HashSet::default());
        for name in hostlist::expand(list).map_err(|error| invalid(error.0))? {
            let own = config.node_index(&name).map(|index| [index]);
            let members = own.as_ref().map(|own| &own[..]).or_else(|| config.node_set(&name));
            let members = members.ok_or_else(|| invalid(format!("there is no node {name:?}")))?;
            if seen.insert(name) {
                nodes.extend(members.iter().map(|&index| config.nodes[index].name.clone()));
            }
        }
        Ok(nodes)
    }

    fn command_node(&mut self, node: &Text, command: NodeCommand, excuse: &Excuse) -> Result<(), Refusal> {
        let wish = |asap, usual: &str| {
            let reason = if excuse.reason.is_empty() { usual.into() } else { excuse.reason.clone() };
            Wish { asap, excuse: Excuse { reason, ..excuse.clone() } }
        };
        match command {
            NodeCommand::Down => self.set_down(node, excuse.clone()),
            NodeCommand::Drain | NodeCommand::Fail => self.change_node(node, |record| {
                (record.drain, record.failing) = (Some(excuse.clone().into()), command == NodeCommand::Fail);
            }),
            NodeCommand::Undrain | NodeCommand::Resume => return self.resume_node(node, command),
            NodeCommand::Future => {
                self.change_node(node, |record| record.future = true);
                self.lose_node(node, "it was set to FUTURE");
            }
            NodeCommand::Doubt => self.close_link(node),
            NodeCommand::PowerUp => {
                self.change_node(node, |record| record.power_down = None);
                self.power_up([node.as_str()].into_iter());
            }
            NodeCommand::PowerDown(urgency) => {
                self.wish_power_down(node, wish(urgency != Urgency::WhenIdle, "POWER_DOWN_ASAP"));
                if urgency == Urgency::Now {
                    self.lose_node(node, "it was powered down by force");
                }
            }
            NodeCommand::Reboot { asap, then } => {
                self.wish_reboot(
                    node,
                    wish(asap, if asap { "Reboot ASAP" } else { "reboot requested" }),
                    then,
                );
            }
            NodeCommand::CancelReboot => {
                self.change_node(node, |record| _ = record.reboot.take_if(|reboot| reboot.issued.is_none()));
            }
        }
        Ok(())
    }

    fn resume_node(&mut self, node: &Text, command: NodeCommand) -> Result<(), Refusal> {
        if let Some(shortfall) = self.node_record(node).and_then(|record| record.shortfall.as_ref()) {
            let detail =
                format!("{}: mend the node and restart its slurmd, or correct slurm.conf", shortfall.reason);
            return Err(Refusal::because(INVALID_STATE, detail));
        }
        self.change_node(node, |record| {
            (record.drain, record.lapses) = (None, None);
            if command == NodeCommand::Resume {
                (record.down, record.future, record.reboot, record.power_down) = (None, false, None, None);
                if matches!(record.power, Power::Falling(_)) {
                    record.power = Power::Off;
                }
            }
        });
        Ok(())
    }

    pub(crate) fn node_record(&self, node: &str) -> Option<&NodeRecord> {
        self.state.config().node_index(node).map(|index| &self.state.nodes()[index].record)
    }

    pub(crate) fn change_node(&mut self, node: &Text, change: impl FnOnce(&mut NodeRecord)) {
        let Some(old) = self.node_record(node) else { return };
        let mut record = old.clone();
        change(&mut record);
        record.failing &= record.drain.is_some();
        if record != *old {
            self.upkeep.is_config_stale |= record.settings != old.settings;
            self.close_outages(node, &record);
            self.emit(Event::Node(node.clone(), Box::new(record)));
            self.upkeep.look_at(node);
        }
    }

    /// Sends to the history each outage that the node has and `next` has not.
    pub(crate) fn close_outages(&mut self, node: &Text, next: &NodeRecord) {
        let outages = self.node_record(node).into_iter().flat_map(|old| old.outages(node));
        let over = outages.filter(|outage| !next.outages(node).any(|it| it.is_same(outage)));
        let over: Vec<Write> =
            over.map(|it| Write::Outage(Outage { ended: Some(self.now), ..it }.into())).collect();
        self.batch.writes.extend(over);
    }

    pub(crate) fn excuse(&self, reason: impl Into<Text>, by: Author) -> Excuse {
        Excuse { reason: reason.into(), since: self.now, by, until: None }
    }
}

/// Everything of an update but its state. `position` is the node's place among those named.
fn describe(record: &mut NodeRecord, update: &NodeUpdate, excuse: &Excuse, position: usize) {
    let set = |label: &mut Option<Text>, new: Option<&Text>| {
        new.into_iter().for_each(|new| *label = (!new.is_empty()).then(|| new.clone()));
    };
    set(&mut record.comment, update.comment.as_ref());
    let labels = record.labels.make_mut();
    set(&mut labels.address, update.addresses.get(position));
    set(&mut labels.hostname, update.hostnames.get(position));
    set(&mut labels.instance_id, update.instance_id.as_ref());
    set(&mut labels.instance_type, update.instance_type.as_ref());
    set(&mut labels.extra, update.extra.as_ref());
    record.settings.weight = update.weight.or(record.settings.weight);
    record.settings.features = update.features.clone().or(record.settings.features.take());
    for old in [&mut record.down, &mut record.drain].into_iter().flatten() {
        if update.state.is_none() && !excuse.reason.is_empty() {
            *old = Shared::new(Excuse { until: old.until.filter(|_| old.is_deliberate()), ..excuse.clone() });
        }
        if update.resume_after == Some(ResumeAfter::Never) {
            old.make_mut().until = None;
        }
    }
}
