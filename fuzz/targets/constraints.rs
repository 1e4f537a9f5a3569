//! `--constraint` and `--prefer`, as far as the test of whether a job could ever run.
#![no_main]

use std::sync::LazyLock;

use muster_config::Config;
use muster_model::{NodeRange, Resources};
use muster_plan::place::{Machine, PartitionId, Shape};

const CONF: &str = "NodeName=n[1-3] Features=a,b\nNodeName=n[4-5] Features=b,c\nNodeName=n6 Features=d\n\
                    PartitionName=main Nodes=ALL";

static MACHINE: LazyLock<Machine> = LazyLock::new(|| Machine::new(Config::from_text(CONF, &[]).unwrap().into()));

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let (count, mut texts) = (u32::from(input.0 % 8), input.1.split(' ').map(Into::into));
    let nodes = (count > 0).then_some(NodeRange { min: count, max: count + u32::from(input.0 / 128) });
    let resources = Resources { nodes, constraint: texts.next(), prefer: texts.next(), ..Resources::default() };
    let _ = Shape::new(&MACHINE, PartitionId(0), &resources);
});
