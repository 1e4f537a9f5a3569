//! The `sackd` command: the daemon of a login host, which serves commands and runs no jobs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{ArgAction, Parser};
use muster_config::{Config, LogLevel};
use muster_wire::local::Site;
use muster_wire::{daemon, relay};
use tokio::signal::unix::{SignalKind, signal};

use crate::fetch::Servers;

/// Lets the commands of a host without slurmd reach the controller.
#[derive(Parser)]
#[command(name = "sackd", no_binary_name = true)]
struct Options {
    /// Stay in the foreground
    #[arg(short = 'D')]
    foreground: bool,
    /// The configuration, in place of $SLURM_CONF or /etc/slurm/slurm.conf
    #[arg(short = 'f', value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Fetch the configuration from a controller, at the start and on SIGHUP
    #[arg(long, value_name = "HOST[:PORT],...")]
    conf_server: Option<Servers>,
    /// Log to this file, and not only to standard error
    #[arg(short = 'L', value_name = "FILE")]
    log: Option<PathBuf>,
    /// Log more
    #[arg(short = 'v', action = ArgAction::Count)]
    verbose: u8,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    match serve(&Options::parse_from(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sackd: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve(options: &Options) -> Result<()> {
    daemon::allow_many_files()?;
    let level = daemon::log_level(LogLevel::Info as usize + usize::from(options.verbose));
    daemon::start_log(options.log.as_deref(), level, options.foreground)?;
    let site = options.conf.as_deref().map_or_else(Site::from_environment, Site::at);
    options.refresh(site.conf())?;
    let config = Config::load(site.conf())?;
    if !options.foreground {
        daemon::detach()?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        tokio::spawn(relay::serve(site.clone(), Arc::new(crate::host::pilot(&config))));
        tracing::info!("sackd {} serves the commands of {}", env!("CARGO_PKG_VERSION"), config.cluster_name);
        obey_signals(options, site.conf()).await
    });
    runtime.shutdown_background();
    result
}

async fn obey_signals(options: &Options, conf: &Path) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    loop {
        tokio::select! {
            _ = hang_up.recv() => options.refresh(conf).unwrap_or_else(|error| tracing::error!("{error:#}")),
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
        }
    }
}

impl Options {
    fn refresh(&self, conf: &Path) -> Result<()> {
        self.conf_server.as_ref().map_or(Ok(()), |servers| servers.refresh(conf))
    }
}
