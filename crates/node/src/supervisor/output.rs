//! The tasks' output, where it passes through the supervisor: to `srun`, or to a file with labels.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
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
    assignment: &'a Assignment<'a>,
    /// Each with the start of a line whose end has not come. A closed one leaves a gap, so positions last.
    taps: Vec<Option<(Tap, Vec<u8>)>>,
    open: usize,
    /// Where the next round starts, so that every task gets its turn when `srun` is slow.
    turn: usize,
    chunk: Vec<u8>,
    total_tasks: u32,
}

impl<'a> Outputs<'a> {
    pub fn new(assignment: &'a Assignment<'a>) -> Self {
        let total_tasks = assignment.brief.step.layout.tasks();
        Self { assignment, taps: Vec::new(), open: 0, turn: 0, chunk: Vec::new(), total_tasks }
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
        let delivered = match (&*tap.source).read(&mut self.chunk) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            // A terminal's master gives an error where a pipe gives its end.
            Ok(0) | Err(_) => false,
            Ok(length) => {
                pending.extend(&self.chunk[..length]);
                let ready = ready_length(pending, self.assignment, self.total_tasks);
                deliver(tap, &pending[..ready], self.assignment, self.total_tasks, audience)
                    .then(|| drop(pending.drain(..ready)))
                    .is_some()
            }
        };
        if !delivered {
            self.close(position, audience);
        }
        delivered
    }

    fn close(&mut self, position: usize, audience: &mut Audience) {
        if let Some((tap, pending)) = self.taps[position].take() {
            self.open -= 1;
            deliver(&tap, &pending, self.assignment, self.total_tasks, audience);
        }
    }

    /// Closing a terminal's master hangs it up.
    pub fn close_all(&mut self) {
        self.taps.fill_with(|| None);
        self.open = 0;
    }
}

/// An unfinished line is held back only where it could be mixed with another task's, or needs a label.
fn ready_length(pending: &[u8], assignment: &Assignment<'_>, total_tasks: u32) -> usize {
    let tasks = &assignment.tasks;
    let by_line = tasks.label || (total_tasks > 1 && !tasks.unbuffered && tasks.terminal.is_none());
    let unfinished = || pending.iter().rev().take_while(|&&byte| byte != b'\n').count();
    pending.len() - by_line.then(unfinished).filter(|&length| length < LONGEST_LINE_BYTES).unwrap_or(0)
}

/// Whether it went well. A file that fails is reported, and its task then finds the pipe closed.
fn deliver(
    tap: &Tap,
    text: &[u8],
    assignment: &Assignment<'_>,
    total_tasks: u32,
    audience: &mut Audience,
) -> bool {
    if text.is_empty() {
        return true;
    }
    let Some(file) = &tap.file else {
        audience.tell_all(&ToSrun::Output(tap.rank, tap.stream, text.into()));
        return true;
    };
    let mut labelled = Vec::new();
    if assignment.tasks.label {
        label_lines(&mut labelled, text, tap.rank, total_tasks);
    }
    // As the owner, so that quotas hold.
    let written =
        assignment.owner.act(|| (&**file).write_all(if labelled.is_empty() { text } else { &labelled }));
    let complain =
        |error| ToSrun::Notice(format!("cannot write the output of task {}: {error}", tap.rank).into());
    written.map_err(|error| audience.tell_all(&complain(error))).is_ok()
}
