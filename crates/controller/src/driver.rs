//! The thread that owns the core. It feeds it inputs, and hands its batches to the committer one at a time, so
//! each commit carries whatever arrived during the last.
//!
//! The core runs ahead of the disk. If a commit fails, or the core panics, it is therefore thrown away and built
//! again from the store, exactly as after a restart.

mod policy;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use muster_control::{Batch, Call, Core, Input, Pace, Restored, Setup, Ticket};
use muster_model::Time;
use muster_wire::pilot::Standing;
use muster_wire::request::{Refusal, Reply};

use self::policy::Policy;
use crate::committer::Committer;
use crate::effects::Effects;
use crate::history::Upkeep;
use crate::outlets::Outgoing;
use crate::term::Parting;

/// The core starts nothing more while this much is waiting for a slow disk.
const MOST_BACKLOG: usize = 20_000;
/// How many inputs are taken before the planner gets a turn.
const INPUTS_PER_TURN: usize = 256;
const PROBE_EVERY: Duration = Duration::from_millis(300);
/// The longest sleep, so that a step of the clock is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// The controller stops after this many panics within a minute: starting over is not helping.
const MOST_PANICS: usize = 10;

pub enum Message {
    Input(Box<Input>),
    /// job_submit.lua has agreed to this call, as it is now.
    Vetted(Box<Call>),
    Committed(Result<(), muster_store::Error>),
    /// A beat has found the store gone.
    Lost(muster_store::Error),
    /// Another controller leads in a later epoch.
    Replaced,
    /// To the controller at this position.
    HandOver(u32),
    Stop,
}

pub struct Driver {
    core: Core,
    committer: Committer,
    effects: Arc<Effects>,
    is_committing: bool,
    is_stopping: bool,
    /// What the controller is to be once it has stopped leading, unless the daemon itself stops.
    next: Option<Standing>,
    /// Set while the store cannot be written. Jobs run on, queries are answered and changes are refused.
    outage: Option<Outage>,
    /// Connections up to this one have been told that their requests came to nothing.
    last_aborted: Ticket,
    panics: Vec<Instant>,
    upkeep: Upkeep,
    /// Started by the first request that needs it.
    policy: Option<Policy>,
}

#[derive(Debug, thiserror::Error)]
#[error("another controller has taken the lead")]
struct Replaced;

struct Outage {
    refusal: Refusal,
    next_probe: Instant,
}

impl Driver {
    pub fn new(setup: Setup, restored: Restored, committer: Committer, effects: Arc<Effects>) -> Self {
        Self {
            core: Core::new(setup, restored, now()),
            committer,
            effects,
            is_committing: false,
            is_stopping: false,
            next: None,
            outage: None,
            last_aborted: Ticket(0),
            panics: Vec::new(),
            upkeep: Upkeep::new(),
            policy: None,
        }
    }

    pub fn run(mut self, messages: &Receiver<Message>) -> anyhow::Result<Parting> {
        if let Err(error) = self.lead(messages) {
            let is_lost = error.downcast_ref().is_some_and(muster_store::Error::ends_term);
            anyhow::ensure!(is_lost || error.is::<Replaced>(), error);
            let is_wanted = !self.is_stopping || self.next.is_some();
            self.next = is_wanted.then(|| Standing::StandsBy(Some(error.to_string().into())));
            self.step_down();
            self.committer.close();
            return Ok(if is_wanted { Parting::StepDown } else { Parting::Stop });
        }
        if self.outage.is_none() {
            self.committer.commit(self.core.take_last_batch());
        }
        // The others have to know the heir before the store comes free, and callers their replies before they go.
        self.committer.ask(|_| ())?;
        self.step_down();
        self.committer.close();
        Ok(if self.next.is_some() { Parting::StepDown } else { Parting::Stop })
    }

    fn step_down(&self) {
        if let Some(standing) = &self.next {
            self.effects.stand(standing.clone());
            self.effects.outlets().close_all();
        }
    }

    fn lead(&mut self, messages: &Receiver<Message>) -> anyhow::Result<()> {
        while !self.is_stopping || self.is_committing {
            match catch_unwind(AssertUnwindSafe(|| self.turn(messages))) {
                Ok(result) => result?,
                Err(_) => self.survive_panic()?,
            }
        }
        Ok(())
    }

    fn turn(&mut self, messages: &Receiver<Message>) -> anyhow::Result<()> {
        let may_work = self.outage.is_none() && !self.is_stopping && self.core.backlog() < MOST_BACKLOG;
        let pace = if may_work { self.advance() } else { Pace::Idle(None) };
        self.flush();
        if may_work {
            self.upkeep.turn(&mut self.core, &self.committer);
        }
        let first = match messages.recv_timeout(self.sleep(pace).min(self.upkeep.patience())) {
            Ok(message) => Some(message),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Message::Stop),
        };
        for message in first.into_iter().chain(messages.try_iter()).take(INPUTS_PER_TURN) {
            self.take(message)?;
        }
        self.probe()
    }

    fn advance(&mut self) -> Pace {
        let began = Instant::now();
        let pace = self.core.advance(now());
        self.effects.meters().lock().planning.add(began.elapsed());
        pace
    }

    fn sleep(&self, pace: Pace) -> Duration {
        let until = |at: Time| Duration::from_secs(at.0.max(0).cast_unsigned()).saturating_sub(since_epoch());
        match pace {
            _ if self.outage.is_some() => PROBE_EVERY,
            Pace::Busy => Duration::ZERO,
            Pace::Idle(wake) => wake.map_or(LONGEST_SLEEP, until).min(LONGEST_SLEEP),
        }
    }

    fn take(&mut self, message: Message) -> anyhow::Result<()> {
        match message {
            Message::Input(input) => match *input {
                Input::Call(call) if self.needs_vetting(&call) => self.vet(call),
                input => self.feed(input),
            },
            Message::Vetted(call) => self.feed(Input::Call(*call)),
            Message::Stop => (self.is_stopping, self.next) = (true, None),
            Message::HandOver(heir) if !self.is_stopping => {
                (self.is_stopping, self.next) = (true, Some(Standing::Yields(heir)))
            }
            Message::HandOver(_) => {}
            Message::Replaced => anyhow::bail!(Replaced),
            Message::Lost(error) => return Err(error.into()),
            Message::Committed(Err(error)) if error.ends_term() => return Err(error.into()),
            Message::Committed(result) => {
                self.is_committing = false;
                if let Err(error) = result {
                    tracing::error!("cannot commit, so changes are refused until that is mended: {error}");
                    let refusal = refusal_for(&error);
                    self.start_over(refusal.clone())?;
                    self.outage = Some(Outage { refusal, next_probe: Instant::now() + PROBE_EVERY });
                }
            }
        }
        Ok(())
    }

    fn needs_vetting(&self, call: &Call) -> bool {
        self.core.setup().config.job_submit_lua && Policy::covers(&call.envelope.request)
    }

    fn vet(&mut self, call: Call) {
        match self.policy.take().map_or_else(|| Policy::spawn(self.effects.clone()), Ok) {
            Ok(policy) => self.policy.insert(policy).vet(call, self.core.snapshot()),
            Err(cause) => {
                self.effects.outlets().reply(call.ticket, &Reply::Refused(muster_policy::failure(cause)))
            }
        }
    }

    fn feed(&mut self, input: Input) {
        let outlets = self.effects.outlets();
        match (&input, &self.outage) {
            (Input::Call(call) | Input::Recalled(call, _), _) if call.ticket <= self.last_aborted => {}
            (Input::Registered(link, _), _) if *link <= self.last_aborted => {}
            (Input::Registered(link, _), Some(_)) => outlets.send(*link, Outgoing::Close),
            (Input::Call(call), Some(outage)) if call.envelope.request.is_change() => {
                outlets.reply(call.ticket, &Reply::Refused(outage.refusal.clone()));
            }
            // Giving an allocation back is a change too, and is left to the grace period.
            (Input::HungUp { .. } | Input::PrologEnded(..), Some(_)) => {}
            _ => self.core.handle(input, now()),
        }
    }

    fn flush(&mut self) {
        if self.is_committing || self.core.backlog() == 0 {
            return;
        }
        let mut batch = self.core.take_batch();
        if self.outage.is_some() {
            batch.effects.retain(Effects::is_answer);
            batch = Batch { effects: batch.effects, ..Batch::default() };
        }
        if self.committer.confirms_all
            || batch.changes_store()
            || batch.effects.iter().any(Effects::needs_store)
        {
            self.is_committing = true;
            self.committer.commit(batch);
        } else {
            batch.effects.into_iter().for_each(|effect| self.effects.carry_out(effect));
        }
    }

    fn probe(&mut self) -> anyhow::Result<()> {
        let Some(outage) = self.outage.as_mut().filter(|outage| outage.next_probe <= Instant::now()) else {
            return Ok(());
        };
        outage.next_probe = Instant::now() + PROBE_EVERY;
        let probed = self.committer.ask(|store| store.probe())?;
        if probed.map(|()| true).or_else(|error| if error.ends_term() { Err(error) } else { Ok(false) })? {
            tracing::info!("the store can be written again");
            let refusal = outage.refusal.clone();
            self.outage = None;
            self.start_over(refusal)?;
        }
        Ok(())
    }

    fn survive_panic(&mut self) -> anyhow::Result<()> {
        self.panics.retain(|at| at.elapsed() < Duration::from_secs(60));
        self.panics.push(Instant::now());
        anyhow::ensure!(self.panics.len() < MOST_PANICS, "the core keeps failing");
        tracing::error!("the core failed, which is a bug in Muster; going back to the last commit");
        self.start_over(Refusal::because("Unspecified error", "the controller failed; its log has the cause"))
    }

    /// Nodes and attending commands find their connections closed, and come back by themselves.
    fn start_over(&mut self, refusal: Refusal) -> anyhow::Result<()> {
        // This waits for a commit under way, whose replies must go out before the rest are refused.
        let restored = self.committer.ask(|store| store.load())??;
        self.last_aborted = self.effects.outlets().abort_all(refusal);
        self.core = Core::new(self.core.setup().clone(), restored, now());
        Ok(())
    }
}

fn refusal_for(error: &muster_store::Error) -> Refusal {
    match error.cause {
        muster_store::Cause::Full => {
            Refusal::because("No space left on device", format!("the controller's disk is full: {error}"))
        }
        _ => Refusal::because("I/O error writing state", format!("the controller had an I/O error: {error}")),
    }
}

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn now() -> Time {
    Time(since_epoch().as_secs().cast_signed())
}
