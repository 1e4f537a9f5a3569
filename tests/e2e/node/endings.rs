//! How a step ends, and what `srun` then says and returns.

use nix::sys::signal::Signal;

use super::{await_line, is_alive};
use crate::harness::{Cluster, SMALL, wait_until};

/// Starts `srun` in the background, and waits until it has passed on its task's first line. Its pid is in `$!`.
fn with_task(options: &str, task: &str) -> String {
    format!(
        "rm -f task; set -m; srun >task {options} sh -c '{task}' & until [ -s task ]; do sleep 0.02; done"
    )
}

const SLEEPER: &str = "echo $$; exec sleep 300";

#[test]
fn srun_returns_the_worst_exit_and_names_the_tasks() {
    let cluster = Cluster::start(SMALL);
    let ran = cluster.run("srun -N2 -n2 sh -c 'exit $((3 - SLURM_PROCID))'");
    assert_eq!(ran.status, 3);
    assert!(ran.stderr.contains("srun: error: n2: task 1: Exited with exit code 2\n"), "{ran:?}");
    assert_eq!(cluster.field("1", "ExitCode"), "3:0");
    let ran = cluster.run("srun no-such-program");
    assert!(ran.status == 2 && ran.stderr.contains("execve(): no-such-program: No such file"), "{ran:?}");
    assert_eq!(cluster.run("srun bash -c 'kill -RTMIN+1 $$'").status, 128 + 35);
}

#[test]
fn a_killed_task_ends_its_step_and_a_plain_failure_does_not() {
    let cluster = Cluster::start(SMALL);
    let step = |options, first, rest| {
        cluster.run(&format!("srun -N2 {options} sh -c '[ $SLURM_PROCID = 1 ] && {first}; {rest}'"))
    };
    let killed = step("", "kill -SEGV $$", "exec sleep 300");
    assert!(
        killed.status != 124 && killed.stderr.contains("task 1 on n2 failed first: Segmentation fault"),
        "{killed:?}"
    );
    let farm = step("", "exit 1", "sleep 0.3; echo finished");
    assert_eq!((farm.status, &*farm.stdout), (1, "finished\n"));
    assert_eq!(step("-K", "exit 1", "exec sleep 300").status, 143);
    let waited = step("-W1", "exit 0", "exec sleep 300");
    assert!(waited.status == 137 && waited.stderr.contains("First task exited 1s ago"), "{waited:?}");
}

#[test]
fn one_interrupt_shows_the_tasks_and_a_second_ends_them() {
    let cluster = Cluster::start(SMALL);
    let press = "kill -INT $!; sleep 0.1; [ -e /proc/$(cat task) ] && echo lives";
    let ran = cluster.run(&format!(
        "{}; {press}; while kill -INT $!; do sleep 0.1; done; wait $!",
        with_task("", SLEEPER)
    ));
    assert_eq!((ran.status, &*ran.stdout), (130, "lives\n"));
    assert!(
        ran.stderr.contains("interrupt (one more within 1 sec to abort)\nsrun: StepId=1.0 task 0: running")
    );
    cluster.await_state("1", "CANCELLED");
    let trapper = "trap \"exit 7\" INT USR1; echo; while :; do sleep 0.05; done";
    for (options, signal) in [("-X", "INT"), ("--quit-on-interrupt", "INT"), ("", "USR1")] {
        assert_eq!(
            cluster.run(&format!("{}; kill -{signal} $!; wait $!", with_task(options, trapper))).status,
            7
        );
    }
}

#[test]
fn a_step_ends_with_its_srun_even_while_output_and_input_are_stuck() {
    let cluster = Cluster::start(SMALL);
    let job = cluster.submit("", "sleep 300");
    cluster.await_state(&job, "RUNNING");
    cluster.out("mkfifo stuck");
    for signal in ["KILL", "TERM"] {
        let srun = with_task(&format!("--jobid {job} </dev/zero >stuck"), "echo $$ >task; exec yes");
        let gone = "while [ -e /proc/$(cat task) ]; do sleep 0.02; done";
        cluster.out(&format!("exec 3<>stuck; {srun}; sleep 0.2; kill -{signal} $!; {gone}; wait $!; true"));
    }
    assert_eq!(cluster.out(&format!("srun --jobid {job} echo free")), "free");
}

#[test]
fn cancelled_tasks_have_their_grace_although_the_script_dies_at_once() {
    let cluster = Cluster::start(&format!("KillWait=30\n{SMALL}"));
    let task = "trap 'sleep 0.3; echo saved; exit' TERM; echo >task; while :; do sleep 0.05; done";
    cluster.write("task.sh", &format!("#!/bin/sh\n{task}\n"));
    let job = cluster.submit("-o log", "srun ./task.sh; echo unreached");
    await_line(&cluster, "task");
    cluster.out(&format!("scancel {job}"));
    cluster.await_state(&job, "CANCELLED");
    let log = cluster.read("log");
    assert!(
        log.contains("saved\n") && log.contains(&format!("*** STEP {job}.0 ON n1 CANCELLED AT")),
        "{log}"
    );
}

#[test]
fn srun_does_not_hang_when_a_node_dies() {
    let mut cluster = Cluster::start(SMALL);
    cluster
        .out("(srun -N2 sh -c 'echo $PPID $$ >pids$SLURM_PROCID; exec sleep 300' 2>err; echo $? >status) &");
    let [near, far] = ["pids0", "pids1"].map(|file| await_line(&cluster, file));
    cluster.stop("n2", Signal::SIGKILL);
    cluster.out(&format!("kill -9 {}", far.split(' ').next().unwrap()));
    assert_ne!(await_line(&cluster, "status"), "0");
    assert!(cluster.read("err").contains("Node failure on n2"));
    wait_until("the other task to end", || !is_alive(near.split(' ').next_back().unwrap()));
}

#[test]
fn srun_does_not_wait_for_a_node_that_never_calls() {
    let mut cluster = Cluster::start(SMALL);
    let job = cluster.submit("-N2", "sleep 300");
    cluster.await_state(&job, "RUNNING");
    cluster.stop("n2", Signal::SIGKILL);
    cluster.out(&format!("(srun --jobid {job} sh -c 'echo >started' 2>err; echo $? >status) &"));
    await_line(&cluster, "started");
    cluster.out("scontrol update nodename=n2 state=down reason=test");
    assert_eq!(await_line(&cluster, "status"), "1");
    assert!(cluster.read("err").contains("no word from n2"));
}
