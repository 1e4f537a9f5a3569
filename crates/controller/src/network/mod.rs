//! Accepts connections, learns who is on each, and passes what they send to the core.

mod command;
mod node;
mod quota;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, net};

use anyhow::Context;
use muster_config::Config;
use muster_control::{Input, Ticket};
use muster_wire::identity::Directory;
use muster_wire::link::{Hello, Role};
use muster_wire::local::{Door, Site};
use muster_wire::request::{Refusal, Reply};
use muster_wire::tls::{self, Credentials};
use muster_wire::{daemon, frame};
use nix::sys::socket::{Backlog, listen, setsockopt, sockopt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;

use self::quota::Quota;
use crate::driver::Message;
use crate::meters::Meters;
use crate::outlets::Outlets;
use crate::setup;

/// Until a peer has shown the key it is a stranger, and strangers get only so much time and room.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 1024;

/// What every connection shares.
pub struct Hub {
    pub outlets: Outlets,
    pub meters: Meters,
    pub site: Site,
    inbox: mpsc::Sender<Message>,
    directory: Directory,
    pub quota: Quota,
    slurmd_timeout: AtomicU32,
}

/// The listening sockets and the key, taken while the daemon may still be root.
pub struct Doors {
    local: std::os::unix::net::UnixListener,
    remote: net::TcpListener,
    tls: TlsAcceptor,
}

impl Hub {
    pub fn new(inbox: mpsc::Sender<Message>, site: Site, config: &Config) -> Self {
        let quota = Quota::new(daemon::allow_many_files().unwrap_or(1024));
        let slurmd_timeout = config.slurmd_timeout.0.into();
        Self {
            outlets: Outlets::default(),
            meters: Meters::new(crate::driver::now()),
            site,
            inbox,
            directory: Directory::default(),
            quota,
            slurmd_timeout,
        }
    }

    /// The driver is gone only when the daemon is stopping.
    pub fn tell(&self, message: Message) {
        let _ = self.inbox.send(message);
    }

    pub fn input(&self, input: Input) {
        self.tell(Message::Input(Box::new(input)));
    }

    /// Reads the configuration again. It blocks.
    pub fn reload(&self, ticket: Option<Ticket>) {
        // Or a slow reading of an older file could follow, and undo, that of a newer one.
        static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        match setup::load(&self.site) {
            Ok(setup) => {
                setup::log_findings(&setup.config);
                self.slurmd_timeout.store(setup.config.slurmd_timeout.0, Ordering::Relaxed);
                self.input(Input::Reloaded(ticket, setup));
            }
            Err(error) => {
                tracing::error!("the configuration stays as it was: {error:#}");
                let refusal = Refusal::because("The configuration stays as it was", format!("{error:#}"));
                ticket
                    .into_iter()
                    .for_each(|ticket| self.outlets.reply(ticket, &Reply::Refused(refusal.clone())));
            }
        }
    }
}

impl Doors {
    pub fn open(site: &Site, config: &Config) -> anyhow::Result<Self> {
        let remote =
            bind(config).with_context(|| format!("cannot listen on port {}", config.controller_port))?;
        // Every node dials at once after a restart.
        listen(&remote, Backlog::MAXALLOWABLE)?;
        let local =
            site.listen(Door::Controller).context("another controller of this cluster runs on this host")?;
        tls::ensure_cluster_key(site.conf())?;
        Ok(Self { local, remote, tls: Credentials::of_cluster(site.conf())?.server()?.into() })
    }
}

fn bind(config: &Config) -> io::Result<net::TcpListener> {
    let port = config.controller_port;
    match config.controllers.first().filter(|_| config.controller_binds_address) {
        Some(controller) => net::TcpListener::bind((controller.address.as_str(), port)),
        None => {
            let everywhere: [net::IpAddr; 2] =
                [net::Ipv6Addr::UNSPECIFIED.into(), net::Ipv4Addr::UNSPECIFIED.into()];
            net::TcpListener::bind(&everywhere.map(|address| net::SocketAddr::new(address, port))[..])
        }
    }
}

/// Starts the tasks that serve until the runtime stops.
pub fn serve(doors: Doors, hub: Arc<Hub>) -> io::Result<()> {
    doors.local.set_nonblocking(true)?;
    doors.remote.set_nonblocking(true)?;
    tokio::spawn(accept_local(UnixListener::from_std(doors.local)?, hub.clone()));
    tokio::spawn(accept_remote(TcpListener::from_std(doors.remote)?, doors.tls, hub.clone()));
    on_signal(SignalKind::terminate(), &hub, |hub| hub.tell(Message::Stop))?;
    on_signal(SignalKind::interrupt(), &hub, |hub| hub.tell(Message::Stop))?;
    on_signal(SignalKind::hangup(), &hub, |hub| hub.reload(None))?;
    on_signal(SignalKind::user_defined2(), &hub, |_| {
        daemon::reopen_log().unwrap_or_else(|error| tracing::error!("{error}"))
    })
}

fn on_signal(kind: SignalKind, hub: &Arc<Hub>, act: fn(&Hub)) -> io::Result<()> {
    let (mut signals, hub) = (signal(kind)?, hub.clone());
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            let hub = hub.clone();
            let _ = tokio::task::spawn_blocking(move || act(&hub)).await;
        }
    });
    Ok(())
}

async fn accept_local(listener: UnixListener, hub: Arc<Hub>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve_local(stream, hub.clone()))),
            Err(error) => pause_after(&error).await,
        }
    }
}

async fn serve_local(stream: UnixStream, hub: Arc<Hub>) {
    match hub.directory.identify(&stream).await {
        Ok(caller) => command::serve(stream, caller, command::Route::Direct, &hub).await,
        Err(error) => tracing::warn!("cannot tell who has connected: {error}"),
    }
}

async fn accept_remote(listener: TcpListener, tls: TlsAcceptor, hub: Arc<Hub>) {
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    while let Ok(turn) = handshakes.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let serving = serve_remote(stream, tls.clone(), turn, hub.clone());
                tokio::spawn(async move {
                    serving.await.unwrap_or_else(|error| tracing::warn!("{peer}: {error}"))
                });
            }
            Err(error) => pause_after(&error).await,
        }
    }
}

async fn serve_remote(
    stream: TcpStream,
    tls: TlsAcceptor,
    turn: OwnedSemaphorePermit,
    hub: Arc<Hub>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // A relayed command can be silent for days, and its host can vanish meanwhile.
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &120)?;
    let mut stream =
        tokio::time::timeout(HANDSHAKE_PATIENCE, tls.accept(stream)).await?.map_err(tls::explain)?;
    drop(turn);
    let hello =
        tokio::time::timeout(HANDSHAKE_PATIENCE, frame::receive(&mut stream, frame::MOST_BYTES)).await??;
    match hello {
        Some(Hello { version, role: Role::Node(registration) }) => {
            node::serve(stream, version, registration, &hub).await
        }
        Some(Hello { role: Role::Relay(caller), .. }) => {
            command::serve(stream, caller.into(), command::Route::Relayed, &hub).await
        }
        None => {}
    }
    Ok(())
}

/// Accepting fails when descriptors have run out, and trying again at once would only spin.
async fn pause_after(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_millis(100)).await;
}
