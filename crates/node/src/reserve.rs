//! Supervisors that have seen a step through and can take another, which spares a fork and an exit for each.
//!
//! Such a one sends the agent a new socket, back along the spawner's line, so no order for its last step can
//! reach its next. It serves only the same user again: tasks can change things of their supervisor's session,
//! such as its share of the CPU.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use muster_model::Uid;
use nix::sys::socket::MsgFlags;

use crate::parcel;
use crate::spool::Lock;

/// Whom a supervisor may serve, and under which of the daemon's configurations and logs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fitness {
    pub user: Uid,
    pub generation: u32,
}

/// The agent's side. Dropping a socket ends its supervisor.
#[derive(Default)]
pub struct Reserve(Vec<([u8; 8], UnixStream)>);

impl Fitness {
    fn bytes(self) -> [u8; 8] {
        (u64::from(self.user.0) << 32 | u64::from(self.generation)).to_ne_bytes()
    }

    /// The supervisor's side: waits to be called up, and is then as a new one. `None` if it is not wanted.
    pub fn await_call(self, line: &OwnedFd) -> io::Result<Option<(UnixStream, Lock)>> {
        let (ours, theirs) = UnixStream::pair()?;
        if parcel::send(line, &self.bytes(), Some(theirs.as_fd()), MsgFlags::MSG_DONTWAIT).is_err() {
            return Ok(None);
        }
        drop(theirs);
        let call = parcel::receive::<1>(&ours, MsgFlags::empty()).ok().flatten();
        Ok(call.and_then(|(_, lock)| Some((ours, lock?.into()))))
    }
}

impl Reserve {
    /// The one that came last, whose memory is the likeliest to be in a cache.
    pub fn call_up(&mut self, line: &OwnedFd, wanted: Fitness, lock: &Lock) -> Option<UnixStream> {
        self.admit(line);
        loop {
            let (_, socket) =
                self.0.remove(self.0.iter().rposition(|(fitness, _)| *fitness == wanted.bytes())?);
            if parcel::send(&socket, &[0], Some(lock.as_fd()), MsgFlags::MSG_DONTWAIT).is_ok() {
                return Some(socket);
            }
        }
    }

    pub fn dismiss(&mut self, line: &OwnedFd) {
        self.admit(line);
        self.0.clear();
    }

    fn admit(&mut self, line: &OwnedFd) {
        while let Ok(Some((fitness, Some(socket)))) = parcel::receive(line, MsgFlags::MSG_DONTWAIT) {
            self.0.push((fitness, socket.into()));
        }
    }
}
