//! The controller alone, through its real sockets and store. Its nodes and its users are stand-ins.
//!
//! `cargo bench --bench controller [-- SCENARIO...]`

mod daemon;
mod history;
mod nodes;
mod soak;
mod users;

use std::time::{Duration, Instant};

use anyhow::Result;
use muster_wire::accounts::{AccountsChange, AccountsVerb};
use muster_wire::client::Client;
use muster_wire::request::Request;

use crate::daemon::Daemon;
use crate::nodes::Nodes;

type Scenario = fn() -> Result<()>;

const SCENARIOS: [(&str, Scenario); 7] = [
    ("rate", rate),
    ("limits", limits),
    ("slow-disk", slow_disk),
    ("million", million),
    ("idle-nodes", idle_nodes),
    ("soak", soak::soak),
    ("history", history::history),
];

fn main() -> Result<()> {
    let asked: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = asked.iter().find(|word| SCENARIOS.iter().all(|(name, _)| name != word)) {
        anyhow::bail!("there is no scenario {unknown:?}; choose from {:?}", SCENARIOS.map(|(name, _)| name));
    }
    muster_wire::daemon::allow_many_files()?;
    for (name, run) in SCENARIOS {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            print!("{name}: ");
            run()?;
        }
    }
    Ok(())
}

fn rate() -> Result<()> {
    run_jobs(Daemon::start(100, None)?, 200_000)
}

/// As `rate`, with every priority factor, and with limits on a QOS and on three levels of associations.
fn limits() -> Result<()> {
    let weights = ["Age", "Assoc", "Fairshare", "JobSize", "Partition", "QOS"];
    let weights = weights.map(|name| format!("PriorityWeight{name}=1000\n")).concat();
    let daemon = Daemon::start_with(100, None, &(weights + "PriorityWeightTRES=cpu=1000,mem=1000"))?;
    let user = nix::unistd::User::from_uid(nix::unistd::geteuid())?.map(|user| user.name).unwrap_or_default();
    let accounts = format!(
        "QOS - normal:MaxWall=600:MaxTRESPU=mem=20T:MaxSubmitPU=1000000
        Account - faculty:GrpTRES=cpu=6000
        Parent - faculty
        Account - lab:GrpJobs=5000:GrpTRESMins=cpu=100000000
        Parent - lab
        User - {user}:DefaultAccount=lab:MaxJobs=4000:MaxTRES=node=8"
    );
    let load = AccountsChange { verb: AccountsVerb::Load(accounts.into()), words: Vec::new(), commit: true };
    Client::at(daemon.site()).call(Request::ChangeAccounts(Box::new(load)))?;
    run_jobs(daemon, 200_000)
}

/// As on network storage.
fn slow_disk() -> Result<()> {
    run_jobs(Daemon::start(100, Some(Duration::from_millis(5)))?, 100_000)
}

/// A job counts once its end is on disk, which is when its node is told to forget it.
fn run_jobs(daemon: Daemon, jobs: u32) -> Result<()> {
    let nodes = Nodes::connect(&daemon)?;
    let (began, cpu_before) = (Instant::now(), daemon.cpu_time()?);
    users::submit(&daemon, jobs)?;
    nodes.await_forgotten(jobs);
    let (took, cpu) = (began.elapsed(), daemon.cpu_time()? - cpu_before);
    let rate = f64::from(jobs) / took.as_secs_f64();
    println!("{rate:.0} jobs a second, {:.0?} of the controller's CPU each", cpu / jobs);
    Ok(())
}

fn million() -> Result<()> {
    let mut daemon = Daemon::start(100, None)?;
    users::submit(&daemon, 1_000_000)?;
    let before = daemon.peak_megabytes()?;
    let began = daemon.restart()?;
    Client::at(daemon.site()).call(Request::Ping)?;
    let (took, after) = (began.elapsed(), daemon.peak_megabytes()?);
    println!("{before} MB at the peak; after SIGKILL it answers in {took:.2?}, with {after} MB");
    Ok(())
}

fn idle_nodes() -> Result<()> {
    const WATCH: Duration = Duration::from_secs(30);
    let mut daemon = Daemon::start(10_000, None)?;
    let nodes = Nodes::connect(&daemon)?;
    let cpu_before = daemon.cpu_time()?;
    std::thread::sleep(WATCH);
    let share = 100.0 * (daemon.cpu_time()? - cpu_before).as_secs_f64() / WATCH.as_secs_f64();
    let megabytes = daemon.peak_megabytes()?;
    let began = daemon.restart()?;
    nodes.await_registrations(2 * daemon.nodes);
    println!(
        "{share:.1}% of a core and {megabytes} MB; all are back {:.1?} after a restart",
        began.elapsed()
    );
    Ok(())
}
