//! The way back from the core to each connection.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use muster_control::Ticket;
use muster_wire::frame;
use muster_wire::link::Order;
use muster_wire::request::{Refusal, Reply};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

/// A command has a few of these at most. A node has as many as its steps, and is cut off if it stops reading.
pub enum Outgoing {
    Frame(Vec<u8>, Sequel),
    Close,
    /// The core has gone back to the last commit, and has forgotten this connection.
    Abort(Arc<Refusal>),
}

/// Whether more replies to the same request follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sequel {
    None,
    IfAttending,
    Always,
}

#[derive(Default)]
pub struct Outlets(Mutex<Table>);

#[derive(Default)]
struct Table {
    last: u64,
    senders: HashMap<Ticket, UnboundedSender<Outgoing>>,
}

pub struct Outlet<'a> {
    pub ticket: Ticket,
    pub receiver: UnboundedReceiver<Outgoing>,
    outlets: &'a Outlets,
}

impl Outlets {
    pub fn open(&self) -> Outlet<'_> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut table = self.table();
        table.last += 1;
        let ticket = Ticket(table.last);
        table.senders.insert(ticket, sender);
        Outlet { ticket, receiver, outlets: self }
    }

    pub fn reply(&self, ticket: Ticket, reply: &Reply) {
        let sequel = match reply {
            Reply::Queued | Reply::Notice(_) => Sequel::Always,
            Reply::Granted(_) => Sequel::IfAttending,
            _ => Sequel::None,
        };
        self.send(ticket, Outgoing::Frame(frame::framed(reply), sequel));
    }

    pub fn order(&self, ticket: Ticket, order: &Order) {
        let sequel = if matches!(order, Order::Refused(_)) { Sequel::None } else { Sequel::Always };
        self.send(ticket, Outgoing::Frame(frame::framed(order), sequel));
    }

    pub fn is_open(&self, ticket: Ticket) -> bool {
        self.table().senders.contains_key(&ticket)
    }

    /// A connection that has gone needs nothing more.
    pub fn send(&self, ticket: Ticket, outgoing: Outgoing) {
        if let Some(sender) = self.table().senders.get(&ticket) {
            let _ = sender.send(outgoing);
        }
    }

    /// Returns the last ticket that was aborted.
    pub fn abort_all(&self, refusal: Refusal) -> Ticket {
        let (refusal, mut table) = (Arc::new(refusal), self.table());
        table.senders.drain().for_each(|(_, sender)| drop(sender.send(Outgoing::Abort(refusal.clone()))));
        Ticket(table.last)
    }

    /// Nobody is told anything: what was asked may or may not have been done.
    pub fn close_all(&self) {
        self.table().senders.drain().for_each(|(_, sender)| drop(sender.send(Outgoing::Close)));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Outlet<'_> {
    fn drop(&mut self) {
        self.outlets.table().senders.remove(&self.ticket);
    }
}
