//! Backfill, start times, dependencies and `muster why`, through the commands.

use crate::harness::{Cluster, GATE};

const ONE: &str = "SelectTypeParameters=CR_Core_Memory
    DefMemPerCPU=100
    Licenses=solver:2
    NodeName=n1 CPUs=8 RealMemory=8000
    PartitionName=main Nodes=ALL Default=YES MaxTime=7-0
    PartitionName=urgent Nodes=ALL PriorityTier=2
";

const LONG: &str = "sleep 600";

fn running(cluster: &Cluster, options: &str, script: &str) -> String {
    let job = cluster.submit(options, script);
    cluster.await_state(&job, "RUNNING");
    job
}

fn states(cluster: &Cluster) -> String {
    cluster.out("squeue -h -S i -o %t/%r | xargs")
}

#[test]
fn a_job_is_backfilled_onto_the_cores_and_the_days_that_a_waiting_one_leaves() {
    let cluster = Cluster::start(ONE);
    let first = running(&cluster, "-c4 -t 3-0", GATE);
    let [wide, ..] =
        ["-c7 -t 60", "-c2 -t 5-0", "-c1 -t 5-0", "-c3 -t 2-0"].map(|options| cluster.submit(options, LONG));
    assert_eq!(states(&cluster), "R/None PD/Resources PD/Priority R/None R/None");
    assert_eq!(cluster.field(&wide, "StartTime"), cluster.field(&first, "EndTime"));
    assert_eq!(cluster.out(&format!("squeue -h --start -j {wide} -o %Y")), "n1");
}

#[test]
fn licences_are_kept_for_the_job_ahead_and_a_higher_tier_goes_first() {
    let cluster = Cluster::start(ONE);
    running(&cluster, "-L solver -t 60", GATE);
    let both = cluster.submit("-L solver:2 -t 60", LONG);
    cluster.submit("-L solver -t 120", LONG);
    assert_eq!(states(&cluster), "R/None PD/Licenses PD/Resources");
    let urgent = cluster.submit("-p urgent -L solver:2 -t 60", LONG);
    cluster.open_gate();
    cluster.await_state(&urgent, "RUNNING");
    assert_eq!(cluster.field(&both, "StartTime"), cluster.field(&urgent, "EndTime"));
}

#[test]
fn time_min_fills_a_gap_and_test_only_agrees_with_the_queue() {
    let cluster = Cluster::start(ONE);
    running(&cluster, "-c4 -t 600", LONG);
    cluster.submit("-c8 -t 60", LONG);
    let flexible = running(&cluster, "-t 3-0 --time-min=60", LONG);
    assert!(cluster.field(&flexible, "TimeLimit").as_str() <= "10:00:00");
    let estimate = cluster.run("sbatch --test-only -c8 -t 5 --wrap true").stderr;
    let start = cluster.field(&cluster.submit("-c8 -t 5", LONG), "StartTime");
    assert!(estimate.contains(&format!("to start at {start} using 8 processors on nodes n1")), "{estimate}");
}

#[test]
fn why_names_what_is_short_who_has_it_and_a_change_that_does_start_the_job() {
    let cluster = Cluster::start(ONE);
    let holder = running(&cluster, "-c5 -t 600", LONG);
    let (wide, small) = (cluster.submit("-c8 -t 60", LONG), cluster.submit("-t 2-0", LONG));
    let why = cluster.out(&format!("muster why {wide}"));
    for words in ["needs 8 CPUs", "5 short", &format!("Job {holder} of"), "with --cpus-per-task=3 or less"] {
        assert!(why.contains(words), "{why}");
    }
    let facts: serde_json::Value =
        serde_json::from_str(&cluster.out(&format!("muster why --json {small}"))).unwrap();
    assert_eq!(facts["ahead"][0]["job"], *wide);
    let limit = facts["remedies"][0].as_str().unwrap().strip_prefix("with --time=").unwrap();
    assert!(limit.starts_with("09:5") || limit.starts_with("10:00"), "{limit}");
    cluster.out(&format!("scontrol update JobId={small} TimeLimit=9:00:00"));
    cluster.await_state(&small, "RUNNING");
}

#[test]
fn each_kind_of_dependency_lets_its_job_go_or_not() {
    let cluster = Cluster::start(ONE);
    let [good, bad] = ["true", "false"].map(|last| cluster.submit("-J first", &format!("{GATE}; {last}")));
    let array = cluster.submit("-a 0-1", &format!("{GATE}; exit $SLURM_ARRAY_TASK_ID"));
    let wishes = [
        format!("-d afterok:{good},afternotok:{bad}"),
        format!("-d afterok:{bad}?afterany:{good}"),
        "-d singleton -J first".into(),
        format!("-d afterok:{bad} --kill-on-invalid-dep=yes"),
        format!("-d afterok:{good}:{bad}"),
        format!("-d aftercorr:{array} -a 0-1"),
    ];
    let jobs = wishes.map(|options| cluster.submit(&options, "true"));
    assert!(jobs[..5].iter().all(|job| cluster.field(job, "Reason") == "Dependency"));
    cluster.open_gate();
    let fates = format!("squeue -hr -t all -S i -o %t -j {} | xargs", jobs.join(","));
    cluster.await_output(&fates, "CD CD CD CA PD CD PD");
    assert_eq!(cluster.field(&jobs[4], "Reason"), "DependencyNeverSatisfied");
}

#[test]
fn an_array_of_a_million_is_one_record_and_those_behind_it_get_a_start_time() {
    let cluster = Cluster::start(ONE);
    running(&cluster, "-c8 -t 60", LONG);
    let array = cluster.submit("-a 1-1000000 -c8 -t 1", "true");
    assert_eq!(cluster.out("squeue -ht PD -o %i"), format!("{array}_[1-1000000]"));
    assert!(cluster.field(&cluster.submit("-t 1", "true"), "StartTime").starts_with('2'));
}
