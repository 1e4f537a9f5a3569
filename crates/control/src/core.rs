//! Gives each input to its verb, and paces the work that no input asks for.

use std::collections::VecDeque;

use muster_model::{Identity, Job, JobId, Shared, Time};
use muster_wire::request::{Envelope, JobTally, Refusal, Reply, Request};

use crate::event::{Event, JobEvent};
use crate::io::{Batch, Call, Effect, Input, Reading, Setup, Ticket};
use crate::loader::Restored;
use crate::records::Records;
use crate::snapshot::{SharedForecast, Snapshot};
use crate::state::{State, alarm};
use crate::verbs::{Audience, Links, Past, PowerState, Reminders, StepQueues, Upkeep, Watchers};

/// The journal grows to about this many events, which bounds both a restart's replay and a checkpoint's pause.
const EVENTS_PER_CHECKPOINT: usize = 4096;

/// How many starts, alarms or retirements one call of [`Core::advance`] may do before inputs get a turn.
pub(crate) const SLICE: usize = 128;

/// What [`Core::advance`] wants next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Call again, after any inputs that are waiting.
    Busy,
    /// Call again after the next input, or at this time.
    Idle(Option<Time>),
}

/// Only `state` outlives a restart. The rest describes connections, or is worked out again from the state.
pub struct Core {
    pub(crate) now: Time,
    pub(crate) state: State,
    pub(crate) batch: Batch,
    /// Attempts that have ended and lost their last process, and whose consequences are still to be drawn.
    pub(crate) concluded: VecDeque<JobId>,
    pub(crate) audience: Audience,
    pub(crate) links: Links,
    pub(crate) power: PowerState,
    pub(crate) ready_nodes: crate::verbs::extern_step::ReadyNodes,
    pub(crate) reminders: Reminders,
    pub(crate) step_queues: StepQueues,
    pub(crate) tally: JobTally,
    pub(crate) upkeep: Upkeep,
    pub(crate) tending: crate::verbs::Tending,
    pub(crate) watchers: Watchers,
    /// Nothing is retired while the history is being asked, so that a job is found in one place or the other.
    pub(crate) recalls: usize,
    /// Nor while commands may still be repeating what they sent before the restart.
    pub(crate) retire_from: Time,
    pub(crate) forecast: SharedForecast,
}

/// `None` is no reply yet.
pub(crate) type Verdict = Result<Option<Reply>, Refusal>;

impl Core {
    pub fn new(setup: Setup, restored: Restored, now: Time) -> Self {
        let mut core = Self {
            now,
            retire_from: alarm::retries_end(&setup.config, now),
            state: State::new(setup, restored),
            batch: Batch::default(),
            concluded: VecDeque::new(),
            audience: Audience::default(),
            links: Links::default(),
            power: PowerState::default(),
            ready_nodes: Default::default(),
            reminders: Reminders::default(),
            step_queues: StepQueues::default(),
            tally: JobTally::default(),
            upkeep: Upkeep::default(),
            tending: Default::default(),
            watchers: Watchers::default(),
            recalls: 0,
            forecast: SharedForecast::default(),
        };
        core.resume();
        core
    }

    /// Takes up what was going on before the restart.
    fn resume(&mut self) {
        self.reset_usage_if_asked();
        self.obey_node_lines();
        self.gather_nodes();
        self.repeat_power_downs();
        for job in self.state.records().jobs.clone().values() {
            self.write_off_removed_nodes(job);
            if job.end.is_none() {
                self.expect_attendant(job);
                self.watch_dependency(job.id, &Past::default());
                self.set_reminders(job);
                self.configure(job.id);
            }
        }
        self.draw_consequences();
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        self.now = now;
        match input {
            Input::Call(call) => self.answer(call, None),
            Input::Recalled(call, jobs) => {
                self.recalls = self.recalls.saturating_sub(1);
                match jobs {
                    Ok(jobs) => self.answer(call, Some(Past::new(jobs))),
                    Err(refusal) => self.reply(call.ticket, Reply::Refused(refusal)),
                }
            }
            Input::Reloaded(ticket, setup) => {
                self.reconfigure(ticket, setup);
                self.reset_usage_if_asked();
            }
            Input::HungUp { ticket, on_purpose } => self.hang_up(ticket, on_purpose),
            Input::Registered(link, registration) => self.register(link, *registration),
            Input::Reported(link, report) => self.hear(link, report),
            Input::Disconnected(link) => self.disconnect(link),
            Input::PrologEnded(key, failure) => self.prolog_ended(key, failure),
        }
        self.draw_consequences();
    }

    fn answer(&mut self, call: Call, past: Option<Past>) {
        let ticket = call.ticket;
        if past.is_none() {
            let missing = self.needed_from_history(&call.envelope.request);
            if !missing.is_empty() {
                self.recalls += 1;
                return self.effect(Effect::Recall(Box::new(call), missing));
            }
        }
        match self.dispatch(call, &past.unwrap_or_default()) {
            Ok(Some(reply)) => self.reply(ticket, reply),
            Ok(None) => {}
            Err(refusal) => self.reply(ticket, Reply::Refused(refusal)),
        }
    }

    fn dispatch(&mut self, call: Call, past: &Past) -> Verdict {
        let Call { ticket, caller, envelope: Envelope { version, id, request } } = call;
        check_version(version)?;
        crate::verbs::check_form(&request)?;
        let reply = match request {
            Request::Ping => Reply::Alive(self.host()),
            Request::Submit(submission) => self.submit(caller, id, *submission, past)?,
            Request::Estimate(spec) => return self.estimate(ticket, caller, id, *spec),
            Request::Attend(job) => return self.attend(ticket, &caller, job),
            Request::Await(job) => return self.await_job(ticket, &caller, job, past),
            Request::Finish(job, exit) => self.finish(&caller, job, exit)?,
            Request::Allocation(job) => self.allocation(&caller, &job)?,
            Request::StartStep(step) => return self.request_step(ticket, &caller, id, *step),
            Request::AwaitStep(job, step) => return self.await_step(ticket, &caller, job, step),
            Request::AttachStep(step, reader) => self.attach_step(&caller, &step, &reader)?,
            Request::Cancel(cancellation) => self.once(id, |core| core.cancel(&caller, &cancellation))?,
            Request::ChangeJobs(jobs, action) => {
                self.once(id, |core| core.change_jobs(&caller, &jobs, &action, past))?
            }
            Request::ChangeNodes(nodes, update) => {
                self.once(id, |core| core.change_nodes(&caller, &nodes, &update))?
            }
            Request::CreateNodes(nodes, settings) => {
                self.once(id, |core| core.create_nodes(&caller, &nodes, &settings))?
            }
            Request::DeleteNodes(nodes) => self.once(id, |core| core.delete_nodes(&caller, &nodes))?,
            Request::ChangePartition(name, change) => {
                self.forecast = SharedForecast::default();
                self.change_partition(&caller, name, change)?
            }
            Request::Notify(job, text) => self.notify(&caller, &job, &text)?,
            Request::Instruct(nodes, what) => return self.instruct(ticket, &caller, nodes.as_deref(), what),
            Request::Leadership(question) => return self.leadership(ticket, &caller, question),
            Request::Statistics { reset } => return self.statistics(ticket, Identity::clone(&caller), reset),
            Request::ChangeAccounts(change) => self.change_accounts(id, &caller, &change)?,
            Request::Top(jobs) => self.once(id, |core| core.top(&caller, &jobs))?,
            Request::ChangeReservation(verb) => self.change_reservation(&caller, id, &verb)?,
            Request::Script(job) => return self.script(ticket, &caller, &job),
            Request::Query(query) => {
                return self.read(ticket, |snapshot| Reading::Query(snapshot, caller, query));
            }
            Request::Import(import) => return self.import(ticket, &caller, *import),
            Request::Backup => {
                self.require_admin(&caller)?;
                return self.read(ticket, |_| Reading::Backup);
            }
            Request::Reconfigure => return self.reload(ticket, &caller),
        };
        Ok(Some(reply))
    }

    /// For changes that would do harm if a retry made them twice, such as `TimeLimit+=10`.
    pub(crate) fn once(
        &mut self,
        request: muster_model::RequestId,
        change: impl FnOnce(&mut Self) -> Result<Reply, Refusal>,
    ) -> Result<Reply, Refusal> {
        if self.state.records().head.served.contains(&request) {
            return Ok(Reply::Done(Vec::new()));
        }
        let before = self.batch.events.len();
        let reply = change(self);
        if self.batch.events.len() > before {
            self.emit(Event::Served(request));
        }
        reply
    }

    /// Does a bounded share of what is due: alarms, retirements, and starting jobs.
    pub fn advance(&mut self, now: Time) -> Pace {
        self.now = now;
        let parts =
            [Self::ring_alarms, Self::watch_attendants, Self::watch_nodes, Self::tend_nodes, Self::remind];
        let mut pace = Pace::Idle(None);
        for part in parts.into_iter().chain([
            Self::retire,
            Self::keep_accounts,
            Self::tend_reservations,
            Self::start_jobs,
            Self::run_power_programs,
        ]) {
            pace = pace.and(part(self));
            self.draw_consequences();
        }
        // A job that has just started has set its alarm.
        pace.and(Pace::Idle(self.state.index().alarms.first().map(|&(at, _)| at)))
    }

    pub fn take_batch(&mut self) -> Batch {
        self.batch.checkpoint = self.state.take_checkpoint(EVENTS_PER_CHECKPOINT);
        std::mem::take(&mut self.batch)
    }

    /// As [`Self::take_batch`], leaving no journal to replay.
    pub fn take_last_batch(&mut self) -> Batch {
        self.batch.checkpoint = self.state.take_checkpoint(1);
        std::mem::take(&mut self.batch)
    }

    /// How much is waiting to be taken.
    pub fn backlog(&self) -> usize {
        self.batch.events.len() + self.batch.effects.len()
    }

    pub fn snapshot(&mut self) -> Snapshot {
        Snapshot::of(&mut self.state, self.now, &mut self.forecast)
    }

    /// As it was given, without the partition settings that the records lay over it.
    pub fn setup(&self) -> &Setup {
        self.state.given_setup()
    }

    pub fn records(&self) -> &Records {
        self.state.records()
    }

    /// Compares every index with a slow recount.
    pub fn check(&self) -> Result<(), String> {
        self.state.check()
    }

    pub(crate) fn emit(&mut self, event: Event) {
        let is_over = |job: &Shared<Job>| job.end.is_some() && job.steps().is_empty();
        self.charge_before(&event);
        self.count(&event);
        self.state.apply(&event, &mut self.batch.writes);
        if let Event::Job(id, JobEvent::Ended(_) | JobEvent::StepEnded { .. }) = event
            && self.state.job(id).is_some_and(is_over)
        {
            self.concluded.push_back(id);
        }
        self.batch.events.push(event);
    }

    pub(crate) fn emit_for(&mut self, job: JobId, event: JobEvent) {
        self.emit(Event::Job(job, event));
    }

    /// A queue and not recursion, because one end can bring down a chain of any length.
    fn draw_consequences(&mut self) {
        while let Some(job) = self.concluded.pop_front() {
            self.conclude(job);
        }
    }

    pub(crate) fn effect(&mut self, effect: Effect) {
        self.batch.effects.push(effect);
    }

    pub(crate) fn reply(&mut self, ticket: Ticket, reply: Reply) {
        self.effect(Effect::Reply(ticket, reply));
    }

    pub(crate) fn read(&mut self, ticket: Ticket, reading: impl FnOnce(Snapshot) -> Reading) -> Verdict {
        let reading = reading(self.snapshot());
        self.effect(Effect::Read(ticket, Box::new(reading)));
        Ok(None)
    }

    /// A handle to the record as it is now. Let go of it before the next event, or that event copies the record.
    pub(crate) fn job(&self, id: JobId) -> Option<Shared<Job>> {
        self.state.job(id).cloned()
    }

    fn host(&self) -> muster_model::Text {
        self.state.config().controllers.first().map(|controller| controller.host.clone()).unwrap_or_default()
    }
}

impl Pace {
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Idle(one), Self::Idle(other)) => Self::Idle(one.into_iter().chain(other).min()),
            _ => Self::Busy,
        }
    }
}

fn check_version(version: u32) -> Result<(), Refusal> {
    let refusal = |detail| Refusal::because("Incompatible versions of client and server code", detail);
    muster_wire::version_mismatch("command", version).map(refusal).map_or(Ok(()), Err)
}
