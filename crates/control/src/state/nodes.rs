//! Each configured node's record, and what its daemon has said to this run of the controller.

use imbl::Vector;
use muster_config::{Config, InitialState, NodeConfig};
use muster_model::{Author, Excuse, NodeRecord, NodeStatus, Power, Text, Time, Uid};
use muster_plan::schedule::Availability;

use crate::records::Records;

pub fn statuses(config: &Config, records: &Records, now: Time) -> Vector<NodeStatus> {
    let status = |node: &NodeConfig| {
        let record = records.nodes.get(&node.name).cloned().unwrap_or_else(|| configured(node, now));
        NodeStatus { record, ..NodeStatus::default() }
    };
    config.nodes.iter().map(status).collect()
}

/// The record of a node that nothing has happened to yet.
fn configured(node: &NodeConfig, now: Time) -> NodeRecord {
    let excuse = |state| {
        (node.state == state).then(|| {
            let reason = node.reason.clone().unwrap_or_else(|| Text::from("set in slurm.conf"));
            Excuse { reason, since: now, by: Author::Admin(Uid::ROOT, "root".into()) }.into()
        })
    };
    NodeRecord {
        down: excuse(InitialState::Down),
        drain: excuse(InitialState::Drain),
        power: if node.state == InitialState::Cloud { Power::Off } else { Power::On },
        ..NodeRecord::default()
    }
}

/// `clearing` is whether it is still ending processes that the controller has written off.
pub fn availability(config: &Config, node: &NodeStatus, clearing: bool) -> Availability {
    match node.record.power {
        _ if clearing || node.record.down.is_some() || node.record.drain.is_some() => Availability::Out,
        Power::On if node.responding => Availability::Ready,
        Power::Rising(_) => Availability::Booting,
        Power::Off if config.power.resume_program.is_some() => Availability::Asleep,
        Power::On | Power::Off | Power::Falling(_) => Availability::Out,
    }
}
