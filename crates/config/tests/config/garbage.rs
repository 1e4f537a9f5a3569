//! Damaged files give findings or a sound configuration, and never a panic.

use muster_config::Topology;

use super::*;

const FILES: [(&str, &str); 7] = [
    (
        "slurm.conf",
        "ClusterName=c\nSlurmctldHost=h(10.0.0.1)\nInclude more.conf\nTopologyPlugin=tree\nLicenses=a:2,b\n\
         JobContainerType=tmpfs\nSuspendExcNodes=n[1-2]:1\nRequeueExit=1-9\nSrunPortRange=10-20\n\
         SchedulerParameters=max_switch_wait=1:00,bf_reservations=2\nNodeSet=s Feature=f\nDownNodes=n1\n\
         PartitionName=p Nodes=s,n8 MaxTime=1-0 DefMemPerCPU=1 OverSubscribe=FORCE:2 \\\n MaxNodes=2 MinNodes=1",
    ),
    (
        "more.conf",
        "NodeName=DEFAULT Boards=1 SocketsPerBoard=2 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=9 MemSpecLimit=1\n\
         NodeName=n[1-4] CPUs=8 CoreSpecCount=1 Gres=gpu:a:2 Features=f Port=[1-4]\nNodeName=n[5-8] CpuSpecList=0-1",
    ),
    ("gres.conf", "AutoDetect=off\nNodeName=n[1-4] Name=gpu Type=a Count=2 File=/dev/g[0-1] Cores=0-1"),
    ("topology.conf", "SwitchName=t Switches=s[1-2]\nSwitchName=s1 Nodes=n[1-4]\nSwitchName=s2 Nodes=n[5-8]"),
    ("cgroup.conf", "ConstrainCores=yes\nAllowedRAMSpace=100\nMinRAMSpace=30"),
    ("job_container.conf", "BasePath=/a\nNodeName=n1 Dirs=/b"),
    ("topology.yaml", companions::YAML),
];

const SCRAPS: [&str; 26] = [
    "",
    "",
    "0",
    "1",
    "-1",
    "65535",
    "4294967296",
    "99999999999999999999",
    "K",
    "é",
    "\u{3000}",
    "=",
    ",",
    ":",
    "-",
    "[",
    "]",
    "\"",
    "'",
    "\\",
    "\n",
    " ",
    "(",
    "#",
    "%c",
    "ALL",
];

fn damaged(text: &str, random: &mut fastrand::Rng) -> String {
    let mut text = text.to_string();
    for _ in 0..random.usize(1..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..3));
        text.replace_range(start..end, SCRAPS[random.usize(..SCRAPS.len())]);
    }
    text
}

fn assert_sound(config: &Config) {
    let ascend = |nodes: &[usize]| {
        nodes.is_sorted_by(|a, b| a < b) && nodes.iter().all(|&node| node < config.nodes.len())
    };
    for (index, node) in config.nodes.iter().enumerate() {
        assert_eq!(config.node_index(&node.name), Some(index));
        assert!(node.hardware.cores() > node.hardware.reserved_cores.len());
        assert!(
            node.hardware
                .gres
                .iter()
                .all(|gres| gres.files.is_empty() || gres.files.len() as u64 == gres.count)
        );
    }
    assert!(config.partitions.iter().all(|partition| ascend(&partition.nodes)));
    if let Topology::Tree(switches) = &*config.topology {
        let is_above =
            |level, children: &[usize]| children.iter().all(|&child| switches[child].level < level);
        assert!(
            switches.iter().all(|switch| ascend(&switch.nodes) && is_above(switch.level, &switch.children))
        );
    }
    assert!(!config.settings().is_empty());
}

#[test]
fn no_damage_panics_the_reader() {
    let rounds = std::env::var("GARBAGE_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut files = FILES[..FILES.len() - usize::from(random.bool())].to_vec();
        let victim = random.usize(..files.len());
        let text = damaged(files[victim].1, &mut random);
        files[victim].1 = &text;
        match Config::from_text(files[0].1, &files[1..]) {
            Ok(config) => {
                assert_sound(&config);
                accepted += 1;
            }
            Err(findings) => {
                assert!(findings.of(Severity::Error).all(|error| error.place.line > 0), "{text}")
            }
        }
    }
    assert!(accepted > rounds / 20, "the samples themselves are faulty");
}

#[test]
fn a_file_of_nonsense_is_given_up_early() {
    let found = errors(&(0..20_000).map(|line| format!("key{line}=1\n")).collect::<String>(), &[]);
    assert_eq!(found.len(), 200);
}
