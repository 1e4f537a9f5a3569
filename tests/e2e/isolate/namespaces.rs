//! Private folders and PAM sessions.

use super::{ONE_NODE, await_text, can_mount, start_node_after};
use crate::harness::{Cluster, GATE};

#[test]
fn a_job_has_private_folders_that_its_steps_share_and_that_go_with_it() {
    if !can_mount() {
        return;
    }
    let folders =
        ("job_container.conf", "AutoBasePath=true\nBasePath={dir}/base\nDirs={dir}/scratch,/dev/shm\n");
    let mut cluster =
        Cluster::prepare(&format!("JobContainerType=job_container/tmpfs\n{ONE_NODE}"), &[folders]);
    cluster.out("mkdir ../scratch shm; touch ../scratch/hosts");
    start_node_after(&mut cluster, "mount --bind shm /dev/shm");
    let look = "echo sees $(ls ../scratch) $(ls /dev/shm)";
    let job =
        cluster.submit("-o log", &format!("touch ../scratch/a /dev/shm/b; srun sh -c '{look}'; {GATE}"));
    await_text(&cluster, "log", "sees a b\n");
    assert_eq!(cluster.out(&format!("srun sh -c '{look}'")), "sees");
    cluster.open_gate();
    cluster.await_state(&job, "COMPLETED");
    cluster.await_output("find ../base shm -mindepth 2; ls ../scratch", "hosts");
}

#[test]
fn tasks_run_in_a_pam_session_or_not_at_all() {
    if !can_mount() {
        return;
    }
    let service = "auth required pam_permit.so\nsession required pam_limits.so conf={dir}/limits\n\
                   session required pam_exec.so {dir}/note\n";
    let note = "#!/bin/sh\necho $PAM_TYPE >>{dir}/work/sessions\n[ ! -e {dir}/work/refuse ]\n";
    let files = [
        ("slurm", service),
        ("note", note),
        ("limits", "root soft nofile 77\nroot hard nofile 999\nroot - msgqueue 4321\n"),
    ];
    let mut cluster = Cluster::prepare(&format!("UsePAM=1\n{ONE_NODE}"), &files);
    start_node_after(&mut cluster, "mkdir pam; cp ../slurm pam; mount --bind pam /etc/pam.d");
    let limits = cluster.out("srun -O -n40 --propagate=NONE bash -c 'echo $(ulimit -n) $(ulimit -q)' | uniq");
    assert_eq!((&*limits, &*cluster.read("sessions")), ("77 4321", "open_session\nclose_session\n"));
    assert!(cluster.err("touch refuse; srun touch ran").contains("UsePAM: pam_open_session"));
    assert!(!cluster.work().join("ran").exists());
}
