//! A controller, its disk, its nodes and its clients. Nothing happens unless a method makes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use muster_config::{Amendments, Config};
use muster_control::{Batch, Call, Core, Effect, Input, Pace, Program, Records, Setup, Snapshot, Ticket};
use muster_model::{
    Gid, Identity, Job, JobId, JobSpec, RequestId, Seconds, Shared, Text, Time, Uid, hostlist,
};
use muster_wire::link::{Order, Work};
use muster_wire::request::{Envelope, Instruction, Refusal, Reply, Request, Submission};
use muster_wire::{PROTOCOL_VERSION, frame};

use crate::Finding;
use crate::checks::Checks;
use crate::disk::Disk;
use crate::node::{self, Node};

pub type Outcome<T = ()> = Result<T, Finding>;

/// A core that needs more turns than this to settle is spinning.
const MOST_TURNS: usize = 2_000;

pub struct World {
    pub now: Time,
    /// What the files say now, which the controller may not have read yet.
    pub(crate) setup: Setup,
    pub(crate) core: Core,
    pub(crate) disk: Disk,
    pub(crate) nodes: Vec<Node>,
    pub(crate) checks: Checks,
    /// The batch on its way to the disk, with the records that it should leave there.
    committing: Option<(Batch, Records)>,
    /// Requests that have had no last reply. Their senders repeat them after a restart.
    calls: BTreeMap<Ticket, Call>,
    replies: BTreeMap<RequestId, Reply>,
    /// Answers of the history and of the site's programs.
    returning: Vec<Input>,
    wake: Option<Time>,
    serial: u64,
}

impl World {
    /// With every node that is not `State=CLOUD` registered.
    pub fn new(slurm_conf: &str, companions: &[(&str, &str)]) -> Outcome<Self> {
        let config = Config::from_text(slurm_conf, companions).map_err(|findings| findings.to_string())?;
        let mut world = Self::of(Arc::new(config), &[])?;
        world.settle().map(|()| world)
    }

    /// Nothing has happened in it yet. `dynamic` has the name and line of each node that may join later.
    pub(crate) fn of(config: Arc<Config>, dynamic: &[(&str, &str)]) -> Outcome<Self> {
        let added = dynamic.iter().map(|&(_, line)| line.into()).collect();
        let all = config
            .amended(&Amendments { added, changed: Vec::new() })
            .map_err(|findings| findings.to_string())?;
        let line =
            |node: &Text| dynamic.iter().find(|(name, _)| **name == **node).map(|&(_, line)| line.into());
        let nodes = all.nodes.iter().map(|node| Node::new(node, line(&node.name))).collect();
        let (setup, now) =
            (Setup { config, admins: vec![Uid::ROOT], groups: Default::default() }, Time(1_000_000_000));
        Ok(Self {
            core: Core::new(setup.clone(), Default::default(), now),
            disk: Disk::default(),
            checks: Checks::new(all),
            committing: None,
            calls: BTreeMap::new(),
            replies: BTreeMap::new(),
            returning: Vec::new(),
            wake: None,
            serial: 0,
            now,
            setup,
            nodes,
        })
    }

    /// Submits a batch job that runs for `seconds`, and lets everything happen that takes no time.
    pub fn submit(&mut self, spec: JobSpec, seconds: u32) -> Outcome<Result<JobId, Refusal>> {
        Ok(match self.ask(Uid(1000), submission(spec, false, (seconds, 0)))? {
            Some(Reply::Submitted(submitted)) => Ok(submitted.job),
            Some(Reply::Refused(refusal)) => Err(refusal),
            other => return Err(format!("a submission was answered with {other:?}")),
        })
    }

    /// The last reply that the request has had once everything has happened that takes no time.
    pub fn ask(&mut self, user: Uid, request: Request) -> Outcome<Option<Reply>> {
        let id = self.send(user, request);
        self.settle().map(|()| self.replies.get(&id).cloned())
    }

    /// Lets time pass with no faults.
    pub fn wait(&mut self, span: Seconds) -> Outcome {
        let end = self.now + span;
        self.settle()?;
        while self.now < end {
            let next = self
                .nodes
                .iter()
                .filter_map(|node| node.next_move(self.now))
                .chain(self.wake)
                .chain([end])
                .min();
            self.set_time(next.unwrap_or(end).max(self.now + Seconds(1)));
            self.settle()?;
        }
        Ok(())
    }

    /// Switches a node off, or asks it to boot.
    pub fn switch(&mut self, name: &str, on: bool) {
        let Some(index) = self.node_index(name) else { return };
        if !on {
            self.cut(index);
            self.nodes[index].lose_power();
        }
        let node = &mut self.nodes[index];
        node.is_on |= on && node.boots;
    }

    pub fn reconfigure(&mut self, slurm_conf: &str) -> Outcome {
        self.setup.config =
            Config::from_text(slurm_conf, &[]).map_err(|findings| findings.to_string())?.into();
        self.ask(Uid::ROOT, Request::Reconfigure).map(drop)
    }

    pub fn reboot(&mut self, name: &str) {
        self.switch(name, false);
        self.switch(name, true);
    }

    /// Cuts a node off from the controller for a while. Its processes run on.
    pub fn isolate(&mut self, name: &str, span: Seconds) {
        let Some(index) = self.node_index(name) else { return };
        self.cut(index);
        self.nodes[index].silent_until = self.now + span;
    }

    pub fn node(&mut self, name: &str) -> Option<&mut Node> {
        self.node_index(name).map(|index| &mut self.nodes[index])
    }

    fn node_index(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| *node.name == *name)
    }

    /// From memory or from the history.
    pub fn job(&self, id: JobId) -> Option<&Shared<Job>> {
        self.core.records().jobs.get(&id).or(self.disk.retired.get(&id))
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.core.snapshot()
    }

    /// The controller dies and starts again. A batch that was being committed is on disk or is not.
    pub fn crash(&mut self, commit_lands: bool) -> Outcome {
        if let Some((batch, records)) = self.committing.take().filter(|_| commit_lands) {
            self.write(&batch, &records)?;
        }
        self.nodes.iter_mut().for_each(|node| node.link = None);
        self.returning.clear();
        self.core =
            Core::new(self.setup.clone(), self.disk.load().map_err(|error| error.to_string())?, self.now);
        std::mem::take(&mut self.calls).into_values().for_each(|call| self.place(call.caller, call.envelope));
        Ok(())
    }

    /// The power fails in the middle of the commit under way, which has to leave the real store as it was before
    /// the commit or after it. Returns whether there was such a commit.
    pub(crate) fn tear_commit(&mut self, rng: &mut Rng) -> Outcome<bool> {
        let is_torn = |(batch, _): &mut (Batch, Records)| batch.changes_store();
        if self.committing.is_none() {
            self.commit(false)?;
        }
        let Some(mirror) = &mut self.disk.mirror else { return Ok(false) };
        let Some((batch, after)) = self.committing.take_if(is_torn) else { return Ok(false) };
        mirror.tear(&batch, &mut rng.fork())?;
        let found = mirror.records()?;
        let before = self.disk.load().map_err(|error| error.to_string())?;
        if found == after && found != *before.records() {
            self.disk.commit(&batch);
            self.checks.committed(&batch, &after, &self.disk)?;
        } else if found != *before.records() {
            return Err(format!("a torn commit has left {found:?}"));
        }
        Ok(true)
    }

    pub(crate) fn settle(&mut self) -> Outcome {
        for _ in 0..MOST_TURNS {
            let mut is_busy = self.think()? | self.commit(false)? | self.hand_back();
            for node in 0..self.nodes.len() {
                is_busy |= self.dial(node) | self.deliver_order(node)? | self.deliver_report(node);
            }
            if !is_busy {
                return Ok(());
            }
        }
        let pace = self.core.advance(self.now);
        Err(format!(
            "the cluster does not come to rest: the core is {pace:?}, and does {:?}",
            self.checks.last_events
        ))
    }

    /// Nothing comes of it until the world is told to go on.
    pub fn send(&mut self, user: Uid, request: Request) -> RequestId {
        let name = format!("user{user}");
        let caller = Identity {
            uid: user,
            gid: Gid(user.0),
            groups: Vec::new(),
            user: name.as_str().into(),
            group: name.into(),
        };
        let id = RequestId(u128::from(self.ticket().0).to_le_bytes());
        self.place(caller.into(), Envelope { version: PROTOCOL_VERSION, id, request });
        id
    }

    fn place(&mut self, caller: Shared<Identity>, envelope: Envelope) {
        let call = Call { ticket: self.ticket(), caller, envelope };
        self.calls.insert(call.ticket, call.clone());
        self.core.handle(Input::Call(call), self.now);
    }

    pub(crate) fn unanswered(&self) -> impl Iterator<Item = &Call> {
        self.calls.values()
    }

    pub(crate) fn set_time(&mut self, now: Time) {
        self.now = now;
        self.nodes.iter_mut().for_each(|node| node.let_time_pass(now));
    }

    /// One slice of the core's own work. Like the methods below, it says whether anything happened.
    pub fn think(&mut self) -> Outcome<bool> {
        let pace = self.core.advance(self.now);
        self.wake = if let Pace::Idle(wake) = pace { wake } else { None };
        Ok(pace == Pace::Busy)
    }

    /// Finishes the commit under way, or else begins one.
    pub(crate) fn commit(&mut self, with_checkpoint: bool) -> Outcome<bool> {
        if let Some((batch, records)) = self.committing.take() {
            self.write(&batch, &records)?;
            return batch.effects.into_iter().try_for_each(|effect| self.release(effect)).map(|()| true);
        }
        let batch = if with_checkpoint { self.core.take_last_batch() } else { self.core.take_batch() };
        if !batch.events.is_empty() {
            crate::checks::state(&mut self.core)?;
        }
        self.committing = (!batch.is_empty()).then(|| (batch, self.core.records().clone()));
        Ok(self.committing.is_some())
    }

    fn write(&mut self, batch: &Batch, records: &Records) -> Outcome {
        if batch.changes_store() {
            self.disk.mirror.iter_mut().try_for_each(|mirror| mirror.commit(batch))?;
            self.disk.commit(batch);
            self.checks.committed(batch, records, &self.disk)?;
        }
        Ok(())
    }

    fn release(&mut self, effect: Effect) -> Outcome {
        match effect {
            Effect::Reply(ticket, reply) => return self.receive(ticket, reply),
            Effect::Order(link, order) => self.post(link, order),
            Effect::Launch(link, brief, work) => {
                let bytes = |id| self.disk.blobs.get(&id).cloned();
                let work = match work {
                    Work::Script { script, inheritance } => bytes(script)
                        .zip(bytes(inheritance))
                        .map(|(script, inheritance)| Work::Script { script, inheritance }),
                    Work::Tasks(tasks) => bytes(tasks).map(Work::Tasks),
                    Work::Extern => Some(Work::Extern),
                };
                work.into_iter().for_each(|work| self.post(link, Order::Launch(brief.clone(), work)));
            }
            Effect::Close(ticket) => {
                self.link_mut(ticket).into_iter().for_each(|link| link.is_closing = true)
            }
            Effect::Recall(call, ids) => {
                self.returning.push(Input::Recalled(*call, Ok(self.disk.recall(&ids))))
            }
            Effect::Reload(ticket) => self.returning.push(Input::Reloaded(Some(ticket), self.setup.clone())),
            Effect::Run(program) => self.run_program(&program),
            Effect::Read(ticket, _) | Effect::Script(ticket, _) | Effect::Import(ticket, ..) => {
                drop(self.calls.remove(&ticket))
            }
            Effect::Note(_) | Effect::Obey(_) | Effect::Leadership(..) => {}
        }
        Ok(())
    }

    fn receive(&mut self, ticket: Ticket, reply: Reply) -> Outcome {
        let call =
            self.calls.get(&ticket).ok_or_else(|| format!("{reply:?} came after a last reply"))?.clone();
        if !matches!(reply, Reply::Queued | Reply::Granted(_)) {
            self.calls.remove(&ticket);
        }
        self.checks.replied(&call, &reply)?;
        self.replies.insert(call.envelope.id, reply);
        Ok(())
    }

    fn run_program(&mut self, program: &Program) {
        self.returning.extend(program.awaited_by.map(|key| Input::PrologEnded(key, None)));
        if let ("ResumeProgram" | "SuspendProgram", [list]) = (program.key, &program.arguments[..]) {
            let nodes = hostlist::expand(&list.to_string_lossy()).unwrap_or_default();
            nodes.iter().for_each(|node| self.switch(node, program.key == "ResumeProgram"));
        }
    }

    pub(crate) fn hand_back(&mut self) -> bool {
        self.returning.pop().map(|input| self.core.handle(input, self.now)).is_some()
    }

    fn post(&mut self, link: Ticket, order: Order) {
        self.link_mut(link)
            .filter(|link| !link.is_closing)
            .into_iter()
            .for_each(|link| link.orders.push_back(order.clone()));
    }

    fn link_mut(&mut self, ticket: Ticket) -> Option<&mut node::Link> {
        self.nodes.iter_mut().filter_map(|node| node.link.as_mut()).find(|link| link.ticket == ticket)
    }

    pub(crate) fn dial(&mut self, node: usize) -> bool {
        let may_dial = {
            let node = &self.nodes[node];
            node.is_on && node.link.is_none() && node.silent_until <= self.now
        };
        if may_dial {
            let ticket = self.ticket();
            let registration = self.nodes[node].dial(ticket);
            self.core.handle(Input::Registered(ticket, Box::new(registration)), self.now);
        }
        may_dial
    }

    pub(crate) fn cut(&mut self, node: usize) {
        if let Some(link) = self.nodes[node].link.take() {
            self.core.handle(Input::Disconnected(link.ticket), self.now);
        }
    }

    pub(crate) fn deliver_order(&mut self, index: usize) -> Outcome<bool> {
        let node = &mut self.nodes[index];
        let Some(link) = &mut node.link else { return Ok(false) };
        match link.orders.pop_front() {
            Some(Order::Instruct(Instruction::Reboot)) => self.reboot(&self.nodes[index].name.clone()),
            Some(order) => {
                node.obey(order, self.now, &self.checks.rules.suspended)?
                    .into_iter()
                    .try_for_each(|key| self.checks.launched(&node.name, key))?;
                node.let_time_pass(self.now);
            }
            None if link.is_closing => self.cut(index),
            None => return Ok(false),
        }
        Ok(true)
    }

    pub(crate) fn deliver_report(&mut self, node: usize) -> bool {
        let report =
            self.nodes[node].link.as_mut().and_then(|link| Some((link.ticket, link.reports.pop_front()?)));
        report.map(|(link, report)| self.core.handle(Input::Reported(link, report), self.now)).is_some()
    }

    fn ticket(&mut self) -> Ticket {
        self.serial += 1;
        Ticket(self.serial)
    }
}

pub fn submission(spec: JobSpec, hold: bool, program: node::Program) -> Request {
    let (script, inheritance) = (Some(frame::encode(&program).into()), Some("environment".into()));
    Request::Submit(Box::new(Submission { spec, hold, script, inheritance, granted: Vec::new() }))
}
