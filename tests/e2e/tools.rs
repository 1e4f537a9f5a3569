//! The tools that people put on top of Slurm, unchanged. `scripts/test` installs them.

use crate::harness::{Cluster, SMALL};

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/venv/bin/python");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/tools");

#[test]
fn submitit_runs_an_array_and_learns_how_each_task_ended() {
    let cluster = Cluster::start(SMALL);
    let printed = cluster.out(&format!("{PYTHON} {PROGRAMS}/use_submitit.py"));
    assert_eq!(printed, "1_0 COMPLETED 6\n1_1 FAILED FailedJobError\n1_2 COMPLETED 4");
}

#[test]
fn dask_computes_in_a_job_and_gives_it_back() {
    let cluster = Cluster::start(SMALL);
    assert_eq!(cluster.out(&format!("{PYTHON} {PROGRAMS}/use_dask.py")), "2470 in job 1");
    cluster.await_output("squeue -h", "");
}
