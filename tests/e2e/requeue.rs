//! Jobs that run again.

use crate::harness::{Cluster, SMALL};

const TRY: &str = "try=${SLURM_RESTART_COUNT:-0}; echo try $try";

#[test]
fn a_job_requeues_itself_and_keeps_its_log_unless_told_to_truncate() {
    let cluster = Cluster::start(SMALL);
    let again = format!("{TRY}; [ $try = 2 ] || scontrol requeue $SLURM_JOB_ID");
    let jobs = ["-o kept", "-o cut --open-mode=truncate"].map(|options| cluster.submit(options, &again));
    cluster.await_output("grep -h try kept cut", "try 0\ntry 1\ntry 2\ntry 2");
    for job in jobs {
        cluster.await_state(&job, "COMPLETED");
        assert_eq!(cluster.field(&job, "Restarts"), "2");
    }
}

#[test]
fn requeuehold_and_the_exit_codes_of_slurm_conf_bring_a_job_back() {
    let cluster = Cluster::start(&format!("RequeueExit=10-11\nRequeueExitHold=12\n{SMALL}"));
    let job = cluster.submit("-o log", &format!("{TRY}; exit $((10 + try))"));
    cluster.await_state(&job, "SPECIAL_EXIT");
    assert_eq!(cluster.out("cat log; squeue -ho %t"), "try 0\ntry 1\ntry 2\nSE");
    cluster.out(&format!("scontrol release {job}"));
    cluster.await_state(&job, "FAILED");

    cluster.out(&format!("scontrol requeuehold {job}"));
    assert_eq!(cluster.out("squeue -ho '%t %r'"), "PD JobHeldAdmin");
    cluster.out(&format!("scontrol requeuehold State=SpecialExit {job}"));
    assert_eq!(cluster.field(&job, "JobState"), "SPECIAL_EXIT");
    cluster.out(&format!("scontrol release {job}"));
    cluster.await_output("tail -n1 log", "try 4");
}

#[test]
fn job_ids_go_on_past_max_job_id() {
    let cluster = Cluster::start(&format!("FirstJobId=99\nMaxJobId=100\n{SMALL}"));
    assert_eq!([(); 3].map(|()| cluster.submit("-H", "true")), ["99", "100", "101"]);
}
