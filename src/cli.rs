//! The command line of `muster` itself.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use muster_model::JobRef;

/// A workload manager for compute clusters that replaces Slurm
#[derive(Parser)]
#[command(name = "muster", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a cluster on this machine, with no root and no configuration
    Up(crate::up::Up),
    /// Make a folder that has this program under every command's name
    Link {
        /// It is made if it is missing
        dir: PathBuf,
    },
    /// Write a short, safe configuration and a key for a new cluster
    Init(crate::init::Init),
    /// Read slurm.conf and its companions, and report every finding
    Check(crate::check::Check),
    /// Replay a log of jobs through the scheduler, to try settings before users meet them
    Sim(muster_replay::Sim),
    /// Copy the queue, the accounts and the history to a file, while the controller runs
    Backup { file: PathBuf },
    /// Take over accounts, QOS, history and usage from what Slurm's commands have printed
    Import {
        /// From sacctmgr dump, sacctmgr -p show qos, sacct -p, sshare -p or scontrol show config, in any order
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Move a stopped cluster's queue and history to another store
    Migrate {
        /// The URL of a PostgreSQL server, or `sqlite` for StateSaveLocation
        to: String,
    },
    /// Say why a job waits and when it should start, or how it ended
    Why {
        job: JobRef,
        /// Print the facts as JSON
        #[arg(long)]
        json: bool,
    },
    /// Wait for jobs to end; exit with 0 only if all of them completed
    Wait {
        #[arg(required = true)]
        jobs: Vec<JobRef>,
    },
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Up(up) => up.run(),
        Command::Link { dir } => crate::link::link(&dir).map(|()| ExitCode::SUCCESS),
        Command::Init(init) => init.run(),
        Command::Check(check) => check.run(),
        Command::Sim(sim) => sim.run(),
        Command::Backup { file } => crate::backup::backup(&file).map(|()| ExitCode::SUCCESS),
        Command::Import { files } => Ok(muster_commands::import::import(files)),
        Command::Migrate { to } => crate::migrate::migrate(&to).map(|()| ExitCode::SUCCESS),
        Command::Why { job, json } => Ok(muster_commands::queue::why(job, json)),
        Command::Wait { jobs } => Ok(muster_commands::submit::wait(jobs)),
    };
    result.unwrap_or_else(|error| {
        eprintln!("muster: error: {error:#}");
        ExitCode::FAILURE
    })
}
