//! What priority/responsive has learned outlives the controller.

use muster_model::{JobSpec, JobState, Seconds, TimeLimit};
use muster_sim::World;

fn spec(hours: u32) -> JobSpec {
    JobSpec { time_limit: Some(TimeLimit::Finite(Seconds(hours * 3600))), ..JobSpec::default() }
}

#[test]
fn predictions_survive_a_crash() {
    let conf = "PriorityType=priority/responsive\nSlurmdParameters=config_overrides\n\
        NodeName=n CPUs=1\nPartitionName=main Nodes=ALL Default=YES";
    let mut world = World::new(conf, &[]).unwrap();
    for (hours, seconds) in [(1, 2000), (2, 10)] {
        world.submit(spec(hours), seconds).unwrap().unwrap();
        world.wait(Seconds(seconds + 400)).unwrap();
    }
    world.crash(true).unwrap();
    let [_, long, short] = [3, 1, 2].map(|hours| world.submit(spec(hours), 100).unwrap().unwrap());
    world.crash(true).unwrap();
    world.wait(Seconds(150)).unwrap();
    let states = [long, short].map(|job| world.job(job).unwrap().state());
    assert_eq!(states, [JobState::Pending, JobState::Running]);
}
