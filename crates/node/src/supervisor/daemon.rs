//! A supervisor's dealings with the agent, which may come and go.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};

use muster_model::StepReport;
use muster_wire::tasks::Channel;
use nix::poll::PollFlags;

use super::running::{Source, Watches};
use crate::messages::{Instruction, News};
use crate::spool::{self, Record};

pub struct Daemon {
    agent: Option<Channel>,
    door: UnixListener,
    record: Record,
    is_ready: bool,
}

impl Daemon {
    pub fn new(agent: UnixStream, door: UnixListener, record: Record) -> io::Result<Self> {
        door.set_nonblocking(true)?;
        Ok(Self { agent: Some(Channel::local(agent)?), door, record, is_ready: false })
    }

    pub fn watch<'a>(&'a self, watches: &mut Watches<'a>) {
        if let Some(agent) = &self.agent {
            watches.add(agent.as_fd(), agent.interest(true), Source::Agent);
        }
        watches.add(self.door.as_fd(), PollFlags::POLLIN, Source::Door);
    }

    pub fn instructions(&mut self) -> Vec<Instruction> {
        let Some(agent) = &mut self.agent else { return Vec::new() };
        let (instructions, open) = agent.receive();
        self.agent.take_if(|agent| !open || agent.flush().is_err());
        instructions
    }

    pub fn admit(&mut self) {
        let caller = self.door.accept().ok().map(|(caller, _)| caller).filter(spool::is_ours);
        if let Some(agent) = caller.and_then(|caller| Channel::local(caller).ok()) {
            self.agent = Some(agent);
            if self.is_ready {
                self.announce_ready();
            }
        }
    }

    pub fn announce_ready(&mut self) {
        self.is_ready = true;
        self.tell(&News::Ready);
    }

    pub fn tell_stuck(&mut self, cause: muster_model::Text) {
        self.tell(&News::Stuck(cause));
    }

    /// The record comes first: an agent that misses the message reads it there.
    pub fn conclude(&mut self, report: &StepReport) -> io::Result<()> {
        let recorded = self.record.close(report);
        self.tell(&News::Ended(report.clone()));
        recorded
    }

    fn tell(&mut self, news: &News) {
        self.agent.take_if(|agent| {
            agent.send(news);
            agent.flush().is_err()
        });
    }
}
