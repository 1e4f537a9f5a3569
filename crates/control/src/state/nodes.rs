//! Each node's record, what its daemon has said to this run of the controller, and the configuration that results.

use std::sync::Arc;

use imbl::Vector;
use muster_config::{Amendments, Config, Findings, InitialState, NodeConfig};
use muster_model::{NodeRecord, NodeSettings, NodeStatus, Power};
use muster_plan::schedule::Availability;

use crate::io::Setup;
use crate::records::Records;

pub fn statuses(config: &Config, records: &Records) -> Vector<NodeStatus> {
    let status = |node: &NodeConfig| {
        let record = records.nodes.get(&node.name).cloned().unwrap_or_else(|| first_record(node));
        NodeStatus { record, ..NodeStatus::default() }
    };
    config.nodes.iter().map(status).collect()
}

/// The record of a node that nothing has happened to yet.
pub fn first_record(node: &NodeConfig) -> NodeRecord {
    NodeRecord {
        future: node.state == InitialState::Future,
        power: if node.state == InitialState::Cloud { Power::Off } else { Power::On },
        ..NodeRecord::default()
    }
}

/// What the records lay over the nodes of slurm.conf. A node that slurm.conf has gained is dynamic no longer.
pub fn amendments(given: &Config, records: &Records) -> Amendments {
    let dynamic = records.nodes.iter().filter(|(name, _)| given.node_index(name).is_none());
    let changed = records.nodes.iter().filter(|(_, record)| record.settings != NodeSettings::default());
    Amendments {
        added: dynamic.filter_map(|(_, record)| record.definition.clone()).collect(),
        changed: changed.map(|(name, record)| (name.clone(), record.settings.clone())).collect(),
    }
}

pub fn amended(given: &Arc<Config>, records: &Records) -> Result<Arc<Config>, Findings> {
    let amendments = amendments(given, records);
    if amendments.is_empty() { Ok(given.clone()) } else { given.amended(&amendments).map(Arc::new) }
}

/// slurm.conf may have changed while the controller was down. What no longer makes sense lapses.
pub fn in_force(given: &Setup, records: &Records) -> Setup {
    let config = amended(&given.config, records).unwrap_or_else(|_| given.config.clone());
    let mut setup = Setup { config, ..given.clone() };
    for (partition, change) in &records.head.partition_changes {
        let _ = setup.change_partition(partition, change);
    }
    setup
}

/// `clearing` is whether it is still ending processes that the controller has written off.
pub fn availability(config: &Config, node: &NodeStatus, clearing: bool) -> Availability {
    let record = &node.record;
    let is_withheld = record.down.is_some() || record.is_drained() || record.future;
    match record.power {
        _ if clearing || is_withheld || record.reboot_issued().is_some() => Availability::Out,
        Power::On if node.responding => Availability::Ready,
        Power::Rising(_) => Availability::Booting,
        Power::Off if config.power.resume_program.is_some() => Availability::Asleep,
        Power::On | Power::Off | Power::Falling(_) => Availability::Out,
    }
}
