//! Where a step's tasks run, and what they are told.

use super::await_line;
use crate::harness::{Cluster, GATE, SMALL, is_root};

#[test]
fn each_task_knows_its_place() {
    let cluster = Cluster::start(SMALL);
    let show = "echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME $SLURM_GTIDS \
                $SLURM_STEP_TASKS_PER_NODE $SLURM_STEP_NODELIST $((SLURM_TASK_PID - $$))";
    let expected = "0 0 0 n1 0,2 2,1 n[1-2] 0\n1 0 1 n2 1 2,1 n[1-2] 0\n2 1 0 n1 0,2 2,1 n[1-2] 0";
    assert_eq!(cluster.out(&format!("srun -N2 -n3 -m cyclic sh -c '{show}' | sort")), expected);
    assert_eq!(cluster.out("srun -D /usr pwd"), "/usr");
    assert_eq!(cluster.out("A=1 B=2 srun --export=B,C=3 sh -c 'echo ${A-no} $B $C'"), "no 2 3");
}

#[test]
fn a_step_takes_from_its_job_what_it_does_not_say() {
    let cluster = Cluster::start(SMALL);
    let script = "srun printenv SLURM_CPUS_PER_TASK | xargs
        srun -n1 -r1 printenv SLURMD_NODENAME SLURM_NTASKS SLURM_STEP_ID | xargs
        srun -n1 -E printenv SLURM_NTASKS
        SLURM_NTASKS=2 srun echo x | xargs
        srun --external-launcher printenv SLURMD_NODENAME | sort | xargs
        env -i PATH=$PATH SLURM_CONF=$SLURM_CONF SLURM_JOB_ID=$SLURM_JOB_ID srun printenv SLURM_JOB_NAME | xargs
        srun -n1 srun -n1 echo nested";
    cluster.submit("-W -J j -N2 -n3 -c2 -o out", script);
    assert_eq!(cluster.read("out"), "2 2 2\nn2 1 1\n3\nx x\nn1 n2\nj j j\nnested\n");
    assert!(cluster.err("SLURM_JOB_ID=999 srun true").contains("Unable to confirm allocation for job 999"));
}

#[test]
fn sibling_steps_queue_for_cpus_unless_they_overlap() {
    let cluster = Cluster::start(SMALL);
    let task = format!("echo >>started; {GATE}");
    let job = cluster
        .submit("-n2 -N1", &format!("for i in 1 2 3 4 5; do srun --exact -n1 sh -c '{task}' & done; wait"));
    cluster.await_output("wc -l <started", "2");
    assert!(cluster.err(&format!("srun --jobid {job} -n1 -I true")).contains("Requested nodes are busy"));
    assert_eq!(cluster.out(&format!("srun --jobid {job} -n1 --overlap wc -l <started")), "2");
    cluster.open_gate();
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.out("wc -l <started"), "5");
}

#[test]
fn ranks_can_run_different_programs() {
    let cluster = Cluster::start(SMALL);
    cluster.write("ranks", "1,3 echo odd %t %o\n0 echo zero\n");
    assert!(
        cluster.err("srun -n3 --multi-prog ranks").contains("No executable program specified for this task")
    );
    cluster.write("ranks", "1,3 echo odd %t %o\n* echo even\n");
    let shown = cluster.out("srun -l -N2 -n4 --multi-prog ranks more | sort");
    assert_eq!(shown, "0: even more\n1: odd 1 0 more\n2: even more\n3: odd 3 1 more");
}

#[test]
fn sbcast_copies_a_whole_file_or_nothing() {
    let cluster = Cluster::start(SMALL);
    cluster
        .out("head -c 3000000 /dev/urandom >data; chmod 751 data; touch -d @1000000000 data; mkdir 'a $(b)'");
    cluster.out("salloc -N2 sbcast -fp data 'a $(b)/'; cmp data 'a $(b)/data'");
    assert_eq!(cluster.out("cd 'a $(b)'; stat -c '%n %a %Y' *"), "data 751 1000000000");
    assert!(cluster.err("echo old >copy; salloc sbcast data copy").contains("copy: File exists"));
    assert_eq!(cluster.out("cat copy*"), "old");
    cluster.write("program", "#!/bin/sh\necho ${0##*/} $1\n");
    assert_eq!(cluster.out("srun --bcast=sent ./program argument"), "sent argument");
}

#[test]
fn sattach_joins_a_step_and_leaves_it_running() {
    let cluster = Cluster::start(SMALL);
    let task = "echo >started$SLURM_PROCID; read word; echo got $word; read word; exit 3";
    let job = cluster.submit("-N2 -o out", &format!("sleep 300 | srun sh -c '{task}'"));
    ["started0", "started1"].into_iter().for_each(|file| _ = await_line(&cluster, file));
    assert!(cluster.out(&format!("sattach --layout {job}.0")).contains("Node 1 (n2), 1 task(s): 1"));
    let first =
        format!("sattach -l --output-filter 1 {job}.0 <<<one >seen & until [ -s seen ]; do sleep 0.05; done");
    assert_eq!(cluster.out(&format!("{first}; kill $!; wait; cat seen")), "1: got one");
    assert_eq!(cluster.run(&format!("sattach {job}.0 <<<two")).status, 3);
    assert!(cluster.read("out").starts_with("got one\ngot one\n"));
}

/// Runs a line in the network of the second node.
const FAR: &str = "nsenter -n -t $(cat far)";

#[test]
fn a_node_on_another_host_calls_srun_over_tcp() {
    let is_isolated = || nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).is_ok();
    let ip = |words: &str| {
        std::process::Command::new("sh").args(["-c", words]).env("PATH", "/usr/sbin:/usr/bin").status()
    };
    // Only this thread, and what it starts, is in the new network.
    if !(is_root() && is_isolated() && ip("ip link set lo up").unwrap().success()) {
        return eprintln!("skipped: it takes root and iproute2 to make two networks");
    }
    let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let conf = format!(
        "SlurmctldHost={}(192.0.2.1)\nSrunPortRange=61000-61009\n{SMALL}",
        host.split('.').next().unwrap()
    );
    let mut cluster = Cluster::prepare(&conf, &[]);
    cluster.out("unshare -n sh -c 'echo $$ >far; exec sleep 300' & until [ -s far ]; do sleep 0.01; done");
    cluster.out(&format!(
        "set -e; ip link add near type veth peer name far netns $(cat far)
        ip address add 192.0.2.1/24 dev near; ip link set near up
        {FAR} sh -ec 'ip address add 192.0.2.2/24 dev far; ip link set far up; ip link set lo up'"
    ));
    cluster.start_controller();
    cluster.start_node("n1", &[]);
    cluster.out(&format!("{FAR} slurmd -N n2; head -c 3000000 /dev/urandom >data"));
    let sums = cluster
        .out("srun -N2 sh -c 'cksum; echo $SLURM_SRUN_COMM_HOST ${SLURM_SRUN_COMM_PORT%?}' <data | sort -u");
    assert!(
        sums.contains(&cluster.out("cksum <data"))
            && sums.contains("192.0.2.1 6100")
            && sums.lines().count() == 2
    );
    cluster.out(&format!("{FAR} srun -w n1 cat data </dev/null | cmp - data"));
    assert_eq!(
        cluster.run("srun -N2 -K sh -c '[ $SLURM_PROCID = 0 ] && exit 1; exec sleep 300'").status,
        143
    );
    // With no way back to srun's port, the node says so through the controller and nothing hangs.
    cluster.out(&format!("{FAR} ip rule add dport 61000-61009 prohibit"));
    let said = cluster.err("srun -N2 sleep 300");
    assert!(said.contains("on n2: cannot reach srun: 192.0.2.1 port 6100"), "{said}");
}
