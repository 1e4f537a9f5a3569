//! Scripts and steps on the nodes.

mod daemon;
mod endings;
mod scripts;
mod steps;
mod streams;

use crate::harness::{Cluster, wait_until};

/// Waits until a job has written a whole line to this file, and returns it.
#[track_caller]
fn await_line(cluster: &Cluster, file: &str) -> String {
    wait_until(&format!("a line in {file}"), || cluster.read(file).ends_with('\n'));
    cluster.read(file).trim().to_owned()
}

/// A zombie that nobody has reaped yet counts as gone.
fn is_alive(pid: &str) -> bool {
    std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty())
}
