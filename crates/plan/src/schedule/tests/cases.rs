//! Small cases with one right answer.

use muster_model::{Memory, MiB, Switches};

use super::*;

const TWO: &str = "NodeName=n[1-2] CPUs=4 RealMemory=8000";
const FOUR: &str = "NodeName=n[1-4] CPUs=4 RealMemory=8000";

#[test]
fn cores_that_no_reservation_needs_are_free_for_any_length_of_time() {
    let mut cluster = Cluster::new("NodeName=n1 CPUs=8 RealMemory=8000");
    let jobs = [(4, 60), (6, 60), (3, 120), (2, 120)]
        .map(|(count, limit)| cluster.submit(cpus(count), minutes(limit)));
    assert_eq!(jobs.map(|job| cluster.runs(job)), [true, false, false, true]);
}

#[test]
fn a_reservation_holds_however_far_ahead_it_is() {
    let mut cluster = Cluster::new(TWO);
    let year = 365 * 24 * 60;
    cluster.submit(cpus(4), minutes(3 * year));
    let wide = cluster.submit(whole(2), minutes(60));
    let [long, short] = [5, 2].map(|years| cluster.submit(cpus(1), minutes(years * year)));
    assert!(cluster.runs(short) && !cluster.runs(long));
    assert_eq!(cluster.start_of(wide), Some(after(3 * year)));
}

#[test]
fn a_stream_of_small_jobs_never_starves_a_wide_one() {
    for (limit, seed) in
        [minutes(7 * 24 * 60), TimeLimit::Unlimited].into_iter().flat_map(|limit| [(limit, 1), (limit, 2)])
    {
        let (mut cluster, mut rng) = (Cluster::new(FOUR), fastrand::Rng::with_seed(seed));
        cluster.submit_with("main", cpus(1), limit, |job| job.copies = 1000);
        let wide = cluster.submit_with("main", whole(2), limit, |job| prioritize(job, 9));
        while !cluster.runs(wide) {
            cluster.now = cluster.now + Seconds(1);
            cluster.finish(rng.choice(cluster.running.keys().copied()).unwrap());
        }
        assert!(cluster.starts.len() < 100, "overtaken {} times", cluster.starts.len());
    }
}

#[test]
fn a_free_node_is_kept_for_a_job_that_waits_on_overdue_ones() {
    let mut cluster = Cluster::new("NodeName=n[1-3] CPUs=4 RealMemory=8000");
    cluster.submit(whole(2), minutes(10));
    cluster.now = after(20);
    let [wide, small] = [whole(2), cpus(1)].map(|request| cluster.submit(request, minutes(60)));
    assert!(!cluster.runs(wide) && !cluster.runs(small));
    assert_eq!(cluster.start_of(wide), Some(after(20) + Seconds(1)));
}

#[test]
fn a_job_starts_behind_any_number_that_cannot() {
    let mut cluster = Cluster::new(FOUR);
    (0..1500).for_each(|_| _ = cluster.submit(on("n1", cpus(4)), minutes(1)));
    let last = cluster.submit(cpus(1), minutes(5));
    assert_eq!(cluster.nodes_of(last), ["n2"]);
}

#[test]
fn each_end_starts_the_next_of_many_equal_jobs_without_a_reservation() {
    let mut cluster = Cluster::new(TWO);
    cluster.submit_with("main", cpus(1), minutes(5), |job| job.copies = 1_000_000);
    (0..20).for_each(|_| _ = cluster.submit(cpus(1), minutes(1)));
    for _ in 0..20 {
        cluster.release(*cluster.running.keys().next().unwrap());
        assert!(cluster.slice(|_, start| assert_eq!(start.job, JobId(1))));
        assert!(!cluster.slice(|_, _| ()), "the planner went on working");
    }
}

#[test]
fn licences_are_reserved_like_anything_else() {
    let mut cluster = Cluster::new(&format!("Licenses=solver:4\n{FOUR}"));
    let [_, all, long, short] = [(2, 60), (4, 60), (1, 90), (1, 30)]
        .map(|(count, limit)| cluster.submit(licensed(count, cpus(1)), minutes(limit)));
    assert!(cluster.runs(short) && !cluster.runs(long));
    assert_eq!((cluster.reason(all), cluster.start_of(all)), (Reason::Licenses, Some(after(60))));
}

#[test]
fn a_job_with_less_memory_is_found_among_its_kind() {
    let mut cluster =
        Cluster::new("SchedulerParameters=bf_reservations=1\nNodeName=n1 CPUs=8 RealMemory=8000");
    let mut submit = |memory| {
        cluster.submit(Resources { memory: Some(Memory::PerNode(MiB(memory))), ..cpus(1) }, minutes(5))
    };
    let [_, _, _, first, last] = [7000, 1001, 5000, 1000, 1].map(&mut submit);
    assert!(cluster.runs(first) && !cluster.runs(last));
}

#[test]
fn time_min_lets_a_job_into_a_gap_with_all_the_time_that_there_is() {
    let mut cluster = Cluster::new(TWO);
    cluster.submit(cpus(4), minutes(45));
    cluster.submit(whole(2), minutes(60));
    let job = cluster.submit_with("main", cpus(4), minutes(600), |job| job.time_min = Some(Seconds(600)));
    assert_eq!(cluster.running[&job].until, Some(after(45)));
}

#[test]
fn a_job_that_would_miss_its_deadline_reserves_nothing() {
    let mut cluster = Cluster::new(TWO);
    cluster.submit(cpus(4), minutes(45));
    let late = cluster.submit_with("main", whole(2), minutes(60), |job| job.deadline = Some(after(100)));
    let hurried = cluster.submit_with("main", cpus(4), minutes(600), |job| {
        (job.time_min, job.deadline) = (Some(Seconds(600)), Some(after(90)));
    });
    assert_eq!((cluster.start_of(late), cluster.running[&hurried].until), (None, Some(after(90))));
}

#[test]
fn a_job_takes_whichever_of_its_partitions_is_free_first() {
    let mut cluster = Cluster::new(&format!("{TWO}\nPartitionName=a Nodes=n1\nPartitionName=b Nodes=n2"));
    let jobs = [60, 30, 10].map(|limit| cluster.submit_with("a,b", cpus(4), minutes(limit), |_| ()));
    assert_eq!([jobs[0], jobs[1]].map(|job| cluster.running[&job].partition.as_str()), ["a", "b"]);
    let planned = cluster.planner.outlook().forecast(MORNING).get(jobs[2]).cloned().unwrap();
    assert_eq!((planned.start, planned.partition.as_str()), (after(30), "b"));
}

#[test]
fn a_higher_tier_goes_before_a_higher_priority() {
    let mut cluster = Cluster::new(&format!("{TWO}\nPartitionName=urgent Nodes=ALL PriorityTier=2"));
    let first = cluster.submit(whole(2), minutes(5));
    cluster.submit_with("main", whole(2), minutes(5), |job| prioritize(job, 99));
    let urgent = cluster.submit_with("urgent", whole(2), minutes(5), |_| ());
    cluster.finish(first);
    assert!(cluster.runs(urgent));
}

#[test]
fn the_first_blocked_job_of_each_partition_is_reserved_beyond_the_quota() {
    let partitions = "PartitionName=a Nodes=n[1-2]\nPartitionName=b Nodes=n[3-4]";
    let mut cluster = Cluster::new(&format!("SchedulerParameters=bf_reservations=1\n{FOUR}\n{partitions}"));
    for name in ["a", "b"] {
        let jobs = [(cpus(4), 10), (whole(2), 10), (cpus(1), 60)];
        let [.., long] =
            jobs.map(|(request, limit)| cluster.submit_with(name, request, minutes(limit), |_| ()));
        assert!(!cluster.runs(long), "in {name}");
    }
}

#[test]
fn without_backfill_no_job_passes_a_blocked_one_on_its_nodes() {
    let partitions = "PartitionName=a Nodes=n[1-2]\nPartitionName=b Nodes=n[3-4]";
    let mut cluster = Cluster::new(&format!("SchedulerType=sched/builtin\n{FOUR}\n{partitions}"));
    let jobs = [("a", cpus(4), 60), ("a", whole(2), 10), ("a", cpus(1), 1), ("b", cpus(1), 1)];
    let jobs = jobs.map(|(to, request, limit)| cluster.submit_with(to, request, minutes(limit), |_| ()));
    assert_eq!(jobs.map(|job| cluster.runs(job)), [true, false, false, true]);
    assert_eq!(cluster.start_of(jobs[2]), Some(after(70)));
}

#[test]
fn a_job_waits_for_its_switches_no_longer_than_it_said() {
    let tree = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=top Switches=a,b";
    let mut cluster =
        Cluster::with_files(&format!("TopologyPlugin=topology/tree\n{FOUR}"), &[("topology.conf", tree)]);
    cluster.submit(on("n1,n3", whole(2)), minutes(60));
    let switches = Some(Switches { count: 1, wait: Some(Seconds(120)) });
    let job = cluster.submit(Resources { switches, ..whole(2) }, minutes(5));
    assert_eq!((cluster.wake, cluster.start_of(job)), (Some(after(2)), Some(after(2))));
    cluster.now = after(2);
    cluster.settle();
    assert_eq!((cluster.nodes_of(job), cluster.wake), (vec!["n2", "n4"], None));
}

#[test]
fn a_preference_is_met_if_it_can_be_and_never_waited_for() {
    let mut cluster =
        Cluster::new("NodeName=n1 CPUs=4 RealMemory=8000\nNodeName=n2 CPUs=4 RealMemory=8000 Features=fast");
    let jobs =
        [(); 2].map(|()| cluster.submit(Resources { prefer: Some("fast".into()), ..cpus(4) }, minutes(5)));
    assert_eq!(jobs.map(|job| cluster.nodes_of(job)), [["n2"], ["n1"]]);
}

#[test]
fn ready_nodes_are_filled_first_then_booting_ones_then_sleeping_ones() {
    let mut cluster = Cluster::new("NodeName=n[1-3] CPUs=4 RealMemory=8000");
    cluster.set_node("n1", Availability::Asleep);
    cluster.set_node("n2", Availability::Booting);
    let jobs = [(); 5].map(|()| cluster.submit(cpus(2), minutes(5)));
    assert_eq!(jobs.map(|job| cluster.nodes_of(job)[0]), ["n3", "n3", "n2", "n2", "n1"]);
}

#[test]
fn a_job_that_needs_a_node_that_is_out_idles_no_other() {
    let mut cluster = Cluster::new(TWO);
    cluster.set_node("n2", Availability::Out);
    let [wide, small, next] =
        [whole(2), cpus(4), cpus(4)].map(|request| cluster.submit(request, minutes(60)));
    let out = cluster.planner.machine().node_id("n2").into_iter().collect();
    assert!(cluster.runs(small));
    assert_eq!((cluster.reason(wide), cluster.start_of(wide)), (Reason::NodesUnavailable(out), None));
    assert_eq!(cluster.reason(next), Reason::Resources);
    cluster.set_node("n2", Availability::Ready);
    assert_eq!((cluster.start_of(wide), cluster.nodes_of(next)), (Some(after(60)), vec!["n2"]));
}

#[test]
fn jobs_of_a_closed_partition_have_no_start_time_until_it_opens() {
    let mut cluster = Cluster::new(&format!("{TWO}\nPartitionName=later Nodes=ALL State=DOWN"));
    let job = cluster.submit_with("later", whole(2), minutes(5), |_| ());
    cluster.submit(cpus(1), minutes(30));
    assert_eq!((cluster.reason(job), cluster.start_of(job)), (Reason::PartitionDown, None));
    cluster.planner.set_partition_open("later", true);
    assert_eq!((cluster.reason(job), cluster.start_of(job)), (Reason::Resources, Some(after(30))));
}

#[test]
fn a_busy_node_is_not_unavailable() {
    let mut cluster = Cluster::new(FOUR);
    let [_, second, third] = [(); 3].map(|()| cluster.submit(on("n1", whole(1)), minutes(5)));
    assert_eq!([second, third].map(|job| cluster.reason(job)), [Reason::Resources, Reason::Priority]);
}

#[test]
fn the_forecast_reaches_past_the_binding_reservations_and_past_a_large_array() {
    let mut cluster = Cluster::new(&format!("SchedulerParameters=bf_reservations=3\n{TWO}"));
    cluster.submit_with("main", cpus(4), minutes(1), |job| job.copies = 100_000);
    let last = cluster.submit(whole(2), minutes(1));
    let planned = cluster.planner.outlook().forecast(MORNING).get(last).cloned().unwrap();
    assert!(!planned.binding && (after(50_000)..after(50_010)).contains(&planned.start), "{planned:?}");
}

#[test]
fn an_estimate_is_the_forecast_that_the_job_would_get() {
    let mut cluster = Cluster::new(TWO);
    for priority in [1, 1, 1, 1, 5, 1] {
        let mut waiting = cluster.draft("main", cpus(3), minutes(10 * priority));
        prioritize(&mut waiting, priority);
        let (job, estimate) = (waiting.job, cluster.planner.outlook().estimate(MORNING, waiting.clone()));
        cluster.enqueue(waiting);
        assert_eq!(estimate.as_ref(), Some(cluster.planner.outlook().forecast(MORNING).get(job).unwrap()));
        cluster.settle();
    }
}

#[test]
fn only_nodes_kept_free_for_a_job_are_planned() {
    let mut cluster = Cluster::new(FOUR);
    cluster.submit(whole(2), minutes(10));
    cluster.submit(whole(3), minutes(10));
    let outlook = cluster.planner.outlook();
    assert_eq!(outlook.machine().nodes().filter(|&node| outlook.is_planned(node)).count(), 1);
}
