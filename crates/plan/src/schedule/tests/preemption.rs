use fastrand::Rng;
use muster_model::{Memory, MiB};

use super::*;

const LOW: Caste = Caste { id: 0, rank: 1 };
const MIDDLE: Caste = Caste { id: 1, rank: 2 };

fn endable(caste: Caste) -> Exposure {
    Exposure::Endable { caste, from: MORNING, grace: Seconds(0) }
}

/// The jobs of `low` and `middle` are exposed, and those of `main` are safe.
fn cluster(nodes: u32, low: Exposure) -> Cluster {
    let mut cluster = Cluster::new(&format!(
        "Licenses=solver:2
        NodeName=n[1-{nodes}] CPUs=4 RealMemory=8000
        PartitionName=low Nodes=ALL
        PartitionName=middle Nodes=ALL"
    ));
    cluster.exposures = [("low", low), ("middle", endable(MIDDLE))].into();
    cluster
}

impl Cluster {
    fn run_in(&mut self, partition: &str, request: Resources) -> JobId {
        self.now = self.now + Seconds(1);
        self.submit_with(partition, request, minutes(600), |_| ())
    }

    fn hunt(&mut self, request: Resources) -> JobId {
        let castes = vec![LOW.id, MIDDLE.id];
        let prey =
            Arc::new(Prey { hunter: 2, castes, height: 1, reclaims_licenses: true, youngest_first: false });
        self.submit_with("main", request, minutes(60), |job| job.choices[0].prey = Some(prey.clone()))
    }

    fn yielding(&self) -> Vec<JobId> {
        let yields =
            |holding: &Holding| matches!(holding.exposure, Exposure::Leaving | Exposure::Displaced { .. });
        self.running.iter().filter(|(_, holding)| yields(holding)).map(|(&job, _)| job).collect()
    }
}

#[test]
fn one_victim_is_taken_where_it_does_for_several() {
    let mut cluster = cluster(2, endable(LOW));
    let large = cluster.run_in("low", cpus(4));
    (0..4).for_each(|_| _ = cluster.run_in("low", cpus(1)));
    let hunter = cluster.hunt(cpus(3));
    assert_eq!(cluster.yielding(), [large]);
    cluster.finish(large);
    assert!(cluster.runs(hunter));
}

#[test]
fn the_lowest_caste_goes_first_and_of_equals_the_one_that_has_done_least() {
    let mut cluster = cluster(3, endable(LOW));
    let jobs = ["low", "low", "middle"].map(|partition| cluster.run_in(partition, cpus(4)));
    cluster.hunt(cpus(1));
    assert_eq!(cluster.yielding(), [jobs[1]]);
    cluster.hunt(cpus(3));
    assert_eq!(cluster.yielding(), [jobs[1]], "it leaves enough for both");
    cluster.hunt(cpus(1));
    assert_eq!(cluster.yielding(), jobs[..2]);
}

#[test]
fn nobody_is_preempted_for_a_job_that_would_still_not_start() {
    let mut cluster = cluster(2, endable(LOW));
    let low = cluster.run_in("low", cpus(4));
    let safe = cluster.run_in("main", cpus(1));
    cluster.hunt(whole(2));
    assert_eq!(cluster.yielding(), []);
    cluster.finish(safe);
    assert_eq!(cluster.yielding(), [low]);
}

#[test]
fn what_the_victims_leave_goes_to_the_preemptor_and_not_to_a_job_ahead() {
    let mut cluster = cluster(2, endable(LOW));
    let victims = [(); 2].map(|()| cluster.run_in("low", cpus(4)));
    let earlier = cluster.submit_with("low", cpus(4), minutes(600), |job| prioritize(job, 99));
    let hunter = cluster.hunt(whole(2));
    victims.into_iter().for_each(|victim| cluster.finish(victim));
    assert!(cluster.runs(hunter) && !cluster.runs(earlier));
}

#[test]
fn a_job_is_spared_until_its_exemption_is_over() {
    let mut cluster = cluster(1, Exposure::Endable { caste: LOW, from: after(10), grace: Seconds(0) });
    let low = cluster.run_in("low", cpus(4));
    cluster.hunt(cpus(1));
    assert_eq!((cluster.yielding(), cluster.wake), (vec![], Some(after(10))));
    cluster.now = after(10);
    cluster.settle();
    assert_eq!(cluster.yielding(), [low]);
}

#[test]
fn a_licence_is_reclaimed_from_a_job_on_another_node() {
    let mut cluster = cluster(2, endable(LOW));
    let holder = cluster.run_in("low", on("n1", licensed(2, cpus(1))));
    cluster.run_in("low", on("n2", cpus(1)));
    cluster.hunt(on("n2", licensed(1, cpus(1))));
    assert_eq!(cluster.yielding(), [holder]);
}

#[test]
fn a_suspended_victim_keeps_its_memory_and_its_claim_to_its_cpus() {
    let mut cluster = cluster(2, Exposure::Suspendable(LOW));
    let sized = |memory, request| Resources { memory: Some(Memory::PerNode(MiB(memory))), ..request };
    let low = cluster.run_in("low", sized(5000, whole(2)));
    let greedy = cluster.hunt(sized(4000, cpus(1)));
    assert_eq!(cluster.yielding(), []);
    let (modest, other) = (cluster.hunt(sized(3000, cpus(4))), cluster.run_in("low", cpus(1)));
    assert!(cluster.runs(modest) && !cluster.runs(greedy) && !cluster.runs(other));
    assert_eq!(cluster.yielding(), [low]);
    cluster.finish(modest);
    assert_eq!(cluster.yielding(), []);
}

/// Whether the job would fit if these jobs had ended.
fn fits_without(cluster: &Cluster, job: JobId, gone: &[JobId]) -> bool {
    let (mut ledger, machine) = (cluster.planner.ledger().clone(), cluster.planner.machine());
    gone.iter().for_each(|&job| ledger.release(job));
    let wishes = crate::place::Wishes::of(Uid(1000));
    cluster.waiting[&job].choices[0]
        .shape
        .place(machine, machine.all(), |node| ledger.free(node), wishes)
        .is_some()
}

#[test]
fn victims_are_taken_exactly_when_that_helps_and_none_could_be_spared() {
    for seed in 0..100 {
        let (mut cluster, mut rng) = (cluster(4, endable(LOW)), Rng::with_seed(seed));
        let request = |rng: &mut Rng| match rng.u32(..4) {
            0 => Resources { tasks: Some(rng.u32(2..8)), ..Default::default() },
            1 => Resources { nodes: whole(2).nodes, ..cpus(rng.u32(1..4)) },
            _ => cpus(rng.u32(1..5)),
        };
        for _ in 0..12 {
            let job = cluster.run_in(["low", "low", "middle", "main"][rng.usize(..4)], request(&mut rng));
            cluster.waiting.remove(&job);
            cluster.planner.withdraw(job);
        }
        let exposed = cluster.running.iter().filter(|(_, holding)| holding.exposure != Exposure::Safe);
        let exposed: Vec<JobId> = exposed.map(|(&job, _)| job).collect();
        let (hunter, victims) = (cluster.hunt(request(&mut rng)), cluster.yielding());
        let could_start = !cluster.runs(hunter) && fits_without(&cluster, hunter, &exposed);
        assert_eq!(!victims.is_empty(), could_start, "seed {seed}");
        for spared in 0..victims.len() {
            let others = [&victims[..spared], &victims[spared + 1..]].concat();
            assert!(!fits_without(&cluster, hunter, &others), "seed {seed}");
        }
        victims.iter().for_each(|&victim| cluster.finish(victim));
        assert!(victims.is_empty() || cluster.runs(hunter), "seed {seed}");
    }
}
