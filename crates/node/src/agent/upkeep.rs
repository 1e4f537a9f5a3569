//! Runs the site's programs that concern the node as a whole: HealthCheckProgram and RebootProgram.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use muster_model::{Seconds, Text};
use muster_wire::program;
use nix::sys::signal::{Signal, raise};
use tokio::task::spawn_blocking;

use super::Agent;

#[derive(Default)]
pub struct Upkeep {
    is_checking: Cell<bool>,
    /// The order is repeated at each registration, and a node can take a while to go down.
    is_rebooting: Cell<bool>,
}

/// As in Slurm, it is for the program to drain the node. Its exit status is only logged.
pub async fn check_health(agent: Rc<Agent>) {
    let host = agent.host();
    let upkeep = &host.config.upkeep;
    if !agent.upkeep.is_checking.replace(true) {
        run(&agent, "HealthCheckProgram", &upkeep.health_program, upkeep.health_timeout).await;
        agent.upkeep.is_checking.set(false);
    }
}

pub async fn reboot(agent: Rc<Agent>) {
    let host = agent.host();
    if agent.upkeep.is_rebooting.replace(true) {
        return;
    }
    let (upkeep, timeout) = (&host.config.upkeep, host.config.power.resume_timeout);
    tracing::info!("rebooting, at the controller's order");
    let has_run = run(&agent, "RebootProgram", &upkeep.reboot_program, timeout).await;
    if has_run && upkeep.shutdown_on_reboot {
        let _ = raise(Signal::SIGTERM);
    } else if has_run {
        tokio::time::sleep(Duration::from_secs(timeout.0.into())).await;
    }
    agent.upkeep.is_rebooting.set(false);
}

async fn run(agent: &Agent, key: &str, words: &[Text], timeout: Seconds) -> bool {
    let (host, words) = (agent.host(), words.to_vec());
    let (conf, node) = (host.config.path.clone(), host.node().name.clone());
    let run = move || {
        program::run_words(&words, timeout, |command| {
            command.env("SLURM_CONF", &conf).env("SLURMD_NODENAME", node.as_str());
        })
    };
    let outcome = spawn_blocking(run).await.unwrap_or_else(|cause| Err(cause.to_string()));
    outcome.inspect_err(|cause| tracing::error!("{key}: {}", cause.escape_debug())).is_ok()
}
