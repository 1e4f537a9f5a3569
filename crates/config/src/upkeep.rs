//! How nodes are checked, rebooted and added, and what a reload keeps.

use muster_model::{Seconds, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upkeep {
    /// A path and its arguments, or nothing. So too the next two.
    pub health_program: Vec<Text>,
    pub reboot_program: Vec<Text>,
    pub unkillable_program: Vec<Text>,
    /// Zero checks a node only when its daemon starts.
    pub health_interval: Seconds,
    pub health_timeout: Seconds,
    pub health_states: HealthStates,
    /// RebootProgram runs on the controller's host, with the node's name.
    pub reboot_from_controller: bool,
    /// The node's daemon stops once it has run RebootProgram.
    pub shutdown_on_reboot: bool,
    /// A node that is powered down is no longer down or drained.
    pub idle_on_node_suspend: bool,
    /// The share of RealMemory below which a node is drained.
    pub least_memory_percent: u32,
    /// With dynamic nodes. `None` is no cap.
    pub max_node_count: Option<u32>,
    /// After this many restarts, a job that cannot be set up on a node is held.
    pub max_batch_requeue: Option<u32>,
    pub keep_partition_settings: bool,
    pub keep_partition_state: bool,
}

/// HealthCheckNodeState. With no state named, any will do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HealthStates {
    pub any: bool,
    pub idle: bool,
    pub undrained_idle: bool,
    pub mixed: bool,
    pub allocated: bool,
    /// The nodes take turns over the interval.
    pub cycle: bool,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            health_program: Vec::new(),
            reboot_program: Vec::new(),
            unkillable_program: Vec::new(),
            health_interval: Seconds(0),
            health_timeout: Seconds(60),
            health_states: HealthStates::default(),
            reboot_from_controller: false,
            shutdown_on_reboot: false,
            idle_on_node_suspend: false,
            // Firmware and kernels take a little more from one version to the next.
            least_memory_percent: 98,
            max_node_count: None,
            max_batch_requeue: None,
            keep_partition_settings: false,
            keep_partition_state: false,
        }
    }
}
