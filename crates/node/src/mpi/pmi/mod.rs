//! PMI-1 and PMI-2, which MPICH and its descendants speak on a socket that each task inherits.

mod mapping;
mod server;
mod store;
mod syntax;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use muster_wire::mpi::Request;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::PollFlags;

use self::server::Server;
use super::world::World;

/// Above the numbers that shell scripts redirect.
const LOWEST_DESCRIPTOR: RawFd = 32;
const READ_BYTES: usize = 4096;

pub struct Pmi {
    server: Server,
    /// By local id. `None` once the conversation is over.
    sockets: Vec<Option<UnixStream>>,
}

impl Pmi {
    pub fn new(world: Rc<World>) -> Self {
        Self { server: Server::new(world), sockets: Vec::new() }
    }

    /// The next task's end. It stays open across `exec`, so drop it as soon as that task has started.
    #[expect(unsafe_code, reason = "fcntl returns a descriptor as a number")]
    pub fn connect(&mut self) -> io::Result<OwnedFd> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        self.sockets.push(Some(ours));
        let number = fcntl(theirs, FcntlArg::F_DUPFD(LOWEST_DESCRIPTOR))?;
        // SAFETY: the kernel has just made this descriptor for us, and nothing else knows it.
        Ok(unsafe { OwnedFd::from_raw_fd(number) })
    }

    /// A task that does not read its answers is not heard, so they cannot pile up.
    pub fn interests(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>, PollFlags)> {
        self.sockets.iter().zip(&self.server.clients).enumerate().filter_map(|(id, (socket, client))| {
            let events = if client.output.is_empty() { PollFlags::POLLIN } else { PollFlags::POLLOUT };
            Some((id, socket.as_ref()?.as_fd(), events))
        })
    }

    pub fn serve(&mut self, client: usize) -> Vec<Request> {
        if !self.converse(client).unwrap_or_else(|error| error.kind() == ErrorKind::WouldBlock) {
            self.sockets[client] = None;
        }
        std::mem::take(&mut self.server.requests)
    }

    pub fn release(&mut self, gathered: &[u8]) -> Vec<Request> {
        self.server.release(gathered);
        std::mem::take(&mut self.server.requests)
    }

    /// Returns whether the conversation goes on.
    fn converse(&mut self, client: usize) -> io::Result<bool> {
        let Some(socket) = &mut self.sockets[client] else { return Ok(false) };
        if self.server.clients[client].output.is_empty() {
            let mut bytes = [0; READ_BYTES];
            let length = socket.read(&mut bytes)?;
            if length == 0 || !self.server.receive(client, &bytes[..length]) {
                return Ok(false);
            }
        }
        let output = &mut self.server.clients[client].output;
        while !output.is_empty() {
            output.drain(..socket.write(output)?);
        }
        Ok(true)
    }
}
