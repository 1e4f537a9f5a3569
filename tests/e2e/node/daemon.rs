//! `slurmd` itself: starting, stopping, and what it leaves behind.

use nix::sys::signal::Signal;

use super::{await_line, is_alive};
use crate::harness::{Cluster, GATE, SMALL, wait_until};

#[test]
fn it_detaches_keeps_a_pid_file_and_stops_cleanly_with_its_jobs_running() {
    let mut cluster = Cluster::prepare(SMALL, &[]);
    cluster.start_controller();
    cluster.out("slurmd -N n1");
    let pid = await_line(&cluster, "../slurmd-n1.pid");
    assert!(cluster.err("slurmd -N n1").contains(&format!("already running as process {pid}")));
    assert!(cluster.err("slurmd -N n9").contains("no NodeName is n9"));
    let as_another =
        "(cat $SLURM_CONF; echo SlurmdUser=54321) | grep -v SlurmdUser=$UID >other; slurmd -N n2 -f other";
    assert!(cluster.err(as_another).contains("start it as 54321"));
    let job = cluster.submit("-w n1", &format!("echo $$ >script; {GATE}; exit 5"));
    let script = await_line(&cluster, "script");
    cluster.out(&format!("kill {pid}"));
    wait_until("slurmd to stop", || !is_alive(&pid));
    assert!(is_alive(&script) && !cluster.path("slurmd-n1.pid").exists());
    assert!(cluster.read("../log/slurmd-n1.log").contains("running jobs go on"));
    cluster.open_gate();
    wait_until("the script to end", || !is_alive(&script));
    cluster.start_node("n1", &[]);
    cluster.await_state(&job, "FAILED");
    assert_eq!(cluster.field(&job, "ExitCode"), "5:0");
    cluster.await_output("ls ../spool/n1/steps", "incarnation\nlock");
}

#[test]
fn its_line_for_this_host_is_valid_configuration() {
    let line = Cluster::prepare(SMALL, &[]).out("slurmd -C | head -1");
    let cluster = Cluster::prepare(&format!("{line}\nPartitionName=main Nodes=ALL\n"), &[]);
    let config = muster_config::Config::load(&cluster.path("slurm.conf")).unwrap();
    assert_eq!(config.nodes[0].hardware.cpus, muster_node::hardware().unwrap().cpus);
    assert_eq!(cluster.out("slurmd -V"), "slurm 24.11.5");
}

#[test]
fn a_restarted_daemon_can_still_cancel_and_a_rebooted_one_kills_what_is_left() {
    let mut cluster = Cluster::start(SMALL);
    let jobs =
        ["a", "b"].map(|name| cluster.submit("-w n1 --no-requeue", &format!("echo $$ >{name}; {GATE}")));
    let [a, b] = ["a", "b"].map(|name| await_line(&cluster, name));
    cluster.stop("n1", Signal::SIGKILL);
    cluster.start_node("n1", &[]);
    cluster.out(&format!("scancel {}", jobs[0]));
    cluster.await_state(&jobs[0], "CANCELLED");
    assert!(!is_alive(&a) && is_alive(&b));
    cluster.stop("n1", Signal::SIGKILL);
    cluster.start_node("n1", &["-b"]);
    cluster.await_state(&jobs[1], "NODE_FAIL");
    assert!(!is_alive(&b));
}

#[test]
fn a_supervisor_that_is_killed_takes_its_processes_with_it() {
    let cluster = Cluster::start(SMALL);
    let job = cluster.submit("--no-requeue", &format!("sleep 300 & echo $PPID $! >pids; {GATE}"));
    let pids = await_line(&cluster, "pids");
    let (supervisor, child) = pids.split_once(' ').unwrap();
    cluster.out(&format!("kill -9 {supervisor}"));
    cluster.await_state(&job, "NODE_FAIL");
    assert!(!is_alive(child));
}

#[test]
fn a_supervisor_takes_another_step_of_the_same_user_unless_it_has_died_meanwhile() {
    let cluster = Cluster::start(SMALL);
    let step = "srun -w n1 sh -c 'echo $PPID'";
    let mut seen = std::collections::HashSet::new();
    wait_until("a supervisor to serve twice", || !seen.insert(cluster.out(step)));
    let idle = cluster.out(&format!("salloc -Q -w n1 {step}"));
    cluster.run(&format!("grep -qz SLURM_CONF=$SLURM_CONF /proc/{idle}/environ && kill -9 {idle}"));
    wait_until("it to die", || !is_alive(&idle));
    let last = cluster.out(step);
    if crate::harness::is_root() {
        assert_ne!(cluster.out(&format!("setpriv --reuid 65534 --regid 65534 --clear-groups {step}")), last);
    }
}

#[test]
fn a_running_step_needs_neither_daemon() {
    let mut cluster = Cluster::start(SMALL);
    let task = format!("echo >started$SLURM_PROCID; {GATE}; echo done; exit 4");
    cluster.submit("-N2 -o out", &format!("srun sh -c '{task}' 2>/dev/null; echo status $?"));
    ["started0", "started1"].into_iter().for_each(|file| _ = await_line(&cluster, file));
    ["slurmctld", "n1", "n2"].into_iter().for_each(|daemon| _ = cluster.stop(daemon, Signal::SIGKILL));
    cluster.open_gate();
    cluster.await_output("cat out", "done\ndone\nstatus 4");
}

#[test]
fn supervisors_follow_the_configuration_once_it_is_read_again() {
    let cluster = Cluster::start(SMALL);
    let limit = "ulimit -Sn 321; srun sh -c 'ulimit -n'";
    assert_eq!(cluster.out(limit), "321");
    cluster.out("echo PropagateResourceLimitsExcept=NOFILE >>$SLURM_CONF; scontrol reconfigure");
    wait_until("the new setting", || cluster.out(limit) != "321");
}
