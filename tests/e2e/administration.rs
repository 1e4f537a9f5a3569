//! What admins do with `scontrol` and `sdiag` to partitions, jobs and the daemons.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Cluster, GATE, SMALL, is_root, wait_until};

#[track_caller]
fn assert_outputs(cluster: &Cluster, cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        assert_eq!(cluster.out(line).replace('\n', ";"), *expected, "{line}");
    }
}

#[test]
fn changes_to_partitions_outlast_a_restart() {
    let mut cluster = Cluster::start(&format!("{SMALL}PartitionName=old Nodes=n1\nPartitionName=grown\n"));
    for change in [
        "create PartitionName=extra Nodes=n2 MaxTime=5",
        "update PartitionName=extra MaxTime=7 JobDefaults=DefCpuPerGPU=2",
        "update PartitionName=grown Nodes+=n1",
        "update PartitionName=grown Nodes+=n2",
        "update PartitionName=main State=DRAIN Alternate=extra",
        "delete PartitionName=old",
    ] {
        cluster.out(&format!("scontrol {change}"));
    }
    assert_eq!(cluster.field(&cluster.submit("-H", "true"), "Partition"), "extra");
    assert!(cluster.err("scontrol delete partition extra").contains("Partition is in use"));
    assert!(cluster.err("scontrol create partition=main").contains("exists"));
    assert!(cluster.err("scontrol create partition=a,b").contains("cannot name a partition"));
    cluster.restart_controller(Signal::SIGKILL);
    assert_outputs(
        &cluster,
        &[
            (
                "sinfo -sho '%R %a %l %N'",
                "main drain infinite n[1-2];grown up infinite n[1-2];extra up 7:00 n2",
            ),
            ("scontrol show part extra | grep -o 'JobDefaults.*'", "JobDefaults=DefCpuPerGPU=2"),
            ("scontrol reconfigure; sinfo -sho %R", "main;old;grown"),
        ],
    );
}

#[test]
fn a_group_that_scontrol_allows_may_submit_and_no_other() {
    if !is_root() {
        return eprintln!("skipped: only root can act as another user");
    }
    let mut cluster = Cluster::start(SMALL);
    let submit = "sbatch -H --parsable --uid=nobody --wrap true";
    cluster.out("scontrol update partition=main AllowGroups=root");
    assert!(cluster.err(submit).contains("group not permitted"));
    assert!(
        cluster.err("scontrol update partition=main AllowGroups=no-such-group").contains("no-such-group")
    );
    cluster.out("scontrol update partition=main AllowGroups=root,$(id -gn nobody)");
    cluster.restart_controller(Signal::SIGKILL);
    let job = cluster.out(submit);
    assert_eq!(cluster.out("squeue -ho %u"), "nobody");
    for forbidden in
        [&format!("update job={job} AdminComment=x"), "setdebug debug", "shutdown", "delete partition=main"]
    {
        assert!(cluster.err(&format!("scontrol --uid=nobody {forbidden}")).contains("denied"), "{forbidden}");
    }
    let nested = "setpriv --reuid 65534 --regid 65534 --clear-groups sbatch --uid=0 --wrap true";
    assert!(cluster.err(nested).contains("only permitted for root"));
}

#[test]
fn jobs_take_notes_sizes_and_messages() {
    let cluster = Cluster::start(SMALL);
    cluster.await_state(&cluster.submit("-t 30 -o log", GATE), "RUNNING");
    cluster.submit("-H -n2 -o elsewhere --extra=one --network=fast", "true");
    assert_outputs(
        &cluster,
        &[
            ("squeue -hj2 -O 'extra:|,network:'", "one|fast"),
            (
                "scontrol update job=2 AdminComment='a b' Extra=; squeue -hj2 -O 'admin_comment:|,extra:'",
                "a b|(null)",
            ),
            ("scontrol update job=2 NumCPUs=6 ReqCores=1; squeue -hj2 -o '%C %D %z'", "6 2 *:1:*"),
            ("scontrol update job=2 StdOut=; scontrol show job 2 | grep -c 'StdOut=.*slurm-2.out'", "1"),
            (
                "end=$(($(date +%s) + 7200)); scontrol update job=1 EndTime=uts$end
                 echo $(($(SLURM_TIME_FORMAT=%s squeue -hj1 -o %e) - end))",
                "0",
            ),
            (r"scontrol notify 1 going down $'at\e[2J six'", ""),
            ("scontrol getaddrs n1 | cut -d: -f1-2", "n1: 127.0.0.1"),
            ("scontrol show aliases n2", "n2"),
            ("scontrol show daemons", "slurmctld"),
        ],
    );
    wait_until("the message", || cluster.read("log").contains("going down at [2J six"));
    assert!(cluster.err("scontrol notify 2 x").starts_with("job notify failure: Job is pending"));
    assert!(cluster.err("scontrol update job=2 EndTime=tomorrow").starts_with("Job is not running"));
}

#[test]
fn the_daemons_log_more_and_stop_when_told_and_the_job_runs_on() {
    let mut cluster = Cluster::start(SMALL);
    let job = cluster.submit("-w n1", GATE);
    cluster.await_state(&job, "RUNNING");
    let told = "grep -c 'an admin asks' ../log/slurmctld.log";
    cluster.out("scontrol setdebug quiet; scontrol setdebug 3; scontrol setdebug info");
    cluster.await_output(told, "2");
    assert!(cluster.err("scontrol setdebug loud").contains("invalid debug level"));
    cluster.out("scontrol shutdown");
    for daemon in ["slurmctld", "n1", "n2"] {
        assert!(cluster.stop(daemon, Signal::SIGCONT), "{daemon}");
    }
    cluster.start_controller();
    cluster.start_node("n1", &[]);
    cluster.open_gate();
    cluster.await_state(&job, "COMPLETED");
}

#[test]
fn sdiag_counts_what_happened_until_it_is_reset() {
    let cluster = Cluster::start(SMALL);
    cluster.out("sbatch -W --wrap true; sbatch -H -a 1-3 --wrap true; scancel 2");
    let read = || serde_json::from_str::<Value>(&cluster.out("sdiag --json")).unwrap()["statistics"].clone();
    let counts = |all: Value| {
        ["submitted", "started", "completed", "canceled"]
            .map(|it| all[format!("jobs_{it}")].as_u64().unwrap())
    };
    assert_eq!(counts(read()), [4, 1, 1, 3]);
    assert!(read()["schedule_cycle_total"].as_u64() > Some(0));
    assert!(!cluster.out("sdiag").contains("Total commits: 0"));
    assert_eq!(cluster.out("sdiag -r"), "Reset scheduling statistics");
    assert_eq!(counts(read()), [0; 4]);
}

#[test]
fn a_held_job_is_shown_as_it_was_written() {
    let cluster = Cluster::start(
        "Licenses=lic:4
        NodeName=n[1-4] CPUs=8 Features=avx,ib
        NodeName=big CPUs=64 Gres=fpga:2 State=CLOUD
        PartitionName=main Nodes=ALL Default=YES
        PartitionName=even Nodes=n[1-4]",
    );
    let cases = [
        ("-n3 -c4", "NumNodes=1 NumCPUs=12 NumTasks=3 "),
        ("-n2 -c8 -p even", "NumNodes=2 NumCPUs=16 "),
        ("-n12", "NumNodes=1-1 NumCPUs=12 "),
        ("-n8 --ntasks-per-node=4", "NumNodes=2 NumCPUs=8 "),
        ("-N2-4 -n3", "NumNodes=2-3 "),
        ("--mincpus=2", "NumCPUs=1 "),
        ("-w n2,n1 -x n3,n4", r"ReqNodeList=n\[1-2] ExcNodeList=n\[3-4] "),
        ("--gres=fpga -L lic", "Licenses=lic .*TresPerNode=gres/fpga( |$)"),
        ("-C avx,ib --mem-per-cpu=0", "MinMemoryNode=0 .*Features=avx&ib "),
        ("-a 1-50:5 -o %t-%s", "ArrayTaskId=1-46:5 .*/%t-%s"),
    ];
    for (options, shown) in cases {
        let job = cluster.submit(&format!("-H {options}"), "true");
        cluster.out(&format!("scontrol -o show job {job} | tee /dev/stderr | grep -E '{shown}'"));
    }
}

#[test]
fn a_job_hands_its_options_for_steps_on_to_srun() {
    let cluster = Cluster::start(SMALL);
    cluster.write("steps.log", "earlier\n");
    let options = "-W -o job.log --open-mode=append --cpu-freq=high --network=fast";
    cluster.submit(options, "srun -o steps.log printenv SLURM_NETWORK SLURM_CPU_FREQ_REQ");
    let told = cluster.read("steps.log") + &cluster.read("job.log");
    assert!(told.starts_with("earlier\n") && told.contains("fast\nhigh\n"), "{told}");
    assert!(told.contains("--cpu-freq is not applied on n1: tasks are not confined"), "{told}");
    assert!(cluster.err("sbatch --cpu-freq=2.4GHz --wrap true").contains("kHz"));
}

#[test]
fn a_reason_or_a_comment_forges_nothing() {
    let cluster = Cluster::start(SMALL);
    cluster.out(r"scontrol update node=n1 state=drain reason=$'a|b\nn2 \e[2J State=IDLE'");
    cluster.submit(r"-H --comment $'c|d\n2|e'", "true");
    assert_outputs(
        &cluster,
        &[
            ("sinfo -Rho '%E|%N'", r"a\x7cb\nn2 \x1b[2J State=IDLE|n1"),
            ("scontrol -o show node n1 | grep -o ' State=[^ ]*'", "State=IDLE+DRAIN"),
            ("squeue -ho '%i|%k'", r"1|c\x7cd\n2\x7ce"),
        ],
    );
}

#[test]
fn what_is_over_a_limit_of_size_is_refused_with_the_limit() {
    let cluster = Cluster::start(SMALL);
    let cases = [
        ("(echo '#!/bin/sh'; yes '#') | sbatch", "4 MiB"),
        ("sbatch --export-file /dev/zero --wrap true", "8 MiB"),
        ("sbatch -a 0-4000000000 --wrap true", "10000000"),
        ("sbatch -w 'n[1-99999]x[1-99999]' --wrap true", "1000000"),
        ("sbatch -d 'afterok:1_[1-999999]' --wrap true", "100000"),
        ("sbatch -C $(printf '(%.0s' {1..20000}) --wrap true", "16384"),
        ("sbatch -J $(printf 'a%.0s' {1..2000}) --wrap true", "1024"),
    ];
    for (line, limit) in cases {
        assert!(cluster.err(line).contains(limit), "{line}");
    }
}

#[test]
fn a_host_lists_its_jobs_steps_and_processes() {
    let cluster = Cluster::start(SMALL);
    cluster.submit("-w n2 -t 5", &format!("echo $$ >pid; {GATE}"));
    wait_until("the script", || cluster.read("pid").ends_with('\n'));
    assert_outputs(
        &cluster,
        &[
            ("scontrol listjobs n2 | xargs", "JOBID 1"),
            ("scontrol liststeps n2 | xargs", "JOBID STEPID 1 batch"),
            ("scontrol listpids 1 n2 | grep \"^$(cat pid) \" | xargs | cut -d' ' -f2-", "1 batch 0 0"),
            (
                "SLURMD_NODENAME=n2 scontrol pidinfo $(cat pid) | grep -o '^Slurm job id 1 ends'",
                "Slurm job id 1 ends",
            ),
        ],
    );
    assert!(cluster.err("scontrol listpids '*' n1").contains("No job steps"));
}
