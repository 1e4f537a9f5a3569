use std::sync::Arc;

use muster_config::InitialState;

use super::*;

/// The expected CPUs, sockets, cores and threads are what Slurm 24.11 shows for these lines.
#[test]
fn partial_and_inconsistent_lines_resolve_as_in_slurm() {
    let cases = [
        ("", [1, 1, 1, 1]),
        ("CPUs=36", [36, 36, 1, 1]),
        ("CPUs=36 Sockets=2 CoresPerSocket=18 ThreadsPerCore=2", [36, 2, 18, 2]),
        ("CPUs=8 Sockets=2", [2, 2, 1, 1]),
        ("CPUs=8 CoresPerSocket=2", [8, 4, 2, 1]),
        ("CPUs=8 ThreadsPerCore=2", [8, 4, 1, 2]),
        ("CPUs=7 ThreadsPerCore=2", [2, 1, 1, 2]),
        ("CPUs=2 CoresPerSocket=4", [4, 1, 4, 1]),
        ("CPUs=7 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2", [8, 2, 2, 2]),
        ("CPUs=2 Sockets=2 CoresPerSocket=2 ThreadsPerCore=2", [2, 2, 2, 2]),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=2", [8, 4, 2, 1]),
        ("Boards=2 Sockets=4 CoresPerSocket=2", [8, 4, 2, 1]),
        ("Boards=2 CoresPerSocket=2", [4, 2, 2, 1]),
        ("Boards=2 CPUs=8", [8, 8, 1, 1]),
        ("Sockets=4 SocketsPerBoard=2", [2, 2, 1, 1]),
        ("CPUs=8 Procs=4", [8, 8, 1, 1]),
    ];
    for (line, layout) in cases {
        let found = read(&format!("NodeName=n {line}")).nodes.remove(0).hardware;
        assert_eq!(
            [found.cpus, found.sockets, found.cores_per_socket, found.threads_per_core],
            layout,
            "{line}"
        );
    }
    let warnings = said(&read("NodeName=n CPUs=8 Sockets=2").findings, Severity::Warning);
    assert_says(&warnings, "slurm.conf:1", "have 2 CPUs");
}

#[test]
fn reserved_cores_are_those_that_slurm_takes() {
    let cases =
        [("CoreSpecCount=3", "3,6-7", 10), ("CpuSpecList=0,5", "0,2", 12), ("CPUs=8 CpuSpecList=3", "3", 7)];
    for (key, cores, usable) in cases {
        let config = read(&format!("NodeName=n Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 {key}"));
        let hardware = &config.nodes[0].hardware;
        assert_eq!((hardware.reserved_cores.to_string().as_str(), hardware.usable_cpus()), (cores, usable));
    }
}

#[test]
fn defaults_add_up_and_equal_nodes_share_their_hardware() {
    let config = read(
        "NodeName=DEFAULT CPUs=2 Weight=5\nNodeName=n10\nNodeName=default CPUs=4\nNodeName=n2\nNodeName=n[3-9]\n\
         DownNodes=n3 Reason=\"bad fan\"\nDownNodes=n4 State=DRAIN",
    );
    assert_eq!((config.node_list(0..9).as_str(), config.node_index("n10")), ("n[2-10]", Some(8)));
    assert_eq!(
        [0, 8].map(|node| (config.nodes[node].hardware.cpus, config.nodes[node].hardware.weight)),
        [(4, 5), (2, 5)]
    );
    assert!(Arc::ptr_eq(&config.nodes[0].hardware, &config.nodes[7].hardware));
    assert_eq!(
        (config.nodes[1].state, config.nodes[1].reason.as_deref()),
        (InitialState::Down, Some("bad fan"))
    );
    assert_eq!(config.nodes[2].state, InitialState::Drain);
}

#[test]
fn hosts_addresses_and_ports_go_with_their_nodes() {
    let config = read(
        "NodeName=b[2,1] NodeAddr=10.0.0.[1-2] Port=[7001-7002]\nNodeName=c[1-2] NodeHostname=h\nNodeName=a\n\
         SlurmdPort=9000\nSlurmdSpoolDir=/spool/%h/%n",
    );
    let found = config.nodes.iter().map(|node| format!("{} {} {}", node.hostname, node.address, node.port));
    assert!(found.eq(["a a 9000", "b1 10.0.0.2 7002", "b2 10.0.0.1 7001", "h h 9000", "h h 9000"]));
    assert_eq!(config.slurmd_spool_dir.expand(&config.nodes[4]).to_str(), Some("/spool/h/c2"));
}

#[test]
fn impossible_nodes_are_errors() {
    let cases = [
        ("NodeName=n[1-3],n2", "n2 is defined twice"),
        ("NodeName=n[1-3] NodeAddr=a[1-2]", "2 values for 3 nodes"),
        ("NodeName=../n", "cannot name a node"),
        ("NodeName=n[1-99999999]", "1000000 names at most"),
        ("NodeName=n CPUs=0", "from 1 to 65535"),
        ("NodeName=n Sockets=65535 CoresPerSocket=65535 ThreadsPerCore=65535", "65535 threads at most"),
        ("NodeName=n CPUs=2 CoreSpecCount=2", "leaves no core"),
        ("NodeName=n CPUs=2 CpuSpecList=2", "goes past"),
        ("NodeName=n RealMemory=5 MemSpecLimit=5", "leaves none"),
        ("NodeName=n Gres=gpu:-1", "is not NAME"),
        ("NodeName=n State=BUSY", "is not one of"),
    ];
    for (text, words) in cases {
        assert_says(&errors(text, &[]), "slurm.conf:1", words);
    }
}

#[test]
fn nodes_can_be_kept_from_powering_down() {
    let config = read(&format!("SuspendExcNodes=n[1,3],n4:2,last\nNodeSet=last Nodes=n8\n{MACHINE}"));
    let groups: Vec<_> =
        config.power.excluded_nodes.into_iter().map(|group| (group.nodes, group.keep)).collect();
    assert_eq!(groups, [(vec![0, 2, 3], Some(2)), (vec![7], None)]);
}
