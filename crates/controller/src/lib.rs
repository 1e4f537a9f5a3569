//! The daemon around the state machine.
//!
//! Four kinds of thread pass messages and share no state: the network decodes and identifies, the driver owns
//! the core, the committer owns the store and releases effects once they are on disk, and readers answer queries
//! from snapshots.

mod committer;
mod driver;
mod effects;
mod history;
mod meters;
mod network;
mod options;
mod outlets;
mod readers;
mod setup;
mod standby;
mod state;
mod term;
mod turns;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};

use anyhow::Context;
use muster_control::Setup;
use muster_wire::daemon::{self, PidFile};
use muster_wire::local::Site;

use crate::network::{Doors, Hub};
use crate::options::Options;
pub use crate::setup::become_slurm_user;
use crate::state::Access;
pub use crate::state::place_of;
use crate::term::Career;

/// `slurmctld`.
pub fn main(args: Vec<OsString>) -> ExitCode {
    match Options::parse(args).and_then(|options| options.map_or(Ok(()), |options| run(&options))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("slurmctld: fatal: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> anyhow::Result<()> {
    let site = options.conf.as_deref().map_or_else(Site::from_environment, Site::at);
    let setup = setup::load(&site)?;
    let config = &setup.config;
    let log = options.log.as_deref().or(config.controller_log_file.as_deref());
    daemon::start_log(log, options.level(config.controller_log_level), options.foreground)
        .context("log file")?;
    let result = start(options, site, setup);
    result.inspect_err(|error| {
        if !options.foreground {
            tracing::error!("{error:#}")
        }
    })
}

/// Whatever can fail does so before the daemon leaves the terminal.
fn start(options: &Options, site: Site, setup: Setup) -> anyhow::Result<()> {
    let config = &setup.config;
    setup::log_findings(config);
    let pid_file = PidFile::claim(&config.controller_pid_file).context("pid file")?;
    let doors = Doors::open(&site, config)?;
    let place = place_of(config)?;
    become_slurm_user(config)?;
    let mut access = Access::open(place, config)?;
    if !options.foreground {
        access = access.across(config, || daemon::detach().and_then(|()| pid_file.record()))?;
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (inbox, messages) = mpsc::channel();
    let hub = runtime.block_on(async { Hub::new(inbox, site, config, &doors) }).map(Arc::new)?;
    tracing::info!("slurmctld of {} is up on port {}", config.cluster_name, config.controller_port);
    let career = Career { hub: hub.clone(), messages, runtime: runtime.handle().clone() };
    let driver = runtime.spawn_blocking(move || career.run(access.contender, setup, access.held));
    let result = runtime.block_on(async {
        network::serve(doors, hub)?;
        driver.await?
    });
    runtime.shutdown_background();
    tracing::info!("slurmctld has stopped");
    result
}
