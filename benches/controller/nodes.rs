//! Stand-ins for `slurmd`, each on a TLS connection of its own. Their steps end as soon as they are launched.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use muster_model::{NodeFacts, NodeLoad, StepReport};
use muster_wire::link::{Hello, Order, Registration, Report, Role};
use muster_wire::tls::{Keyring, any_name};
use muster_wire::{PROTOCOL_VERSION, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, interval_at, sleep};
use tokio_rustls::TlsConnector;

use crate::daemon::Daemon;

/// As the real daemon's, under the default SlurmdTimeout.
const BEAT: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Nodes {
    tally: Arc<Tally>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct Tally {
    registrations: AtomicU32,
    forgotten: AtomicU32,
}

#[derive(Clone)]
struct Node {
    number: u32,
    port: u16,
    tls: TlsConnector,
    tally: Arc<Tally>,
}

impl Nodes {
    /// Returns when all have registered.
    pub fn connect(daemon: &Daemon) -> io::Result<Self> {
        let tls = TlsConnector::from(Keyring::beside(daemon.site().conf()).credentials()?.client()?);
        let (tally, (stop, stopped)) = (Arc::<Tally>::default(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for number in 1..=daemon.nodes {
            runtime.spawn(Node { number, port: daemon.port, tls: tls.clone(), tally: tally.clone() }.serve());
        }
        std::thread::spawn(move || runtime.block_on(stopped));
        let nodes = Self { tally, _stop: stop };
        nodes.await_registrations(daemon.nodes);
        Ok(nodes)
    }

    pub fn await_registrations(&self, count: u32) {
        await_count(&self.tally.registrations, count);
    }

    pub fn await_forgotten(&self, steps: u32) {
        await_count(&self.tally.forgotten, steps);
    }
}

fn await_count(counter: &AtomicU32, count: u32) {
    while counter.load(Ordering::Relaxed) < count {
        std::thread::sleep(Duration::from_millis(2));
    }
}

impl Node {
    async fn serve(self) {
        loop {
            let _ = self.session().await;
            sleep(LONGEST_PAUSE.mul_f64(fastrand::f64())).await;
        }
    }

    async fn session(&self) -> io::Result<()> {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).await?;
        socket.set_nodelay(true)?;
        let mut stream = self.tls.connect(any_name(), socket).await?;
        let mut heart = interval_at(Instant::now() + BEAT.mul_f64(fastrand::f64()), BEAT);
        let (mut incoming, mut outgoing, mut is_accepted) = (Vec::new(), frame::framed(&self.hello()), false);
        loop {
            stream.write_all(&outgoing).await?;
            stream.flush().await?;
            outgoing.clear();
            incoming.reserve(4096);
            tokio::select! {
                got = stream.read_buf(&mut incoming) => if got? == 0 { return Ok(()) },
                _ = heart.tick() => frame::append(&mut outgoing, &Report::Heartbeat(NodeLoad::default())),
            }
            while let Some(order) = frame::take(&mut incoming, frame::MOST_BYTES)? {
                self.obey(order, &mut is_accepted, &mut outgoing);
            }
        }
    }

    fn obey(&self, order: Order, is_accepted: &mut bool, outgoing: &mut Vec<u8>) {
        match order {
            Order::Launch(brief, _) => {
                frame::append(outgoing, &Report::Ended(brief.key(), StepReport::default()))
            }
            Order::Forget(_) => _ = self.tally.forgotten.fetch_add(1, Ordering::Relaxed),
            Order::Heard if !std::mem::replace(is_accepted, true) => {
                self.tally.registrations.fetch_add(1, Ordering::Relaxed);
            }
            _ => {}
        }
    }

    fn hello(&self) -> Hello {
        let registration = Registration {
            node: format!("n{}", self.number).into(),
            facts: NodeFacts { incarnation: 1, ..NodeFacts::default() },
            load: NodeLoad::default(),
            steps: Vec::new(),
            definition: None,
        };
        Hello { version: PROTOCOL_VERSION, role: Role::Node(Box::new(registration)), epoch: None }
    }
}
