//! A command's connection to the controller: blocking, and with nothing to set up.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use muster_model::{RequestId, Text};

use crate::local::{Door, Entrance, Site};
use crate::request::{Envelope, Refusal, Reply, Request};
use crate::{PROTOCOL_VERSION, frame};

/// How long a command keeps trying to reach a controller that is restarting, unless MessageTimeout says.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(10);
/// How long a controller that has taken a request may stay silent. A disk can stall for that long.
const MOST_SILENCE: Duration = Duration::from_secs(120);

/// Where there are standbys, a controller on this host that is silent for this long is asked whether it lives.
const FIRST_DOUBT: Duration = Duration::from_millis(500);
const LONGEST_DOUBT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Nothing was sent.
    #[error("Unable to contact slurm controller (connect failure)")]
    Unreachable(#[source] io::Error),
    /// The request was sent, and may or may not have been carried out.
    #[error("Socket timed out on send/recv operation")]
    OutcomeUnknown(#[source] io::Error),
    #[error("Unexpected message received")]
    Unexpected,
}

impl Error {
    /// What to print below Slurm's own first line.
    pub fn detail(&self) -> Option<String> {
        match self {
            Self::Refused(refusal) => refusal.detail.as_deref().map(String::from),
            Self::Unreachable(cause) => Some(cause.to_string()),
            Self::OutcomeUnknown(cause) => {
                Some(format!("the request was sent, but whether it was carried out is unknown: {cause}"))
            }
            Self::Unexpected => None,
        }
    }
}

/// Sends one request and returns its one reply.
pub fn call(request: Request) -> Result<Reply, Error> {
    Client::new().call(request)
}

pub struct Client {
    site: Site,
    stream: Option<BufReader<UnixStream>>,
    /// The framed request under way, which is sent again, with the same id, on each new connection.
    request: Vec<u8>,
    entrance: Option<Entrance>,
    /// Where a controller has taken a request and then shown no sign of life.
    stalled: Vec<Entrance>,
}

impl Default for Client {
    fn default() -> Self {
        Self::new()
    }
}

impl Client {
    pub fn new() -> Self {
        Self::at(Site::from_environment())
    }

    pub fn at(site: Site) -> Self {
        Self { site, stream: None, request: Vec::new(), entrance: None, stalled: Vec::new() }
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// One exchange, which outlasts a restart of the controller.
    pub fn call(&mut self, request: Request) -> Result<Reply, Error> {
        self.prepare(request)?;
        self.next_reply(Some(MOST_SILENCE), |site| {
            let seconds = site.setting("MessageTimeout").and_then(|value| value.parse().ok());
            seconds.map_or(DEFAULT_PATIENCE, Duration::from_secs)
        })
    }

    /// One exchange that gives up soon, for `scontrol ping`.
    pub fn call_once(&mut self, request: Request) -> Result<Reply, Error> {
        self.prepare(request)?;
        // A change of leader is waited out.
        self.next_reply(Some(DEFAULT_PATIENCE), |site| {
            DEFAULT_PATIENCE * u32::from(site.controllers().len() > 1) / 2
        })
    }

    /// Starts a request whose replies may take any time, and returns the first. [`Self::next_followed`] gives the rest.
    pub fn follow(&mut self, request: Request) -> Result<Reply, Error> {
        self.prepare(request)?;
        self.next_reply(None, |_| Duration::MAX)
    }

    /// Waits for as long as it takes, through any outage. After one, the replies start over.
    pub fn next_followed(&mut self) -> Result<Reply, Error> {
        self.retrying(None, |_| Duration::MAX)
    }

    /// The connection, for a caller that polls it. Nothing is buffered unless [`Self::has_buffered`].
    pub fn socket(&self) -> Option<&UnixStream> {
        self.stream.as_ref().map(BufReader::get_ref)
    }

    pub fn has_buffered(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.buffer().is_empty())
    }

    fn prepare(&mut self, request: Request) -> Result<(), Error> {
        let id = RequestId(crate::random().map_err(Error::Unreachable)?);
        self.request = frame::framed(&Envelope { version: PROTOCOL_VERSION, id, request });
        if self.request.len() > frame::MOST_REQUEST_BYTES {
            let sizes =
                format!("it is {} bytes, and the limit is {}", self.request.len(), frame::MOST_REQUEST_BYTES);
            return Err(Refusal::because("The request is too large", sizes).into());
        }
        Ok(())
    }

    fn next_reply(
        &mut self,
        silence: Option<Duration>,
        patience: fn(&Site) -> Duration,
    ) -> Result<Reply, Error> {
        if self.stream.as_mut().is_some_and(|stream| stream.get_mut().write_all(&self.request).is_err()) {
            self.stream = None;
        }
        self.retrying(silence, patience)
    }

    fn retrying(
        &mut self,
        silence: Option<Duration>,
        patience: fn(&Site) -> Duration,
    ) -> Result<Reply, Error> {
        let mut sent = false;
        let mut give_up = None;
        let mut pause = Duration::from_millis(2);
        loop {
            let error = match self.exchange(silence) {
                Ok(Reply::Refused(refusal)) => return Err(refusal.into()),
                Ok(Reply::Notice(lines)) => {
                    show(&lines);
                    continue;
                }
                Ok(Reply::Unavailable(cause)) => io::Error::other(cause.to_string()),
                Ok(reply) => return Ok(reply),
                Err(error) => {
                    sent |= self.stream.is_some();
                    error
                }
            };
            self.stream = None;
            let (since, patience) = *give_up.get_or_insert_with(|| (Instant::now(), patience(&self.site)));
            if !sent && let Err(cause) = self.site.conf().metadata() {
                let path = self.site.conf().display();
                return Err(Error::Unreachable(io::Error::other(format!("{path}: {cause}; set SLURM_CONF"))));
            }
            if since.elapsed() >= patience || !is_passing(&error) {
                return Err(if sent { Error::OutcomeUnknown(error) } else { Error::Unreachable(error) });
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    /// The request has been sent if this leaves a stream.
    fn exchange(&mut self, silence: Option<Duration>) -> io::Result<Reply> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let (mut stream, entrance) = self.site.connect_past(&self.stalled)?;
                stream.write_all(&self.request)?;
                self.entrance = Some(entrance);
                self.stream.insert(BufReader::new(stream))
            }
        };
        if let Some(entrance) = self.entrance.filter(|entrance| entrance.door == Door::Controller)
            && has_stalled(&self.site, entrance, stream, silence)?
        {
            self.stalled.retain(|&earlier| earlier != entrance);
            self.stalled.push(entrance);
            return Err(io::Error::other("the controller on this host does not answer"));
        }
        stream.get_ref().set_read_timeout(silence)?;
        frame::read(stream, frame::MOST_BYTES)?.ok_or_else(|| io::Error::other("the controller hung up"))
    }
}

/// On standard error, after the command's name. A site's script may repeat what a user wrote.
fn show(lines: &[Text]) {
    let program = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let name = program.file_name().unwrap_or_default().display();
    for line in lines {
        let _ =
            writeln!(io::stderr(), "{name}: {}", line.replace(|c: char| c.is_control() && c != '\t', " "));
    }
}

/// Waits for a reply to begin, unless the controller turns out to be frozen while another could serve.
fn has_stalled(
    site: &Site,
    entrance: Entrance,
    stream: &mut BufReader<UnixStream>,
    silence: Option<Duration>,
) -> io::Result<bool> {
    let (began, mut doubt) = (Instant::now(), FIRST_DOUBT);
    while silence.is_none_or(|silence| began.elapsed() < silence) {
        stream.get_ref().set_read_timeout(Some(doubt))?;
        match stream.fill_buf() {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            other => return other.map(|_| false),
        }
        if doubt == FIRST_DOUBT && site.controllers().len() < 2 {
            return Ok(false);
        }
        if ping(site, entrance).is_err() {
            return Ok(true);
        }
        doubt = (doubt * 2).min(LONGEST_DOUBT);
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn ping(site: &Site, entrance: Entrance) -> io::Result<Option<Reply>> {
    let (mut stream, _) = site.knock([entrance])?;
    let id = RequestId(crate::random()?);
    stream.write_all(&frame::framed(&Envelope { version: PROTOCOL_VERSION, id, request: Request::Ping }))?;
    stream.set_read_timeout(Some(FIRST_DOUBT))?;
    frame::read(&mut stream, frame::MOST_BYTES)
}

/// Whether a new connection could fare better.
fn is_passing(error: &io::Error) -> bool {
    !matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}
