//! Seeded machines and requests.

use std::fmt::Write;

use fastrand::Rng;

use super::*;

pub const NODES: u32 = 6;

/// `PLACEMENT_SEEDS=100000` makes a longer run.
pub fn seeds(usual: u64) -> impl Iterator<Item = (u64, Rng)> {
    let count = std::env::var("PLACEMENT_SEEDS").map_or(usual, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, Rng::with_seed(seed)))
}

pub fn one_of<'a>(random: &mut Rng, choices: &'a str) -> &'a str {
    random.choice(choices.split(';').collect::<Vec<_>>()).unwrap()
}

/// Six unlike nodes, flat, under switches or in blocks. `policies` are the choices for each of two partitions.
pub fn site(random: &mut Rng, select: &str, policies: &str) -> Site {
    let (mut conf, mut gres) = (format!("GresTypes=gpu\nDefMemPerCPU=10\n{select}\n"), String::new());
    for node in 0..NODES {
        let (cores, threads, gpus) = (random.u32(1..5), random.u32(1..3), random.u32(0..3));
        let features = ["a,x", "b,x", "a", "b", "a,b", "x"][node as usize];
        let (memory, weight) = (random.u32(2..9) * 100, random.u32(1..3));
        write!(conf, "NodeName=n{node} Sockets=2 CoresPerSocket={cores} ThreadsPerCore={threads} ").unwrap();
        write!(conf, "RealMemory={memory} Weight={weight} Features={features} ").unwrap();
        conf += &if gpus > 0 { format!("Gres=gpu:{}\n", gpus * 2) } else { "\n".into() };
        for socket in (0..2).filter(|_| gpus > 0) {
            let (files, first) = (format!("/dev/g{socket}[1-{gpus}]"), socket * cores);
            writeln!(gres, "NodeName=n{node} Name=gpu File={files} Cores={first}-{}", first + cores - 1)
                .unwrap();
        }
    }
    for name in ["p", "q"] {
        writeln!(conf, "PartitionName={name} Nodes=ALL {}", one_of(random, policies)).unwrap();
    }
    let leaves = "SwitchName=s0 Nodes=n[0,3]\nSwitchName=s1 Nodes=n[1-2,4]\nSwitchName=s2 Nodes=n5\nSwitchName=t Switches=s";
    let blocks =
        "BlockName=b0 Nodes=n[0-1]\nBlockName=b1 Nodes=n[2-3]\nBlockName=b2 Nodes=n[4-5]\nBlockSizes=2,4";
    let (plugin, topology) = match random.u32(0..5) {
        0 => ("tree", format!("{leaves}[0-2]")),
        1 => ("tree", format!("{leaves}[0-1]")),
        2 => ("block", blocks.into()),
        _ => ("default", String::new()),
    };
    Site::with(
        &format!("{conf}TopologyPlugin=topology/{plugin}"),
        &[("gres.conf", &gres), ("topology.conf", &topology)],
    )
}

/// Each group gives one of its options, with a chance of one in `rarity`.
pub fn request(random: &mut Rng, groups: &[(u32, &str)]) -> String {
    let draw = |&(rarity, group): &(u32, &str)| {
        let option = one_of(random, group).to_owned();
        (random.u32(0..rarity) == 0).then_some(option)
    };
    joined(groups.iter().filter_map(draw))
}
