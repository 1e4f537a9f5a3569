//! The tasks' output, where it passes through the supervisor: to `srun`, or to a file with labels.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::rc::Rc;

use muster_wire::tasks::{Stream, ToSrun, label_lines};
use nix::poll::PollFlags;

use super::assignment::Assignment;
use super::audience::Audience;
use super::running::{Source, Watches};

/// As much as a pipe holds.
const CHUNK_BYTES: usize = 64 << 10;
/// A longer line is passed on in pieces, between which other tasks' lines may come.
const LONGEST_LINE_BYTES: usize = 64 << 10;

/// One stream of one task.
pub struct Tap {
    pub rank: u32,
    pub stream: Stream,
    /// A pipe or a terminal's master. It does not block.
    pub source: Rc<File>,
    /// `None` is the audience.
    pub file: Option<Rc<File>>,
}

pub struct Outputs<'a> {
    courier: Courier<'a>,
    /// Each with the start of a line whose end has not come. A closed one leaves a gap, so positions last.
    taps: Vec<Option<(Tap, Vec<u8>)>>,
    open: usize,
    /// Where the next round starts, so that every task gets its turn when `srun` is slow.
    turn: usize,
    chunk: Vec<u8>,
}

/// Takes text to where it goes.
struct Courier<'a> {
    assignment: &'a Assignment<'a>,
    total_tasks: u32,
    /// A file that fails is told of once, and is tried again: a full disk may be freed.
    has_complained: bool,
}

impl<'a> Outputs<'a> {
    pub fn new(assignment: &'a Assignment<'a>) -> Self {
        let total_tasks = assignment.brief.step.layout.tasks();
        let courier = Courier { assignment, total_tasks, has_complained: false };
        Self { courier, taps: Vec::new(), open: 0, turn: 0, chunk: Vec::new() }
    }

    pub fn add(&mut self, tap: Tap) {
        self.taps.push(Some((tap, Vec::new())));
        self.open += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.open == 0
    }

    pub fn watch<'w>(&'w self, watches: &mut Watches<'w>) {
        for position in (self.turn..self.taps.len()).chain(0..self.turn) {
            if let Some((tap, _)) = &self.taps[position] {
                watches.add(tap.source.as_fd(), PollFlags::POLLIN, Source::Output(position));
            }
        }
    }

    /// Passes on what is left once no process can write more, as far as the audience has room.
    pub fn drain(&mut self, audience: &mut Audience) {
        for position in 0..self.taps.len() {
            while self.taps[position].is_some() && !audience.is_full() {
                if !self.pump(position, audience) {
                    self.close(position, audience);
                }
            }
        }
    }

    /// Passes on one chunk, and returns whether there was any.
    pub fn pump(&mut self, position: usize, audience: &mut Audience) -> bool {
        let Some((tap, pending)) = &mut self.taps[position] else { return false };
        self.turn = position + 1;
        self.chunk.resize(CHUNK_BYTES, 0);
        match (&*tap.source).read(&mut self.chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // A terminal's master gives an error where a pipe gives its end.
            Ok(0) | Err(_) => self.close(position, audience),
            Ok(length) => {
                pending.extend(&self.chunk[..length]);
                let ready = self.courier.ready_length(pending);
                self.courier.deliver(tap, &pending[..ready], audience);
                pending.drain(..ready);
                return true;
            }
        }
        false
    }

    fn close(&mut self, position: usize, audience: &mut Audience) {
        if let Some((tap, pending)) = self.taps[position].take() {
            self.open -= 1;
            self.courier.deliver(&tap, &pending, audience);
        }
    }

    /// Closing a terminal's master hangs it up.
    pub fn close_all(&mut self) {
        self.taps.fill_with(|| None);
        self.open = 0;
    }
}

impl Courier<'_> {
    /// An unfinished line is held back only where it could be mixed with another task's, or needs a label.
    fn ready_length(&self, pending: &[u8]) -> usize {
        let tasks = &self.assignment.tasks;
        let by_line = tasks.label || (self.total_tasks > 1 && !tasks.unbuffered && tasks.terminal.is_none());
        let unfinished = || pending.iter().rev().take_while(|&&byte| byte != b'\n').count();
        pending.len() - by_line.then(unfinished).filter(|&length| length < LONGEST_LINE_BYTES).unwrap_or(0)
    }

    fn deliver(&mut self, tap: &Tap, text: &[u8], audience: &mut Audience) {
        match &tap.file {
            _ if text.is_empty() => {}
            None => audience.tell_all(&ToSrun::Output(tap.rank, tap.stream, text.into())),
            Some(file) => {
                if let Err(error) = self.write(file, tap.rank, text)
                    && !std::mem::replace(&mut self.has_complained, true)
                {
                    let complaint = format!("cannot write the output of task {}: {error}", tap.rank);
                    audience.tell_all(&ToSrun::Notice(complaint.into()));
                }
            }
        }
    }

    /// As the owner, so that quotas hold.
    fn write(&self, mut file: &File, rank: u32, text: &[u8]) -> io::Result<()> {
        let mut labelled = Vec::new();
        if self.assignment.tasks.label {
            label_lines(&mut labelled, text, rank, self.total_tasks);
        }
        self.assignment.owner.act(|| file.write_all(if labelled.is_empty() { text } else { &labelled }))
    }
}
