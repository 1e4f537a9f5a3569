//! Serves the connection of one node's daemon.

use std::io;
use std::time::Duration;

use muster_control::{Input, Ticket};
use muster_wire::frame;
use muster_wire::link::{Order, Registration};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;

use super::Hub;
use crate::outlets::{Outgoing, Sequel};

/// How long a node may leave its orders unread.
const WRITE_PATIENCE: Duration = Duration::from_secs(60);

pub async fn serve(
    stream: impl AsyncRead + AsyncWrite,
    version: u32,
    registration: Box<Registration>,
    hub: &Hub,
) {
    let (reader, writer) = tokio::io::split(stream);
    let mut outlet = hub.outlets.open();
    let (link, node) = (outlet.ticket, registration.node.clone());
    match muster_wire::version_mismatch("node", version) {
        Some(cause) => hub.outlets.order(link, &Order::Refused(cause.into())),
        None => hub.input(Input::Registered(link, registration)),
    }
    let result = tokio::select! {
        result = pass_reports(reader, link, hub) => result,
        result = pass_orders(writer, &mut outlet.receiver) => result,
    };
    hub.input(Input::Disconnected(link));
    result.unwrap_or_else(|error| {
        tracing::info!("the connection of node {node} is lost: {}", muster_wire::tls::explain(error))
    });
}

async fn pass_reports(mut reader: impl AsyncRead + Unpin, link: Ticket, hub: &Hub) -> io::Result<()> {
    loop {
        // Two heartbeats missed. The core waits out the rest of SlurmdTimeout before the node goes down.
        let silence = match hub.config().slurmd_timeout.0 {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()) * 3 / 4,
        };
        match timeout(silence, frame::receive(&mut reader, frame::MOST_BYTES)).await?? {
            Some(report) => hub.input(Input::Reported(link, report)),
            None => return Ok(()),
        }
    }
}

/// Orders that are waiting together leave in one write.
async fn pass_orders(
    mut writer: impl AsyncWrite + Unpin,
    orders: &mut UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    let mut goes_on = true;
    while goes_on && let Some(Outgoing::Frame(mut bytes, sequel)) = orders.recv().await {
        goes_on = sequel == Sequel::Always;
        while goes_on
            && bytes.len() < 1 << 16
            && let Ok(next) = orders.try_recv()
        {
            goes_on = matches!(next, Outgoing::Frame(_, Sequel::Always));
            if let Outgoing::Frame(more, _) = next {
                bytes.extend(more);
            }
        }
        timeout(WRITE_PATIENCE, writer.write_all(&bytes)).await??;
        timeout(WRITE_PATIENCE, writer.flush()).await??;
    }
    Ok(())
}
