//! Power saving: switches nodes on for the jobs that are given them, and off when they have been idle.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use foldhash::HashMap;
use muster_config::{Config, PartitionConfig, ReturnToService};
use muster_model::{Author, Job, NodeStatus, Power, Seconds, Text, Time, TimeLimit, hostlist};

use crate::core::{Core, Pace};
use crate::io::{Effect, Program};

const BOOT_FAILED: &str = "ResumeTimeout reached";

/// How long a node that failed to boot stays down before it may be tried again.
const BOOT_BACK_OFF: Seconds = Seconds(300);

/// How often the nodes are looked over. No job waits for this unless ResumeRate holds its nodes back.
const ROUND: Seconds = Seconds(2);

#[derive(Default)]
pub struct PowerState {
    /// Nodes that are wanted on, and that ResumeRate has held back so far.
    to_wake: VecDeque<Text>,
    /// Nodes that an admin wants off as soon as they are idle.
    to_rest: BTreeSet<Text>,
    last_used: HashMap<Text, Time>,
    /// Stands in for `last_used` of a node that has had no job since it came on.
    first_seen_idle: HashMap<Text, Time>,
    woken: Rate,
    rested: Rate,
    next_round: Time,
}

/// The moments of the last minute at which a node was switched.
#[derive(Default)]
struct Rate(VecDeque<Time>);

impl Rate {
    fn allows(&mut self, per_minute: u32, now: Time) -> bool {
        while self.0.pop_front_if(|at| *at + Seconds(60) <= now).is_some() {}
        let has_room = self.0.len() < per_minute as usize;
        self.0.extend(has_room.then_some(now));
        has_room || per_minute == 0
    }
}

impl PowerState {
    pub fn note_use(&mut self, config: &Config, job: &Job, now: Time) {
        if config.power.suspend_program.is_some() {
            let shares = job.run.iter().flat_map(|run| &run.allocation.nodes);
            self.last_used.extend(shares.map(|share| (share.node.clone(), now)));
        }
    }
}

impl Core {
    pub(crate) fn power_up<'a>(&mut self, nodes: impl Iterator<Item = &'a str>) {
        let config = self.state.config().clone();
        let is_off = |node: &&str| self.node_record(node).is_some_and(|record| record.power == Power::Off);
        let off: Vec<Text> =
            nodes.filter(is_off).filter_map(|node| Some(config.node(node)?.name.clone())).collect();
        self.power.to_wake.extend(off);
        self.wake_wanted(&config);
    }

    fn wake_wanted(&mut self, config: &Config) {
        let mut woken = Vec::new();
        while let Some(node) = self.power.to_wake.pop_front() {
            if self.node_record(&node).is_none_or(|record| record.power != Power::Off) {
                continue;
            }
            if !self.power.woken.allows(config.power.resume_rate, self.now) {
                self.power.to_wake.push_front(node);
                break;
            }
            let power = Power::Rising(self.now);
            self.change_node(&node, |record| record.power = power);
            // Only a fresh registration shows that the node is up.
            self.close_link(&node);
            woken.push(node);
        }
        self.run_power_program("ResumeProgram", &config.power.resume_program, &woken);
    }

    pub(crate) fn power_down_when_idle(&mut self, nodes: Vec<Text>) {
        self.power.to_rest.extend(nodes);
        self.power.next_round = self.now;
    }

    pub(crate) fn manage_power(&mut self) -> Pace {
        if self.state.config().power.resume_program.is_none() {
            return Pace::Idle(None);
        }
        if self.now >= self.power.next_round || self.now + ROUND < self.power.next_round {
            self.power.next_round = self.now + ROUND;
            self.look_over_nodes();
        }
        Pace::Idle(Some(self.power.next_round))
    }

    fn look_over_nodes(&mut self) {
        let config = self.state.config().clone();
        let (mut failed, mut rested) = (Vec::new(), Vec::new());
        for (index, status) in self.state.nodes().clone().iter().enumerate() {
            let node = &config.nodes[index].name;
            let limit = |own: fn(&PartitionConfig) -> Option<Seconds>, usual| {
                partitions_of(&config, index).filter_map(own).max().unwrap_or(usual)
            };
            match status.record.power {
                Power::Rising(since)
                    if self.now > since + limit(|it| it.resume_timeout, config.power.resume_timeout) =>
                {
                    self.change_node(node, |record| record.power = Power::Off);
                    self.set_down(node, BOOT_FAILED.into(), Author::Monitor);
                    failed.push(node.clone());
                }
                Power::Falling(since)
                    if self.now > since + limit(|it| it.suspend_timeout, config.power.suspend_timeout) =>
                {
                    self.change_node(node, |record| record.power = Power::Off);
                }
                Power::Off if self.may_boot_again(&config, status) => {
                    self.change_node(node, |record| record.down = None)
                }
                Power::On if self.should_rest(&config, index, status) => {
                    let power = Power::Falling(self.now);
                    self.change_node(node, |record| (record.power, record.incarnation) = (power, None));
                    self.power.to_rest.remove(node);
                    self.power.last_used.remove(node);
                    self.power.first_seen_idle.remove(node);
                    rested.push(node.clone());
                }
                _ => {}
            }
        }
        self.run_power_program("ResumeFailProgram", &config.power.resume_fail_program, &failed);
        self.run_power_program("SuspendProgram", &config.power.suspend_program, &rested);
        self.wake_wanted(&config);
    }

    fn may_boot_again(&self, config: &Config, status: &NodeStatus) -> bool {
        let Some(down) = &status.record.down else { return false };
        let is_allowed = config.return_to_service != Some(ReturnToService::Never);
        is_allowed && down.by == Author::Monitor && self.now >= down.since + BOOT_BACK_OFF
    }

    fn should_rest(&mut self, config: &Config, index: usize, status: &NodeStatus) -> bool {
        let node = &config.nodes[index].name;
        if config.power.suspend_program.is_none() || !self.is_idle(index) {
            return false;
        }
        let last_used = self.power.last_used.get(node).copied();
        let idle_since =
            last_used.unwrap_or_else(|| *self.power.first_seen_idle.entry(node.clone()).or_insert(self.now));
        let is_due = match idle_time(config, index, last_used.is_some()).end(idle_since) {
            Some(at) => self.now >= at && !self.is_kept_on(config, index, status),
            None => false,
        };
        (is_due || self.power.to_rest.contains(node))
            && self.power.rested.allows(config.power.suspend_rate, self.now)
    }

    fn is_kept_on(&self, config: &Config, index: usize, status: &NodeStatus) -> bool {
        let is_spare = |&&other: &&usize| {
            let record = &self.state.nodes()[other].record;
            record.power == Power::On
                && record.down.is_none()
                && record.drain.is_none()
                && self.is_idle(other)
        };
        let mut exclusions = config.power.excluded_nodes.iter().filter(|it| it.nodes.contains(&index));
        let is_in_state = |state: &Text| match state.as_str() {
            "DOWN" => status.record.down.is_some(),
            "DRAIN" => status.record.drain.is_some(),
            "NOT_RESPONDING" => !status.responding,
            "CLOUD" => config.nodes[index].state == muster_config::InitialState::Cloud,
            _ => false,
        };
        exclusions
            .any(|it| it.keep.is_none_or(|keep| it.nodes.iter().filter(is_spare).count() <= keep as usize))
            || partitions_of(config, index)
                .any(|partition| config.power.excluded_partitions.contains(&partition.name))
            || config.power.excluded_states.iter().any(is_in_state)
    }

    fn is_idle(&self, index: usize) -> bool {
        self.state.ledger().is_idle(self.state.machine().node_at(index))
    }

    fn run_power_program(&mut self, key: &'static str, path: &Option<PathBuf>, nodes: &[Text]) {
        let Some(path) = path.clone().filter(|_| !nodes.is_empty()) else { return };
        let arguments = vec![hostlist::compress(nodes.iter().map(Text::as_str)).into()];
        self.effect(Effect::Run(Program {
            key,
            paths: vec![path],
            arguments,
            variables: Vec::new(),
            timeout: None,
            awaited_by: None,
        }));
    }
}

fn partitions_of(config: &Config, node: usize) -> impl Iterator<Item = &PartitionConfig> {
    config.partitions.iter().filter(move |partition| partition.nodes.binary_search(&node).is_ok())
}

/// The longest of its partitions' own times, or else the cluster's.
fn idle_time(config: &Config, node: usize, was_used: bool) -> TimeLimit {
    if was_used && partitions_of(config, node).any(|partition| partition.power_down_on_idle) {
        return TimeLimit::Finite(Seconds(0));
    }
    let own = partitions_of(config, node).filter_map(|partition| partition.suspend_time).max();
    own.unwrap_or(config.power.suspend_time.map_or(TimeLimit::Unlimited, TimeLimit::Finite))
}
