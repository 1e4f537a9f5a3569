//! How the threads that may block tell the one that must not.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use muster_model::{Bytes, Fault};
use nix::sys::eventfd::{EfdFlags, EventFd};

pub enum Event {
    /// `None` is the end of the input.
    Input(Option<Bytes>),
    ReadFailed(io::Error),
    /// There is room for more output.
    Drained,
    WriteFailed(io::Error),
    /// The controller says that no process of the step is left.
    StepEnded(Option<Fault>),
}

/// It is readable while it has events.
pub struct Inbox {
    events: Receiver<Event>,
    pub post: Post,
}

#[derive(Clone)]
pub struct Post {
    events: Sender<Event>,
    bell: Arc<EventFd>,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let (sender, events) = channel();
        Ok(Self { events, post: Post { events: sender, bell } })
    }

    pub fn take(&self) -> Vec<Event> {
        // It fails only if it has not rung.
        let _ = self.post.bell.read();
        self.events.try_iter().collect()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.post.bell.as_fd()
    }
}

impl Post {
    /// An event that comes after the session is over is of use to nobody.
    pub fn send(&self, event: Event) {
        let _ = self.events.send(event).map(|()| self.bell.write(1));
    }
}
