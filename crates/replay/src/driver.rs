//! Plays the users of a log against the real core, on a clock that jumps from one happening to the next.
//!
//! The core is told what `sbatch` would tell it. Only the stand-in nodes know how long a job will run.

use anyhow::bail;
use foldhash::HashMap;
use muster_config::InitialState;
use muster_control::{Batch, Call, Core, Effect, Event, Input, JobEvent, Pace, Restored, Setup, Ticket};
use muster_model::{
    Bytes, Gid, Identity, JobId, JobKind, JobSpec, Labels, NodeFacts, NodeLoad, Outcome, RequestId,
    Resources, Seconds, Shared, StepId, StepKey, StepReport, Text, Time, TimeLimit, Uid,
};
use muster_wire::PROTOCOL_VERSION;
use muster_wire::accounts::{AccountsChange, AccountsVerb};
use muster_wire::link::{Registration, Report};
use muster_wire::request::{Envelope, Reply, Request, Submission};

use crate::accounts::equal_shares;
use crate::cluster::Cluster;
use crate::log::{Log, Logged};
use crate::nodes::{End, Nodes};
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
    /// Only a batch job can be requeued. Where nothing can preempt a job, a bare allocation does, and costs less.
    script: Option<Bytes>,
    /// What all jobs have in common, and the requests for each number of CPUs.
    blank: JobSpec,
    requests: HashMap<u32, Shared<Resources>>,
    schedule: Schedule,
}

/// `progress` is told now and then how many jobs are done with.
pub fn replay(log: &Log, cluster: &Cluster, progress: impl Fn(usize)) -> anyhow::Result<Schedule> {
    let mut driver = Driver::new(log, cluster);
    driver.load_accounts()?;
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
    Ok(driver.schedule)
}

impl<'a> Driver<'a> {
    fn new(log: &'a Log, cluster: &'a Cluster) -> Self {
        let now = log.jobs.first().map_or(Time(0), |job| job.submitted);
        let setup =
            Setup { config: cluster.config.clone(), admins: vec![Uid::ROOT], groups: HashMap::default() };
        let is_batch = !cluster.is_pool || cluster.accounts.is_some();
        Self {
            log,
            cluster,
            core: Core::new(setup, Restored::default(), now),
            nodes: Nodes::default(),
            now,
            users: log.users.iter().zip(FIRST_UID..).map(|(name, id)| identity(name, id)).collect(),
            submitted: 0,
            places: HashMap::default(),
            script: is_batch.then(Bytes::default),
            blank: JobSpec {
                kind: if is_batch { JobKind::Batch } else { JobKind::Detached },
                ..JobSpec::default()
            },
            requests: HashMap::default(),
            schedule: Schedule {
                processors: cluster.processors(),
                waits: vec![None; log.jobs.len()],
                left_out: log.left_out.clone(),
            },
        }
    }

    fn load_accounts(&mut self) -> anyhow::Result<()> {
        let Cluster { config, accounts, .. } = self.cluster;
        let made_up = || (config.priority.weights.fair_share > 0).then(|| equal_shares(self.log).into());
        let Some(text) = accounts.clone().or_else(made_up) else { return Ok(()) };
        let words = vec![format!("Cluster={}", config.cluster_name).into()];
        let change = AccountsChange { verb: AccountsVerb::Load(text), words, commit: true };
        self.call(Ticket(u64::MAX), identity(&"root".into(), 0), Request::ChangeAccounts(Box::new(change)));
        for effect in self.core.take_batch().effects {
            if let Effect::Reply(_, Reply::Refused(refusal)) = effect {
                bail!(
                    "cannot load the accounts: {refusal}: {}",
                    refusal.detail.as_deref().unwrap_or_default()
                );
            }
        }
        Ok(())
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
            while let Some(end) = self.nodes.take_end(self.now) {
                self.report_end(end);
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
        let (spec, nothing) = (self.spec(job), self.script.clone());
        let submission = Submission {
            spec,
            hold: false,
            script: nothing.clone(),
            inheritance: nothing,
            granted: Vec::new(),
        };
        let ticket = Ticket(self.submitted as u64);
        self.submitted += 1;
        self.call(ticket, self.users[job.user].clone(), Request::Submit(Box::new(submission)));
    }

    fn call(&mut self, ticket: Ticket, caller: Shared<Identity>, request: Request) {
        let id = RequestId(u128::from(ticket.0).to_le_bytes());
        let envelope = Envelope { version: PROTOCOL_VERSION, id, request };
        self.core.handle(Input::Call(Call { ticket, caller, envelope }), self.now);
    }

    fn report_end(&mut self, End { link, key, exit }: End) {
        match link {
            Some(link) => {
                let report = Report::Ended(key, StepReport { exit, ..StepReport::default() });
                self.core.handle(Input::Reported(link, report), self.now);
            }
            None => {
                let owner = self.users[self.log.jobs[self.places[&key.job]].user].clone();
                self.call(Ticket(u64::MAX), owner, Request::Finish(key.job, exit));
            }
        }
    }

    fn launch(&mut self, link: Option<Ticket>, key: StepKey) {
        self.nodes.launch(link, key, self.log.jobs[self.places[&key.job]].run, self.now);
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
            ..self.blank.clone()
        }
    }

    fn carry_out(&mut self, Batch { events, effects, .. }: Batch) {
        for effect in effects {
            match effect {
                Effect::Reply(ticket, Reply::Submitted(it)) => {
                    self.places.insert(it.job, ticket.0 as usize);
                }
                Effect::Reply(ticket, Reply::Refused(refusal)) => self.refused(ticket, &refusal.headline),
                Effect::Launch(link, brief, _) => self.launch(Some(link), brief.key()),
                Effect::Order(_, order) => self.nodes.obey(&order, self.now),
                _ => {}
            }
        }
        for event in events {
            match event {
                Event::Job(job, JobEvent::Allocated { .. }) if self.script.is_none() => {
                    self.launch(None, StepKey { job, attempt: 0, step: StepId::Batch });
                }
                Event::Job(id, JobEvent::Ended(end)) if !end.requeue => self.ended(id, end.outcome),
                _ => {}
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

fn identity(name: &Text, id: u32) -> Shared<Identity> {
    let (user, group) = (name.clone(), name.clone());
    Shared::new(Identity { uid: Uid(id), gid: Gid(id), groups: Vec::new(), user, group })
}
