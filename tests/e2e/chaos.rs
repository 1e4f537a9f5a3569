//! SIGKILLs of the controller and of node daemons at random moments, under load.
//!
//! `CHAOS_KILLS=1000 cargo test --test e2e chaos -- --nocapture` is the long run.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::harness::{Cluster, wait_until};

const NODES: [&str; 3] = ["n1", "n2", "n3"];

const CONF: &str = "MessageTimeout=40\nMinJobAge=2\nLicenses=lic:3\nGresTypes=card\n\
                    NodeName=n[1-3] CPUs=2 RealMemory=1000 Gres=card:2\nPartitionName=main Nodes=ALL Default=YES\n";

/// Keeps a short queue of jobs, arrays and steps. For each id that it is given, it writes what has to run once.
const LOAD: &str = r#"#!/bin/bash
submit() {
    parts=$1; shift
    id=$(sbatch --parsable -o /dev/null "$@") || { echo "$*" >>refused; return; }
    for part in $parts; do echo "$id.$part"; done >>promised
}
until [ -e gate ]; do
    [ "$(squeue -ht pd | wc -l)" -gt 4 ] && { sleep 0.05; continue; }
    submit '0' --gres=card:1 -L lic --wrap 'sleep 0.3; echo $SLURM_JOB_ID.0 >>ran'
    submit '1 2 3' -a 1-3 --wrap 'echo $SLURM_ARRAY_JOB_ID.$SLURM_ARRAY_TASK_ID >>ran; sleep 0.2'
    submit '0 1' -N2 --wrap 'srun sh -c "echo \$SLURM_JOB_ID.\$SLURM_PROCID >>ran; sleep 0.2"'
done
"#;

#[test]
fn no_job_is_lost_or_repeated_and_nothing_leaks() {
    let kills = std::env::var("CHAOS_KILLS").map_or(12, |count| count.parse().unwrap());
    let mut cluster = Cluster::start_with(CONF, &[("load", LOAD)]);
    let mut load = cluster.command("bash").arg("../load").spawn().unwrap();
    let mut of_controller = 0;
    for kill in 0..kills {
        if kill % 4 == 0 {
            let before = cluster.read("ran").len();
            wait_until("more jobs to run", || cluster.read("ran").len() > before);
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(..300)));
        match NODES.get(fastrand::usize(..2 * NODES.len())) {
            Some(node) => {
                cluster.stop(node, Signal::SIGKILL);
                cluster.start_node(node, &[]);
            }
            None => {
                of_controller += 1;
                cluster.restart_controller(Signal::SIGKILL);
            }
        }
    }
    cluster.open_gate();
    load.wait().unwrap();
    cluster.await_output("squeue -h", "");

    let runs = each_ran_once(&cluster);
    nothing_is_held(&cluster);
    println!("{kills} kills, {of_controller} of the controller; {runs} scripts and tasks each ran once");
}

fn each_ran_once(cluster: &Cluster) -> usize {
    let (promised, ran) = (cluster.read("promised"), cluster.read("ran"));
    let mut counts: BTreeMap<&str, [u32; 2]> = BTreeMap::new();
    promised.lines().for_each(|part| counts.entry(part).or_default()[0] += 1);
    ran.lines().for_each(|part| counts.entry(part).or_default()[1] += 1);
    counts.retain(|_, count| *count != [1, 1]);
    assert_eq!((counts, cluster.read("refused")), (BTreeMap::new(), String::new()));
    ran.lines().count()
}

fn nothing_is_held(cluster: &Cluster) {
    cluster.await_output("sinfo -ho '%t %C'", "idle 0/6/0/6");
    assert_eq!(cluster.out("srun -N3 --exclusive --gres=card:2 -L lic:3 echo free"), "free\nfree\nfree");
    cluster.await_output("find ../spool -type f -name '[0-9]*'", "");
    // The controller, and for each node its daemon, its spawner and a spare supervisor.
    wait_until("stray processes to go", || cluster.processes().len() <= 1 + 3 * NODES.len());
}
