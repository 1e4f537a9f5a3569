//! Plays the users of a log against the real core, on a clock that jumps from one happening to the next.
//!
//! The core is told what `sbatch` would tell it. Only the stand-in nodes know how long a job will run.

use foldhash::HashMap;
use muster_config::InitialState;
use muster_control::{Batch, Call, Core, Effect, Event, Input, JobEvent, Pace, Restored, Setup, Ticket};
use muster_model::{
    Bytes, Gid, Identity, JobId, JobSpec, Labels, NodeFacts, NodeLoad, Outcome, RequestId, Resources,
    Seconds, Shared, Text, Time, TimeLimit, Uid,
};
use muster_wire::PROTOCOL_VERSION;
use muster_wire::link::Registration;
use muster_wire::request::{Envelope, Reply, Request, Submission};

use crate::cluster::Cluster;
use crate::log::{Log, Logged};
use crate::nodes::Nodes;
use crate::schedule::Schedule;

const FIRST_UID: u32 = 1000;

/// Jobs that still wait after the machine has been empty for this long are taken to wait for ever.
const HOPELESS: Seconds = Seconds(90 * 86_400);

/// A job's ticket is its place in the log. Those of the nodes start here.
const FIRST_LINK: u64 = 1 << 32;

struct Driver<'a> {
    log: &'a Log,
    cluster: &'a Cluster,
    core: Core,
    nodes: Nodes,
    now: Time,
    users: Vec<Shared<Identity>>,
    /// How many jobs of the log have been submitted.
    submitted: usize,
    /// Where in the log each unfinished job is.
    places: HashMap<JobId, usize>,
    /// What all jobs have in common, and the requests for each number of CPUs.
    blank: (JobSpec, Bytes),
    requests: HashMap<u32, Shared<Resources>>,
    schedule: Schedule,
}

/// `progress` is told now and then how many jobs are done with.
pub fn replay(log: &Log, cluster: &Cluster, progress: impl Fn(usize)) -> Schedule {
    let mut driver = Driver::new(log, cluster);
    driver.register_nodes();
    let mut last_activity = driver.now;
    for turn in 0u64.. {
        let wake = driver.settle();
        let arrival = log.jobs.get(driver.submitted).map(|job| job.submitted);
        let activity = arrival.into_iter().chain(driver.nodes.next_end()).min();
        let hope = wake.filter(|&wake| !driver.places.is_empty() && wake <= last_activity + HOPELESS);
        let Some(next) = activity.into_iter().chain(hope).min() else { break };
        driver.now = next.max(driver.now + Seconds(1));
        last_activity = if activity == Some(next) { next } else { last_activity };
        if turn % 1024 == 0 {
            progress(driver.submitted - driver.places.len());
        }
    }
    std::mem::take(&mut driver.places)
        .into_keys()
        .for_each(|_| driver.leave_out("never started in the replay".into()));
    driver.schedule
}

impl<'a> Driver<'a> {
    fn new(log: &'a Log, cluster: &'a Cluster) -> Self {
        let now = log.jobs.first().map_or(Time(0), |job| job.submitted);
        let setup =
            Setup { config: cluster.config.clone(), admins: vec![Uid::ROOT], groups: HashMap::default() };
        let identity = |(name, id): (&Text, u32)| {
            let (user, group) = (name.clone(), name.clone());
            Shared::new(Identity { uid: Uid(id), gid: Gid(id), groups: Vec::new(), user, group })
        };
        Self {
            log,
            cluster,
            core: Core::new(setup, Restored::default(), now),
            nodes: Nodes::default(),
            now,
            users: log.users.iter().zip(FIRST_UID..).map(identity).collect(),
            submitted: 0,
            places: HashMap::default(),
            blank: Default::default(),
            requests: HashMap::default(),
            schedule: Schedule {
                processors: cluster.processors(),
                waits: vec![None; log.jobs.len()],
                left_out: log.left_out.clone(),
            },
        }
    }

    fn register_nodes(&mut self) {
        let present = self.cluster.config.nodes.iter().filter(|node| node.state != InitialState::Future);
        for (node, link) in present.zip(FIRST_LINK..) {
            let (node, facts, load) = (node.name.clone(), NodeFacts::default(), NodeLoad::default());
            let registration = Registration { node, facts, load, steps: Vec::new(), definition: None };
            self.core.handle(Input::Registered(Ticket(link), Box::new(registration)), self.now);
        }
    }

    /// Does all that happens in this second, and says when the core wants its next turn.
    fn settle(&mut self) -> Option<Time> {
        loop {
            while let Some(report) = self.nodes.take_report(self.now) {
                self.core.handle(report, self.now);
            }
            while let Some(job) = self.log.jobs.get(self.submitted).filter(|job| job.submitted <= self.now) {
                self.submit(job);
            }
            let pace = self.core.advance(self.now);
            let batch = self.core.take_batch();
            self.carry_out(batch);
            match pace {
                Pace::Idle(wake) if self.nodes.next_end().is_none_or(|end| end > self.now) => return wake,
                _ => {}
            }
        }
    }

    fn submit(&mut self, job: &Logged) {
        let (spec, nothing) = (self.spec(job), Some(self.blank.1.clone()));
        let submission = Submission {
            spec,
            hold: false,
            script: nothing.clone(),
            inheritance: nothing,
            granted: Vec::new(),
        };
        let ticket = Ticket(self.submitted as u64);
        let envelope = Envelope {
            version: PROTOCOL_VERSION,
            id: RequestId(u128::from(ticket.0).to_le_bytes()),
            request: Request::Submit(Box::new(submission)),
        };
        self.submitted += 1;
        self.core
            .handle(Input::Call(Call { ticket, caller: self.users[job.user].clone(), envelope }), self.now);
    }

    fn spec(&mut self, job: &Logged) -> JobSpec {
        let by_count = || Shared::new(Resources { tasks: Some(job.cpus), ..Resources::default() });
        let resources = match job.resources.as_ref().filter(|_| !self.cluster.is_pool) {
            Some(resources) => resources.clone(),
            None => self.requests.entry(job.cpus).or_insert_with(by_count).clone(),
        };
        let labels = Labels { account: job.account.clone(), qos: job.qos.clone(), ..Labels::default() };
        JobSpec {
            resources,
            partitions: if self.cluster.is_pool { Vec::new() } else { job.partitions.clone() },
            time_limit: job.limit.map(TimeLimit::Finite),
            labels: labels.into(),
            ..self.blank.0.clone()
        }
    }

    fn carry_out(&mut self, Batch { events, effects, .. }: Batch) {
        for effect in effects {
            match effect {
                Effect::Reply(ticket, Reply::Submitted(it)) => {
                    self.places.insert(it.job, ticket.0 as usize);
                }
                Effect::Reply(ticket, Reply::Refused(refusal)) => self.refused(ticket, &refusal.headline),
                Effect::Launch(link, brief, _) => {
                    let run = self.log.jobs[self.places[&brief.key().job]].run;
                    self.nodes.launch(link, brief.key(), run, self.now);
                }
                Effect::Order(_, order) => self.nodes.obey(&order, self.now),
                _ => {}
            }
        }
        for event in events {
            if let Event::Job(id, JobEvent::Ended(end)) = event
                && !end.requeue
            {
                self.ended(id, end.outcome);
            }
        }
    }

    fn refused(&mut self, ticket: Ticket, headline: &str) {
        let is_too_wide = u64::from(self.log.jobs[ticket.0 as usize].cpus) > self.schedule.processors;
        self.leave_out(if is_too_wide {
            "wider than the machine".into()
        } else {
            format!("refused: {headline}")
        });
    }

    fn ended(&mut self, id: JobId, outcome: Outcome) {
        let Some(place) = self.places.remove(&id) else { return };
        let job = &self.log.jobs[place];
        match outcome {
            Outcome::Completed => self.schedule.waits[place] = Some(self.now.since(job.submitted + job.run)),
            _ => self.leave_out(format!("ended as {}", outcome.state().name())),
        }
    }

    fn leave_out(&mut self, cause: String) {
        *self.schedule.left_out.entry(cause.into()).or_default() += 1;
    }
}
