//! Preemption, and what a suspended job holds.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, wait_until};

const NODE: &str =
    "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1000\nNodeName=n1 CPUs=4 RealMemory=8000\n";

const LONG: &str = "sleep 600";

fn tiers(mode: &str, low: &str) -> Cluster {
    Cluster::start(&format!(
        "{NODE}PreemptType=preempt/partition_prio\nPreemptMode={mode}
        PartitionName=low Nodes=ALL Default=YES {low}
        PartitionName=high Nodes=ALL PriorityTier=2 PreemptMode=OFF\n"
    ))
}

fn running(cluster: &Cluster, options: &str, script: &str) -> String {
    let job = cluster.submit(options, script);
    cluster.await_state(&job, "RUNNING");
    job
}

#[test]
fn only_the_job_that_has_to_is_cancelled_and_the_history_says_for_which() {
    let cluster = tiers("CANCEL", "");
    let [small, large] = ["-c1", "-c3"].map(|options| running(&cluster, options, LONG));
    let urgent = running(&cluster, "-p high -c2", LONG);
    assert_eq!([&small, &large].map(|job| cluster.field(job, "JobState")), ["RUNNING", "PREEMPTED"]);
    assert_eq!(cluster.out(&format!("sacct -nXPj {large} -o state")), "PREEMPTED");
    assert!(
        cluster.out(&format!("muster why {large}")).contains(&format!("job {urgent} needed its resources"))
    );
    assert!(cluster.read(&format!("slurm-{large}.out")).contains("DUE TO PREEMPTION"));
    cluster.submit("-p high -c3", LONG);
    assert_eq!(cluster.field(&small, "JobState"), "RUNNING");
}

#[test]
fn a_job_that_saves_its_work_within_the_grace_time_is_requeued() {
    let mut cluster = tiers("REQUEUE", "GraceTime=600");
    let task = r#"trap "touch warned" TERM; touch ready; until [ -e saved ]; do sleep 0.05; done"#;
    let low = running(&cluster, "-c4", &format!("[ -e saved ] || srun sh -c '{task}'"));
    wait_until("the task", || cluster.work().join("ready").exists());
    let urgent = cluster.submit("-p high", GATE);
    wait_until("the warning", || cluster.work().join("warned").exists());
    assert!(cluster.out(&format!("muster why {urgent}")).contains("It has preempted 1 job"));
    assert!(cluster.out(&format!("muster why {low}")).contains("so it will be requeued at"));
    assert!(cluster.field(&low, "PreemptTime").starts_with('2'));
    cluster.restart_controller(Signal::SIGKILL);
    cluster.write("saved", "");
    cluster.await_state(&urgent, "RUNNING");
    cluster.open_gate();
    cluster.await_output(&format!("sacct -nXPDj {low} -o state | xargs"), "PREEMPTED COMPLETED");
}

#[test]
fn a_job_is_ended_when_its_exemption_and_its_grace_time_are_over() {
    let cluster = tiers("CANCEL\nPreemptExemptTime=0:02", "GraceTime=1");
    let low = running(&cluster, "-c4", LONG);
    running(&cluster, "-p high", LONG);
    let ran: u32 = cluster.out(&format!("sacct -nXPj {low} -o elapsedraw")).parse().unwrap();
    assert!(ran >= 3 && cluster.field(&low, "JobState") == "PREEMPTED", "{ran}");
}

#[test]
fn a_suspended_victim_resumes_by_itself() {
    let mut cluster = tiers("SUSPEND,GANG", "");
    let low = running(&cluster, "-c4", LONG);
    let urgent = running(&cluster, "-p high -c2", GATE);
    let other = cluster.submit("", LONG);
    cluster.restart_controller(Signal::SIGKILL);
    assert_eq!([&low, &other].map(|job| cluster.field(job, "JobState")), ["SUSPENDED", "PENDING"]);
    assert!(cluster.out(&format!("muster why {low}")).contains(&format!("Job {urgent} of")));
    cluster.open_gate();
    cluster.await_state(&low, "RUNNING");
}

#[test]
fn a_qos_preempts_those_that_it_lists_even_past_jobs_that_came_earlier() {
    let cluster = Cluster::start(&format!(
        "{NODE}PreemptType=preempt/qos\nPreemptMode=CANCEL\nPartitionName=main Nodes=ALL Default=YES\n"
    ));
    cluster.out("sacctmgr -i add qos spare PreemptMode=requeue && sacctmgr -i add qos urgent");
    let [normal, spare] = ["-c2", "-c2 -q spare"].map(|options| running(&cluster, options, LONG));
    let (earlier, urgent) = (cluster.submit("-c2", LONG), cluster.submit("-c2 -q urgent", LONG));
    assert_eq!(cluster.field(&spare, "JobState"), "RUNNING");
    cluster.out("sacctmgr -i modify qos urgent set Preempt=spare");
    cluster.await_state(&urgent, "RUNNING");
    assert_eq!(
        [&normal, &spare, &earlier].map(|job| cluster.field(job, "JobState")),
        ["RUNNING", "PENDING", "PENDING"]
    );
}

#[test]
fn a_job_that_an_admin_suspends_frees_its_cpus_and_keeps_its_memory() {
    let cluster = Cluster::start(&format!("{NODE}PartitionName=main Nodes=ALL Default=YES\n"));
    let first = running(&cluster, "-c4 --mem=5000", LONG);
    let [large, small] = ["--mem=4000", "-c4 --mem=3000"].map(|options| cluster.submit(options, LONG));
    cluster.out(&format!("scontrol hold {large}; scontrol suspend {first}"));
    cluster.await_state(&small, "RUNNING");
    cluster.out(&format!("scancel {small}; scontrol release {large}"));
    cluster.await_output("sinfo -h -O CPUsState,AllocMem | xargs", "0/4/0/4 5000");
    assert_eq!(cluster.field(&large, "JobState"), "PENDING");
}
