use muster_config::{CgroupPlugin, InitialState, Topology};

use super::*;

fn devices(config: &Config, node: &str) -> Vec<String> {
    let gres = config.node(node).unwrap().hardware.gres.iter();
    gres.map(|gres| {
        format!("{} {:?} {} {:?} {:?}", gres.name, gres.kind, gres.count, gres.files, gres.cores)
            .replace('"', "")
    })
    .collect()
}

#[test]
fn devices_get_their_files_in_order() {
    let config = read_with(
        "NodeName=g[1-2] CPUs=4 Gres=gpu:a:2,gpu:b:1,bw:no_consume:4K\nNodeName=h Gres=gpu:2,mps:200",
        &[(
            "gres.conf",
            "NodeName=g[1-2,9] Name=gpu Type=a File=/dev/g[0,10] Cores=0-1\nNodeName=g[1-2] Name=gpu Type=b File=/dev/g2\n\
             NodeName=h Name=gpu Type=c File=/dev/g0\nNodeName=h Name=gpu Type=c File=/dev/g1\n\
             NodeName=h Name=mps Count=200 File=/dev/g0\nName=fpga File=/dev/f0",
        )],
    );
    let on_g = [
        "gpu Some(a) 1 [/dev/g0] Some({0-1})",
        "gpu Some(b) 1 [/dev/g2] None",
        "gpu Some(a) 1 [/dev/g10] Some({0-1})",
        "bw None 4096 [] None",
    ];
    assert_eq!(devices(&config, "g2"), on_g);
    assert_eq!(devices(&config, "h"), ["gpu Some(c) 2 [/dev/g0, /dev/g1] None", "mps None 200 [] None"]);
    assert_eq!(config.gres_types.join(","), "gpu,bw,mps");
    assert_says(&said(&config.findings, Severity::Warning), "gres.conf:1", "g9");
    assert_says(
        &said(&config.findings, Severity::NoEffect),
        "gres.conf:6",
        "fpga is not in the Gres= of any node",
    );
    assert_says(&said(&config.findings, Severity::Missing), "slurm.conf:2", "mps");
}

#[test]
fn a_node_with_too_few_device_files_starts_drained() {
    let cases = [
        ("NodeName=g Name=gpu File=/dev/g0", InitialState::Drain, None),
        ("AutoDetect=nvml\nNodeName=g AutoDetect=off Name=gpu File=/dev/g0", InitialState::Drain, None),
        ("AutoDetect=nvml\nNodeName=g Name=gpu File=/dev/g0", InitialState::Unknown, Some("nvml")),
        ("Name=gpu File=/dev/g0", InitialState::Unknown, None),
    ];
    for (text, state, autodetect) in cases {
        let node = read_with("NodeName=g Gres=gpu:2", &[("gres.conf", text)]).nodes.remove(0);
        let gpu = &node.hardware.gres[0];
        assert_eq!(
            (node.state, gpu.autodetect.as_deref(), gpu.count, gpu.files.len()),
            (state, autodetect, 2, 0)
        );
    }
    assert_says(
        &errors(MACHINE, &[("gres.conf", "Name=gpu Count=3 File=/dev/g0")]),
        "gres.conf:1",
        "Count is 3",
    );
}

fn outline(topology: &Topology) -> Vec<String> {
    match topology {
        Topology::Flat => Vec::new(),
        Topology::Tree(switches) => switches
            .iter()
            .map(|it| format!("{} {} {:?} {:?}", it.name, it.level, it.children, it.nodes))
            .collect(),
        Topology::Block(all) => {
            all.blocks.iter().map(|it| format!("{} {:?} {:?}", it.name, it.nodes, all.sizes)).collect()
        }
    }
}

fn topology(plugin: &str, text: &str) -> Result<Config, Findings> {
    Config::from_text(&format!("{MACHINE}TopologyPlugin={plugin}"), &[("topology.conf", text)])
}

const TREE: [&str; 3] = ["top 1 [1, 2] [0, 1, 7]", "s1 0 [] [0, 1]", "s2 0 [] [7]"];

#[test]
fn topology_conf_gives_a_tree_or_blocks() {
    let tree = "SwitchName=top Switches=s[1-2]\nSwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n[8-9]";
    assert_eq!(outline(&topology("tree", tree).unwrap().topology), TREE);
    let blocks = "BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-5]";
    assert_eq!(
        outline(&topology("block", blocks).unwrap().topology),
        ["a [0, 1] [2, 4]", "b [2, 3, 4] [2, 4]"]
    );
    assert_eq!(
        outline(&topology("block", &format!("BlockSizes=1,4\n{blocks}")).unwrap().topology)[0],
        "a [0, 1] [1, 4]"
    );
    assert_eq!(*topology("tree", "").unwrap().topology, Topology::Flat);
    assert_says(
        &said(&topology("none", tree).unwrap().findings, Severity::NoEffect),
        "topology.conf:1",
        "not used",
    );
}

#[test]
fn a_topology_that_cannot_be_is_an_error() {
    let cases = [
        ("tree", "SwitchName=a Switches=b\nSwitchName=b Switches=a", 1, "form a loop"),
        ("tree", "SwitchName=a Switches=b", 1, "no switch b"),
        ("tree", "SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", 2, "defined twice"),
        ("tree", "BlockName=a Nodes=n1", 1, "needs a SwitchName"),
        ("block", "BlockName=a Nodes=n1\nBlockName=b Nodes=n[1-2]", 2, "n1 is in an earlier block"),
        ("block", "BlockName=a Nodes=n1\nBlockSizes=2,6", 2, "power of two"),
    ];
    for (plugin, text, line, words) in cases {
        assert_says(
            &said(&topology(plugin, text).unwrap_err(), Severity::Error),
            &format!("topology.conf:{line}"),
            words,
        );
    }
}

pub(super) const YAML: &str = "---
- topology: racks
  block:
    block_sizes:
      - 2
    blocks:
      - block: r1
        nodes: n[1-2]
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: s[1-2]
      - switch: s1
        nodes: n[1-2]
      - {switch: s2, nodes: n8}
- topology: none
  flat: true
";

#[test]
fn a_partition_picks_its_topology_from_topology_yaml() {
    let conf = format!("{MACHINE}PartitionName=p Nodes=n1 Topology=racks");
    let config = read_with(&conf, &[("topology.yaml", YAML), ("topology.conf", "not read")]);
    assert_eq!(outline(&config.topology), TREE);
    assert_eq!(outline(&config.partitions[1].topology.as_ref().unwrap().1), ["r1 [0, 1] [2]"]);
    let faults = [
        ("children:", "childern:", 14, "the nearest is children"),
        ("cluster_default: true", "cluster_default: maybe", 10, "neither yes nor no"),
        ("flat: true", "flat: false", 18, "exactly one"),
        ("nodes: n8}", "nodes: *x}", 17, "anchor"),
    ];
    for (right, wrong, line, words) in faults {
        let found = errors(MACHINE, &[("topology.yaml", &YAML.replace(right, wrong))]);
        assert_says(&found, &format!("topology.yaml:{line}"), words);
    }
    assert_says(&errors(&conf, &[]), "slurm.conf:3", "no topology \"racks\"");
}

#[test]
fn cgroup_conf_and_job_container_conf_are_read() {
    let config = read_with(
        &format!("{MACHINE}JobContainerType=job_container/tmpfs"),
        &[
            ("cgroup.conf", "CgroupPlugin=cgroup/v2\nConstrainRAMSpace=no\nAllowedRamSpace=101.5"),
            (
                "job_container.conf",
                "NodeName=n2 BasePath=none\nNodeName=n3 Dirs=/scratch\nBasePath=/local/%n",
            ),
            ("plugstack.conf", "# plugins\noptional x.so"),
        ],
    );
    let cgroup = &config.cgroup;
    assert_eq!(
        (cgroup.plugin, cgroup.constrain_ram, cgroup.constrain_cores),
        (CgroupPlugin::V2, Some(false), None)
    );
    assert!(config.cgroup_settings().contains(&("AllowedRAMSpace", "101.5%".into())));
    assert_eq!(
        [0, 1, 2].map(|node| config.job_container.of_node(node).map(|own| own.dirs.len())),
        [Some(2), None, Some(1)]
    );
    assert_says(&said(&config.findings, Severity::Missing), "plugstack.conf:2", "SPANK");
}
