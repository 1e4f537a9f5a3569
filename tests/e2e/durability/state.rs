//! The controller's own files and limits.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, SMALL};

#[test]
fn a_backup_of_a_running_controller_is_restored_as_the_manual_says() {
    let mut cluster = Cluster::start(SMALL);
    let done = cluster.submit("-W -J done", "true");
    let (held, running) = (cluster.submit("-H -o log", "echo from the backup"), cluster.submit("", GATE));
    cluster.await_state(&running, "RUNNING");
    assert_eq!(
        cluster.out("muster backup copy; stat -c %a copy; ls ../state | grep -c copy; true"),
        "600\n0"
    );
    let later = cluster.submit("-H", "true");

    cluster.stop("slurmctld", Signal::SIGKILL);
    let manual = include_str!("../../../docs/recovery.md");
    let steps = manual
        .split("```sh\n")
        .find(|block| block.starts_with("mv "))
        .and_then(|block| block.split("```").next());
    cluster.out(&format!(
        "set -e; STATE=../state OWNER=$(id -u)\n{}",
        steps.unwrap().replace("/safe/muster.db", "copy")
    ));
    cluster.start_controller();
    assert_eq!(cluster.out("squeue -ho '%i %t' -S i"), format!("{held} PD\n{running} R"));
    assert_eq!(cluster.out(&format!("sacct -nXP -j {done},{later} -o JobName,State")), "done|COMPLETED");
    cluster.out(&format!("scontrol release {held}"));
    cluster.await_output("cat log", "from the backup");
    cluster.open_gate();
    cluster.await_state(&running, "COMPLETED");
}

#[test]
fn a_controller_whose_state_is_gone_does_not_start_empty() {
    let mut cluster = Cluster::start(SMALL);
    cluster.stop("slurmctld", Signal::SIGTERM);
    let refusal = cluster.err(": >../state/muster.db; slurmctld -D");
    assert!(refusal.contains("state/muster.db: the state is damaged"), "{refusal}");
}

#[test]
fn a_disk_that_takes_no_more_refuses_work_and_recovers_by_itself() {
    let mut cluster = Cluster::prepare(SMALL, &[]);
    // Writes past the limit of file size then fail, as they would on a disk that is full or broken.
    cluster.out("mv ../bin/slurmctld ..");
    cluster.write_beside_conf("bin/slurmctld", "#!/bin/sh\ntrap '' XFSZ\nexec {dir}/slurmctld \"$@\"\n");
    cluster.out("ln -sf bin/muster ../slurmctld");
    cluster.start_controller();
    let before = cluster.submit("-H", "true");
    let limit = |size: &str| cluster.out(&format!("prlimit --pid $(cat ../slurmctld.pid) --fsize={size}:"));
    limit("20000");
    assert!(cluster.err("sbatch -H --wrap true").contains("I/O error"));
    assert_eq!(cluster.out("squeue -ho %i"), before);
    limit("unlimited");
    cluster.await_output("sbatch -H --wrap true >/dev/null && squeue -h | wc -l", "2");
}

#[test]
fn a_command_that_gives_up_says_that_the_outcome_is_unknown() {
    let mut cluster = Cluster::start(&format!("MessageTimeout=1\n{SMALL}"));
    cluster.signal("slurmctld", Signal::SIGSTOP);
    let mut command =
        cluster.command("bash").args(["-c", "exec sbatch -H --wrap true 2>said"]).spawn().unwrap();
    // It sleeps only once it has sent its request, and waits for the reply.
    cluster.await_output(&format!("cut -d' ' -f2,3 /proc/{}/stat", command.id()), "(sbatch) S");
    cluster.stop("slurmctld", Signal::SIGKILL);
    assert!(!command.wait().unwrap().success());
    assert!(
        cluster.read("said").contains("whether it was carried out is unknown"),
        "{}",
        cluster.read("said")
    );
}
