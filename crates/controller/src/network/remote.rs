//! The controller's port: admits holders of the cluster key, and serves each in the role that it names.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use muster_wire::link::{Hello, Role};
use muster_wire::pilot::Standing;
use muster_wire::tls::{self, PublicKey};
use muster_wire::{frame, relay};
use nix::sys::socket::{Shutdown, setsockopt, shutdown, sockopt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{Hub, command, node, pause_after, peers};

/// Until a peer has shown the key it is a stranger, and strangers get only so much time and room.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 1024;
const KEY_CHECK_EVERY: Duration = Duration::from_secs(1);

pub async fn accept(listener: TcpListener, hub: Arc<Hub>) {
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    while let Ok(turn) = handshakes.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let serving = admit(stream, turn, hub.clone());
                tokio::spawn(async move { serving.await.unwrap_or_else(|error| complain(peer, error)) });
            }
            Err(error) => pause_after(&error).await,
        }
    }
}

/// A peer that has found another leader meanwhile just leaves.
fn complain(peer: std::net::SocketAddr, error: io::Error) {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => tracing::debug!("{peer}: {error}"),
        _ => tracing::warn!("{peer}: {error}"),
    }
}

/// Takes up a change of the key files. Files that cannot be read leave the keys as they were.
pub async fn follow_keys(hub: Arc<Hub>) {
    loop {
        sleep(KEY_CHECK_EVERY).await;
        let keys = hub.keyring.clone();
        // The files may be on a server that hangs.
        if let Ok(Ok(new)) = tokio::task::spawn_blocking(move || keys.reread()).await
            && *hub.keys.borrow() != new
        {
            tracing::info!("the cluster keys have changed");
            hub.keys.send_replace(new);
        }
    }
}

async fn admit(stream: TcpStream, turn: OwnedSemaphorePermit, hub: Arc<Hub>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // A relayed command can be silent for days, and its host can vanish meanwhile.
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &120)?;
    let (socket, acceptor) = (stream.as_raw_fd(), TlsAcceptor::from(hub.keys.borrow().server()?));
    let stream = timeout(HANDSHAKE_PATIENCE, acceptor.accept(stream)).await?.map_err(tls::explain)?;
    drop(turn);
    let key = PublicKey::of_peer(stream.get_ref().1);
    tokio::select! {
        biased;
        result = serve(stream, &hub) => result,
        never = cut_when_withdrawn(socket, key, &hub) => match never {},
    }
}

/// Whoever serves the socket then finds it closed, and tidies up as usual.
async fn cut_when_withdrawn(socket: RawFd, key: PublicKey, hub: &Hub) -> Infallible {
    if hub.keys.subscribe().wait_for(|keys| !keys.accepts(&key)).await.is_ok() {
        let _ = shutdown(socket, Shutdown::Both);
    }
    std::future::pending().await
}

async fn serve(mut stream: TlsStream<TcpStream>, hub: &Hub) -> io::Result<()> {
    let hello = timeout(HANDSHAKE_PATIENCE, frame::receive(&mut stream, frame::MOST_BYTES)).await??;
    let Some(Hello { version, role, epoch }) = hello else { return Ok(()) };
    let is_current = epoch.is_none_or(|epoch| hub.standing() == Standing::Leads(epoch));
    match role {
        Role::Node(registration) if is_current => node::serve(stream, version, registration, hub).await,
        Role::Node(_) => {}
        Role::Relay(caller) if is_current => {
            command::serve(stream, caller.into(), command::Route::Relayed, hub).await
        }
        Role::Relay(_) => relay::turn_away(stream, &hub.excuse()).await?,
        Role::Watch(beat) => peers::keep_informed(stream, beat, hub).await,
        Role::Configuration => {
            peers::send(&mut stream, &frame::framed(&peers::configuration_files(&hub.config()))).await?
        }
    }
    Ok(())
}
