//! The `slurmd` command: its options, and the order in which the daemon comes up.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Parser};
use muster_config::LogLevel;
use muster_wire::daemon::{self, PidFile};
use muster_wire::local::Site;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{User, getuid};
use tracing::level_filters::LevelFilter;

use crate::devices::detect::{self, Gpus};
use crate::host::{self, Host};
use crate::mpi::pmix;
use crate::spawner::{self, Spawner};
use crate::spool::Spool;
use crate::task_hooks::TaskHooks;
use crate::{agent, hardware};

/// Runs the jobs of one node. They go on while it is stopped.
#[derive(Parser)]
#[command(name = "slurmd", no_binary_name = true)]
struct Options {
    /// Stay in the foreground, and log to standard error as well
    #[arg(short = 'D')]
    foreground: bool,
    /// Has no effect
    #[arg(short = 's')]
    change_folder: bool,
    #[arg(long, hide = true)]
    systemd: bool,
    /// The node's name, if that is not this host's
    #[arg(short = 'N', value_name = "NAME")]
    name: Option<String>,
    /// Join the cluster as a node that slurm.conf does not have
    #[arg(short = 'Z')]
    dynamic: bool,
    /// With -Z: settings as on a NodeName line; CPUs and memory default to this host's
    #[arg(long = "conf", value_name = "SETTINGS", requires = "dynamic")]
    settings: Option<String>,
    /// Act as after a reboot: end and forget whatever is left on the node
    #[arg(short = 'b', short_alias = 'c')]
    rebooted: bool,
    /// The configuration, in place of $SLURM_CONF or /etc/slurm/slurm.conf
    #[arg(short = 'f', value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Fetch the configuration from a controller, at the start and at each reconfiguration
    #[arg(long, value_name = "HOST[:PORT],...")]
    conf_server: Option<crate::fetch::Servers>,
    /// The log, in place of SlurmdLogFile
    #[arg(short = 'L', value_name = "FILE")]
    log: Option<PathBuf>,
    /// Log more
    #[arg(short = 'v', action = ArgAction::Count)]
    verbose: u8,
    /// Print this host's hardware as a line for slurm.conf
    #[arg(short = 'C')]
    describe: bool,
    /// Print the version of Slurm that this stands in for
    #[arg(short = 'V', long)]
    version: bool,
    /// Be the PMIx server of a step, with this scratch folder
    #[arg(long, hide = true)]
    serve_pmix: Option<PathBuf>,
    /// Write what NVIDIA's library knows, for the daemon
    #[arg(long, hide = true)]
    ask_nvml: bool,
    #[command(flatten)]
    task_hooks: TaskHooks,
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let options = Options::parse_from(arguments);
    if let Some(status) = options.task_hooks.run() {
        return status;
    }
    let result = match options {
        Options { ask_nvml: true, .. } => detect::answer_for_nvml(),
        Options { version: true, .. } => {
            writeln!(io::stdout(), "{}", muster_wire::SLURM_VERSION).map_err(Into::into)
        }
        Options { serve_pmix: Some(folder), .. } => pmix::server::main(&folder),
        Options { describe: true, .. } => describe(),
        options => serve(&options),
    };
    result.map_or_else(
        |error| {
            // Standard error may be gone by now, and the log has the cause.
            let _ = writeln!(io::stderr(), "slurmd: error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn describe() -> Result<()> {
    let (found, name) = (hardware::hardware()?, host::hostname()?);
    let [days, hours, minutes, seconds] = hardware::uptime()?.parts();
    let gpus = Gpus::find()
        .map(|gpus| format!(" Gres={0}\nFound {0} with Autodetect={1}", gpus.gres(), gpus.method));
    Ok(writeln!(
        io::stdout(),
        "NodeName={} CPUs={} Boards=1 SocketsPerBoard={} CoresPerSocket={} ThreadsPerCore={} RealMemory={}{}\n\
         UpTime={days}-{hours:02}:{minutes:02}:{seconds:02}",
        host::short(&name),
        found.cpus,
        found.sockets,
        found.cores_per_socket,
        found.threads_per_core,
        found.real_memory.0,
        gpus.unwrap_or_default(),
    )?)
}

/// Whatever can be wrong with the set-up is found before detaching, while there is a terminal to say it on.
fn serve(options: &Options) -> Result<()> {
    ensure!(!options.systemd, "--systemd is not supported; use -D with Type=simple and KillMode=process");
    if options.change_folder {
        writeln!(io::stderr(), "slurmd: warning: -s has no effect here")?;
    }
    spawner::close_inherited_files()?;
    umask(Mode::from_bits_truncate(0o022));
    daemon::allow_many_files()?;
    let site = options.conf.as_deref().map_or_else(Site::from_environment, Site::at);
    options.conf_server.as_ref().map_or(Ok(()), |servers| servers.refresh(site.conf()))?;
    let host = if options.dynamic {
        let (name, line) =
            crate::dynamic::definition(options.name.as_deref(), options.settings.as_deref().unwrap_or(""))?;
        Host::load(site.conf(), Some(&name), Some(line))?
    } else {
        Host::load(site.conf(), options.name.as_deref(), None)?
    };
    let (config, node) = (&host.config, host.node());
    check_user(&config.slurmd_user)?;
    // The pid file is only tried here. It is kept from after the fork, so that the spawner has no share in its lock.
    let pid_path = config.slurmd_pid_file.expand(node);
    drop(PidFile::claim(&pid_path).context("SlurmdPidFile")?);
    let log = options.log.clone().or_else(|| Some(config.slurmd_log_file.as_ref()?.expand(node)));
    daemon::start_log(log.as_deref(), level(config.slurmd_log_level, options.verbose), options.foreground)
        .context("SlurmdLogFile")?;
    let (spool, lock) = Spool::open(&config.slurmd_spool_dir.expand(node))?;
    let incarnation = spool.incarnation(options.rebooted)?;
    let host = host.isolate(None).inspect_err(|error| tracing::error!("{error:#}"))?;
    let live = Vec::from_iter(spool.keys()?.into_iter().filter(|&key| spool.knock(key).is_ok()));
    host.isolation.sweep(&live).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    let facts = hardware::facts(&host, incarnation)?;
    if !options.foreground {
        daemon::detach()?;
    }
    let spawner = Spawner::start(&host, &spool, lock)?;
    let _pid_file = PidFile::claim(&pid_path)?;
    agent::run(options.conf_server.clone(), host, facts, spool, spawner)
        .inspect_err(|error| tracing::error!("{error:#}"))
}

/// Root, which is the default, also lets any user run a node for their own jobs.
fn check_user(named: &str) -> Result<()> {
    let by_name = || Some(User::from_name(named).ok()??.uid.as_raw());
    let (wanted, own) = (named.parse().ok().or_else(by_name), getuid().as_raw());
    let wanted = wanted.with_context(|| format!("SlurmdUser={named} is no user of this host"))?;
    ensure!(
        wanted == 0 || wanted == own,
        "SlurmdUser is {named}, and this runs as uid {own}: start it as {named}"
    );
    Ok(())
}

fn level(configured: LogLevel, verbose: u8) -> LevelFilter {
    let levels =
        [LevelFilter::OFF, LevelFilter::ERROR, LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE];
    levels.get(configured as usize + usize::from(verbose)).copied().unwrap_or(LevelFilter::TRACE)
}
