//! A million jobs through one controller, whose memory and descriptors have to stay flat.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_wire::client::Client;
use muster_wire::request::Request;

use crate::daemon::Daemon;
use crate::nodes::Nodes;
use crate::users;

const ROUNDS: u32 = 50;
const JOBS_EACH: u32 = 20_000;

/// Finished jobs leave memory within seconds, or the soak would measure how many of them it keeps.
const SETTINGS: &str = "MinJobAge=1\nMessageTimeout=1\n";
const RETIREMENT: Duration = Duration::from_secs(3);

/// The allocator's pools settle in the first rounds, which are left out of the comparison.
const WARM_ROUNDS: usize = 5;
const MOST_GROWTH_PERCENT: u64 = 10;

pub fn soak() -> Result<()> {
    let daemon = Daemon::start(100, None)?;
    std::fs::File::options().append(true).open(daemon.site().conf())?.write_all(SETTINGS.as_bytes())?;
    Client::at(daemon.site()).call(Request::Reconfigure)?;
    let nodes = Nodes::connect(&daemon)?;
    let mut readings = Vec::new();
    for round in 1..=ROUNDS {
        users::submit(&daemon, JOBS_EACH)?;
        nodes.await_forgotten(round * JOBS_EACH);
        std::thread::sleep(RETIREMENT);
        readings.push(reading(daemon.pid())?);
    }
    let settled = &readings[WARM_ROUNDS..];
    let (early, late) = settled.split_at(settled.len() / 2);
    let most =
        |half: &[(u64, usize)]| half.iter().fold((0, 0), |(a, b), &(kb, files)| (kb.max(a), files.max(b)));
    let ((memory_then, files_then), (memory, files)) = (most(early), most(late));
    println!(
        "{} jobs; at most {memory_then} kB and {files_then} descriptors in the first half, {memory} kB and {files} in the second",
        ROUNDS * JOBS_EACH
    );
    let is_flat = files <= files_then && memory * 100 <= memory_then * (100 + MOST_GROWTH_PERCENT);
    ensure!(is_flat, "it grows; after each round it had these kB and descriptors: {readings:?}");
    Ok(())
}

/// Resident kilobytes, and open descriptors.
fn reading(pid: u32) -> Result<(u64, usize)> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let resident = status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok((resident.context("no VmRSS")?.parse()?, std::fs::read_dir(format!("/proc/{pid}/fd"))?.count()))
}
