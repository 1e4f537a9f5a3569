//! Finds the leading controller.
//!
//! Where there are several, a daemon keeps a quiet connection to each, on which that controller says whether it
//! leads. So a new leader is known at once, even if the old one is frozen or cut off and never hangs up.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use muster_model::{Seconds, Text};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::link::{Hello, Role};
use crate::tls::{self, Keyring};
use crate::{PROTOCOL_VERSION, frame};

pub type Connection = tokio_rustls::client::TlsStream<TcpStream>;

const DIAL_PATIENCE: Duration = Duration::from_secs(5);
const LEADER_PATIENCE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const BEATS_OF_PATIENCE: u32 = 3;

/// Counts the times that a controller has taken the lead. The store gives out each number once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct Epoch(pub u64);

/// What a controller says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Standing {
    #[n(0)]
    Leads(#[n(0)] Epoch),
    /// With what keeps it from the store, if that is anything but another controller.
    #[n(1)]
    StandsBy(#[n(0)] Option<Text>),
    /// It has stepped down for the controller at this position, and the others are to hold back.
    #[n(2)]
    Yields(#[n(0)] u32),
}

/// For each controller in slurm.conf, or why it is not heard.
pub type Standings = Vec<Result<Standing, Text>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub position: usize,
    /// `None` for a controller that has no rival.
    pub epoch: Option<Epoch>,
}

pub struct Pilot {
    route: Arc<Route>,
    standings: watch::Receiver<Standings>,
    _watchers: JoinSet<()>,
}

/// Where the controllers are, and how to be let in.
pub struct Route {
    pub keys: Arc<Keyring>,
    pub addresses: Vec<Text>,
    pub port: u16,
}

impl Pilot {
    /// It needs a runtime. Each controller is to repeat its standing every `beat`.
    pub fn start(route: Route, beat: Seconds) -> Self {
        let (route, mut watchers) = (Arc::new(route), JoinSet::new());
        let (sender, standings) = watch::channel(vec![Err("not reached yet".into()); route.addresses.len()]);
        for position in (0..route.addresses.len()).filter(|_| route.addresses.len() > 1) {
            watchers.spawn(keep_watch(route.clone(), position, beat, sender.clone()));
        }
        Self { route, standings, _watchers: watchers }
    }

    pub fn standings(&self) -> Standings {
        self.standings.borrow().clone()
    }

    /// The controller that claims the latest epoch.
    pub fn leader(&self) -> Option<Leader> {
        let is_lone = self.route.addresses.len() == 1;
        if is_lone { Some(Leader { position: 0, epoch: None }) } else { leader_of(&self.standings.borrow()) }
    }

    pub async fn dial(&self) -> io::Result<(Connection, Leader)> {
        if self.leader().is_none() {
            let mut standings = self.standings.clone();
            let _ = timeout(LEADER_PATIENCE, standings.wait_for(|all| leader_of(all).is_some())).await;
        }
        let leader = self.leader().ok_or_else(|| self.leaderless())?;
        Ok((self.unless_replaced(leader, self.route.dial(leader.position)).await?, leader))
    }

    /// Gives `work` up as soon as a later leader appears.
    pub async fn unless_replaced<T>(
        &self,
        leader: Leader,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        tokio::select! {
            biased;
            () = self.later_than(leader.epoch) => Err(io::Error::other("another controller has taken the lead")),
            result = work => result,
        }
    }

    /// Returns when some controller leads in an epoch after this one.
    pub async fn later_than(&self, epoch: Option<Epoch>) {
        let is_later = |all: &Standings| leader_of(all).is_some_and(|leader| leader.epoch > epoch);
        if self.standings.clone().wait_for(is_later).await.is_err() {
            std::future::pending().await
        }
    }

    fn leaderless(&self) -> io::Error {
        let describe = |(address, standing): (&Text, Result<Standing, Text>)| match standing {
            Ok(Standing::StandsBy(Some(trouble))) => format!("{address}: {trouble}"),
            Ok(_) => format!("{address} stands by"),
            Err(cause) => cause.to_string(),
        };
        let causes: Vec<String> = self.route.addresses.iter().zip(self.standings()).map(describe).collect();
        io::Error::other(format!("no controller leads: {}", causes.join("; ")))
    }
}

impl Leader {
    /// The first frame of a connection that only this leader is to serve.
    pub fn hello(self, role: Role) -> Hello {
        Hello { version: PROTOCOL_VERSION, role, epoch: self.epoch }
    }
}

impl Route {
    pub async fn dial(&self, position: usize) -> io::Result<Connection> {
        let (address, tls) = (self.addresses[position].as_str(), self.keys.credentials()?.client()?);
        let connect = async {
            let socket = TcpStream::connect((address, self.port)).await?;
            socket.set_nodelay(true)?;
            TlsConnector::from(tls).connect(tls::any_name(), socket).await.map_err(tls::explain)
        };
        let connected = timeout(DIAL_PATIENCE, connect).await.unwrap_or_else(|late| Err(late.into()));
        connected.map_err(|cause| io::Error::other(format!("{address} port {}: {cause}", self.port)))
    }

    /// For the roles that any controller serves, whether it leads or not.
    pub async fn greet(&self, position: usize, role: Role) -> io::Result<Connection> {
        let mut connection = self.dial(position).await?;
        connection.write_all(&frame::framed(&Leader { position, epoch: None }.hello(role))).await?;
        connection.flush().await.map(|()| connection)
    }
}

fn leader_of(standings: &Standings) -> Option<Leader> {
    let claim = |(position, standing): (usize, &Result<Standing, Text>)| match standing {
        Ok(Standing::Leads(epoch)) => Some(Leader { position, epoch: Some(*epoch) }),
        _ => None,
    };
    standings.iter().enumerate().filter_map(claim).max_by_key(|leader| leader.epoch)
}

async fn keep_watch(route: Arc<Route>, position: usize, beat: Seconds, all: watch::Sender<Standings>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let note = |new: Result<Standing, Text>| {
            all.send_if_modified(|all| std::mem::replace(&mut all[position], new.clone()) != new);
        };
        let Err(cause) = listen(&route, position, beat, |standing| note(Ok(standing))).await;
        let was_heard = all.borrow()[position].is_ok();
        note(Err(cause.to_string().into()));
        pause = if was_heard { FIRST_PAUSE } else { pause.mul_f64(1.5).min(LONGEST_PAUSE) };
        sleep(jittered(pause)).await;
    }
}

async fn listen(
    route: &Route,
    position: usize,
    beat: Seconds,
    note: impl Fn(Standing),
) -> io::Result<Infallible> {
    let mut connection = route.greet(position, Role::Watch(beat)).await?;
    let patience = Duration::from_secs(beat.0.into()) * BEATS_OF_PATIENCE;
    let about =
        |cause: &dyn std::fmt::Display| io::Error::other(format!("{}: {cause}", route.addresses[position]));
    loop {
        let next = timeout(patience, frame::receive(&mut connection, frame::MOST_REQUEST_BYTES)).await;
        let next = next.map_err(|_| about(&"it is silent"))?.map_err(|cause| about(&tls::explain(cause)))?;
        note(next.ok_or_else(|| about(&"it hung up"))?);
    }
}

/// Keeps a cluster's hosts from all calling a restarted controller at once.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}
