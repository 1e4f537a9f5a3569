use fastrand::Rng;

use super::*;
use crate::place::{LicenseId, NodeId};

const FIRST: AllotmentId = AllotmentId(0);

/// Whole nodes, from one minute to another.
fn allotment(id: u32, nodes: &[u32], start: u32, end: u32) -> Allotment {
    Allotment {
        id: AllotmentId(id),
        name: "course".into(),
        nodes: nodes.iter().copied().map(NodeId).collect(),
        parts: Default::default(),
        licenses: Vec::new(),
        windows: vec![(after(start), after(end))],
        binds_nodes: true,
        binds_time: true,
        cutoff: Some(after(end)),
        precedence: 0,
    }
}

fn cluster(nodes: u32, allotments: Vec<Allotment>) -> Cluster {
    let conf = format!("Licenses=solver:4\nNodeName=n[1-{nodes}] CPUs=8 RealMemory=8000");
    Cluster::with_allotments(&conf, &[], |_| allotments)
}

impl Cluster {
    fn submit_within(&mut self, allotment: AllotmentId, request: Resources, limit: TimeLimit) -> JobId {
        let shape = self.planner.admit_within(Some(allotment), &request.clone().into(), "main").unwrap();
        self.submit_with("main", request, limit, |job| job.choices[0].shape = shape.clone())
    }

    fn wait_until(&mut self, minutes: u32) {
        self.now = after(minutes);
        self.settle();
    }
}

#[test]
fn a_job_starts_before_an_allotment_only_if_it_is_over_in_time() {
    let mut cluster = cluster(1, vec![allotment(0, &[0], 60, 120)]);
    let (long, short) = (cluster.submit(cpus(1), minutes(61)), cluster.submit(cpus(1), minutes(60)));
    assert!(!cluster.runs(long) && cluster.runs(short));
    assert_eq!((cluster.reason(long), cluster.start_of(long)), (Reason::Allotted(FIRST), Some(after(120))));
    let explanation = cluster.planner.outlook().explain(MORNING, long);
    assert_eq!(
        (explanation.walls, explanation.remedies),
        (vec![FIRST], vec![Remedy::TimeLimit(Seconds(3600))])
    );
}

#[test]
fn insiders_start_when_it_opens_on_its_nodes_and_their_limits_hold_nobody_up_after_it() {
    let mut cluster = cluster(2, vec![allotment(0, &[1], 60, 120)]);
    let (inside, wide) =
        (cluster.submit_within(FIRST, cpus(8), minutes(999)), cluster.submit(whole(2), minutes(90)));
    assert_eq!((cluster.reason(inside), cluster.wake), (Reason::AllotmentClosed, Some(after(60))));
    assert_eq!([inside, wide].map(|job| cluster.start_of(job)), [Some(after(60)), Some(after(120))]);
    cluster.wait_until(60);
    assert_eq!(cluster.nodes_of(inside), ["n2"]);
    assert!(cluster.planner.admit_within(Some(FIRST), &whole(2).into(), "main").is_err());
}

#[test]
fn flexible_insiders_go_beyond_its_nodes_and_its_time() {
    let mut cluster = cluster(
        2,
        vec![Allotment {
            binds_nodes: false,
            binds_time: false,
            cutoff: None,
            ..allotment(0, &[1], 60, 120)
        }],
    );
    let inside = cluster.submit_within(FIRST, whole(2), minutes(999));
    assert!(cluster.runs(inside));
}

#[test]
fn the_lower_of_two_that_overlap_gives_way() {
    let upkeep = Allotment { precedence: 2, ..allotment(1, &[0], 30, 40) };
    let mut cluster = cluster(1, vec![allotment(0, &[0], 0, 120), upkeep]);
    let long = cluster.submit_within(FIRST, cpus(1), minutes(50));
    let repair = cluster.submit_within(AllotmentId(1), cpus(8), minutes(5));
    assert_eq!([long, repair].map(|job| cluster.start_of(job)), [Some(after(40)), Some(after(30))]);
}

#[test]
fn a_job_that_outlasts_every_gap_has_no_start_time() {
    let windows = (0..5).map(|day| (after(100 * day + 50), after(100 * day + 60))).collect();
    let mut cluster = cluster(1, vec![Allotment { windows, ..allotment(0, &[0], 50, 60) }]);
    let (fits, too_long) = (cluster.submit(cpus(1), minutes(90)), cluster.submit(cpus(1), minutes(91)));
    assert_eq!([fits, too_long].map(|job| cluster.start_of(job)), [Some(after(60)), None]);
}

/// Three of a node's eight CPUs and two of four licences are allotted. Jobs come and go, each as soon as it can.
#[test]
fn each_side_gets_exactly_its_share_of_cpus_and_insiders_get_spare_licences_too() {
    for seed in 0..20 {
        let parts = [(NodeId(0), 3)].into_iter().collect();
        let shared = Allotment { parts, licenses: vec![(LicenseId(0), 2)], ..allotment(0, &[0], 0, 9999) };
        let (mut cluster, mut rng) = (cluster(1, vec![shared]), Rng::with_seed(seed));
        for _ in 0..40 {
            let used = |side: Option<AllotmentId>| {
                let held = cluster.running.values().filter(|holding| holding.allotment == side);
                let licenses =
                    |holding: &Holding| holding.allocation.licenses.first().map_or(0, |one| one.count);
                held.fold((0, 0), |sum, holding| {
                    (sum.0 + holding.allocation.cpus(), sum.1 + licenses(holding))
                })
            };
            let (inner, outer) = (used(Some(FIRST)), used(None));
            let (is_insider, count, licenses) = (rng.bool(), rng.u32(1..3), rng.u32(..3));
            let request = if licenses > 0 { licensed(licenses, cpus(count)) } else { cpus(count) };
            let (job, fits) = match is_insider {
                true => (
                    cluster.submit_within(FIRST, request, minutes(60)),
                    inner.0 + count <= 3 && inner.1 + outer.1 + licenses <= 4,
                ),
                false => (
                    cluster.submit(request, minutes(60)),
                    outer.0 + count <= 5 && inner.1.max(2) + outer.1 + licenses <= 4,
                ),
            };
            assert_eq!(cluster.runs(job), fits, "seed {seed}");
            cluster.waiting.remove(&job);
            cluster.planner.withdraw(job);
            if let Some(job) = rng.choice(cluster.running.keys().copied()).filter(|_| rng.u32(..3) == 0) {
                cluster.finish(job);
            }
        }
    }
}
