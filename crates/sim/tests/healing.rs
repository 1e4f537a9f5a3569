//! How nodes leave service and return to it, over spans too long for a test of the real programs.

use muster_model::{Hold, JobId, JobSpec, JobState, NodeRange, Power, Resources, Seconds, Sharing, Uid};
use muster_sim::World;
use muster_wire::request::Request;
use muster_wire::request::nodes::{NodeCommand, NodeUpdate, Urgency};

const CLOUD: &str = "ResumeProgram=/on\nSuspendProgram=/off\nSuspendTimeout=5\nResumeTimeout=60\n";

fn world(conf: &str) -> World {
    let conf = format!(
        "SlurmdTimeout=30\nSelectTypeParameters=CR_Core\nPartitionName=main Nodes=ALL Default=YES\n{conf}"
    );
    World::new(&conf, &[("gres.conf", "Name=gpu File=/dev/gpu[0-1]")]).unwrap()
}

fn submit(world: &mut World, resources: Resources, seconds: u32) -> JobId {
    world.submit(JobSpec { resources: resources.into(), ..JobSpec::default() }, seconds).unwrap().unwrap()
}

fn wait(world: &mut World, seconds: u32) {
    world.wait(Seconds(seconds)).unwrap();
}

fn command(world: &mut World, nodes: &str, command: NodeCommand) {
    let update = NodeUpdate { reason: Some("by hand".into()), ..NodeUpdate::of(command) };
    world.ask(Uid::ROOT, Request::ChangeNodes(nodes.into(), update.into())).unwrap();
}

/// Each node's reason, or nothing.
fn reasons(world: &mut World) -> Vec<String> {
    let snapshot = world.snapshot();
    snapshot
        .nodes()
        .map(|node| node.record.excuse().map(|it| it.reason.to_string()).unwrap_or_default())
        .collect()
}

/// A letter for each node: on, off, rising or falling.
fn power(world: &mut World) -> String {
    let letter = |power| match power {
        Power::On => '+',
        Power::Off => '~',
        Power::Rising(_) => '#',
        Power::Falling(_) => '%',
    };
    world.snapshot().nodes().map(|node| letter(node.record.power)).collect()
}

fn place(world: &World, job: JobId) -> (JobState, String) {
    let job = world.job(job).unwrap();
    (job.state(), job.run.iter().flat_map(|run| run.allocation.node_names()).collect())
}

#[test]
fn a_node_that_keeps_failing_stays_out_until_it_has_been_steady() {
    let mut world = world("NodeName=n1");
    for failure in 1..=4 {
        assert_eq!(reasons(&mut world), [""], "before failure {failure}");
        world.isolate("n1", Seconds(60));
        wait(&mut world, 100);
    }
    assert_eq!(reasons(&mut world), ["Flapping: it has failed 4 times in a row, lastly \"Not responding\""]);
    world.crash(true).unwrap();
    wait(&mut world, 3500);
    assert_ne!(reasons(&mut world), [""]);
    wait(&mut world, 100);
    assert_eq!(reasons(&mut world), [""]);
}

#[test]
fn return_to_service_is_obeyed_and_an_admins_word_stands() {
    let (silent, rebooted) = ("Not responding", "Node unexpectedly rebooted");
    for (policy, expected) in [("0", [silent, rebooted]), ("1", ["", rebooted]), ("2", ["", ""])] {
        let mut world = world(&format!("ReturnToService={policy}\nNodeName=n[1-4]"));
        command(&mut world, "n3", NodeCommand::Drain);
        command(&mut world, "n4", NodeCommand::Down);
        ["n1", "n3", "n4"].iter().for_each(|node| world.isolate(node, Seconds(60)));
        ["n2", "n3", "n4"].iter().for_each(|node| world.reboot(node));
        wait(&mut world, 86_400);
        command(&mut world, "n3", NodeCommand::Drain);
        assert_eq!(reasons(&mut world), [expected[0], expected[1], "by hand", "by hand"]);
    }
}

#[test]
fn a_no_kill_job_lets_go_of_a_lost_nodes_gpus_across_a_restart() {
    let mut world = world("GresTypes=gpu\nNodeName=n[1-2] CPUs=2 Gres=gpu:2");
    let gres = vec![muster_model::GresRequest {
        name: "gpu".into(),
        kind: None,
        count: 2,
        per: muster_model::GresScope::Node,
    }];
    let gpus = Resources { gres, ..Resources::default() };
    let wide = Resources { nodes: Some(NodeRange { min: 2, max: 2 }), ..gpus.clone() };
    let spec = JobSpec { no_kill: true, resources: wide.into(), ..JobSpec::default() };
    let first = world.submit(spec, 1000).unwrap().unwrap();
    world.isolate("n2", Seconds(60));
    wait(&mut world, 40);
    world.crash(true).unwrap();
    let second = submit(&mut world, gpus, 1000);
    wait(&mut world, 30);
    assert_eq!(
        [first, second].map(|job| place(&world, job)),
        ["n1", "n2"].map(|node| (JobState::Running, node.into()))
    );
}

#[test]
fn a_failing_prolog_costs_the_node_first_and_then_the_job() {
    let mut world = world("NodeName=n[1-3]");
    world.node("n1").unwrap().has_bad_prolog = true;
    let moved = submit(&mut world, Resources::default(), 10);
    assert_eq!(
        (place(&world, moved), reasons(&mut world)[0].as_str()),
        ((JobState::Running, "n2".into()), "prolog")
    );

    // It is tried again after five minutes, and that failure is held against nobody else.
    wait(&mut world, 300);
    assert_eq!(reasons(&mut world), ["", "", ""]);
    submit(&mut world, Resources::default(), 10);
    wait(&mut world, 599);
    assert_eq!(reasons(&mut world), ["prolog", "", ""]);

    let mut world = self::world("NodeName=n[1-3]");
    ["n1", "n2", "n3"].iter().for_each(|node| world.node(node).unwrap().has_bad_prolog = true);
    let held = submit(&mut world, Resources::default(), 10);
    assert!(matches!(world.job(held).unwrap().hold, Some(Hold::Fault(_))));
    assert_eq!(reasons(&mut world), ["prolog", "", ""]);
}

#[test]
fn an_array_whose_prolog_fails_everywhere_drains_two_nodes() {
    let mut world = world("NodeName=n[1-8]");
    (1..=8).for_each(|node| world.node(&format!("n{node}")).unwrap().has_bad_prolog = true);
    let spec =
        JobSpec { array: Some(muster_model::Shared::new("1-1000".parse().unwrap())), ..JobSpec::default() };
    world.submit(spec, 10).unwrap().unwrap();
    assert_eq!(reasons(&mut world).iter().filter(|reason| !reason.is_empty()).count(), 2);
    let snapshot = world.snapshot();
    assert!(snapshot.jobs().count() < 20 && snapshot.jobs().all(|job| job.hold.is_some()));
}

#[test]
fn a_job_leaves_a_node_that_does_not_boot_which_is_tried_again_later() {
    let mut world = world(&format!("{CLOUD}SuspendTime=9999\nNodeName=c[1-3] CPUs=2 State=CLOUD"));
    world.node("c1").unwrap().boots = false;
    let jobs = [(); 2].map(|()| submit(&mut world, Resources::default(), 5000));
    assert_eq!(power(&mut world), "#~~");
    wait(&mut world, 61);
    assert_eq!(jobs.map(|job| place(&world, job)), [(); 2].map(|()| (JobState::Running, "c2".into())));
    assert_eq!((world.job(jobs[0]).unwrap().restarts, power(&mut world).as_str()), (0, "~+~"));
    assert_eq!(reasons(&mut world)[0], "ResumeTimeout reached");

    wait(&mut world, 240);
    submit(&mut world, Resources::default(), 5000);
    assert_eq!(power(&mut world), "#+~");
    wait(&mut world, 61 + 479);
    assert_eq!(reasons(&mut world)[0], "ResumeTimeout reached");
    wait(&mut world, 1);
    assert_eq!(reasons(&mut world)[0], "");
}

#[test]
fn an_admins_down_outlasts_a_failed_boot() {
    let mut world = world(&format!("{CLOUD}NodeName=c1 State=CLOUD"));
    world.node("c1").unwrap().boots = false;
    command(&mut world, "c1", NodeCommand::PowerUp);
    command(&mut world, "c1", NodeCommand::Down);
    wait(&mut world, 86_400);
    assert_eq!((reasons(&mut world), power(&mut world)), (vec!["by hand".into()], "~".into()));
}

#[test]
fn nodes_are_switched_no_faster_than_the_rates() {
    let mut world =
        world(&format!("{CLOUD}SuspendTime=10\nResumeRate=2\nSuspendRate=1\nNodeName=c[1-3] State=CLOUD"));
    let job = submit(
        &mut world,
        Resources { nodes: Some(NodeRange { min: 3, max: 3 }), ..Resources::default() },
        5,
    );
    assert_eq!((power(&mut world).as_str(), place(&world, job).0), ("++~", JobState::Configuring));
    wait(&mut world, 60);
    assert_eq!(place(&world, job).0, JobState::Running);
    for expected in ["~++", "~~+", "~~~"] {
        wait(&mut world, 60);
        assert_eq!(power(&mut world), expected);
    }
}

#[test]
fn exclusions_and_the_times_of_partitions_keep_nodes_on() {
    let mut world = world(&format!(
        "{CLOUD}SuspendTime=10\nNodeName=n[1-7]\nSuspendExcNodes=n[1-3]:2\nSuspendExcParts=kept\nSuspendExcStates=DRAIN\n\
         PartitionName=kept Nodes=n4\nPartitionName=slow Nodes=n5 SuspendTime=100 SuspendTimeout=50"
    ));
    command(&mut world, "n6", NodeCommand::Drain);
    wait(&mut world, 50);
    assert_eq!(power(&mut world), "~+++++~");
    wait(&mut world, 90);
    assert_eq!(power(&mut world), "~+++%+~");
}

#[test]
fn a_forced_power_down_moves_the_job() {
    let mut world = world(&format!("{CLOUD}NodeName=n[1-2]"));
    let job = submit(&mut world, Resources { sharing: Sharing::Exclusive, ..Resources::default() }, 1000);
    command(&mut world, "n1", NodeCommand::PowerDown(Urgency::Now));
    wait(&mut world, 10);
    assert_eq!((place(&world, job), power(&mut world)), ((JobState::Running, "n2".into()), "~+".into()));
    assert_eq!(reasons(&mut world), ["", ""]);
}

#[test]
fn a_node_that_does_not_come_back_from_a_reboot_goes_down_and_returns_when_it_does() {
    let mut world = world("RebootProgram=/reboot\nResumeTimeout=100\nNodeName=n1");
    world.node("n1").unwrap().boots = false;
    command(&mut world, "n1", NodeCommand::Reboot { asap: true, then: Default::default() });
    wait(&mut world, 99);
    assert_eq!(reasons(&mut world), ["by hand : reboot issued"]);
    wait(&mut world, 2);
    assert_eq!(reasons(&mut world), ["by hand : reboot timed out"]);
    world.node("n1").unwrap().boots = true;
    world.switch("n1", true);
    wait(&mut world, 1);
    assert_eq!(reasons(&mut world), [""]);
}

#[test]
fn a_reboot_whose_order_was_lost_is_ordered_again() {
    let mut world = world("RebootProgram=/reboot\nResumeTimeout=100\nNodeName=n1");
    let update = NodeUpdate::of(NodeCommand::Reboot { asap: true, then: Default::default() });
    world.send(Uid::ROOT, Request::ChangeNodes("n1".into(), update.into()));
    world.think().unwrap();
    world.isolate("n1", Seconds(200));
    wait(&mut world, 199);
    assert_eq!(reasons(&mut world), ["Reboot ASAP : reboot timed out"]);
    wait(&mut world, 2);
    assert_eq!(reasons(&mut world), [""]);
}

#[test]
fn an_admins_down_outlasts_a_down_nodes_line_that_comes_and_goes() {
    let mut world = world("NodeName=n1");
    command(&mut world, "n1", NodeCommand::Down);
    for conf in ["NodeName=n1\nDownNodes=n1 Reason=rack", "NodeName=n1"] {
        world.reconfigure(conf).unwrap();
        assert_eq!(reasons(&mut world), ["by hand"]);
    }
}
