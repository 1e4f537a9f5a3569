//! Preemption on a cluster without faults, where no job may be preempted in vain.

use std::collections::BTreeMap;

use fastrand::Rng;
use muster_model::{JobId, JobSpec, NodeRange, Resources, Seconds, Time, TimeLimit};
use muster_sim::World;

const GRACE: u32 = 4;

fn spec(rng: &mut Rng) -> JobSpec {
    let is_urgent = rng.u32(..3) == 0;
    let nodes = rng.u32(1..=2);
    let resources = Resources {
        nodes: Some(NodeRange { min: nodes, max: nodes }),
        cpus_per_task: Some(rng.u32(1..=4)),
        ..Resources::default()
    };
    JobSpec {
        partitions: vec![if is_urgent { "short" } else { "main" }.into()],
        resources: resources.into(),
        time_limit: Some(TimeLimit::Finite(Seconds(if is_urgent { 60 } else { 600 }))),
        ..JobSpec::default()
    }
}

#[test]
fn whoever_preempts_starts_as_soon_as_its_victims_are_gone_and_all_jobs_end() {
    for (seed, mode) in (0..3).zip(["CANCEL", "REQUEUE", "SUSPEND,GANG"]) {
        let conf = format!(
            "SlurmctldHost=head\nSelectTypeParameters=CR_Core\nKillWait=2
            PreemptType=preempt/partition_prio\nPreemptMode={mode}\nPreemptExemptTime=0:05
            NodeName=n[1-3] CPUs=4
            PartitionName=main Nodes=ALL GraceTime={GRACE}
            PartitionName=short Nodes=ALL PriorityTier=2"
        );
        let (mut world, mut rng) = (World::new(&conf, &[]).unwrap(), Rng::with_seed(seed));
        let mut preemptors = BTreeMap::<JobId, Time>::new();
        for _ in 0..120 {
            if rng.u32(..4) == 0 {
                let spec = spec(&mut rng);
                let seconds = if *spec.partitions[0] == *"short" { 6 } else { 60 };
                world.submit(spec, seconds).unwrap().unwrap();
            }
            world.wait(Seconds(1)).unwrap();
            let snapshot = world.snapshot();
            for preemption in snapshot.jobs().filter_map(|job| job.run.as_ref()?.preemption.as_deref()) {
                preemptors.entry(preemption.by).or_insert(preemption.at);
            }
            for (&id, &at) in preemptors.iter().filter(|&(_, &at)| snapshot.now > at + Seconds(GRACE + 4)) {
                assert!(
                    !snapshot.job(id).unwrap().is_pending(),
                    "seed {seed}: job {id} preempted at {at:?} in vain"
                );
            }
        }
        assert!(!preemptors.is_empty(), "seed {seed} exercises nothing");
        world.wait(Seconds(900)).unwrap();
        assert!(world.snapshot().jobs().all(|job| job.is_finished()), "seed {seed}");
    }
}
