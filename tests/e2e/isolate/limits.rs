//! Cores, memory and freezing through cgroups.

use nix::sys::signal::Signal;

use super::{CGROUPS, ONE_NODE, await_text, has_cgroups};
use crate::harness::{Cluster, GATE, wait_until};

const CONSTRAINTS: (&str, &str) =
    ("cgroup.conf", "ConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n");
/// Takes 100 MiB.
const HOG: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1 2>/dev/null";

fn confined(nodes: &str) -> Option<Cluster> {
    has_cgroups().then(|| Cluster::start_with(&format!("{CGROUPS}{nodes}"), &[CONSTRAINTS]))
}

/// How many folders the cgroup has that a job wrote to this file.
fn cgroups_left(cluster: &Cluster, file: &str) -> String {
    cluster.out(&format!("find /sys/fs/cgroup -name $(grep -om1 'job_[^/]*' {file}) 2>/dev/null | wc -l"))
}

#[test]
fn a_job_that_exceeds_its_memory_is_ended_and_told_the_figures() {
    let Some(cluster) = confined(ONE_NODE) else { return };
    let job = cluster.submit("--mem=40 -o log", &format!("cat /proc/self/cgroup >groups; {HOG}; sleep 300"));
    cluster.await_state(&job, "OUT_OF_MEMORY");
    let log = cluster.read("log");
    assert!(
        log.contains("oom_kill event") && log.contains("the job's limit is 40M, and its peak was 4"),
        "{log}"
    );
    wait_until("the cgroups to go", || cgroups_left(&cluster, "groups") == "0");
    cluster.out(&format!("srun --mem=200 sh -c '{HOG}'"));
}

#[test]
fn a_step_that_exceeds_its_memory_ends_on_all_nodes_unless_it_is_spared() {
    let Some(cluster) = confined(&ONE_NODE.replace("n1", "n[1-2]")) else { return };
    cluster.write("task", &format!("#!/bin/sh\n[ $SLURM_PROCID = 1 ] && {HOG}; sleep $1; echo went on\n"));
    let ran = cluster.run("salloc -Q -N2 --mem=500 sh -c 'srun --mem=40 ./task 300 || echo script went on'");
    assert_eq!((ran.status, &*ran.stdout), (0, "script went on\n"));
    assert!(ran.stderr.contains("On n2 the step's limit is 40M"), "{ran:?}");
    cluster.await_state("1", "COMPLETED");
    cluster.err("srun -N2 --mem=40 ./task 300");
    cluster.await_state("2", "OUT_OF_MEMORY");
    let ran = cluster.run("srun -N2 --mem=40 --oom-kill-step=0 ./task 0.3");
    assert!(ran.stdout == "went on\nwent on\n" && ran.stderr.contains("oom_kill event"), "{ran:?}");
}

#[test]
fn a_prolog_can_run_in_the_jobs_cgroup_and_its_daemons_then_end_with_the_job() {
    if !has_cgroups() {
        return;
    }
    let prolog = "#!/bin/sh\ncd {dir}/work; cat /proc/self/cgroup >groups; setsid sleep 300 & echo $! >pid\n";
    let conf = format!("Prolog={{dir}}/prolog\nPrologFlags=RunInJob\n{CGROUPS}{ONE_NODE}");
    let cluster = Cluster::start_with(&conf, &[CONSTRAINTS, ("prolog", prolog)]);
    cluster.out("srun sh -c 'grep -q step_extern groups && kill -0 $(cat pid)'");
    cluster.await_state("1", "COMPLETED");
    assert_eq!(cluster.out("cat /proc/$(cat pid)/cmdline; true"), "");
}

#[test]
fn a_job_cannot_leave_its_cores() {
    let Some(cluster) = confined(ONE_NODE) else { return };
    let widened = "taskset -pc 0-999 $$ >/dev/null; grep Cpus_allowed_list /proc/self/status";
    cluster.submit("-o first", &format!("{widened}; {GATE}"));
    await_text(&cluster, "first", "\n");
    let (second, whole) = (cluster.out(&format!("srun sh -c '{widened}'")), cluster.out(widened));
    let has_two = muster_node::hardware().unwrap().cpus > 1;
    assert!(!has_two || (second != whole && second != cluster.read("first").trim()), "{second}");
}

#[test]
fn a_suspended_job_is_frozen_against_sigcont_and_can_be_cancelled() {
    let Some(cluster) = confined(ONE_NODE) else { return };
    let job = cluster
        .submit("", "cat /proc/self/cgroup >groups; echo $$ >pid; while sleep 0.02; do echo >>ticks; done");
    let stands_still =
        "kill -CONT $(cat pid); a=$(wc -c <ticks); sleep 0.3; [ $a = $(wc -c <ticks) ] && echo yes";
    await_text(&cluster, "ticks", "\n");
    cluster.out(&format!("scontrol suspend {job}"));
    cluster.await_output(stands_still, "yes");
    cluster.out(&format!("scontrol resume {job}"));
    cluster.await_output(stands_still, "");
    cluster.out(&format!("scontrol suspend {job}; scancel {job}"));
    cluster.await_state(&job, "CANCELLED");
    wait_until("the cgroups to go", || cgroups_left(&cluster, "groups") == "0");
}

#[test]
fn what_a_dead_supervisor_leaves_is_found_by_its_cgroup() {
    let Some(mut cluster) = confined(ONE_NODE) else { return };
    for (name, is_daemon_down) in [("first", false), ("second", true)] {
        let script = format!("cat /proc/self/cgroup >groups; setsid sleep 300 & echo $PPID >{name}; wait");
        let job = cluster.submit("--no-requeue", &script);
        await_text(&cluster, name, "\n");
        assert_ne!(cgroups_left(&cluster, "groups"), "0");
        is_daemon_down.then(|| cluster.stop("n1", Signal::SIGKILL));
        cluster.out(&format!(
            "p=$(cat {name}); kill -9 $p; while grep -q . /proc/$p/cmdline; do sleep 0.02; done"
        ));
        is_daemon_down.then(|| cluster.start_node("n1", &[]));
        cluster.await_state(&job, "NODE_FAIL");
        assert_eq!(cgroups_left(&cluster, "groups"), "0");
    }
}

#[test]
fn under_version_2_the_daemon_needs_a_cgroup_to_itself_and_stays_inside_it() {
    if !has_cgroups() || !std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        return;
    }
    let mut cluster = Cluster::prepare(&format!("{CGROUPS}{ONE_NODE}"), &[CONSTRAINTS]);
    cluster.start_controller();
    let unit = format!("/sys/fs/cgroup/muster-test-{}", std::process::id());
    cluster.out(&format!("echo +cpuset +memory >/sys/fs/cgroup/cgroup.subtree_control; mkdir {unit}"));
    let crowded = cluster.err(&format!("echo $$ >{unit}/cgroup.procs; slurmd -N n1; exit $?"));
    assert!(crowded.contains("has other processes; slurmd needs a cgroup of its own"), "{crowded}");
    cluster.out(&format!("echo $$ >{unit}/cgroup.procs; exec slurmd -N n1"));
    let limit = cluster.out(&format!("srun --mem=50 sh -c 'cat {unit}/job_*/memory.max'"));
    assert_eq!(limit, (50 << 20).to_string());
    cluster.out(&format!("echo 1 >{unit}/cgroup.kill"));
    cluster.await_output(&format!("find {unit} -depth -type d -delete && echo gone"), "gone");
}

#[test]
fn a_limit_that_cannot_be_enforced_stops_the_daemon() {
    let mut cluster = Cluster::prepare(&format!("{CGROUPS}{ONE_NODE}"), &[]);
    cluster.start_controller();
    cluster.out("slurmd -N n1");
    cluster.await_node("n1");
    let daemon = cluster.out("cat ../slurmd-n1.pid");
    cluster.write_beside_conf("cgroup.conf", "ConstrainRAMSpace=yes\nCgroupMountpoint={dir}/work\n");
    cluster.out(&format!("kill -HUP {daemon}; while grep -q . /proc/{daemon}/cmdline; do sleep 0.02; done"));
    for said in [cluster.read("../log/slurmd-n1.log"), cluster.err("slurmd -N n1")] {
        assert!(said.contains("cannot enforce ConstrainRAMSpace: no freezer cgroup is mounted"), "{said}");
    }
}
