//! The commands that attend a step: its `srun`, and any `sattach`.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use muster_model::Uid;
use muster_wire::identity::peer_of;
use muster_wire::tasks::{Callback, Channel, Greeting, ToSrun, ToSupervisor};
use muster_wire::tls::Credentials;
use nix::poll::{PollFd, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};

use super::assignment::Assignment;
use super::running::{Source, Watches};

/// With this much on its way to `srun`, no more is read from the tasks.
const FULL_BYTES: usize = 256 << 10;
/// An `sattach` that is this far behind is dropped: it must not slow the step.
const MOST_ONLOOKER_BYTES: usize = 16 << 20;
const MOST_LISTENERS: usize = 32;
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// `srun` may have thousands of nodes to greet.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(60);
const ONLOOKER_PATIENCE: Duration = Duration::from_secs(2);

/// Names a listener for as long as the supervisor lives.
pub type Seat = u32;
pub const SRUN: Seat = 0;

#[derive(Default)]
pub struct Audience {
    listeners: Vec<(Seat, Channel)>,
    onlookers: u32,
}

impl Audience {
    pub fn call_srun(&mut self, callback: &Callback, assignment: &Assignment<'_>) -> io::Result<()> {
        self.seat(SRUN, reach(callback, assignment, HANDSHAKE_PATIENCE)?, assignment);
        Ok(())
    }

    pub fn call_onlooker(&mut self, callback: &Callback, assignment: &Assignment<'_>) -> io::Result<Seat> {
        if self.listeners.len() >= MOST_LISTENERS {
            return Err(io::Error::other(format!("it has {MOST_LISTENERS} readers already")));
        }
        self.onlookers += 1;
        self.seat(SRUN + self.onlookers, reach(callback, assignment, ONLOOKER_PATIENCE)?, assignment);
        Ok(SRUN + self.onlookers)
    }

    fn seat(&mut self, seat: Seat, mut channel: Channel, assignment: &Assignment<'_>) {
        let config = &assignment.host.config;
        channel.send(&ToSrun::Hello(Greeting {
            node: assignment.position as u32,
            kill_wait: config.kill_wait,
            wait_time: config.wait_time,
            kill_on_bad_exit: config.launch.kill_on_bad_exit,
        }));
        self.listeners.push((seat, channel));
    }

    pub fn watch<'a>(&'a self, watches: &mut Watches<'a>) {
        for (seat, channel) in &self.listeners {
            watches.add(channel.as_fd(), channel.interest(true), Source::Listener(*seat));
        }
    }

    pub fn has_srun(&self) -> bool {
        self.listeners.iter().any(|&(seat, _)| seat == SRUN)
    }

    /// How much `srun` has yet to be sent.
    pub fn backlog(&self) -> usize {
        self.listeners.iter().find(|&&(seat, _)| seat == SRUN).map_or(0, |(_, channel)| channel.backlog())
    }

    pub fn is_full(&self) -> bool {
        self.backlog() >= FULL_BYTES
    }

    pub fn tell_all(&mut self, message: &ToSrun) {
        self.listeners.iter_mut().for_each(|(_, channel)| channel.send(message));
    }

    pub fn tell(&mut self, whom: Seat, message: &ToSrun) {
        self.listeners
            .iter_mut()
            .filter(|(seat, _)| *seat == whom)
            .for_each(|(_, channel)| channel.send(message));
    }

    pub fn hear(&mut self, whom: Seat) -> Vec<ToSupervisor> {
        let Some(position) = self.listeners.iter().position(|&(seat, _)| seat == whom) else {
            return Vec::new();
        };
        let (messages, open) = self.listeners[position].1.receive();
        if !open {
            self.listeners.remove(position);
        }
        messages
    }

    pub fn flush(&mut self) {
        self.listeners.retain_mut(|(seat, channel)| {
            channel.flush().is_ok() && (*seat == SRUN || channel.backlog() < MOST_ONLOOKER_BYTES)
        });
    }

    /// Stays until the last words are safe. A TCP socket that is closed first can take unread data with it.
    pub fn take_leave(mut self) {
        let onlookers_leave = Instant::now() + ONLOOKER_PATIENCE;
        loop {
            self.flush();
            self.listeners.retain(|(seat, channel)| {
                (channel.is_remote() || channel.backlog() > 0)
                    && (*seat == SRUN || Instant::now() < onlookers_leave)
            });
            let Some((seat, channel)) = self.listeners.last() else { return };
            let patience = PollTimeout::try_from(ONLOOKER_PATIENCE).ok().filter(|_| *seat != SRUN);
            if poll(&mut [PollFd::new(channel.as_fd(), channel.interest(true))], patience).is_err() {
                return;
            }
            self.hear(*seat);
        }
    }
}

fn reach(callback: &Callback, assignment: &Assignment<'_>, patience: Duration) -> io::Result<Channel> {
    let nearby = connect_nearby(&callback.socket);
    let is_owners = |(uid, _)| uid == assignment.job().owner.uid || uid == Uid::ROOT;
    match (nearby, callback.port) {
        (Ok(socket), _) if peer_of(&socket).is_ok_and(is_owners) => Channel::local(socket),
        (_, Some(port)) => {
            let credentials = Credentials::from_secret(&callback.secret)?;
            let connected = assignment.owner.act(|| connect(&callback.host, port, assignment.controller));
            let channel = connected.and_then(|socket| Channel::dialled(socket, &credentials, patience));
            channel.map_err(|cause| io::Error::other(format!("{} port {port}: {cause}", callback.host)))
        }
        (_, None) => Err(io::Error::other("it is not listening")),
    }
}

/// It fails where a listener that takes no calls would keep it waiting.
fn connect_nearby(name: &str) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let end = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    socket::connect(end.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    Ok(end.into())
}

fn connect(host: &str, port: u16, controller: IpAddr) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the name has no address"));
    for address in (host, port).to_socket_addrs()? {
        let address = if address.ip().is_loopback() { SocketAddr::new(controller, port) } else { address };
        result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_PATIENCE));
    }
    result
}
