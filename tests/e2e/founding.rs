//! The five faults that Muster is built against.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, wait_until};

#[test]
fn a_no_kill_job_shrinks_and_its_rebooted_node_takes_work() {
    let conf = "SelectTypeParameters=CR_CPU\nSlurmdTimeout=6\nNodeName=j[1-3] CPUs=6\n\
                PartitionName=whole Nodes=ALL Default=YES OverSubscribe=EXCLUSIVE";
    let mut cluster = Cluster::start(conf);
    let job = cluster.submit("--no-kill -N3", GATE);
    cluster.await_state(&job, "RUNNING");
    cluster.stop("j2", Signal::SIGKILL);
    wait_until("the job to shrink", || cluster.field(&job, "NodeList") == "j[1,3]");
    assert_eq!(cluster.field(&job, "NumCPUs"), "12");

    cluster.restart_controller(Signal::SIGKILL);
    cluster.start_node("j2", &["-b"]);
    cluster.await_output("sinfo -hn j2 -o %t", "idle");
    assert_eq!(cluster.out("srun -w j2 printenv SLURMD_NODENAME"), "j2");
    cluster.open_gate();
    cluster.await_state(&job, "COMPLETED");
}

#[test]
fn a_node_range_takes_all_it_can_on_the_fewest_switches() {
    let conf =
        "TopologyPlugin=topology/tree\nNodeName=x[1-4] CPUs=4\nPartitionName=main Nodes=ALL Default=YES";
    let tree = "SwitchName=a Nodes=x1\nSwitchName=b Nodes=x[2-4]\nSwitchName=top Switches=a,b\n";
    let cluster = Cluster::start_with(conf, &[("topology.conf", tree)]);
    let nodes = |options: &str| {
        cluster.await_output("squeue -h", "");
        cluster.out(&format!("srun {options} printenv SLURM_JOB_NODELIST | uniq"))
    };
    assert_eq!(nodes("-N2-4 -n4"), "x[1-4]");
    assert_eq!(nodes("-N2-3 -n4"), "x[2-4]");
    assert_eq!(nodes("-N2-4 -n4 --switches=1"), "x[2-4]");
}

#[test]
fn what_no_node_could_ever_run_is_refused_even_if_the_nodes_are_off() {
    let cluster = Cluster::start(
        "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=300\n\
         NodeName=c[1-3] CPUs=4 RealMemory=9000 State=CLOUD\n\
         PartitionName=main Nodes=ALL Default=YES MaxTime=1-0 MaxMemPerNode=8000",
    );
    let cases = [
        ("-c 12", ["12", "4"]),
        ("-N 7", ["7", "3"]),
        ("-t 2-0", ["2-00", "MaxTime"]),
        ("--mem 8500", ["8500", "MaxMemPerNode"]),
    ];
    for (options, words) in cases {
        let said = cluster.err(&format!("sbatch {options} --wrap true"));
        assert!(words.iter().all(|word| said.contains(word)), "{options}: {said}");
    }
    cluster.await_state(&cluster.submit("-c 4", "true"), "CONFIGURING");
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_a_wide_one() {
    let cluster = Cluster::start("NodeName=n[1-2] CPUs=2\nPartitionName=main Nodes=ALL Default=YES");
    // A small job that would end with the first could rightly pass the wide one, so they ask for longer.
    for (limit, longer) in [("7-0", "8-0"), ("UNLIMITED", "UNLIMITED")] {
        cluster.out("rm -f gate order");
        let first = cluster.submit(&format!("-t {limit}"), GATE);
        cluster.await_state(&first, "RUNNING");
        cluster.submit(&format!("-t {limit} -N2 -n4"), "echo wide >>order");
        let small = cluster.submit(&format!("-t {longer} -a 1-8"), "echo small >>order");
        cluster.await_output(&format!("squeue -hj {small} -o %r"), "Priority");
        cluster.open_gate();
        cluster.await_output("squeue -h", "");
        assert_eq!(cluster.read("order"), format!("wide\n{}", "small\n".repeat(8)));
    }
}

#[test]
fn cpus_per_task_with_a_node_range_gives_each_node_a_task() {
    let cluster = Cluster::start("NodeName=n[1-3] CPUs=10\nPartitionName=main Nodes=ALL Default=YES");
    let rows = cluster.out("srun -c2 -N2-3 sh -c 'echo $SLURMD_NODENAME $SLURM_CPUS_ON_NODE' | sort");
    assert_eq!(rows, "n1 2\nn2 2\nn3 2");
}
