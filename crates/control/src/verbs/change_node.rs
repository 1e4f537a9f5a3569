//! `scontrol update node`, and the small changes to a node's record that other verbs make.

use muster_model::{Author, Excuse, Identity, NodeRecord, Power, Shared, Text, hostlist};
use muster_wire::request::{NodeCommand, NodeUpdate, Refusal, Reply, headline};

use crate::core::Core;
use crate::event::Event;
use crate::io::Effect;

impl Core {
    pub(crate) fn change_nodes(
        &mut self,
        caller: &Identity,
        nodes: &str,
        update: &NodeUpdate,
    ) -> Result<Reply, Refusal> {
        self.require_admin(caller)?;
        let nodes = self.named_nodes(nodes)?;
        let needs_reason = matches!(update.state, Some(NodeCommand::Drain | NodeCommand::Down));
        if needs_reason && update.reason.as_ref().is_none_or(|reason| reason.is_empty()) {
            return Err(Refusal::new(
                "You must specify a reason when DOWNING or DRAINING a node. Request denied",
            ));
        }
        let is_power = matches!(update.state, Some(NodeCommand::PowerUp | NodeCommand::PowerDown));
        if is_power && self.state.config().power.resume_program.is_none() {
            return Err(Refusal::because(
                "Invalid node state specified",
                "power saving needs a ResumeProgram",
            ));
        }
        let by = Author::Admin(caller.uid, caller.user.clone());
        nodes.iter().for_each(|node| self.update_node(node, update, &by));
        match update.state {
            Some(NodeCommand::PowerUp) => self.power_up(nodes.iter().map(Text::as_str)),
            Some(NodeCommand::PowerDown) => self.power_down_when_idle(nodes),
            _ => {}
        }
        Ok(Reply::Done(Vec::new()))
    }

    fn named_nodes(&self, list: &str) -> Result<Vec<Text>, Refusal> {
        let config = self.state.config();
        if list.eq_ignore_ascii_case("all") {
            return Ok(config.nodes.iter().map(|node| node.name.clone()).collect());
        }
        let nodes =
            hostlist::expand(list).map_err(|error| Refusal::because(headline::INVALID_NODE, error.0))?;
        match nodes.iter().find(|node| config.node_index(node).is_none()) {
            Some(unknown) => {
                Err(Refusal::because(headline::INVALID_NODE, format!("there is no node {unknown:?}")))
            }
            None => Ok(nodes),
        }
    }

    fn update_node(&mut self, node: &Text, update: &NodeUpdate, by: &Author) {
        if let Some(comment) = &update.comment {
            self.change_node(node, |record| record.comment = (!comment.is_empty()).then(|| comment.clone()));
        }
        let excuse = update.reason.clone().map(|reason| self.excuse(reason, by.clone()));
        match (update.state, excuse) {
            (Some(NodeCommand::Down), Some(excuse)) => self.set_down(node, excuse.reason.clone(), by.clone()),
            (Some(NodeCommand::Drain), drain) => self.change_node(node, |record| record.drain = drain),
            (Some(NodeCommand::Undrain), _) => self.change_node(node, |record| record.drain = None),
            (Some(NodeCommand::Resume), _) => self.resume_node(node),
            (None, Some(excuse)) => self.change_node(node, |record| {
                [&mut record.down, &mut record.drain]
                    .into_iter()
                    .flatten()
                    .for_each(|old| *old = excuse.clone());
            }),
            _ => {}
        }
    }

    fn resume_node(&mut self, node: &Text) {
        self.change_node(node, |record| (record.down, record.drain) = (None, None));
        if self.links.ticket(node).is_none()
            && self.node_record(node).is_some_and(|record| record.power == Power::On)
        {
            self.expect_node(node, self.now);
        }
    }

    /// An earlier reason stays, and above all an admin's.
    pub(crate) fn drain_for_hook(&mut self, node: &Text, cause: Text) {
        self.effect(Effect::Note(format!("node {node} is drained: {cause:?}")));
        let excuse = self.excuse(cause, Author::Hook);
        self.change_node(node, |record| _ = record.drain.get_or_insert(excuse));
    }

    pub(crate) fn node_record(&self, node: &str) -> Option<&NodeRecord> {
        self.state.config().node_index(node).map(|index| &self.state.nodes()[index].record)
    }

    pub(crate) fn change_node(&mut self, node: &Text, change: impl FnOnce(&mut NodeRecord)) {
        let Some(mut record) = self.node_record(node).cloned() else { return };
        change(&mut record);
        self.set_node(node, record);
    }

    pub(crate) fn set_node(&mut self, node: &Text, record: NodeRecord) {
        if self.node_record(node) != Some(&record) {
            self.emit(Event::Node(node.clone(), record));
        }
    }

    pub(crate) fn excuse(&self, reason: Text, by: Author) -> Shared<Excuse> {
        Excuse { reason, since: self.now, by }.into()
    }
}
