//! Standard input from `srun`, copied to each task that takes it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::rc::Rc;

use muster_model::Bytes;
use muster_wire::tasks::ToSrun;
use nix::poll::PollFlags;

use super::audience::{Audience, Seat};
use super::running::{Source, Watches};

/// Each sender has one chunk out at a time, so the queue is as short as the audience.
#[derive(Default)]
pub struct Inputs {
    readers: Vec<Reader>,
    /// `None` is the end of the input.
    queue: VecDeque<(Seat, Option<Bytes>)>,
}

struct Reader {
    rank: u32,
    /// A pipe or a terminal's master. It does not block.
    sink: Rc<File>,
    /// How much of the first chunk it has taken.
    taken: usize,
}

impl Inputs {
    pub fn add(&mut self, rank: u32, sink: Rc<File>) {
        self.readers.push(Reader { rank, sink, taken: 0 });
    }

    /// A task that has exited holds nobody up, even if a child of it still has the pipe.
    pub fn remove(&mut self, rank: u32) {
        self.readers.retain(|reader| reader.rank != rank);
    }

    pub fn close_all(&mut self) {
        self.readers.clear();
    }

    pub fn push(&mut self, sender: Seat, chunk: Option<Bytes>) {
        let is_out_of_turn =
            |(seat, queued): &(Seat, Option<Bytes>)| *seat == sender && queued.is_some() == chunk.is_some();
        if !self.queue.iter().any(is_out_of_turn) {
            self.queue.push_back((sender, chunk));
        }
    }

    pub fn watch<'a>(&'a self, watches: &mut Watches<'a>) {
        let Some((_, Some(chunk))) = self.queue.front() else { return };
        for reader in self.readers.iter().filter(|reader| reader.taken < chunk.len()) {
            watches.add(reader.sink.as_fd(), PollFlags::POLLOUT, Source::Input);
        }
    }

    /// Writes as much as the tasks take now.
    pub fn advance(&mut self, audience: &mut Audience) {
        while let Some((sender, chunk)) = self.queue.front() {
            if let Some(chunk) = chunk {
                self.readers.retain_mut(|reader| reader.feed(chunk));
                if self.readers.iter().any(|reader| reader.taken < chunk.len()) {
                    return;
                }
                self.readers.iter_mut().for_each(|reader| reader.taken = 0);
                audience.tell(*sender, &ToSrun::InputTaken(!self.readers.is_empty()));
            } else {
                self.readers.clear();
            }
            self.queue.pop_front();
        }
    }
}

impl Reader {
    /// Whether it still reads.
    fn feed(&mut self, chunk: &[u8]) -> bool {
        while self.taken < chunk.len() {
            match (&*self.sink).write(&chunk[self.taken..]) {
                Ok(length) => self.taken += length,
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
        true
    }
}
