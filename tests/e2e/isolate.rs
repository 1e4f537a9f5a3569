//! Confinement, devices, measured use and the site's hooks.
//!
//! A test that needs root or cgroups says so and passes where it has none. With `MUSTER_TEST_CGROUPS` set it fails.

mod binding;
mod gpus;
mod hooks;
mod limits;
mod namespaces;
mod usage;

use std::path::Path;

use crate::harness::{Cluster, is_root, wait_until};

const CGROUPS: &str = "TaskPlugin=task/cgroup\nSelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=200\n";
const ONE_NODE: &str = "NodeName=n1 CPUs=2 RealMemory=1000\nPartitionName=main Nodes=ALL Default=YES\n";

/// Under version 2 the daemons would need a cgroup each, unless the tests run in the root of all.
fn has_cgroups() -> bool {
    let is_at_the_root = std::fs::read_to_string("/proc/self/cgroup").unwrap() == "0::/\n"
        && !Path::new("/sys/fs/cgroup/cgroup.type").exists();
    let is_v1 = nix::unistd::access("/sys/fs/cgroup/memory/tasks", nix::unistd::AccessFlags::W_OK).is_ok();
    can("make cgroups", is_root() && (is_at_the_root || is_v1))
}

fn can_mount() -> bool {
    let unshares =
        || std::process::Command::new("unshare").args(["-m", "true"]).status().is_ok_and(|it| it.success());
    can("make mount namespaces", is_root() && unshares())
}

fn can(what: &str, is_able: bool) -> bool {
    assert!(is_able || std::env::var_os("MUSTER_TEST_CGROUPS").is_none(), "cannot {what}");
    if !is_able {
        eprintln!("not tested: this user cannot {what} here");
    }
    is_able
}

/// Starts node n1 with mounts of its own, which `setup` changes first.
fn start_node_after(cluster: &mut Cluster, setup: &str) {
    cluster.start_controller();
    cluster.out(&format!("unshare -m bash -ec '{setup}; slurmd -N n1'"));
    cluster.await_node("n1");
}

/// The words of a line's output, in order of their text.
#[track_caller]
fn sorted(cluster: &Cluster, line: &str) -> String {
    let output = cluster.out(line);
    let mut words: Vec<&str> = output.split_whitespace().collect();
    words.sort_unstable();
    words.join(" ")
}

#[track_caller]
fn await_text(cluster: &Cluster, file: &str, text: &str) {
    wait_until(&format!("{text:?} in {file}"), || cluster.read(file).contains(text));
}
