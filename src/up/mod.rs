//! `muster up`: a cluster of this machine, for any user and with no configuration.

mod cluster;
mod home;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use self::cluster::Cluster;
use self::home::{Home, Tenant};

#[derive(clap::Args)]
pub struct Up {
    /// How many nodes to run on this host. Each has all its cores and an equal share of its memory
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    nodes: Option<u32>,
    /// Where the queue, the configuration and the logs are kept [default: ~/.local/state/muster]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Run this with the cluster's commands on its PATH, then stop, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// The signals that would end this process before it has stopped its daemons.
struct Signals([tokio::signal::unix::Signal; 3]);

impl Up {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let home = Home::open(&self.dir.clone().map_or_else(Home::usual_folder, Ok)?)?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.run_in(&home))
    }

    async fn run_in(&self, home: &Home) -> anyhow::Result<ExitCode> {
        let mut signals = Signals::catch()?;
        match home.claim(self.command.is_empty())? {
            Tenant::Nobody => self.run_cluster(home, &mut signals).await,
            _ if self.command.is_empty() => {
                bail!("a cluster is running in {} already", home.folder.display())
            }
            Tenant::LastingCluster if self.nodes.is_none() => {
                self.run_command(&Cluster::of(home), &mut signals).await
            }
            _ => {
                eprintln!(
                    "muster: {} is in use, so this command gets a cluster of its own",
                    home.folder.display()
                );
                let scratch = tempfile::Builder::new().prefix("muster-").tempdir()?;
                self.run_cluster(&Home::open(scratch.path())?, &mut signals).await
            }
        }
    }

    async fn run_cluster(&self, home: &Home, signals: &mut Signals) -> anyhow::Result<ExitCode> {
        let nodes = home.furnish(self.nodes.unwrap_or(1))?;
        let mut cluster = Cluster::of(home);
        let result = match cluster.start(&nodes).await {
            Ok(()) if self.command.is_empty() => serve(home, &mut cluster, signals).await,
            Ok(()) => self.run_and_clear(&mut cluster, signals).await,
            Err(error) => Err(error),
        };
        cluster.stop().await;
        result
    }

    async fn run_and_clear(
        &self,
        cluster: &mut Cluster<'_>,
        signals: &mut Signals,
    ) -> anyhow::Result<ExitCode> {
        let status = self.run_command(cluster, signals).await;
        let cancelled = cluster.end_running_jobs().await?;
        if !cancelled.is_empty() {
            eprintln!(
                "muster: cancelled what was still running: job {cancelled}. `sbatch --wait` waits for a job."
            );
        }
        status
    }

    async fn run_command(&self, cluster: &Cluster<'_>, signals: &mut Signals) -> anyhow::Result<ExitCode> {
        let mut child = match cluster.command(&self.command[0])?.args(&self.command[1..]).spawn() {
            Ok(child) => child,
            Err(error) => {
                eprintln!("muster: error: cannot run {:?}: {error}", self.command[0]);
                return Ok(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }.into());
            }
        };
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                // A terminal sends Ctrl-C to the command as well, and srun would take a second one amiss.
                signal = signals.next() => if signal != Signal::SIGINT || !is_in_foreground() {
                    cluster::signal(&child, signal);
                },
            }
        };
        Ok((status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8).into())
    }
}

async fn serve(home: &Home, cluster: &mut Cluster<'_>, signals: &mut Signals) -> anyhow::Result<ExitCode> {
    let mut children = signal(SignalKind::child())?;
    println!(
        "The cluster is up. In another terminal:\n\n    export PATH='{}':\"$PATH\" SLURM_CONF='{}'\n    sinfo\n    \
         srun hostname\n    sbatch --wrap 'sleep 60'; squeue\n\nCtrl-C stops it. Running jobs go on, and the next \
         `muster up` finds the queue as it was.",
        home.bin().display(),
        home.conf().display()
    );
    loop {
        cluster.check_daemons()?;
        tokio::select! {
            _ = signals.next() => return Ok(ExitCode::SUCCESS),
            _ = children.recv() => {}
        }
    }
}

fn is_in_foreground() -> bool {
    let terminal = std::fs::File::open("/dev/tty");
    terminal.is_ok_and(|terminal| nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp()))
}

impl Signals {
    fn catch() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    async fn next(&mut self) -> Signal {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Signal::SIGINT,
            _ = terminate.recv() => Signal::SIGTERM,
            _ = hangup.recv() => Signal::SIGHUP,
        }
    }
}
