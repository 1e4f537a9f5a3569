//! PMIx, which Open MPI speaks. Only libpmix knows its wire format.
//!
//! Loading that library takes many times as long as a whole step that does not need it. So the tasks are given
//! the address of a bare socket, and the server is started when the first of them calls.

mod abi;
mod host;
mod library;
pub mod server;

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use muster_wire::mpi::{Reply, Request};
use muster_wire::tasks::Channel;
use nix::poll::PollFlags;
use nix::sys::socket::{Backlog, listen};
use nix::unistd::Pid;

use super::world::World;

const SERVER_NAMESPACE: &str = "muster-server";
/// How long the server has to remove the tasks' shared memory once they are gone.
const LEAVING_PATIENCE: Duration = Duration::from_secs(3);

/// Each version of the client looks for the newest of these that it knows.
pub const ADDRESS_VARIABLES: [&str; 5] =
    ["PMIX_SERVER_URI2", "PMIX_SERVER_URI21", "PMIX_SERVER_URI3", "PMIX_SERVER_URI4", "PMIX_SERVER_URI41"];

/// The library's settings, for the server alone. The stores in shared memory are out, because clients would
/// have to be told their paths before the server exists.
pub const SERVER_VARIABLES: [(&str, &str); 3] =
    [("PMIX_MCA_gds", "hash"), ("PMIX_MCA_psec", "native"), ("PMIX_MCA_preg", "^compress")];

/// The supervisor's view of the server.
#[derive(Default)]
pub enum Pmix {
    #[default]
    Absent,
    Awaited(TcpListener),
    Running(Pid, Channel),
    Leaving(Pid, Instant),
}

impl Pmix {
    /// Also returns what tasks find it by.
    pub fn listen(world: &World) -> io::Result<(Self, String)> {
        let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listen(&door, Backlog::MAXCONN)?;
        let address = format!("{SERVER_NAMESPACE}.{};tcp4://{}", world.position, door.local_addr()?);
        Ok((Self::Awaited(door), address))
    }

    /// Unless that has been done. `spawn` gets the server's standard input and output.
    pub fn start(
        &mut self,
        world: &World,
        spawn: impl FnOnce([BorrowedFd<'_>; 2]) -> io::Result<Pid>,
    ) -> io::Result<()> {
        match std::mem::take(self) {
            Self::Awaited(door) => {
                let (ours, theirs) = UnixStream::pair()?;
                let mut channel = Channel::local(ours)?;
                channel.send(world);
                *self = Self::Running(spawn([theirs.as_fd(), door.as_fd()])?, channel);
            }
            other => *self = other,
        }
        Ok(())
    }

    pub fn interest(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        match self {
            Self::Awaited(door) => Some((door.as_fd(), PollFlags::POLLIN)),
            Self::Running(_, channel) => Some((channel.as_fd(), channel.interest(true))),
            Self::Absent | Self::Leaving(..) => None,
        }
    }

    pub fn serve(&mut self) -> Vec<Request> {
        let Self::Running(_, channel) = self else { return Vec::new() };
        // A server that is gone is found out by reading, which also brings its last words.
        let _ = channel.flush();
        let (requests, is_open) = channel.receive();
        if !is_open {
            *self = Self::Absent;
        }
        requests
    }

    /// Returns whether there is a server to hear it.
    pub fn tell(&mut self, reply: &Reply) -> bool {
        let Self::Running(_, channel) = self else { return false };
        channel.send(reply);
        true
    }

    /// Hanging up tells the server to clean up and go.
    pub fn dismiss(&mut self) {
        match *self {
            Self::Running(pid, _) => *self = Self::Leaving(pid, Instant::now() + LEAVING_PATIENCE),
            Self::Awaited(_) => *self = Self::Absent,
            Self::Absent | Self::Leaving(..) => {}
        }
    }

    /// The server's process, for as long as it should outlive the tasks.
    pub fn process(&self) -> Option<Pid> {
        match *self {
            Self::Running(pid, _) | Self::Leaving(pid, _) => Some(pid),
            Self::Absent | Self::Awaited(_) => None,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Self::Leaving(_, until) = *self { Some(until) } else { None }
    }
}
