//! Serves one command's connection, a request at a time.

use std::io;
use std::time::{Duration, Instant};

use muster_control::{Call, Input};
use muster_model::{Identity, Shared};
use muster_wire::frame;
use muster_wire::request::{Envelope, Refusal, Reply, Request};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::Hub;
use crate::meters;
use crate::outlets::{Outgoing, Sequel};

/// For a request to arrive or a reply to be read. A command that comes back later simply connects again.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Direct,
    Relayed,
}

struct Connection<'a, S> {
    stream: BufReader<S>,
    caller: Shared<Identity>,
    route: Route,
    hub: &'a Hub,
}

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    caller: Shared<Identity>,
    route: Route,
    hub: &Hub,
) {
    let seat = hub.quota.seat(caller.uid);
    let mut connection = Connection { stream: BufReader::new(stream), caller, route, hub };
    let served = match seat {
        Some(_) => connection.serve().await,
        None => {
            let detail = format!("you have {} commands connected, which is the limit", hub.quota.most_each);
            connection.refuse(Refusal::because("Resource temporarily unavailable", detail)).await
        }
    };
    served.unwrap_or_else(|error| tracing::debug!("a command of {}: {error}", connection.caller.user));
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<'_, S> {
    async fn serve(&mut self) -> io::Result<()> {
        loop {
            match timeout(PATIENCE, frame::receive(&mut self.stream, frame::MOST_REQUEST_BYTES)).await? {
                Ok(Some(envelope)) => self.exchange(envelope).await?,
                Ok(None) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    let detail = format!("{error}; this controller is Muster {}", env!("CARGO_PKG_VERSION"));
                    return self.refuse(Refusal::because("Invalid request", detail)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn exchange(&mut self, envelope: Envelope) -> io::Result<()> {
        let mut outlet = self.hub.outlets.open();
        let ticket = outlet.ticket;
        let (is_attending, is_change) =
            (matches!(envelope.request, Request::Attend(_)), envelope.request.is_change());
        let mut timed =
            Some((meters::kind(&envelope.request), Instant::now())).filter(|it| it.0 != meters::WAIT);
        self.hub.input(Input::Call(Call { ticket, caller: self.caller.clone(), envelope }));
        let mut is_unanswered = is_change;
        let (on_purpose, result) = loop {
            let outgoing = tokio::select! {
                biased;
                outgoing = outlet.receiver.recv() => outgoing,
                more = self.stream.fill_buf() => break match more.map(<[u8]>::is_empty) {
                    Ok(has_left) => (has_left, Ok(())),
                    Err(error) => (self.route == Route::Direct, Err(error)),
                },
            };
            if let Some((kind, arrived)) = timed.take() {
                self.hub.meters.note_request(kind, &self.caller, arrived);
            }
            is_unanswered = false;
            match outgoing {
                Some(Outgoing::Frame(bytes, sequel)) => match self.write(&bytes).await {
                    Ok(()) if sequel == Sequel::Always || (sequel == Sequel::IfAttending && is_attending) => {
                    }
                    Ok(()) => return Ok(()),
                    Err(error) => break (self.route == Route::Direct, Err(error)),
                },
                Some(Outgoing::Abort(refusal)) if is_change => {
                    return self.refuse(Refusal::clone(&refusal)).await;
                }
                Some(Outgoing::Abort(_) | Outgoing::Close) | None => {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
        };
        self.hub.input(Input::HungUp { ticket, on_purpose });
        if is_unanswered {
            // It keeps its seat, or commands that send and hang up could pile work on a stalled disk without end.
            let _ = timeout(PATIENCE, outlet.receiver.recv()).await;
        }
        result
    }

    async fn refuse(&mut self, refusal: Refusal) -> io::Result<()> {
        self.write(&frame::framed(&Reply::Refused(refusal))).await
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        timeout(PATIENCE, self.stream.write_all(bytes)).await??;
        timeout(PATIENCE, self.stream.flush()).await?
    }
}
