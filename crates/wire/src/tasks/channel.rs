//! Framed messages on a socket that never blocks, for the `poll` loops of `srun` and the supervisor.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use minicbor::{Decode, Encode};
use nix::poll::PollFlags;
use nix::sys::socket::{setsockopt, sockopt};
use rustls::{ClientConnection, Connection, ServerConnection};

use crate::frame;
use crate::tls::{Credentials, any_name};

/// One call reads no more than this, so that a busy peer cannot starve the others.
const MOST_READ_BYTES: usize = 256 << 10;
const LEAST_READ_BYTES: usize = 1 << 10;
const MOST_MESSAGE_BYTES: usize = 256 << 20;
const HEADER_BYTES: usize = 4;
/// With the kernel's nine probes, a host that has vanished is noticed in under three minutes.
const KEEPALIVE_IDLE_SECONDS: u32 = 60;
const KEEPALIVE_PROBE_SECONDS: u32 = 10;

pub struct Channel {
    socket: File,
    tls: Option<Box<Connection>>,
    inbound: Queue,
    outbound: Queue,
    /// A write has failed. What the peer had sent can still be read.
    is_broken: bool,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    taken: usize,
}

impl Channel {
    /// The caller has checked who is at the other end.
    pub fn local(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self::new(socket.into(), None))
    }

    /// The handshake goes on as the channel is used, and no message passes before it is done.
    pub fn accepted(socket: TcpStream, credentials: &Credentials) -> io::Result<Self> {
        tune(&socket)?;
        socket.set_nonblocking(true)?;
        let tls = ServerConnection::new(credentials.server()?).map_err(io::Error::other)?;
        Ok(Self::new(socket.into(), Some(tls.into())))
    }

    /// Waits until the peer has proved itself.
    pub fn dialled(mut socket: TcpStream, credentials: &Credentials, patience: Duration) -> io::Result<Self> {
        tune(&socket)?;
        socket.set_read_timeout(Some(patience))?;
        let mut tls = ClientConnection::new(credentials.client()?, any_name()).map_err(io::Error::other)?;
        while tls.is_handshaking() {
            tls.complete_io(&mut socket)?;
        }
        socket.set_nonblocking(true)?;
        Ok(Self::new(socket.into(), Some(tls.into())))
    }

    fn new(socket: OwnedFd, tls: Option<Connection>) -> Self {
        let (inbound, outbound) = Default::default();
        Self { socket: socket.into(), tls: tls.map(Box::new), inbound, outbound, is_broken: false }
    }

    pub fn is_remote(&self) -> bool {
        self.tls.is_some()
    }

    /// Queues a message for [`Self::flush`].
    pub fn send(&mut self, message: &impl Encode<()>) {
        frame::append(self.outbound.tail(), message);
    }

    /// Roughly how many bytes wait to be sent. Zero is exact.
    pub fn backlog(&self) -> usize {
        self.outbound.rest().len() + usize::from(self.tls.as_ref().is_some_and(|tls| tls.wants_write()))
    }

    /// What to poll for.
    pub fn interest(&self, reading: bool) -> PollFlags {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::POLLIN, reading);
        flags.set(PollFlags::POLLOUT, self.backlog() > 0 && !self.is_broken);
        flags
    }

    /// Sends as much as the socket takes now.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.backlog() > 0 {
            match self.write_some() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                other => other.inspect_err(|_| self.is_broken = true)?,
            }
        }
        Ok(())
    }

    fn write_some(&mut self) -> io::Result<()> {
        match &mut self.tls {
            None => self.outbound.taken += self.socket.write(self.outbound.rest())?,
            Some(tls) => {
                self.outbound.taken += tls.writer().write(self.outbound.rest())?;
                if tls.write_tls(&mut self.socket)? == 0 {
                    return Err(ErrorKind::WouldBlock.into());
                }
            }
        }
        Ok(())
    }

    /// The messages that have arrived whole, and whether the connection is still open.
    pub fn receive<T: for<'b> Decode<'b, ()>>(&mut self) -> (Vec<T>, bool) {
        let mut open = self.fill().unwrap_or_else(|error| error.kind() == ErrorKind::WouldBlock);
        let mut messages = Vec::new();
        while let Some(message) = self.next_message() {
            match message {
                Ok(message) => messages.push(message),
                Err(_) => {
                    open = false;
                    break;
                }
            }
        }
        (messages, open)
    }

    /// `Ok(false)` at the end of the stream.
    fn fill(&mut self) -> io::Result<bool> {
        let inbound = self.inbound.tail();
        inbound.reserve(LEAST_READ_BYTES);
        let Some(tls) = &mut self.tls else {
            let read = (&self.socket).take(MOST_READ_BYTES as u64).read_to_end(inbound)?;
            return Ok(read == MOST_READ_BYTES);
        };
        let enough = inbound.len() + MOST_READ_BYTES;
        while inbound.len() < enough {
            if tls.read_tls(&mut self.socket)? == 0 {
                return Ok(false);
            }
            let arrived = tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
            tls.reader().take(arrived as u64).read_to_end(inbound)?;
        }
        Ok(true)
    }

    fn next_message<T: for<'b> Decode<'b, ()>>(&mut self) -> Option<io::Result<T>> {
        let (&header, rest) = self.inbound.rest().split_first_chunk::<HEADER_BYTES>()?;
        let length = u32::from_be_bytes(header) as usize;
        if length > MOST_MESSAGE_BYTES {
            return Some(Err(ErrorKind::InvalidData.into()));
        }
        let message = frame::decode(rest.get(..length)?);
        self.inbound.taken += HEADER_BYTES + length;
        Some(message)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Queue {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    /// For appending. What was taken is dropped once that costs less than it did to queue it.
    fn tail(&mut self) -> &mut Vec<u8> {
        if self.taken >= self.rest().len() {
            self.bytes.drain(..self.taken);
            self.taken = 0;
        }
        &mut self.bytes
    }
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    setsockopt(socket, sockopt::KeepAlive, &true)?;
    setsockopt(socket, sockopt::TcpKeepIdle, &KEEPALIVE_IDLE_SECONDS)?;
    Ok(setsockopt(socket, sockopt::TcpKeepInterval, &KEEPALIVE_PROBE_SECONDS)?)
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use muster_model::Bytes;
    use nix::poll::{PollFd, PollTimeout, poll};

    use super::*;

    fn wait(channel: &Channel, reading: bool) {
        poll(&mut [PollFd::new(channel.as_fd(), channel.interest(reading))], PollTimeout::NONE).unwrap();
    }

    fn messages() -> Vec<Bytes> {
        [0, 1, 70_000, 3, 2_000_000, 5].map(|size| vec![size as u8; size].into()).into()
    }

    fn send_all(mut channel: Channel) {
        messages().iter().for_each(|message| channel.send(message));
        while channel.flush().is_ok() && channel.backlog() > 0 {
            wait(&channel, false);
        }
    }

    fn receive_all(mut channel: Channel) -> Vec<Bytes> {
        let mut all = Vec::new();
        loop {
            wait(&channel, true);
            let (some, open) = channel.receive();
            all.extend(some);
            if !open || channel.flush().is_err() {
                return all;
            }
        }
    }

    fn over_tcp(secret: &'static [u8]) -> Vec<Bytes> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        std::thread::spawn(move || {
            let credentials = Credentials::from_secret(secret).unwrap();
            Channel::dialled(socket, &credentials, Duration::from_secs(60)).map(send_all)
        });
        let credentials = Credentials::from_secret(b"right").unwrap();
        receive_all(Channel::accepted(listener.accept().unwrap().0, &credentials).unwrap())
    }

    #[test]
    fn messages_of_any_size_arrive_whole_and_in_order() {
        let (near, far) = UnixStream::pair().unwrap();
        std::thread::spawn(move || send_all(Channel::local(near).unwrap()));
        assert!(receive_all(Channel::local(far).unwrap()) == messages());
        assert!(over_tcp(b"right") == messages());
    }

    #[test]
    fn nothing_arrives_from_a_peer_with_another_secret() {
        assert!(over_tcp(b"wrong").is_empty());
    }
}
