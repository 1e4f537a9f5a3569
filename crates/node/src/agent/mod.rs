//! The part of `slurmd` that talks: to the controller, to the supervisors, and for this host's commands.

mod link;
mod steps;
mod upkeep;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail};
use muster_model::NodeFacts;
use muster_wire::local::Site;
use muster_wire::pilot::Pilot;
use muster_wire::{daemon, relay};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use self::steps::Steps;
use crate::fetch::Servers;
use crate::hardware;
use crate::host::Host;
use crate::isolation::Unenforceable;
use crate::spawner::{Errand, Spawner};
use crate::spool::Spool;

/// Shared by the tasks of one thread, none of which holds a borrow across an `await`.
struct Agent {
    conf_servers: Option<Servers>,
    host: RefCell<Rc<Host>>,
    facts: RefCell<NodeFacts>,
    pilot: Arc<Pilot>,
    steps: Rc<RefCell<Steps>>,
    upkeep: upkeep::Upkeep,
}

/// Serves until SIGTERM or SIGINT.
pub fn run(
    conf_servers: Option<Servers>,
    host: Host,
    facts: NodeFacts,
    spool: Spool,
    spawner: Spawner,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = LocalSet::new().block_on(&runtime, async {
        let steps = Steps::recover(spool, spawner)?;
        steps.borrow_mut().cgroups.clone_from(&host.isolation.cgroups);
        let pilot = Arc::new(crate::host::pilot(&host.config));
        tokio::spawn(relay::serve(Site::at(&host.config.path), pilot.clone()));
        let host = RefCell::new(Rc::new(host));
        let agent = Rc::new(Agent {
            conf_servers,
            host,
            facts: facts.into(),
            pilot,
            upkeep: Default::default(),
            steps,
        });
        tracing::info!("slurmd {} serves {}", env!("CARGO_PKG_VERSION"), agent.host().node().name);
        spawn_local(link::maintain(agent.clone()));
        spawn_local(dismiss_idle_supervisors(agent.clone()));
        obey_signals(&agent).await
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn dismiss_idle_supervisors(agent: Rc<Agent>) {
    const EVERY: std::time::Duration = std::time::Duration::from_secs(15);
    loop {
        tokio::time::sleep(EVERY).await;
        agent.steps.borrow_mut().spawner.dismiss_reserve();
    }
}

async fn obey_signals(agent: &Agent) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut hang_up, mut child) = (signal(SignalKind::hangup())?, signal(SignalKind::child())?);
    let mut rotated = signal(SignalKind::user_defined2())?;
    loop {
        if agent.steps.borrow().spawner.has_died() {
            bail!("the spawner has died, so no step can start; running jobs go on");
        }
        tokio::select! {
            _ = hang_up.recv() => agent.reconfigure(),
            _ = rotated.recv() => agent.reopen_log(),
            _ = child.recv() => {}
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    tracing::info!("stopping; running jobs go on");
    Ok(())
}

impl Agent {
    fn host(&self) -> Rc<Host> {
        self.host.borrow().clone()
    }

    fn reopen_log(&self) {
        let reopened =
            daemon::reopen_log().and_then(|()| self.steps.borrow_mut().spawner.ask(Errand::ReopenLog));
        reopened.unwrap_or_else(|error| tracing::error!("keeping the old log: {error}"));
    }

    fn reconfigure(&self) {
        match self.reload() {
            Ok(()) => tracing::info!("read the configuration again"),
            // The old configuration would let jobs run without a limit that the site now has.
            Err(error) if error.is::<Unenforceable>() => {
                tracing::error!("stopping; running jobs go on: {error:#}");
                std::process::exit(1);
            }
            Err(error) => tracing::error!("keeping the old configuration: {error:#}"),
        }
    }

    fn reload(&self) -> Result<()> {
        self.conf_servers.as_ref().map_or(Ok(()), |servers| servers.refresh(&self.host().config.path))?;
        let host = self.host().reload()?;
        // Worked out again, the time of the boot could differ by a second, and pass for a change.
        let NodeFacts { incarnation, booted, daemon_started, .. } = *self.facts.borrow();
        let facts = NodeFacts { booted, daemon_started, ..hardware::facts(&host, incarnation)? };
        self.steps.borrow_mut().spawner.ask(Errand::Reload)?;
        self.steps.borrow_mut().cgroups.clone_from(&host.isolation.cgroups);
        self.facts.replace(facts);
        self.host.replace(Rc::new(host));
        Ok(())
    }
}
