//! Writing the tasks' output, on a thread, so that a reader who stalls never keeps a signal from being handled.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::inbox::{Event, Post};

/// With this much unwritten, no more is taken from the nodes.
const FULL_BYTES: usize = 1 << 20;

/// A position among the sink's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Output,
    Error,
    /// The command's own messages, which go to its standard error wherever the tasks' errors go.
    Own,
}

type Piece = (Target, Vec<u8>);

pub struct Sink {
    /// What this round has brought, with neighbours for one target joined into one write.
    gathered: Vec<Piece>,
    unwritten: Arc<AtomicUsize>,
    pieces: Sender<Piece>,
    /// It gets its thread with the first output.
    idle: Option<Writer>,
    thread: Option<JoinHandle<()>>,
}

struct Writer {
    files: [File; 3],
    pieces: Receiver<Piece>,
    unwritten: Arc<AtomicUsize>,
    post: Post,
}

impl Sink {
    pub fn new(output: File, error: File, post: Post) -> io::Result<Self> {
        let files = [output, error, duplicate(io::stderr())?];
        let ((sender, pieces), unwritten) = (channel(), Arc::new(AtomicUsize::new(0)));
        let idle = Some(Writer { files, pieces, unwritten: unwritten.clone(), post });
        Ok(Self { gathered: Vec::new(), unwritten, pieces: sender, idle, thread: None })
    }

    /// Where to append text for `target`.
    pub fn buffer(&mut self, target: Target) -> &mut Vec<u8> {
        if self.gathered.last().is_none_or(|(last, _)| *last != target) {
            self.gathered.push((target, Vec::new()));
        }
        let last = self.gathered.len() - 1;
        &mut self.gathered[last].1
    }

    pub fn is_full(&self) -> bool {
        self.unwritten.load(Ordering::SeqCst)
            + self.gathered.iter().map(|(_, text)| text.len()).sum::<usize>()
            >= FULL_BYTES
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if let Some(writer) = self.idle.take_if(|_| !self.gathered.is_empty()) {
            self.thread = Some(std::thread::Builder::new().spawn(|| writer.run())?);
        }
        for piece in self.gathered.drain(..) {
            self.unwritten.fetch_add(piece.1.len(), Ordering::SeqCst);
            self.pieces
                .send(piece)
                .map_err(|_| io::Error::other("the thread that writes output has died"))?;
        }
        Ok(())
    }

    /// Waits until everything is written, or has failed.
    pub fn close(mut self) -> io::Result<()> {
        self.flush()?;
        drop(self.pieces);
        self.thread.map_or(Ok(()), JoinHandle::join).map_err(|_| io::Error::other("output was lost"))
    }
}

impl Writer {
    /// A failure is told once, and later output is still tried: a full disk may be freed.
    fn run(mut self) {
        let mut has_failed = [false, false, true];
        for (target, text) in self.pieces {
            if let Err(error) = write(&mut self.files[target as usize], &text)
                && !std::mem::replace(&mut has_failed[target as usize], true)
            {
                self.post.send(Event::WriteFailed(error));
            }
            let before = self.unwritten.fetch_sub(text.len(), Ordering::SeqCst);
            if before >= FULL_BYTES && before - text.len() < FULL_BYTES {
                self.post.send(Event::Drained);
            }
        }
    }
}

pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// Another program may have made a shared pipe or terminal non-blocking.
fn write(file: &mut File, mut text: &[u8]) -> io::Result<()> {
    while !text.is_empty() {
        match file.write(text) {
            Ok(length) => text = &text[length..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
