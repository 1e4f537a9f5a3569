//! Power saving: switches nodes on for the jobs that are given them, and off when they have been idle.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;

use foldhash::HashMap;
use muster_config::{Config, InitialState, PartitionConfig};
use muster_model::{
    Author, Excuse, Job, JobId, Lapse, NodeLabels, Power, Seconds, Sharing, Text, Time, TimeLimit, Wish,
    hostlist,
};
use serde_json::json;

use super::upkeep::IDLE_POLL;
use crate::core::{Core, Pace};
use crate::io::{Effect, Program};
use crate::timers::Timers;

const BOOT_FAILED: &str = "ResumeTimeout reached";

/// A node that has failed to boot waits this many times its ResumeTimeout, so that its job tries others first.
const BOOT_BACK_OFF: u32 = 4;

const MINUTE: Seconds = Seconds(60);

#[derive(Default)]
pub struct PowerState {
    /// Nodes that are wanted on, since when, and that ResumeRate has held back so far.
    to_wake: Timers<Text>,
    last_used: HashMap<Text, Time>,
    /// Stands in for `last_used` of a node that has had no job since it came on.
    first_seen_idle: HashMap<Text, Time>,
    wakings: Rate,
    restings: Rate,
    /// What the site's programs are still to be told. One run serves all the nodes of a turn.
    woken: Vec<Text>,
    rested: Vec<Text>,
    failed: Vec<Text>,
}

/// The moments of the last minute at which a node was switched.
#[derive(Default)]
struct Rate(VecDeque<Time>);

impl Rate {
    /// When there will be room for one more, if there is none now.
    fn full_until(&mut self, per_minute: u32, now: Time) -> Option<Time> {
        while self.0.pop_front_if(|at| *at + MINUTE <= now || *at > now).is_some() {}
        self.0
            .front()
            .filter(|_| per_minute > 0 && self.0.len() >= per_minute as usize)
            .map(|&at| at + MINUTE)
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
        for node in nodes.filter_map(|node| config.node(node)) {
            if self.is_off(&node.name) {
                self.power.to_wake.set_by(&node.name, self.now);
            }
        }
        self.wake_wanted();
    }

    /// Returns when ResumeRate will let the rest follow.
    fn wake_wanted(&mut self) -> Option<Time> {
        while let Some(asked) = self.power.to_wake.next() {
            if let Some(at) = self.power.wakings.full_until(self.state.config().power.resume_rate, self.now) {
                return Some(at);
            }
            if let Some(node) = self.power.to_wake.take_due(asked).filter(|node| self.is_off(node)) {
                let power = Power::Rising(self.now);
                self.change_node(&node, |record| record.power = power);
                // Only a fresh registration shows that the node is up.
                self.close_link(&node);
                self.power.wakings.0.push_back(self.now);
                self.power.woken.push(node);
            }
        }
        None
    }

    fn is_off(&self, node: &str) -> bool {
        self.node_record(node).is_some_and(|record| record.power == Power::Off)
    }

    pub(crate) fn wish_power_down(&mut self, node: &Text, wish: Wish) {
        self.power.to_wake.set(node, None);
        self.change_node(node, |record| record.power_down = Some(wish.into()));
    }

    /// The run of SuspendProgram may have been lost with the controller, and a machine that stays on costs money.
    pub(crate) fn repeat_power_downs(&mut self) {
        let nodes = self.state.config().nodes.iter().zip(self.state.nodes());
        let falling = nodes.filter(|(_, status)| matches!(status.record.power, Power::Falling(_)));
        self.power.rested = falling.map(|(node, _)| node.name.clone()).collect();
    }

    /// Returns when the node next needs a look.
    pub(crate) fn tend_power(&mut self, node: &Text, index: usize) -> Option<Time> {
        let config = self.state.config().clone();
        let record = &self.state.nodes()[index].record;
        let (power, is_wished_off) = (record.power, record.power_down.is_some());
        // The clock is read in whole seconds, and a time-out must not come early.
        let end = |since: Time, timeout: Seconds| since + timeout + Seconds(1);
        match power {
            Power::Falling(since) if self.now < end(since, suspend_timeout(&config, index)) => {
                return Some(end(since, suspend_timeout(&config, index)));
            }
            Power::Falling(_) => self.finish_power_down(node),
            _ if is_wished_off && self.is_idle(index) => return self.power_down(node),
            Power::Rising(since) if self.now < end(since, resume_timeout(&config, index)) => {
                return Some(end(since, resume_timeout(&config, index)));
            }
            Power::Rising(_) => self.boot_failed(node, resume_timeout(&config, index)),
            // ResumeRate may have held back a node that a job waits for.
            Power::Off if !self.is_idle(index) => self.power_up([node.as_str()].into_iter()),
            Power::On if config.power.suspend_program.is_some() => {
                return self.rest_when_due(&config, node, index);
            }
            Power::Off | Power::On => {}
        }
        None
    }

    fn rest_when_due(&mut self, config: &Config, node: &Text, index: usize) -> Option<Time> {
        let record = &self.state.nodes()[index].record;
        if record.future || record.reboot.as_ref().is_some_and(|_| record.down.is_none()) {
            return None;
        }
        if !self.is_idle(index) {
            return Some(self.now + IDLE_POLL);
        }
        let last_used = self.power.last_used.get(node).copied();
        let idle_since =
            last_used.unwrap_or_else(|| *self.power.first_seen_idle.entry(node.clone()).or_insert(self.now));
        match idle_time(config, index, last_used.is_some()).end(idle_since)? {
            due if self.now < due => Some(due),
            _ if self.is_kept_on(config, index) => Some(self.now + IDLE_POLL),
            _ => self.power_down(node),
        }
    }

    fn power_down(&mut self, node: &Text) -> Option<Time> {
        if let Some(at) = self.power.restings.full_until(self.state.config().power.suspend_rate, self.now) {
            return Some(at);
        }
        let (power, forgives) = (Power::Falling(self.now), self.state.config().upkeep.idle_on_node_suspend);
        self.change_node(node, |record| {
            (record.power, record.incarnation, record.power_down, record.reboot) = (power, None, None, None);
            if forgives {
                (record.down, record.drain) = (None, None);
            }
        });
        self.power.last_used.remove(node);
        self.power.first_seen_idle.remove(node);
        self.power.restings.0.push_back(self.now);
        self.power.rested.push(node.clone());
        None
    }

    /// Whatever Muster held against the node went with its last life.
    fn finish_power_down(&mut self, node: &Text) {
        let may_try_again = self.may_try_again();
        self.lift(node, |excuse| may_try_again && !excuse.is_deliberate() && *excuse.reason != *BOOT_FAILED);
        self.change_node(node, |record| {
            (record.power, record.shortfall, record.power_down) = (Power::Off, None, None);
            record.labels = NodeLabels { extra: record.labels.extra.clone(), ..NodeLabels::default() }.into();
            record.lapses.take_if(|lapses| lapses.kind != Lapse::Boot);
        });
    }

    fn boot_failed(&mut self, node: &Text, timeout: Seconds) {
        let until = self.back_off(node, Lapse::Boot, Seconds(timeout.0.saturating_mul(BOOT_BACK_OFF)));
        self.change_node(node, |record| (record.power, record.power_down) = (Power::Off, None));
        self.set_down(node, Excuse { until, ..self.excuse(BOOT_FAILED, Author::Monitor) });
        self.power.failed.push(node.clone());
    }

    fn is_kept_on(&self, config: &Config, index: usize) -> bool {
        let is_spare = |&&other: &&usize| {
            let record = &self.state.nodes()[other].record;
            record.power == Power::On && record.down.is_none() && !record.is_drained() && self.is_idle(other)
        };
        let is_needed = |nodes: &[usize], keep: u32| {
            is_spare(&&index) && nodes.iter().filter(is_spare).nth(keep as usize).is_none()
        };
        let mut exclusions =
            config.power.excluded_nodes.iter().filter(|it| it.nodes.binary_search(&index).is_ok());
        exclusions.any(|it| it.keep.is_none_or(|keep| is_needed(&it.nodes, keep)))
            || partitions_of(config, index).any(|it| config.power.excluded_partitions.contains(&it.name))
            || config.power.excluded_states.iter().any(|state| self.is_in_state(config, index, state))
    }

    fn is_in_state(&self, config: &Config, index: usize, state: &str) -> bool {
        let status = &self.state.nodes()[index];
        match state {
            "CLOUD" => config.nodes[index].state == InitialState::Cloud,
            "DOWN" => status.record.down.is_some(),
            "DRAIN" => status.record.is_drained(),
            "DYNAMIC_NORM" => status.record.definition.is_some(),
            "FAIL" => status.record.failing,
            "INVALID_REG" => status.record.shortfall.is_some(),
            "NOT_RESPONDING" => !status.responding,
            _ => false,
        }
    }

    pub(crate) fn run_power_programs(&mut self) -> Pace {
        let next = self.wake_wanted();
        let PowerState { woken, rested, failed, .. } = &mut self.power;
        let [woken, rested, failed] = [woken, rested, failed].map(std::mem::take);
        let power = &self.state.config().power;
        let file = (!woken.is_empty()).then(|| ("SLURM_RESUME_FILE", self.resume_file(&woken)));
        let programs = [
            self.power_program("ResumeFailProgram", &power.resume_fail_program, &failed),
            self.power_program("SuspendProgram", &power.suspend_program, &rested),
            self.power_program("ResumeProgram", &power.resume_program, &woken)
                .map(|it| Program { file, ..it }),
        ];
        programs.into_iter().flatten().for_each(|program| self.effect(Effect::Run(program)));
        Pace::Idle(next).and(self.upkeep.pace(self.now))
    }

    fn power_program(&self, key: &'static str, path: &Option<PathBuf>, nodes: &[Text]) -> Option<Program> {
        let (config, path) = (self.state.config(), path.as_ref().filter(|_| !nodes.is_empty())?);
        let own = config.partitions.iter().flat_map(|it| [it.resume_timeout, it.suspend_timeout]).flatten();
        Some(Program {
            arguments: vec![node_list(nodes.iter().map(Text::as_str)).into()],
            timeout: own.chain([config.power.resume_timeout, config.power.suspend_timeout]).max(),
            ..Program::new(key, vec![path.clone()])
        })
    }

    /// Which jobs the nodes are started for, so that a site's program can start each job's nodes close together.
    fn resume_file(&self, woken: &[Text]) -> String {
        let woken: BTreeSet<&str> = woken.iter().map(Text::as_str).collect();
        let jobs: BTreeSet<JobId> = woken.iter().flat_map(|node| self.jobs_on(node)).collect();
        let describe = |job: &Job| {
            let (run, resources) = (job.active_run()?, &job.spec.resources);
            let oversubscribe = match run.allocation.sharing {
                Sharing::Exclusive => "NO",
                Sharing::SameUser => "USER",
                _ => "OK",
            };
            Some(json!({
                "job_id": job.id.0,
                "extra": null,
                "features": resources.constraint.as_deref(),
                "nodes_alloc": node_list(run.allocation.node_names()),
                "nodes_resume": node_list(run.allocation.node_names().filter(|node| woken.contains(node))),
                "oversubscribe": oversubscribe,
                "partition": *run.partition,
                "reservation": job.reservation().map(|name| name.as_str()),
            }))
        };
        let jobs: Vec<_> = jobs.into_iter().filter_map(|id| describe(self.state.job(id)?)).collect();
        json!({ "all_nodes_resume": node_list(woken.iter().copied()), "jobs": jobs }).to_string()
    }
}

fn node_list<'a>(nodes: impl Iterator<Item = &'a str>) -> String {
    let mut nodes: Vec<&str> = nodes.collect();
    nodes.sort_by(|one, other| hostlist::natural_order(one, other));
    hostlist::compress(nodes)
}

fn partitions_of(config: &Config, node: usize) -> impl Iterator<Item = &PartitionConfig> {
    config.partitions.iter().filter(move |partition| partition.nodes.binary_search(&node).is_ok())
}

/// The longest of its partitions' own times, or else the cluster's. So too for the next two.
pub fn resume_timeout(config: &Config, node: usize) -> Seconds {
    partitions_of(config, node)
        .filter_map(|it| it.resume_timeout)
        .max()
        .unwrap_or(config.power.resume_timeout)
}

fn suspend_timeout(config: &Config, node: usize) -> Seconds {
    partitions_of(config, node)
        .filter_map(|it| it.suspend_timeout)
        .max()
        .unwrap_or(config.power.suspend_timeout)
}

fn idle_time(config: &Config, node: usize, was_used: bool) -> TimeLimit {
    if was_used && partitions_of(config, node).any(|partition| partition.power_down_on_idle) {
        return TimeLimit::Finite(Seconds(0));
    }
    let own = partitions_of(config, node).filter_map(|partition| partition.suspend_time).max();
    own.unwrap_or(config.power.suspend_time.map_or(TimeLimit::Unlimited, TimeLimit::Finite))
}
