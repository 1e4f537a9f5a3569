//! The NodeName line with which `slurmd -Z` joins a cluster whose slurm.conf does not have it.

use anyhow::Result;
use muster_model::Text;

use crate::{hardware, host};

const LAYOUT_KEYS: [&str; 7] =
    ["CPUs", "Procs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore"];

/// The node's name and its line: the `settings` of `--conf`, and for what they leave out, what this host has.
pub fn definition(name: Option<&str>, settings: &str) -> Result<(String, Text)> {
    let is_for =
        |word: &str, key: &str| word.split('=').next().is_some_and(|it| it.eq_ignore_ascii_case(key));
    let (names, words): (Vec<&str>, Vec<&str>) =
        settings.split_whitespace().partition(|word| is_for(word, "NodeName"));
    let has = |key: &str| words.iter().any(|word| is_for(word, key));
    let name = match name.or_else(|| Some(names.last()?.split_once('=')?.1)) {
        Some(name) => name.to_owned(),
        None => host::short(&host::hostname()?).to_owned(),
    };
    let (found, mut line) = (hardware::hardware()?, format!("NodeName={name}"));
    if !LAYOUT_KEYS.into_iter().any(has) {
        let (sockets, cores, threads) = (found.sockets, found.cores_per_socket, found.threads_per_core);
        line += &format!(" CPUs={} Boards=1 SocketsPerBoard={sockets}", found.cpus);
        line += &format!(" CoresPerSocket={cores} ThreadsPerCore={threads}");
    }
    if !has("RealMemory") {
        line += &format!(" RealMemory={}", found.real_memory.0);
    }
    Ok((name, format!("{line} {}", words.join(" ")).into()))
}
