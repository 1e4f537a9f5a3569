//! The five faults that Muster is built against, as scripts for the simulator.

use muster_model::{JobId, JobSpec, JobState, NodeRange, Resources, Seconds, Switches, TimeLimit, hostlist};
use muster_sim::World;

fn world(nodes: &str, companions: &[(&str, &str)]) -> World {
    let conf = format!(
        "SlurmdParameters=config_overrides\nSelectTypeParameters=CR_Core\n{nodes}\nPartitionName=main Nodes=ALL Default=YES"
    );
    World::new(&conf, companions).unwrap()
}

fn spec(resources: Resources) -> JobSpec {
    JobSpec { resources: resources.into(), ..JobSpec::default() }
}

fn nodes(min: u32, max: u32) -> Resources {
    Resources { nodes: Some(NodeRange { min, max }), ..Resources::default() }
}

fn submit(world: &mut World, spec: JobSpec, seconds: u32) -> JobId {
    world.submit(spec, seconds).unwrap().unwrap()
}

fn node_list(world: &World, job: JobId) -> String {
    hostlist::compress(world.job(job).unwrap().run.iter().flat_map(|run| run.allocation.node_names()))
}

#[test]
fn a_node_that_a_no_kill_job_lost_is_free_when_it_returns() {
    let mut world = world("SlurmdTimeout=30\nNodeName=n[1-3] CPUs=4", &[]);
    let whole = |resources| Resources { sharing: muster_model::Sharing::Exclusive, ..resources };
    let first = submit(&mut world, JobSpec { no_kill: true, ..spec(whole(nodes(3, 3))) }, 1000);
    world.switch("n2", false);
    world.wait(Seconds(40)).unwrap();
    assert_eq!(node_list(&world, first), "n[1,3]");

    world.crash(true).unwrap();
    world.switch("n2", true);
    let second = submit(&mut world, spec(whole(nodes(1, 1))), 1000);
    assert_eq!(
        (node_list(&world, second).as_str(), world.job(first).unwrap().state()),
        ("n2", JobState::Running)
    );
}

#[test]
fn a_node_range_across_switches_runs() {
    let tree = "SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=n4\nSwitchName=top Switches=a,b";
    let mut world = world("TopologyPlugin=topology/tree\nNodeName=n[1-4] CPUs=4", &[("topology.conf", tree)]);
    let one_switch = Some(Switches { count: 1, wait: None });
    for (request, expected) in [
        (nodes(2, 4), "n[1-4]"),
        (nodes(2, 3), "n[1-3]"),
        (Resources { switches: one_switch, ..nodes(2, 4) }, "n[1-3]"),
    ] {
        let job = submit(&mut world, spec(Resources { tasks: Some(4), ..request }), 0);
        assert_eq!(node_list(&world, job), expected);
    }
}

#[test]
fn a_job_too_large_for_cloud_nodes_is_refused() {
    let mut world = world(
        "ResumeProgram=/on\nSuspendProgram=/off\nSuspendTime=60\nNodeName=c[1-2] CPUs=4 State=CLOUD",
        &[],
    );
    let cpus = |count| spec(Resources { cpus_per_task: Some(count), ..Resources::default() });
    let detail = world.submit(cpus(12), 1).unwrap().unwrap_err().detail.unwrap();
    assert!(detail.contains("12") && detail.contains('4'), "{detail}");
    let job = submit(&mut world, cpus(4), 0);
    assert_eq!(world.job(job).unwrap().state(), JobState::Completed);
}

#[test]
fn a_wide_job_starts_when_those_before_it_end_however_long_the_limits() {
    for limit in [TimeLimit::Finite(Seconds(7 * 86_400)), TimeLimit::Unlimited] {
        let mut world = world("NodeName=n[1-2] CPUs=4", &[]);
        let limited = |resources| JobSpec { time_limit: Some(limit), ..spec(resources) };
        (1..=8).for_each(|hours| _ = submit(&mut world, limited(Resources::default()), hours * 3600));
        let (wide, began) =
            (submit(&mut world, limited(Resources { tasks: Some(8), ..nodes(2, 2) }), 86_400), world.now);
        for _ in 0..9 {
            submit(&mut world, limited(Resources::default()), 6 * 3600);
            world.wait(Seconds(3600)).unwrap();
        }
        assert_eq!(world.job(wide).unwrap().run.as_ref().unwrap().started.since(began), Seconds(8 * 3600));
    }
}

#[test]
fn cpus_per_task_with_a_node_range_gives_each_node_its_cpus() {
    let mut world = world("NodeName=n[1-3] CPUs=10", &[]);
    let job = submit(&mut world, spec(Resources { cpus_per_task: Some(2), ..nodes(2, 3) }), 5);
    let allocation = &world.job(job).unwrap().run.as_ref().unwrap().allocation;
    assert!(allocation.nodes.iter().map(|share| (share.tasks, share.cpus.len())).eq([(1, 2); 3]));
}
