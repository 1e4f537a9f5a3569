//! The controller's life outside its terms of leadership: it contends for the store, and turns callers away.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use muster_control::{Input, Restored, Setup};
use muster_store::{Contender, Store};
use muster_wire::pilot::Standing;
use muster_wire::request::Reply;

use crate::driver::Message;
use crate::network::Hub;
use crate::outlets::Outgoing;

const POLL: Duration = Duration::from_millis(100);
const POLL_IN_TROUBLE: Duration = Duration::from_millis(400);
/// How long the others hold back for a chosen heir, in case it never comes.
const HEIRS_HEAD_START: Duration = Duration::from_secs(3);

pub struct Standby<'a> {
    pub contender: Contender,
    pub setup: Setup,
    pub hub: &'a Hub,
    pub messages: &'a Receiver<Message>,
}

impl Standby<'_> {
    /// `None` if the daemon is told to stop first.
    pub fn await_turn(&mut self) -> Option<(Store, Restored)> {
        let (began, mut pause) = (Instant::now(), Duration::ZERO);
        while self.wait(pause) {
            let yields = matches!(self.hub.standing(), Standing::Yields(_))
                && began.elapsed() < HEIRS_HEAD_START
                && self.hub.pilot.leader().is_none_or(|leader| leader.position == self.hub.position);
            let trouble = match self.contender.contend(!yields && !self.another_is_heir()) {
                Ok(Some(turn)) => return Some(turn),
                Ok(None) => None,
                Err(error) => Some(error.to_string().into()),
            };
            pause = if trouble.is_some() { POLL_IN_TROUBLE } else { POLL };
            if !yields {
                self.hub.stand(Standing::StandsBy(trouble));
            }
        }
        None
    }

    fn another_is_heir(&self) -> bool {
        let names_another = |standing: &Standing| match standing {
            Standing::Yields(heir) => *heir as usize != self.hub.position,
            _ => false,
        };
        self.hub.pilot.standings().iter().flatten().any(names_another)
    }

    /// Deals with whatever reaches the core's inbox meanwhile. False if that is the order to stop.
    fn wait(&mut self, pause: Duration) -> bool {
        let until = Instant::now() + pause;
        loop {
            match self.messages.recv_timeout(until.saturating_duration_since(Instant::now())) {
                Ok(Message::Input(input)) => self.turn_away(*input),
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return false,
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return true,
            }
        }
    }

    fn turn_away(&mut self, input: Input) {
        let outlets = &self.hub.outlets;
        match input {
            Input::Call(call) => outlets.reply(call.ticket, &Reply::Unavailable(self.hub.excuse())),
            Input::Registered(link, _) => outlets.send(link, Outgoing::Close),
            Input::Reloaded(_, setup) => self.setup = setup,
            _ => {}
        }
    }
}
