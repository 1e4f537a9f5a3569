//! Nodes that slurm.conf does not have: `slurmd -Z`, `scontrol create node` and `scontrol delete node`.

use muster_config::{Amendments, Config, InitialState, NodeConfig};
use muster_model::{Identity, NodeRecord, Text, hostlist};
use muster_wire::request::{Failure, Refusal, Reply, headline};

use super::change_node::INVALID_STATE;
use crate::core::Core;
use crate::event::Event;
use crate::state::nodes;

const INVALID_LINE: &str = "Invalid node configuration";

/// These take a value for each node of a line.
const OWN_KEYS: [&str; 3] = ["NodeHostname", "NodeAddr", "Port"];

impl Core {
    pub(crate) fn create_nodes(
        &mut self,
        caller: &Identity,
        list: &str,
        settings: &[(Text, Text)],
    ) -> Result<Reply, Refusal> {
        self.require_admin(caller)?;
        let names =
            hostlist::expand(list).map_err(|error| Refusal::because(headline::INVALID_NODE, error.0))?;
        if let Some(name) = names.iter().find(|name| self.state.config().node_index(name).is_some()) {
            return Err(Refusal::because(
                "Node already exists in the node table",
                format!("{name} is there"),
            ));
        }
        let config = self.with_lines([line(list, settings.iter())?], names.len())?;
        let is_common = |(key, _): &&(Text, Text)| !OWN_KEYS.iter().any(|own| key.eq_ignore_ascii_case(own));
        let mut defined = Vec::new();
        for node in names.iter().filter_map(|name| config.node(name)) {
            if !matches!(node.state, InitialState::Cloud | InitialState::Future) {
                return Err(Refusal::because(INVALID_STATE, "a node that scontrol makes is CLOUD or FUTURE"));
            }
            let values = [node.hostname.clone(), node.address.clone(), node.port.to_string().into()];
            let own: Vec<(Text, Text)> = OWN_KEYS.into_iter().map(Text::from).zip(values).collect();
            defined.push((node, line(&node.name, settings.iter().filter(is_common).chain(&own))?));
        }
        defined.into_iter().for_each(|(node, line)| self.define(node, line));
        self.refit();
        Ok(Reply::Done(Vec::new()))
    }

    /// Makes all of these nodes from their lines, or none.
    pub(crate) fn define_nodes(&mut self, lines: &[(Text, Text)]) -> Result<(), Refusal> {
        let config = self.with_lines(lines.iter().map(|(_, line)| line.clone()), lines.len())?;
        let nodes: Option<Vec<&NodeConfig>> = lines.iter().map(|(name, _)| config.node(name)).collect();
        let nodes = nodes.ok_or_else(|| Refusal::because(INVALID_LINE, "the line is of another node"))?;
        nodes.into_iter().zip(lines).for_each(|(node, (_, line))| self.define(node, line.clone()));
        self.refit();
        Ok(())
    }

    fn define(&mut self, node: &NodeConfig, line: Text) {
        let record = NodeRecord { definition: Some(line), ..nodes::first_record(node) };
        self.emit(Event::Node(node.name.clone(), Box::new(record)));
        self.upkeep.is_config_stale = true;
    }

    /// The configuration with these lines, which have to add just `count` nodes.
    fn with_lines(&self, lines: impl IntoIterator<Item = Text>, count: usize) -> Result<Config, Refusal> {
        let (given, total) = (&self.state.given_setup().config, self.state.config().nodes.len() + count);
        if let Some(most) = given.upkeep.max_node_count.filter(|&most| total > most as usize) {
            let detail = format!("that makes {total} nodes, and MaxNodeCount is {most}");
            return Err(Refusal::because("Unable to add node, node table is full", detail));
        }
        let mut amendments: Amendments = nodes::amendments(given, self.state.records());
        amendments.added.extend(lines);
        match given.amended(&amendments) {
            Ok(config) if config.nodes.len() == total => Ok(config),
            Ok(_) => Err(Refusal::because(INVALID_LINE, "the line does not define just the nodes named")),
            Err(findings) => Err(Refusal::because(INVALID_LINE, findings.errors())),
        }
    }

    pub(crate) fn delete_nodes(&mut self, caller: &Identity, list: &str) -> Result<Reply, Refusal> {
        self.require_admin(caller)?;
        let mut failures = Vec::new();
        for node in self.named_nodes(list)? {
            let refusal = if self.state.given_setup().config.node_index(&node).is_some() {
                Refusal::because(INVALID_STATE, "it is not dynamic: take it out of slurm.conf")
            } else if let Some(job) = self.jobs_on(&node).first() {
                Refusal::because(headline::NODES_BUSY, format!("job {job} holds it"))
            } else {
                self.close_link(&node);
                self.close_outages(&node, &NodeRecord::default());
                self.emit(Event::NodeDeleted(node));
                self.upkeep.is_config_stale = true;
                continue;
            };
            failures.push(Failure { subject: node, refusal });
        }
        self.refit();
        Ok(Reply::Done(failures))
    }
}

fn line<'a>(nodes: &str, settings: impl Iterator<Item = &'a (Text, Text)>) -> Result<Text, Refusal> {
    let mut line = String::new();
    for (key, value) in
        [("NodeName", nodes)].into_iter().chain(settings.map(|(key, value)| (&**key, &**value)))
    {
        if !key.chars().all(char::is_alphanumeric) || value.contains(['"', '#', '\\']) {
            return Err(Refusal::because(
                INVALID_LINE,
                format!("{key}={value} cannot stand on a NodeName line"),
            ));
        }
        line += &format!("{key}=\"{value}\" ");
    }
    Ok(line.trim_end().into())
}
