//! Accepts connections, learns who is on each, and passes what they send to the core.

mod command;
mod node;
mod peers;
mod quota;
mod remote;

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, net};

use anyhow::Context;
use muster_config::Config;
use muster_control::{Input, Ticket};
use muster_model::{Seconds, Text};
use muster_wire::identity::Directory;
use muster_wire::local::{Door, Site};
use muster_wire::pilot::{Pilot, Route, Standing};
use muster_wire::request::{Refusal, Reply};
use muster_wire::tls::{Credentials, Keyring};
use muster_wire::{daemon, relay};
use nix::sys::socket::{Backlog, listen};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::quota::Quota;
use crate::driver::Message;
use crate::meters::Meters;
use crate::outlets::Outlets;
use crate::setup;

/// What every connection shares.
pub struct Hub {
    pub outlets: Outlets,
    pub meters: Meters,
    pub site: Site,
    inbox: mpsc::Sender<Message>,
    directory: Directory,
    pub quota: Quota,
    config: watch::Sender<Arc<Config>>,
    /// The controllers in slurm.conf, and this one's position among them.
    hosts: Vec<Text>,
    pub position: usize,
    pub pilot: Pilot,
    standing: watch::Sender<Standing>,
    keyring: Arc<Keyring>,
    keys: watch::Sender<Credentials>,
}

/// The listening sockets and the key, taken while the daemon may still be root.
pub struct Doors {
    local: std::os::unix::net::UnixListener,
    remote: net::TcpListener,
    keyring: Arc<Keyring>,
    position: usize,
}

impl Hub {
    /// It needs a runtime.
    pub fn new(
        inbox: mpsc::Sender<Message>,
        site: Site,
        config: &Arc<Config>,
        doors: &Doors,
    ) -> io::Result<Self> {
        let addresses = config.controllers.iter().map(|controller| controller.address.clone()).collect();
        let route = Route { keys: doors.keyring.clone(), addresses, port: config.controller_port };
        let quota = Quota::new(daemon::allow_many_files().unwrap_or(1024));
        Ok(Self {
            outlets: Outlets::default(),
            meters: Meters::new(crate::driver::now()),
            site,
            inbox,
            directory: Directory::default(),
            quota,
            config: watch::Sender::new(config.clone()),
            hosts: config.controllers.iter().map(|controller| controller.host.clone()).collect(),
            position: doors.position,
            pilot: Pilot::start(route, Seconds(1)),
            standing: watch::Sender::new(Standing::StandsBy(None)),
            keyring: doors.keyring.clone(),
            keys: watch::Sender::new(doors.keyring.credentials()?),
        })
    }

    /// The driver is gone only when the daemon is stopping.
    pub fn tell(&self, message: Message) {
        let _ = self.inbox.send(message);
    }

    pub fn input(&self, input: Input) {
        self.tell(Message::Input(Box::new(input)));
    }

    /// The configuration that was read last.
    fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// It blocks.
    pub fn read_setup(&self) -> anyhow::Result<muster_control::Setup> {
        setup::load(&self.site).inspect(|setup| drop(self.config.send_replace(setup.config.clone())))
    }

    /// Reads the configuration again, for the core.
    pub fn reload(&self, ticket: Option<Ticket>) {
        // Or a slow reading of an older file could follow, and undo, that of a newer one.
        static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        match self.read_setup() {
            Ok(setup) => {
                setup::log_findings(&setup.config);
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
        let position = own_position(config)?;
        let remote = bind(config, position)
            .with_context(|| format!("cannot listen on port {}", config.controller_port))?;
        // Every node dials at once after a restart.
        listen(&remote, Backlog::MAXALLOWABLE)?;
        let local = match config.has_standbys() {
            true => site.listen_beside_others(Door::Controller),
            false => site.listen(Door::Controller),
        };
        let local = local.context("another controller of this cluster runs on this host")?;
        let keyring = Arc::new(Keyring::beside(site.conf()));
        keyring.ensure().and_then(|()| keyring.reread())?;
        Ok(Self { local, remote, keyring, position })
    }
}

/// Which SlurmctldHost this is. One that is alone need not have the name.
fn own_position(config: &Config) -> anyhow::Result<usize> {
    let full = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
    let hosts = || config.controllers.iter().map(|controller| controller.host.as_str());
    let found = hosts()
        .position(|host| host == full)
        .or_else(|| hosts().position(|host| short(host) == short(&full)));
    found.or((!config.has_standbys()).then_some(0)).with_context(|| format!("no SlurmctldHost is {full}"))
}

fn bind(config: &Config, position: usize) -> io::Result<net::TcpListener> {
    let port = config.controller_port;
    if config.controller_binds_address {
        return net::TcpListener::bind((config.controllers[position].address.as_str(), port));
    }
    let everywhere: [net::IpAddr; 2] = [net::Ipv6Addr::UNSPECIFIED.into(), net::Ipv4Addr::UNSPECIFIED.into()];
    net::TcpListener::bind(&everywhere.map(|address| net::SocketAddr::new(address, port))[..])
}

/// Starts the tasks that serve until the runtime stops.
pub fn serve(doors: Doors, hub: Arc<Hub>) -> io::Result<()> {
    doors.local.set_nonblocking(true)?;
    doors.remote.set_nonblocking(true)?;
    tokio::spawn(accept_local(UnixListener::from_std(doors.local)?, hub.clone()));
    tokio::spawn(remote::accept(TcpListener::from_std(doors.remote)?, hub.clone()));
    tokio::spawn(remote::follow_keys(hub.clone()));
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

/// A standby passes its host's commands on to the leader.
async fn serve_local(stream: UnixStream, hub: Arc<Hub>) {
    let caller = match hub.directory.identify(&stream).await {
        Ok(caller) => caller,
        Err(error) => return tracing::warn!("cannot tell who has connected: {error}"),
    };
    let has_standbys = hub.hosts.len() > 1;
    if has_standbys && !matches!(hub.standing(), Standing::Leads(_)) {
        let Some(_seat) = hub.quota.seat(caller.uid) else { return };
        let passed = relay::pass(stream, &caller, &hub.pilot).await;
        passed.unwrap_or_else(|error| tracing::debug!("relaying for {}: {error}", caller.user));
    } else if !(has_standbys && relay::has_left(&stream)) {
        command::serve(stream, caller, command::Route::Direct, &hub).await
    }
}

/// Accepting fails when descriptors have run out, and trying again at once would only spin.
async fn pause_after(error: &io::Error) {
    tracing::warn!("cannot accept a connection: {error}");
    tokio::time::sleep(Duration::from_millis(100)).await;
}
