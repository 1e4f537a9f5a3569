//! The node's standing connection to the controller.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use muster_model::{NodeFacts, Seconds, Text};
use muster_wire::link::{Hello, Order, Registration, Report, Role};
use muster_wire::request::Instruction;
use muster_wire::{frame, pilot, tls};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::spawn_local;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::steps::Steps;
use super::{Agent, upkeep};
use crate::hardware;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_BEAT: Duration = Duration::from_secs(30);
/// The controller is given up on after this many heartbeats' silence, which is inside SlurmdTimeout.
const BEATS_OF_PATIENCE: u32 = 3;
/// A controller that is merely busy is not hung up on, however short SlurmdTimeout is.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);

pub async fn maintain(agent: Rc<Agent>) {
    upkeep::check_health(agent.clone()).await;
    let (mut pause, mut last_complaint) = (FIRST_PAUSE, String::new());
    let mut definition = agent.host().definition.clone();
    loop {
        let mut accepted = false;
        let Err(cause) = session(&agent, definition.clone(), &mut accepted).await;
        if accepted {
            // A node that an admin has deleted since must not make itself again.
            definition = None;
            (pause, last_complaint) = (FIRST_PAUSE, String::new());
        }
        if cause.to_string() != last_complaint {
            last_complaint = cause.to_string();
            tracing::warn!("no controller, still trying: {cause}");
        }
        sleep(pilot::jittered(pause)).await;
        pause = pause.mul_f64(1.5).min(LONGEST_PAUSE);
    }
}

async fn session(agent: &Rc<Agent>, definition: Option<Text>, accepted: &mut bool) -> io::Result<Infallible> {
    let host = agent.host();
    let (connection, leader) = agent.pilot.dial().await?;
    let controller = connection.get_ref().0.peer_addr()?.ip();
    let address = Some(connection.get_ref().0.local_addr()?.ip().to_string().into());
    let hostname = Some(crate::host::short(&crate::host::hostname()?).into());
    let (sender, reports) = unbounded_channel();
    let registration = Registration {
        node: host.node().name.clone(),
        facts: NodeFacts { address, hostname, ..agent.facts.borrow().clone() },
        definition,
        load: hardware::load(),
        steps: agent.steps.borrow_mut().register(sender),
    };
    let hello = leader.hello(Role::Node(Box::new(registration)));
    let beat = beat(host.config.slurmd_timeout);
    let (reader, writer) = tokio::io::split(connection);
    let converse = async {
        tokio::select! {
            result = speak(writer, &hello, reports, beat) => result,
            result = listen(reader, agent, controller, beat, accepted) => result,
        }
    };
    agent.pilot.unless_replaced(leader, converse).await
}

fn beat(slurmd_timeout: Seconds) -> Duration {
    match slurmd_timeout.0 {
        0 => LONGEST_BEAT,
        seconds => (Duration::from_secs(seconds.into()) / (BEATS_OF_PATIENCE + 1)).min(LONGEST_BEAT),
    }
}

async fn speak(
    mut writer: impl AsyncWrite + Unpin,
    hello: &Hello,
    mut reports: UnboundedReceiver<Report>,
    beat: Duration,
) -> io::Result<Infallible> {
    let mut heart = interval_at(Instant::now() + beat, beat);
    heart.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut bytes = frame::framed(hello);
    loop {
        writer.write_all(&bytes).await?;
        writer.flush().await?;
        bytes.clear();
        let first = tokio::select! {
            Some(report) = reports.recv() => report,
            _ = heart.tick() => Report::Heartbeat(hardware::load()),
        };
        let waiting = std::iter::from_fn(|| reports.try_recv().ok());
        std::iter::once(first).chain(waiting).for_each(|report| frame::append(&mut bytes, &report));
    }
}

async fn listen(
    reader: impl AsyncRead + Unpin,
    agent: &Rc<Agent>,
    controller: IpAddr,
    beat: Duration,
    accepted: &mut bool,
) -> io::Result<Infallible> {
    let mut reader = BufReader::new(reader);
    let patience = (beat * BEATS_OF_PATIENCE).max(LEAST_PATIENCE);
    loop {
        let next = timeout(patience, frame::receive(&mut reader, frame::MOST_BYTES)).await;
        let next = next.map_err(|_| io::Error::other("heartbeats go unanswered"))?;
        match next.map_err(tls::explain)?.ok_or_else(|| io::Error::other("it hung up"))? {
            Order::Refused(reason) => {
                return Err(io::Error::other(format!("it refused this node: {reason}")));
            }
            Order::Heard if *accepted => {}
            Order::Heard => {
                *accepted = true;
                tracing::info!("registered with the controller at {controller}");
            }
            Order::Instruct(Instruction::CheckHealth) => {
                drop(spawn_local(upkeep::check_health(agent.clone())))
            }
            Order::Instruct(Instruction::Reboot) => drop(spawn_local(upkeep::reboot(agent.clone()))),
            Order::Instruct(instruction) => muster_wire::daemon::obey(instruction),
            Order::Reconfigure => {
                let before = (agent.facts.borrow().clone(), agent.host().config.slurmd_timeout);
                agent.reconfigure();
                if before != (agent.facts.borrow().clone(), agent.host().config.slurmd_timeout) {
                    return Err(io::Error::other("the new configuration calls for a new registration"));
                }
            }
            order => Steps::obey(&agent.steps, order, controller),
        }
    }
}
