//! Messages. A request that decodes goes to a real core with jobs in it, under the simulator's checks.
#![no_main]

use muster_model::{Gid, Identity, JobSpec, Seconds, Uid};
use muster_sim::World;
use muster_wire::frame;
use muster_wire::link::{Hello, Order, Report};
use muster_wire::request::{Reply, Request};

const CONF: &str = "NodeName=n[1-3] CPUs=4 RealMemory=8000 Features=a\nLicenses=lic:3\n\
                    PartitionName=main Nodes=ALL Default=YES";

fn serve(request: Request, uid: Uid) -> Result<(), String> {
    let mut world = World::new(CONF, &[])?;
    for _ in 0..4 {
        world.submit(JobSpec::default(), 100)?.map_err(|refusal| refusal.to_string())?;
    }
    if let Request::Query(query) = &request {
        let asker = Identity { uid, gid: Gid(0), groups: Vec::new(), user: "u".into(), group: "g".into() };
        let _ = muster_report::answer(&world.snapshot(), &asker, query);
    }
    world.ask(uid, request)?;
    world.wait(Seconds(101))
}

libfuzzer_sys::fuzz_target!(|input: (Option<u16>, bool, &[u8])| {
    let (sample, is_root, bytes) = input;
    let _ = (frame::decode::<Hello>(bytes), frame::decode::<Order>(bytes));
    let _ = (frame::decode::<Report>(bytes), frame::decode::<Reply>(bytes));
    // Chance seldom builds a whole submission, so the bytes may instead be edits to a valid request.
    let edited = sample.map(|seed| {
        let mut valid = frame::encode(&muster_sim::sample_request(seed.into()));
        let length = valid.len();
        bytes.chunks_exact(2).for_each(|edit| valid[usize::from(edit[0]) % length] = edit[1]);
        valid
    });
    if let Ok(request) = frame::decode(edited.as_deref().unwrap_or(bytes)) {
        serve(request, if is_root { Uid::ROOT } else { Uid(1000) }).unwrap();
    }
});
