mod allotments;
mod cases;
mod explanations;
mod naive;
mod preemption;
mod promises;
mod textbook;

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_config::Config;
use muster_model::{JobId, LicenseCount, NodeRange, Resources, Seconds, Sharing, Time, TimeLimit, Uid};

use super::*;
use crate::place::Machine;

const MORNING: Time = Time(1_800_000_000);

/// A planner with the caller's side of the bargain.
struct Cluster {
    planner: Planner,
    now: Time,
    waiting: BTreeMap<JobId, Waiting>,
    running: BTreeMap<JobId, Holding>,
    /// Every start so far, under the id of the job that waited.
    starts: Vec<(Time, Start)>,
    wake: Option<Time>,
    last_id: u32,
    /// What can be had from the jobs of each partition.
    exposures: BTreeMap<&'static str, Exposure>,
}

fn minutes(minutes: u32) -> TimeLimit {
    TimeLimit::Finite(Seconds::from_minutes(minutes))
}

fn after(minutes: u32) -> Time {
    MORNING + Seconds::from_minutes(minutes)
}

fn prioritize(waiting: &mut Waiting, priority: u32) {
    waiting.choices.iter_mut().for_each(|choice| choice.priority = priority);
}

fn cpus(count: u32) -> Resources {
    Resources { cpus_per_task: Some(count), ..Default::default() }
}

fn whole(nodes: u32) -> Resources {
    Resources {
        nodes: Some(NodeRange { min: nodes, max: nodes }),
        sharing: Sharing::Exclusive,
        ..Default::default()
    }
}

fn on(nodes: &str, request: Resources) -> Resources {
    Resources { required_nodes: Some(nodes.into()), ..request }
}

fn licensed(count: u32, request: Resources) -> Resources {
    Resources { licenses: vec![LicenseCount { name: "solver".into(), count }], ..request }
}

impl Cluster {
    fn new(conf: &str) -> Self {
        Self::with_files(conf, &[])
    }

    /// With every node ready, and a partition `main` of them all.
    fn with_files(conf: &str, files: &[(&str, &str)]) -> Self {
        Self::with_allotments(conf, files, |_| Vec::new())
    }

    fn with_allotments(
        conf: &str,
        files: &[(&str, &str)],
        allot: impl FnOnce(&Machine) -> Vec<Allotment>,
    ) -> Self {
        let conf = format!(
            "ClusterName=test\nSlurmctldHost=head\nDefMemPerCPU=1\n{conf}\nPartitionName=main Nodes=ALL"
        );
        let machine = Arc::new(Machine::new(Arc::new(Config::from_text(&conf, files).unwrap())));
        let mut planner = Planner::with_allotments(Arc::clone(&machine), allot(&machine));
        machine.nodes().for_each(|node| planner.set_node(machine.node_name(node), Availability::Ready));
        let (waiting, running) = Default::default();
        Self {
            planner,
            now: MORNING,
            waiting,
            running,
            starts: Vec::new(),
            wake: None,
            last_id: 0,
            exposures: BTreeMap::new(),
        }
    }

    fn next_id(&mut self) -> JobId {
        self.last_id += 1;
        JobId(self.last_id)
    }

    /// A job for those of the partitions that could run it.
    fn draft(&mut self, partitions: &str, request: Resources, time_limit: TimeLimit) -> Waiting {
        let (job, request) = (self.next_id(), request.into());
        let shapes = partitions.split(',').filter_map(|name| self.planner.admit(&request, name).ok());
        let choices = shapes.map(|shape| Choice::new(shape, time_limit, 1)).collect();
        let (owner, since) = (Uid(1000), self.now);
        Waiting { job, owner, order: job, since, copies: 1, time_min: None, deadline: None, choices }
    }

    fn enqueue(&mut self, waiting: Waiting) {
        self.waiting.insert(waiting.job, waiting.clone());
        self.planner.enqueue(waiting);
    }

    fn submit(&mut self, request: Resources, limit: TimeLimit) -> JobId {
        self.submit_with("main", request, limit, |_| ())
    }

    fn submit_with(
        &mut self,
        to: &str,
        request: Resources,
        limit: TimeLimit,
        edit: impl Fn(&mut Waiting),
    ) -> JobId {
        let mut waiting = self.draft(to, request, limit);
        assert!(!waiting.choices.is_empty(), "refused");
        edit(&mut waiting);
        let job = waiting.job;
        self.enqueue(waiting);
        self.settle();
        job
    }

    fn settle(&mut self) {
        while self.slice(|_, _| ()) {}
    }

    /// Whether there is more to do. `check` sees a start before it is held.
    fn slice(&mut self, check: impl Fn(&Self, &Start)) -> bool {
        match self.planner.advance(self.now) {
            Progress::Start(start) => {
                check(self, &start);
                self.begin(start);
            }
            Progress::Preempt(start) => self.condemn(&start),
            Progress::Resume(job) => self.resume(job),
            Progress::More => {}
            Progress::Settled { wake } => {
                self.wake = wake;
                return false;
            }
        }
        true
    }

    fn begin(&mut self, start: Start) {
        let waiting = self.waiting.remove(&start.job).unwrap();
        let job = if waiting.copies > 1 { self.next_id() } else { start.job };
        let (allocation, until) = (start.allocation.clone().into(), start.time_limit.end(self.now));
        let plain = Holding::new(waiting.owner, start.partition.clone(), allocation, self.now);
        let cutoff = start.allotment.and_then(|id| self.planner.allotments()[id.0 as usize].cutoff);
        let until = until.into_iter().chain(cutoff).min();
        let holding = Holding {
            until,
            allotment: start.allotment,
            exposure: self.exposures.get(&*start.partition).copied().unwrap_or_default(),
            ..plain
        };
        start.victims.iter().for_each(|&victim| self.displace(victim));
        self.running.insert(job, holding.clone());
        self.planner.hold(job, holding);
        match waiting.copies {
            1 => self.planner.withdraw(job),
            copies => self.enqueue(Waiting { copies: copies - 1, ..waiting }),
        }
        self.starts.push((self.now, start));
    }

    fn expose(&mut self, job: JobId, until: Option<Time>, exposure: Exposure) {
        let holding = self.running.get_mut(&job).unwrap();
        (holding.until, holding.exposure) = (until, exposure);
        self.planner.set_end(job, until, exposure);
    }

    fn condemn(&mut self, start: &Start) {
        for &victim in &start.victims {
            let Exposure::Endable { grace, .. } = self.running[&victim].exposure else { panic!("{start:?}") };
            self.expose(victim, Some(self.now + grace + Seconds(30)), Exposure::Leaving);
        }
        let mut preemptor = self.waiting[&start.job].clone();
        preemptor.choices.iter_mut().for_each(|choice| choice.has_preempted = true);
        self.enqueue(preemptor);
    }

    fn displace(&mut self, victim: JobId) {
        let Exposure::Suspendable(caste) = self.running[&victim].exposure else { panic!("{victim} is safe") };
        self.expose(victim, None, Exposure::Displaced { caste, since: self.now });
    }

    fn resume(&mut self, job: JobId) {
        self.expose(job, None, Exposure::Suspendable(self.running[&job].exposure.caste().unwrap()));
    }

    fn release(&mut self, job: JobId) {
        self.running.remove(&job).unwrap();
        self.planner.release(job);
    }

    fn finish(&mut self, job: JobId) {
        self.release(job);
        self.settle();
    }

    fn set_node(&mut self, name: &str, state: Availability) {
        self.planner.set_node(name, state);
        self.settle();
    }

    fn runs(&self, job: JobId) -> bool {
        self.running.contains_key(&job)
    }

    fn nodes_of(&self, job: JobId) -> Vec<&str> {
        self.running[&job].allocation.node_names().collect()
    }

    fn start_of(&self, job: JobId) -> Option<Time> {
        self.planner.outlook().forecast(self.now).get(job).map(|planned| planned.start)
    }

    fn reason(&self, job: JobId) -> Reason {
        self.planner.outlook().reason(job).unwrap()
    }
}
