//! Kills, outages and restarts.

mod nodes;
mod state;

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, SMALL, wait_until};

#[test]
fn every_printed_id_survives_kills_of_the_controller_and_none_is_given_twice() {
    let mut cluster = Cluster::start(SMALL);
    let loop_ = "until [ -e gate ]; do sbatch --parsable -H --wrap true >>given; done";
    let mut submitter = cluster.command("bash").args(["-c", loop_]).spawn().unwrap();
    for round in 1..=4 {
        wait_until("more submissions", || cluster.read("given").lines().count() > round * 15);
        cluster.restart_controller(Signal::SIGKILL);
    }
    cluster.open_gate();
    submitter.wait().unwrap();
    // A submission that a kill cut short was sent again, so there are no extra jobs either.
    assert_eq!(cluster.read("given").trim(), cluster.out("squeue -ho %i | sort -n"));
}

#[test]
fn each_job_runs_once_through_kills_of_both_daemons() {
    let mut cluster = Cluster::start(SMALL);
    cluster.submit("-a 1-120 -o /dev/null", "echo $SLURM_ARRAY_TASK_ID >>ran; sleep 0.1");
    for round in 0..6 {
        wait_until("more jobs to start", || cluster.read("ran").lines().count() > round * 15);
        if round % 2 == 0 {
            cluster.restart_controller(Signal::SIGKILL);
        } else {
            cluster.stop("n1", Signal::SIGKILL);
            cluster.start_node("n1", &[]);
        }
    }
    cluster.await_output("squeue -h", "");
    let ran = cluster.read("ran");
    assert_eq!((ran.lines().count(), ran.lines().collect::<BTreeSet<_>>().len()), (120, 120));
    assert_eq!(cluster.out("squeue -ht all -o %T | sort -u"), "COMPLETED");
}

#[test]
fn a_job_outlives_both_daemons_and_its_exit_code_arrives_afterwards() {
    let mut cluster = Cluster::start(SMALL);
    let job = cluster.submit("-w n1", &format!("echo started >>trace; {GATE}; echo ended >>trace; exit 7"));
    cluster.await_output("cat trace", "started");
    assert!(cluster.stop("n1", Signal::SIGTERM) && cluster.stop("slurmctld", Signal::SIGTERM));
    assert!(!cluster.path("slurmctld.pid").exists() && !cluster.path("slurmd-n1.pid").exists());
    cluster.open_gate();
    cluster.await_output("cat trace", "started\nended");
    cluster.start_node("n1", &[]);
    cluster.start_controller();
    cluster.await_state(&job, "FAILED");
    assert_eq!(cluster.field(&job, "ExitCode"), "7:0");
}

#[test]
fn a_waiting_command_lives_through_a_restart() {
    let mut cluster = Cluster::start(SMALL);
    let line = format!("sbatch -W --wrap '{GATE}; exit 3' & srun sh -c '{GATE}; echo done' >said; wait $!");
    let mut waiter =
        cluster.command("bash").args(["-c", &line]).stdout(std::process::Stdio::null()).spawn().unwrap();
    cluster.await_output("squeue -ho %t", "R\nR");
    cluster.restart_controller(Signal::SIGKILL);
    cluster.open_gate();
    assert_eq!((waiter.wait().unwrap().code(), cluster.read("said").as_str()), (Some(3), "done\n"));
}

#[test]
fn a_rebooted_node_gives_its_job_back_to_the_queue() {
    let mut cluster = Cluster::start(SMALL);
    let script = format!("echo try ${{SLURM_RESTART_COUNT:-0}} >>$SLURM_JOB_NAME; {GATE}");
    let [again, once] = ["-J again", "-J once --no-requeue"]
        .map(|options| cluster.submit(&format!("-w n1 {options}"), &script));
    cluster.await_output("cat again once", "try 0\ntry 0");
    cluster.stop("n1", Signal::SIGKILL);
    cluster.start_node("n1", &["-b"]);
    cluster.await_output("cat again", "try 0\ntry 1");
    assert_eq!(
        [cluster.field(&again, "JobState"), cluster.field(&once, "JobState")],
        ["RUNNING", "NODE_FAIL"]
    );
}

#[test]
fn a_node_that_was_written_off_ends_the_old_attempt_before_it_takes_work() {
    let cluster = Cluster::start(SMALL);
    let job =
        cluster.submit("-w n1", "echo start >>trace; trap 'echo stop >>trace; exit' TERM; sleep 300 & wait");
    cluster.await_output("cat trace", "start");
    cluster
        .out("scontrol update nodename=n1 state=down reason=test; scontrol update nodename=n1 state=resume");
    cluster.await_output("cat trace", "start\nstop\nstart");
    assert_eq!(cluster.field(&job, "Restarts"), "1");
}

#[test]
fn a_second_controller_and_a_node_with_another_key_are_turned_away() {
    let mut cluster = Cluster::start(SMALL);
    assert!(cluster.err("slurmctld -D").contains("already running"));
    cluster.stop("n2", Signal::SIGTERM);
    cluster.out("cd ..; rm slurm.key; (umask 077; head -c 64 /dev/urandom >slurm.key)");
    cluster.start_node("n2", &[]);
    wait_until("the refusal", || cluster.run("grep -q 'cluster key' ../log/slurmctld.log").status == 0);
    assert_eq!(cluster.out("sinfo -hN -o %t"), "idle\nidle*");
}

#[test]
fn commands_reach_the_controller_through_a_node_on_another_host() {
    let mut cluster = Cluster::start(SMALL);
    // A folder with its own copy of the files is another host as far as commands can tell.
    cluster.stop("n2", Signal::SIGTERM);
    cluster.out("mkdir far; cp -p ../slurm.conf ../slurm.key far");
    let far = cluster.work().join("far/slurm.conf");
    cluster.start_node("n2", &["-f", far.to_str().unwrap()]);
    let there = |line: &str| format!("export SLURM_CONF={}; {line}", far.display());
    cluster.await_output(&there("sinfo -ho %t"), "idle");
    assert_eq!(cluster.out(&there("srun -N2 printenv SLURMD_NODENAME | sort")), "n1\nn2");
}
