//! Arrays, dependencies, limits, rights and changes to jobs.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, SMALL, is_root, wait_until};

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --init-groups";

#[test]
fn an_array_keeps_to_its_throttle_which_can_be_changed() {
    let cluster = Cluster::start(&format!("FirstJobId=500\n{SMALL}"));
    assert_eq!(cluster.submit("-a 1-9%2", GATE), "500");
    cluster.await_output(
        "squeue -ho '%i %t %r' -S t,i",
        "500_[3-9%2] PD JobArrayTaskLimit\n500_1 R None\n500_2 R None",
    );
    cluster.out("scancel 500_4; scontrol update job=500 ArrayTaskThrottle=4");
    cluster.await_output("squeue -ht R -o %K -S i | xargs", "1 2 3 5");
    cluster.open_gate();
    assert_ne!(cluster.run("muster wait 500").status, 0);
    assert_eq!(cluster.out("muster wait 500_9 && squeue -ht CD | wc -l"), "8");
}

#[test]
fn each_kind_of_dependency_waits_for_its_own_milestone() {
    let mut cluster = Cluster::start(SMALL);
    let [good, bad] = ["true", "false"].map(|end| cluster.submit("-H", &format!("{GATE}; {end}")));
    let after = |condition: String| cluster.submit(&format!("-d '{condition}'"), "true");
    let started = after(format!("after:{good}"));
    let met = [
        format!("afterok:{good}"),
        format!("afternotok:{bad}"),
        format!("afterany:{good}:{bad}"),
        format!("afterok:{bad}?afterok:{good}"),
    ];
    let met = met.map(after);
    let never = [format!("afterok:{good}:{bad}"), format!("afternotok:{good}")].map(after);
    let doomed = cluster.submit(&format!("-d afterok:{bad} --kill-on-invalid-dep=yes"), "true");

    cluster.out(&format!("scontrol release {good},{bad}"));
    cluster.await_state(&started, "COMPLETED");
    cluster.restart_controller(Signal::SIGKILL);
    met.iter().for_each(|job| assert_eq!(cluster.field(job, "Reason"), "Dependency"));
    cluster.open_gate();
    met.iter().for_each(|job| cluster.await_state(job, "COMPLETED"));
    never.iter().for_each(|job| assert_eq!(cluster.field(job, "Reason"), "DependencyNeverSatisfied"));
    assert_eq!(cluster.field(&doomed, "JobState"), "CANCELLED");
    assert!(cluster.err("sbatch -d afterok:999 --wrap true").contains("no job 999"));
}

#[test]
fn aftercorr_pairs_tasks_and_singleton_takes_turns() {
    let cluster = Cluster::start(SMALL);
    let first =
        cluster.submit("-a 1-3", &format!("case $SLURM_ARRAY_TASK_ID in 2) false;; 3) {GATE};; esac"));
    let second = cluster.submit(&format!("-a 1-3 -d aftercorr:{first}"), "true");
    let states = format!("squeue -hrt all -j {second} -S K -o '%K %t %r'");
    cluster.await_output(&states, "1 CD None\n2 PD DependencyNeverSatisfied\n3 PD Dependency");

    let turn = format!("echo in $SLURM_JOB_ID >>turns; {GATE}; echo out >>turns");
    let jobs = [(); 3].map(|()| cluster.submit("-J one -d singleton", &turn));
    cluster.open_gate();
    cluster.await_output("cat turns", &jobs.map(|job| format!("in {job}\nout")).join("\n"));
    cluster.await_output(&states, "1 CD None\n2 PD DependencyNeverSatisfied\n3 CD None");
}

#[test]
fn a_dependency_on_a_job_that_has_left_the_queue_is_answered_from_history() {
    let cluster = Cluster::start(&format!("MinJobAge=1\nMessageTimeout=1\n{SMALL}"));
    let array = cluster.submit("-a 1-2", "[ $SLURM_ARRAY_TASK_ID = 1 ]");
    cluster.await_output("squeue -ht all", "");
    cluster.out(&format!("sbatch -W -d afterok:{array}_1,afternotok:{array} --wrap true"));
    let never = cluster.submit(&format!("-d afterok:{array}"), "true");
    assert_eq!(cluster.field(&never, "Reason"), "DependencyNeverSatisfied");
    assert_eq!(cluster.run(&format!("muster wait {array}")).status, 1);
}

#[test]
fn begin_holds_and_nice_decide_the_order() {
    let cluster = Cluster::start("NodeName=n1 CPUs=1\nPartitionName=main Nodes=ALL Default=YES");
    cluster.submit("", GATE);
    let named = |name: &str, options: &str| {
        cluster.submit(&format!("-J {name} {options}"), "echo $SLURM_JOB_NAME >>order")
    };
    let late = named("late", "--begin=now+1day");
    let held = named("held", "-H");
    named("nice", "--nice=100");
    named("plain", "");
    assert_eq!(
        [cluster.field(&late, "Reason"), cluster.field(&held, "Reason")],
        ["BeginTime", "JobHeldUser"]
    );
    cluster.open_gate();
    cluster.await_output("xargs <order", "plain nice");
    cluster.out(&format!("scontrol release {held}; scontrol update job={late} StartTime=now+1"));
    cluster.await_output("xargs <order", "plain nice held late");
}

#[test]
fn a_job_past_its_limit_is_told_and_then_killed() {
    let cluster = Cluster::start(SMALL);
    let job = cluster.submit(
        "-t 1 -o log --signal=B:USR1@59",
        "trap 'echo warned' USR1; trap 'echo told' TERM; echo on; while :; do sleep 0.1; done",
    );
    wait_until("the warning", || {
        cluster.read("log").contains("warned") || cluster.field(&job, "JobState") != "RUNNING"
    });
    // Limits are whole minutes, and no test should take that long.
    let cut =
        muster_wire::request::JobAction::Update(vec![muster_wire::request::JobChange::TimeLimitBy(-59)]);
    let jobs = muster_wire::request::Selection { jobs: vec![job.parse().unwrap()], ..Default::default() };
    let site = muster_wire::local::Site::at(&cluster.path("slurm.conf"));
    muster_wire::client::Client::at(site)
        .call(muster_wire::request::Request::ChangeJobs(jobs, cut.into()))
        .unwrap();
    cluster.await_state(&job, "TIMEOUT");
    let log = cluster.read("log");
    assert!(["warned", "told", "DUE TO TIME LIMIT"].iter().all(|words| log.contains(words)), "{log}");
    assert_eq!(cluster.field(&job, "ExitCode"), "0:9");
}

#[test]
fn an_allocation_ends_with_the_command_that_holds_it() {
    let cluster = Cluster::start(SMALL);
    let mut srun = cluster.command("srun").args(["sleep", "300"]).spawn().unwrap();
    cluster.await_output("squeue -hs -o %j", "sleep");
    srun.kill().unwrap();
    srun.wait().unwrap();
    cluster.await_output("squeue -ht all -o %T", "CANCELLED");
}

#[test]
fn nobody_touches_the_job_of_another() {
    if !is_root() {
        return eprintln!("skipped: it takes root to be two users");
    }
    let cluster = Cluster::start(SMALL);
    let job = cluster.submit("", &format!("{GATE} # private"));
    cluster.await_state(&job, "RUNNING");
    let tries = [
        "scancel ID",
        "scancel -s USR1 ID",
        "scontrol hold ID",
        "scontrol requeue ID",
        "scontrol update job=ID Name=x",
        "scontrol write batch_script ID -",
        "srun --jobid=ID id",
        "scontrol update nodename=n1 state=drain reason=x",
        "scontrol update partitionname=main state=down",
        "scontrol reconfigure",
        "sbatch --nice=-1 --wrap true",
    ];
    for line in tries {
        let ran = cluster.run(&format!("{AS_NOBODY} {}", line.replace("ID", &job)));
        assert!(
            ran.stderr.contains("permission denied") && !ran.stdout.contains("private"),
            "{line}: {ran:?}"
        );
    }
    cluster.run(&format!("{AS_NOBODY} scancel -u root"));
    assert_eq!(cluster.out("squeue -ho '%j %t'"), "wrap R");
    assert_eq!(cluster.out(&format!("{AS_NOBODY} srun id")), cluster.out(&format!("{AS_NOBODY} id")));

    let own = cluster.out(&format!("{AS_NOBODY} sbatch --parsable -t 5 --begin=now+1day --wrap true"));
    cluster.out(&format!("scontrol hold {own}; {AS_NOBODY} scontrol hold {own}"));
    cluster.err(&format!("{AS_NOBODY} scontrol release {own}"));
    cluster.err(&format!("{AS_NOBODY} scontrol update job={own} TimeLimit=6"));
}

#[test]
fn an_update_that_could_never_run_changes_nothing() {
    let cluster = Cluster::start(SMALL);
    let job = cluster.submit("-H -J before", "true");
    assert!(cluster.err(&format!("scontrol update job={job} Name=after CPUsPerTask=9")).contains('9'));
    assert!(cluster.err(&format!("scontrol update job={job} Dependency=afterok:{job}")).contains("Circular"));
    assert_eq!(cluster.field(&job, "JobName"), "before");
}

#[test]
fn reconfigure_is_all_or_nothing_and_leaves_jobs_alone() {
    let mut cluster = Cluster::start(SMALL);
    let job = cluster.submit("-w n2", GATE);
    cluster.await_state(&job, "RUNNING");
    cluster.out("cp $SLURM_CONF good; echo MaxJobCuont=5 >>$SLURM_CONF");
    assert!(cluster.err("scontrol reconfigure").contains("MaxJobCount"));
    cluster.out("sed 's/n\\[1-2\\]/n1/' good >$SLURM_CONF");
    assert!(cluster.err("scontrol reconfigure").contains("n2"));
    cluster.out("sed 's/n\\[1-2\\]/n[0-2]/' good >$SLURM_CONF; scontrol reconfigure");
    cluster.start_node("n0", &[]);
    cluster.await_output("sinfo -hN -o '%N %t'", "n0 idle\nn1 idle\nn2 mix");
    cluster.open_gate();
    cluster.await_state(&job, "COMPLETED");
}

#[test]
fn a_cloud_node_is_started_for_a_job_and_stopped_when_idle() {
    let conf = "ResumeProgram={dir}/on\nSuspendProgram={dir}/off\nSuspendTime=1\n\
                NodeName=c[1-2] CPUs=2 State=CLOUD\nPartitionName=main Nodes=ALL Default=YES";
    let [on, off] = ["on", "off"].map(|word| format!("#!/bin/sh\necho {word} $1 >>{{dir}}/work/asked\n"));
    let mut cluster = Cluster::start_with(conf, &[("on", &on), ("off", &off)]);
    let jobs = [(); 2].map(|()| cluster.submit("", "true"));
    cluster.await_output("cat asked", "on c1");
    assert_eq!(cluster.out("squeue -ho '%t %N'"), "CF c1\nCF c1");
    cluster.start_node("c1", &["-b"]);
    jobs.iter().for_each(|job| cluster.await_state(job, "COMPLETED"));
    cluster.await_output("cat asked", "on c1\noff c1");
}

#[test]
fn the_controllers_hooks_and_mail_get_the_job_as_variables_and_arguments() {
    let conf = format!(
        "PrologSlurmctld={{dir}}/hook\nEpilogSlurmctld={{dir}}/hook\nMailProg={{dir}}/mail\nMailDomain=example.org\n{SMALL}"
    );
    let hook = "#!/bin/sh\necho $SLURM_SCRIPT_CONTEXT \"$SLURM_JOB_NAME\" $SLURM_JOB_EXIT_CODE2 >>{dir}/work/hooks\n[ \"$SLURM_JOB_NAME\" != bad ]\n";
    let mail = "#!/bin/sh\necho \"$SLURM_JOB_MAIL_TYPE $3\" >>{dir}/work/mails\n";
    let cluster = Cluster::start_with(&conf, &[("hook", hook), ("mail", mail)]);
    cluster.submit("-J '$(id)' --mail-type=FAIL --mail-user='ada,|touch x'", "exit 3");
    cluster.await_output("cat hooks", "prolog_slurmctld $(id)\nepilog_slurmctld $(id) 3:0");
    cluster.await_output("cat mails", "Failed ada@example.org");

    let bad = cluster.submit("-J bad", "touch ran");
    cluster.await_output(&format!("squeue -hj {bad} -o %r"), "launch failed requeued held");
    assert!(!cluster.work().join("ran").exists());
}
