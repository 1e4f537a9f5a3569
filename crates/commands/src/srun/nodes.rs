//! The connections to a step's supervisors.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use muster_model::{Bytes, Step};
use muster_wire::tasks::{Channel, ToSrun, ToSupervisor};

use super::doors::Doors;

/// How many callers that have not proved themselves are kept, beyond one for each node. The oldest goes first.
const MOST_STRANGERS: usize = 64;

/// Connections are numbered in the order of their arrival.
pub type LinkId = u64;

pub struct Nodes {
    /// By position in the step's layout.
    states: Vec<State>,
    awaited: usize,
    unfinished: usize,
    links: BTreeMap<LinkId, Link>,
    arrivals: LinkId,
    /// The next round starts after it, so that every node gets its turn when the reader is slow.
    last_heard: LinkId,
    /// What a node has to be told that calls in late.
    missed: Vec<ToSupervisor>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Awaited,
    Linked,
    Over,
}

struct Link {
    channel: Channel,
    /// Known from its greeting.
    node: Option<usize>,
    appetite: Appetite,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Appetite {
    Hungry,
    Eating,
    Gone,
}

impl Nodes {
    pub fn new(step: &Step) -> Self {
        let live: std::collections::HashSet<&str> = step.live_on.iter().map(|node| node.as_str()).collect();
        let state = |node| if live.contains(node) { State::Awaited } else { State::Over };
        let states: Vec<State> = step.layout.node_names().map(state).collect();
        let awaited = states.iter().filter(|&&state| state == State::Awaited).count();
        Self {
            states,
            awaited,
            unfinished: awaited,
            links: BTreeMap::new(),
            arrivals: 0,
            last_heard: 0,
            missed: Vec::new(),
        }
    }

    pub fn are_all_over(&self) -> bool {
        self.unfinished == 0
    }

    pub fn have_all_called(&self) -> bool {
        self.awaited == 0
    }

    pub fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    /// The positions of the nodes that have not said that they are done.
    pub fn unfinished(&self) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(|&node| self.states[node] != State::Over)
    }

    /// Each connection, and whether its node is known.
    pub fn links(&self) -> impl Iterator<Item = (LinkId, &Channel, bool)> {
        let links = self.links.range(self.last_heard + 1..).chain(self.links.range(..=self.last_heard));
        links.map(|(&id, link)| (id, &link.channel, link.node.is_some()))
    }

    pub fn admit(&mut self, doors: &Doors, door: usize) -> io::Result<()> {
        match doors.admit(door) {
            Ok(Some(channel)) => {
                self.arrivals += 1;
                self.links.insert(self.arrivals, Link { channel, node: None, appetite: Appetite::Gone });
            }
            Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {
                return Err(error);
            }
            _ => {}
        }
        if self.links.len() > self.unfinished + MOST_STRANGERS {
            let oldest = self.links.iter().find(|(_, link)| link.node.is_none()).map(|(&id, _)| id);
            oldest.and_then(|id| self.links.remove(&id));
        }
        Ok(())
    }

    /// What a node has said, and whether it has hung up before it was done.
    pub fn hear(&mut self, id: LinkId) -> Option<(usize, Vec<ToSrun>, bool)> {
        let link = self.links.get_mut(&id)?;
        self.last_heard = id;
        let (messages, open) = link.channel.receive::<ToSrun>();
        for message in &messages {
            match *message {
                ToSrun::Hello(ref greeting)
                    if self.states.get(greeting.node as usize) == Some(&State::Awaited) =>
                {
                    (link.node, link.appetite) = (Some(greeting.node as usize), Appetite::Hungry);
                    self.states[greeting.node as usize] = State::Linked;
                    self.awaited -= 1;
                    self.missed.iter().for_each(|missed| link.channel.send(missed));
                }
                ToSrun::InputTaken(more) => {
                    link.appetite = if more { Appetite::Hungry } else { Appetite::Gone }
                }
                _ => {}
            }
        }
        let (node, is_done) = (link.node, matches!(messages.last(), Some(ToSrun::Done(_))));
        if is_done || !open {
            self.links.remove(&id);
            self.states[node?] = State::Over;
            self.unfinished -= 1;
        }
        Some((node?, messages, !open && !is_done))
    }

    pub fn tell_all(&mut self, message: ToSupervisor) {
        self.known().for_each(|link| link.channel.send(&message));
        if self.awaited > 0 && !self.missed.contains(&message) {
            self.missed.push(message);
        }
    }

    /// Gives each node what `next` has for it, for as long as its socket takes that at once.
    pub fn top_up(&mut self, mut next: impl FnMut(usize) -> Option<ToSupervisor>) {
        for Link { channel, node, .. } in self.known() {
            while channel.flush().is_ok()
                && channel.backlog() == 0
                && let Some(message) = node.and_then(&mut next)
            {
                channel.send(&message);
            }
        }
    }

    /// Input waits for every node, so that each task gets all of it.
    pub fn want_input(&self) -> bool {
        let any = |appetite| self.links.values().any(|link| link.appetite == appetite);
        self.have_all_called() && any(Appetite::Hungry) && !any(Appetite::Eating)
    }

    pub fn feed(&mut self, chunk: Bytes) {
        let message = ToSupervisor::Input(chunk);
        for link in self.known().filter(|link| link.appetite == Appetite::Hungry) {
            link.channel.send(&message);
            link.appetite = Appetite::Eating;
        }
    }

    /// A connection that has failed is found out by reading, which also brings whatever it had still said.
    pub fn flush(&mut self) {
        self.links.values_mut().for_each(|link| drop(link.channel.flush()));
    }

    fn known(&mut self) -> impl Iterator<Item = &mut Link> {
        self.links.values_mut().filter(|link| link.node.is_some())
    }
}
