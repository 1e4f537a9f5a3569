//! Advance reservations.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, is_root, wait_until};

const SITE: &str = "Licenses=solver:4
    NodeName=n[1-3] CPUs=4 RealMemory=8000
    PartitionName=main Nodes=ALL Default=YES
    PartitionName=booked Nodes=ALL ReqResv=YES
";

const LONG: &str = "sleep 600";

fn create(options: &str) -> String {
    format!("scontrol create reservation StartTime=now Duration=60 Users=$(id -u) {options}")
}

fn queue(cluster: &Cluster) -> String {
    cluster.out("squeue -h -S i -o '%t %v %R'")
}

#[test]
fn jobs_keep_clear_of_maintenance_and_why_names_the_limit_that_would_start_now() {
    let mut cluster = Cluster::start(SITE);
    let made =
        cluster.out(&create("ReservationName=upkeep StartTime=now+2hours Nodes=ALL Flags=MAINT,WEEKLY"));
    assert_eq!(made, "Reservation created: upkeep");
    cluster.restart_controller(Signal::SIGKILL);
    let (long, short) = (cluster.submit("-t 180", LONG), cluster.submit("-t 60", LONG));
    cluster.await_state(&short, "RUNNING");
    assert_eq!(queue(&cluster), "PD (null) (ReqNodeNotAvail, Reserved for maintenance)\nR (null) n1");
    let shown = cluster.out("scontrol -o show reservation upkeep");
    assert!(shown.contains(&format!(
        "EndTime={} Duration=01:00:00 Nodes=n[1-3] NodeCnt=3",
        cluster.field(&long, "StartTime")
    )));
    assert!(
        shown.contains("Flags=MAINT,WEEKLY,SPEC_NODES,ALL_NODES") && shown.contains("State=INACTIVE"),
        "{shown}"
    );
    let why = cluster.out(&format!("muster why {long}"));
    assert!(
        why.contains("Reservation upkeep keeps n[1-3] for maintenance from") && why.contains("with --time=0"),
        "{why}"
    );
    cluster.out("scontrol update ReservationName=upkeep Skip");
    cluster.await_state(&long, "RUNNING");
}

#[test]
fn a_reservation_serves_its_own_jobs_and_ends_them_or_holds_them_when_it_is_over() {
    let hook = "#!/bin/sh\necho $1 >>{dir}/work/hooks\n";
    let cluster = Cluster::start_with(
        &format!("ResvProlog={{dir}}/hook\nResvEpilog={{dir}}/hook\n{SITE}"),
        &[("hook", hook)],
    );
    cluster.out(&create("ReservationName=course Nodes=n2"));
    assert_eq!(cluster.out("sinfo -hN -p main -o '%t %i' | xargs"), "idle resv course idle");
    let script = "echo $SLURM_JOB_RESERVATION >inside; sleep 600";
    let [inside, next] = [(); 2].map(|()| cluster.submit("--reservation=course -c4", script));
    let outside = cluster.submit("-w n2", LONG);
    assert_eq!(
        queue(&cluster),
        "R course n2\nPD course (Resources)\nPD (null) (ReqNodeNotAvail, May be reserved for other job)"
    );
    assert!(cluster.err("scontrol delete ReservationName=course").contains("is in use"));
    wait_until("the script", || cluster.read("inside") == "course\n");

    cluster.out("scontrol update ReservationName=course EndTime=now+1");
    cluster.await_state(&inside, "TIMEOUT");
    cluster.await_state(&outside, "RUNNING");
    assert_eq!(cluster.field(&next, "Reason"), "ReservationDeleted");
    assert_eq!(cluster.out("sinfo -T"), "No reservations in the system");
    cluster.await_output("xargs <hooks", "course course");
    cluster.out(&format!("scontrol release {next}"));
    cluster.await_state(&next, "RUNNING");
}

#[test]
fn cores_and_licences_are_kept_and_a_magnetic_reservation_draws_jobs_in() {
    let cluster = Cluster::start(SITE);
    cluster.out(&create("ReservationName=part Nodes=n1 CoreCnt=3 Licenses=solver:3"));
    assert!(cluster.out("scontrol show licenses").contains("Reserved=3"));
    for options in ["-w n1", "-w n1", "-x n1 -L solver:2", "--reservation=part -c2 -L solver:3"] {
        cluster.submit(options, LONG);
    }
    assert_eq!(queue(&cluster), "R (null) n1\nPD (null) (Resources)\nPD (null) (Licenses)\nR part n1");
    assert!(
        cluster.err("sbatch --reservation=part -c4 --wrap true").contains("does not fit reservation part")
    );
    cluster.out("scontrol update ReservationName=part Flags+=MAGNETIC");
    assert_eq!(queue(&cluster).lines().nth(1), Some("R part n1"));
}

#[test]
fn nodes_are_chosen_around_jobs_and_replaced_when_they_fail() {
    let cluster = Cluster::start(SITE);
    let job = cluster.submit("-w n1", GATE);
    cluster.await_state(&job, "RUNNING");
    cluster.out(&create("ReservationName=any NodeCnt=1"));
    cluster.await_output("sinfo -Th | awk '{print $1, $2, $5, $6}'", "any ACTIVE 01:00:00 n2");
    cluster.out("scontrol update NodeName=n2 State=DRAIN Reason=fan");
    cluster.await_output("sinfo -Th | awk '{print $6}'", "n3");
    let flexible = "ReservationName=flex StartTime=now+2hours Nodes=n1 Flags=FLEX,IGNORE_JOBS";
    cluster.out(&create(flexible));
    cluster.await_state(&cluster.submit("--reservation=flex -p booked", LONG), "RUNNING");
    for (options, complaint) in [
        ("Nodes=n1", &*format!("job {job} may still run on n1")),
        ("Nodes=n3", "overlaps with another reservation"),
        ("NodeCnt=2", "Requested nodes are busy"),
        ("Nodes=n9", "Invalid node name specified"),
        ("Nodes=n2 ReservationName=any", "Duplicate reservation name"),
        ("Nodes=n2 StartTime=2020-01-01", "Invalid time specified"),
        ("Nodes=n2 Users=no-such-user", "Invalid user id"),
        ("Nodes=n2 Flags=TIME_FLOAT", "TIME_FLOAT is not supported"),
        ("Nodes=n2 Flags=DAILY Duration=2-0", "lasts 1-00:00:00 at most"),
        ("Licenses=solver:5 Flags=LICENSE_ONLY", "only 4 of solver"),
    ] {
        let said = cluster.err(&create(options));
        assert!(said.contains(complaint), "{options}: {said}");
    }
    cluster.out(&create("Nodes=n3 Flags=OVERLAP"));
    assert!(cluster.err("sbatch -p booked --wrap true").contains("ReqResv=YES"));
    assert!(
        cluster.err("sbatch --reservation=none --wrap true").contains("Requested reservation is invalid")
    );
}

#[test]
fn other_users_can_neither_use_nor_see_nor_change_it() {
    if !is_root() {
        return;
    }
    let cluster = Cluster::start(&format!("PrivateData=reservations\n{SITE}"));
    cluster.out(&create("ReservationName=secret Nodes=n1"));
    cluster.out(&create("ReservationName=theirs Nodes=n2 Users=nobody Flags=USER_DELETE"));
    let as_nobody = |line: &str| format!("setpriv --reuid nobody --regid 65534 --clear-groups {line}");
    assert_eq!(cluster.out(&as_nobody("sinfo -Th | cut -d' ' -f1")), "theirs");
    assert!(cluster.err(&as_nobody("sbatch --reservation=secret --wrap true")).contains("Access denied"));
    let job = cluster.out(&as_nobody("sbatch --parsable -w n1 --wrap true"));
    let told = cluster.out(&as_nobody(&format!("sh -c 'muster why --json {job}; scontrol show node n1'")));
    assert!(told.contains("A reservation keeps") && !told.contains("secret"), "{told}");
    for line in [&*create("Nodes=n3"), "scontrol delete res=secret", "scontrol update res=theirs Duration=90"]
    {
        assert!(cluster.err(&as_nobody(line)).contains("Access/permission denied"), "{line}");
    }
    cluster.out(&as_nobody("scontrol delete ReservationName=theirs"));
}
