//! The facts that are given for a wait.

use muster_model::{GresRequest, GresScope, Memory, MiB};

use super::*;

fn explain(cluster: &Cluster, job: JobId) -> Explanation {
    cluster.planner.outlook().explain(cluster.now, job)
}

fn short(resource: Resource, per_node: bool, needed: u64, free: u64) -> Shortage {
    Shortage { resource, per_node, needed, free }
}

#[test]
fn a_job_short_of_cpus_is_told_who_has_them_and_how_many_would_do() {
    let mut cluster = Cluster::new("NodeName=n1 CPUs=8 RealMemory=8000");
    let [_, holder, job] =
        [(2, 90), (3, 60), (6, 60)].map(|(count, limit)| cluster.submit(cpus(count), minutes(limit)));
    let facts = explain(&cluster, job);
    assert_eq!(facts.shortages, [short(Resource::Cpus, true, 6, 3)]);
    assert_eq!(facts.holders, [Holder { job: holder, owner: Uid(1000), until: Some(after(60)) }]);
    assert_eq!((facts.planned.unwrap().start, facts.remedies), (after(60), vec![Remedy::CpusPerTask(3)]));
}

#[test]
fn a_job_behind_a_reservation_is_told_the_limit_that_would_start_it() {
    let mut cluster = Cluster::new("NodeName=n[1-2] CPUs=4 RealMemory=8000");
    cluster.submit(cpus(4), minutes(120));
    let wide = cluster.submit(whole(2), minutes(60));
    let facts = explain(&cluster, wide);
    assert_eq!(
        (facts.shortages, facts.remedies),
        (vec![short(Resource::IdleNodes, false, 2, 1)], vec![Remedy::Nodes(1)])
    );
    for limit in [minutes(600), TimeLimit::Unlimited] {
        let job = cluster.submit(cpus(1), limit);
        let facts = explain(&cluster, job);
        assert_eq!((facts.ahead[0].job, facts.ahead[0].start), (wide, Some(after(120))));
        assert_eq!(
            (facts.shortages, facts.remedies),
            (vec![], vec![Remedy::TimeLimit(Seconds::from_minutes(120))])
        );
    }
    let shorter = cluster.submit(cpus(1), minutes(120));
    assert!(cluster.runs(shorter));
}

#[test]
fn memory_devices_and_licences_are_each_named_when_short() {
    let mut cluster =
        Cluster::new("Licenses=solver:4\nGresTypes=gpu\nNodeName=n1 CPUs=8 RealMemory=8000 Gres=gpu:4");
    let memory = |figure| Resources { memory: Some(Memory::PerNode(MiB(figure))), ..cpus(1) };
    let gpus = |count| GresRequest { name: "gpu".into(), kind: None, count, per: GresScope::Node };
    cluster.submit(Resources { gres: vec![gpus(3)], ..licensed(2, memory(5000)) }, minutes(60));
    let cases = [
        (memory(4000), short(Resource::Memory, true, 4000, 3000), Remedy::Memory(Memory::PerNode(MiB(3000)))),
        (
            Resources { gres: vec![gpus(2)], ..cpus(1) },
            short(Resource::Gres("gpu".into()), true, 2, 1),
            Remedy::Gres(gpus(1)),
        ),
        (
            licensed(3, cpus(1)),
            short(Resource::License("solver".into()), false, 3, 2),
            Remedy::License("solver".into(), 2),
        ),
    ];
    for (request, shortage, remedy) in cases {
        let job = cluster.submit(request, minutes(10));
        let facts = explain(&cluster, job);
        assert_eq!((facts.shortages, facts.remedies), (vec![shortage], vec![remedy]));
    }
}

#[test]
fn a_job_of_several_nodes_is_told_what_the_next_node_lacks_or_what_they_lack_together() {
    let mut cluster = Cluster::new("GresTypes=gpu\nNodeName=n[1-2] CPUs=8 RealMemory=8000 Gres=gpu:4");
    let gpus = |count, per| Resources {
        gres: vec![GresRequest { name: "gpu".into(), kind: None, count, per }],
        ..cpus(1)
    };
    cluster.submit(gpus(2, GresScope::Node), minutes(60));
    let on_each = cluster.submit(Resources { nodes: whole(2).nodes, ..gpus(4, GresScope::Node) }, minutes(5));
    let in_all = cluster.submit(gpus(7, GresScope::Job), minutes(5));
    let gpu = Resource::Gres("gpu".into());
    assert_eq!(
        explain(&cluster, on_each).shortages,
        [short(Resource::Nodes, false, 2, 1), short(gpu.clone(), true, 4, 2)]
    );
    assert_eq!(explain(&cluster, in_all).shortages.last().unwrap().resource, gpu);
}

#[test]
fn there_is_nothing_to_say_of_a_job_that_is_not_waiting() {
    let mut cluster = Cluster::new("NodeName=n1 CPUs=8 RealMemory=8000");
    let job = cluster.submit(cpus(1), minutes(1));
    assert_eq!(explain(&cluster, job), Explanation::default());
}
