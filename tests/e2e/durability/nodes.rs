//! Nodes that fail, come back, and are added and taken away.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, SMALL, wait_until};

const TRIES: &str = "echo try ${SLURM_RESTART_COUNT:-0} on $SLURMD_NODENAME";

fn node(name: &str, format: &str) -> String {
    format!("sinfo -hNn {name} -o '{format}'")
}

#[test]
fn a_silent_node_gives_its_job_up_and_returns_unaided() {
    let mut cluster = Cluster::start(&format!("SlurmdTimeout=3\n{SMALL}"));
    let script = format!("{TRIES}; trap 'echo stopped on $SLURMD_NODENAME; exit' TERM; sleep 300 & wait");
    let job = cluster.submit("-o log", &script);
    cluster.await_output("cat log", "try 0 on n1");
    cluster.stop("n1", Signal::SIGKILL);
    cluster.await_output("cat log", "try 0 on n1\ntry 1 on n2");
    assert_eq!(cluster.out(&node("n1", "%t %E")), "down* Not responding");

    let waiting = cluster.submit("-w n1 -o log --open-mode=append", "echo new work");
    assert!(cluster.out(&format!("muster why {waiting}")).contains("Not responding"));
    assert!(cluster.out(&format!("muster why {job}")).contains("node n1 failed: Not responding"));
    cluster.start_node("n1", &[]);
    cluster.await_output("grep -v CANCELLED log | tail -n2", "stopped on n1\nnew work");
}

#[test]
fn a_reboot_waits_for_jobs_and_the_node_comes_back_as_asked() {
    let program = "#!/bin/sh\necho $SLURMD_NODENAME $1 >>{dir}/work/rebooted\n";
    let conf = format!("RebootProgram=\"{{dir}}/reboot now\"\n{SMALL}");
    let mut cluster = Cluster::start_with(&conf, &[("reboot", program)]);
    let job = cluster.submit("-w n1", GATE);
    cluster.await_state(&job, "RUNNING");
    cluster.out("scontrol reboot n1");
    assert_eq!(cluster.out(&node("n1", "%t")), "mix@");
    cluster.out(
        "scontrol cancel_reboot n1; scontrol reboot asap n1; scontrol reboot nextstate=down reason=bios n2",
    );
    cluster.await_output("cat rebooted", "n2 now");
    assert_eq!(cluster.out("sinfo -hNo '%t %E'"), "drng@ Reboot ASAP\nboot^ bios : reboot issued");

    cluster.open_gate();
    cluster.await_output("cat rebooted", "n2 now\nn1 now");
    for name in ["n1", "n2"] {
        cluster.stop(name, Signal::SIGKILL);
        cluster.start_node(name, &["-b"]);
    }
    cluster.await_output("sinfo -hNo '%t %E'", "idle none\ndown bios : reboot complete");
}

#[test]
fn the_health_check_runs_before_the_first_job_and_then_at_its_interval() {
    let check = "#!/bin/sh\ncd {dir}/work; echo >>checks\nif [ -e sick ]; then state='drain reason=sick'; else state=undrain; fi\n\
                 ../bin/scontrol update nodename=$SLURMD_NODENAME state=$state\n";
    let conf =
        "HealthCheckProgram={dir}/check\nHealthCheckInterval=1\nNodeName=n1\nPartitionName=main Nodes=ALL\n";
    let cluster = Cluster::start_with(conf, &[("check", check)]);
    assert!(!cluster.read("checks").is_empty());
    cluster.out("touch sick");
    cluster.await_output(&node("n1", "%t %E"), "drain sick");
    cluster.out("rm sick");
    cluster.await_output(&node("n1", "%t"), "idle");
}

#[test]
fn a_node_a_little_short_of_memory_is_used_and_one_far_short_is_drained() {
    let probe = Cluster::prepare(SMALL, &[]);
    let real: u64 = probe.out(r"slurmd -C | grep -Po 'RealMemory=\K\d+'").parse().unwrap();
    let conf = format!(
        "SlurmdParameters=\nNodeName=near RealMemory={}\nNodeName=far RealMemory={}\nNodeName=few CPUs=4096\n\
         PartitionName=main Nodes=ALL Default=YES\n",
        real + real / 100,
        real * 2
    );
    let cluster = Cluster::start(&conf);
    cluster.await_output(&node("near", "%t %m"), &format!("idle {real}"));
    assert!(cluster.out("cat ../log/slurmctld.log").contains(&format!("node near has {real} MiB")));
    let reason = format!("inval Low RealMemory (reported:{real} < configured:{})", real * 2);
    assert_eq!(cluster.out(&node("far", "%t %E")), reason);
    assert!(cluster.out(&node("few", "%E")).ends_with("< configured:4096)"));
    assert!(cluster.err("scontrol update nodename=far state=resume").contains("Low RealMemory"));

    cluster.out(&format!(
        "sed -i 's/RealMemory={}/RealMemory=100/' $SLURM_CONF; scontrol reconfigure",
        real * 2
    ));
    assert_eq!(cluster.out("srun -w far printenv SLURMD_NODENAME"), "far");
}

#[test]
fn dynamic_nodes_join_outlive_a_restart_and_leave() {
    let conf = "MaxNodeCount=4\nNodeName=n1\nNodeSet=fast Feature=fast\n\
                PartitionName=main Nodes=ALL Default=YES\nPartitionName=quick Nodes=fast\n";
    let mut cluster = Cluster::start(conf);
    cluster.start_node("d1", &["-Z", "--conf", "CPUs=3 Feature=fast"]);
    cluster.await_output("sinfo -hp quick -o '%N %c %t %o'", "d1 3 idle 127.0.0.1");
    let job = cluster.submit("-p quick -n3 -o log", &format!("{GATE}; srun printenv SLURMD_NODENAME"));
    cluster.await_state(&job, "RUNNING");

    cluster.out("scontrol create nodename=e[1-2] state=cloud cpus=2 nodeaddr=10.0.0.[7-8]");
    assert!(cluster.err("scontrol create nodename=e3 state=cloud").contains("MaxNodeCount is 4"));
    assert!(cluster.err("scontrol delete nodename=d1").contains(&format!("job {job} holds it")));
    assert!(cluster.err("scontrol delete nodename=n1").contains("not dynamic"));
    cluster.restart_controller(Signal::SIGKILL);
    cluster.out("scontrol reconfigure");
    assert_eq!(cluster.out(&node("e2", "%t %o")), "idle~ 10.0.0.8");

    cluster.open_gate();
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.read("log"), "d1\nd1\nd1\n");
    cluster.out("scontrol delete nodename=d1,e[1-2]");
    wait_until("the refusal", || cluster.run("grep -q 'has no node' ../log/slurmd-d1.log").status == 0);
    cluster.restart_controller(Signal::SIGTERM);
    assert_eq!(cluster.out("sinfo -hp main -o %N"), "n1");
    assert!(cluster.err("scontrol create nodename=x state=cloud cpuz=2").contains("the nearest is CPUs"));
}

#[test]
fn an_admin_changes_a_nodes_features_weight_and_state() {
    let cluster = Cluster::start(SMALL);
    cluster.out(
        "scontrol update nodename=n1 weight=9; scontrol update nodename=n1 features=big,new extra='a b'",
    );
    assert_eq!(cluster.out("srun printenv SLURMD_NODENAME; srun -C new printenv SLURMD_NODENAME"), "n2\nn1");
    assert!(cluster.out("scontrol show node n1").contains("Extra=a b"));
    cluster.out("scontrol reconfigure; scontrol update nodename=n2 state=fail reason=fan");
    assert_eq!(cluster.out("sinfo -hNo '%t %w %f %E'"), "idle 1 (null) none\nfail 1 (null) fan");
    cluster.out("scontrol update nodename=n[1-2] state=drain reason=brief resumeafter=1");
    cluster.await_output("sinfo -ho %t", "idle");

    cluster.out("scontrol update nodename=n2 state=down reason=gone");
    let events =
        |conditions| cluster.out(&format!("sacctmgr -nP show event {conditions} format=node,state,reason"));
    assert_eq!(events("nodes=n2"), "n2|FAIL|fan\nn2|DRAIN|brief\nn2|DOWN|gone");
    assert_eq!(events("condflags=open"), "n2|DOWN|gone");
}

#[test]
fn a_reload_adds_removes_and_bars_nodes_and_leaves_jobs_alone() {
    let mut cluster = Cluster::start(SMALL);
    let job = cluster.submit("-w n1 -o log", &format!("{GATE}; {TRIES}"));
    cluster.await_state(&job, "RUNNING");
    cluster.out(r"sed -i 's/n\[1-2\]/n[1,3]/' $SLURM_CONF; printf 'DownNodes=n1 Reason=rack\nPartitionName=new Nodes=n3\n' >>$SLURM_CONF");
    cluster.signal("slurmctld", Signal::SIGHUP);
    cluster.await_output("sinfo -ho %R -p new", "new");
    cluster.start_node("n3", &[]);
    assert_eq!(cluster.out("srun -p new printenv SLURMD_NODENAME"), "n3");
    assert_eq!(cluster.out("sinfo -hNp main -o '%N %t %E'"), "n1 drng rack\nn3 idle none");

    cluster.out("sed -i /DownNodes/d $SLURM_CONF; scontrol reconfigure");
    assert_eq!(cluster.out(&node("n1", "%t")), "mix");
    cluster.open_gate();
    cluster.await_output("cat log", "try 0 on n1");
}

#[test]
fn cloud_nodes_are_started_together_and_stopped_on_request() {
    let resume = "#!/bin/sh\ncp $SLURM_RESUME_FILE {dir}/work/file; echo up $1 >>{dir}/work/said\n";
    let suspend = "#!/bin/sh\necho down $1 >>{dir}/work/said\n";
    let conf = "ResumeProgram={dir}/resume\nSuspendProgram={dir}/suspend\nSuspendTime=600\nSuspendTimeout=1\n\
                NodeName=c[1-2] CPUs=1 NodeAddr=nowhere State=CLOUD\nPartitionName=main Nodes=ALL Default=YES\n";
    let mut cluster = Cluster::start_with(conf, &[("resume", resume), ("suspend", suspend)]);
    let job = cluster.submit("-a 1-2", GATE);
    cluster.await_output("cat said", "up c[1-2]");
    let file: serde_json::Value = serde_json::from_str(&cluster.read("file")).unwrap();
    assert_eq!(
        (&file["all_nodes_resume"], &file["jobs"][0]["nodes_alloc"]),
        (&"c[1-2]".into(), &"c2".into())
    );
    ["c1", "c2"].iter().for_each(|name| cluster.start_node(name, &["-b"]));
    cluster.await_output("sinfo -hNo '%t %o'", "alloc 127.0.0.1\nalloc 127.0.0.1");

    cluster.out("scontrol power down c1; scontrol power down asap c2 reason=dear");
    assert_eq!(cluster.out("sinfo -hNo '%t %E'"), "alloc! none\ndrng! dear");
    cluster.out(&format!("scancel {job}"));
    cluster.await_output("sinfo -hNo '%t %o'", "idle~ nowhere\nidle~ nowhere");
}

#[test]
fn a_process_that_will_not_die_holds_its_node_until_it_is_gone() {
    let program = "#!/bin/sh\necho $SLURM_JOB_ID >>{dir}/work/called\n";
    let conf = format!("UnkillableStepTimeout=1\nUnkillableStepProgram={{dir}}/undead\n{SMALL}");
    let mut cluster =
        Cluster::start_with(&conf, &[("undead", program), ("tracer.c", include_str!("tracer.c"))]);
    cluster.out("cc -o tracer ../tracer.c");
    let job = cluster.submit("-w n1 -o pid", "./tracer");
    wait_until("the pid", || cluster.read("pid").ends_with('\n'));
    let pid = cluster.read("pid").trim().to_owned();
    let mut tracer =
        cluster.command("bash").args(["-c", &format!("exec ./tracer {pid} >traced")]).spawn().unwrap();
    cluster.await_output("cat traced", "traced");

    cluster.out(&format!("scancel {job}"));
    cluster.await_output("cat called", &job);
    cluster.restart_controller(Signal::SIGKILL);
    cluster.await_output(&node("n1", "%t %C"), "drng 1/0/3/4");
    let cause = format!("pid {pid} (tracer), state Z, waiting for its tracer, pid {}", tracer.id());
    assert!(cluster.out(&node("n1", "%E")).ends_with(&cause));
    assert!(cluster.out(&format!("muster why {job}")).contains(&cause));

    tracer.kill().unwrap();
    tracer.wait().unwrap();
    cluster.await_output(&node("n1", "%t"), "idle");
}
