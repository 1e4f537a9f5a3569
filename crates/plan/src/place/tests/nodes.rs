//! Cores, memory, sharing, features and the order in which nodes are used.

use super::*;

const THREADED: &str = "NodeName=h1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=16000";

#[test]
fn jobs_get_whole_cores_and_no_more_tasks() {
    let site = Site::new(THREADED);
    for (options, expected) in [
        ("-c1", "h1:1:0-1:2"),
        ("-n3", "h1:3:0-1,8-9:4"),
        ("-n3 -m*:block", "h1:3:0-3:4"),
        ("-c4", "h1:1:0-3:4"),
        ("-c4 -m*:fcyclic", "h1:1:0-1,8-9:4"),
        ("-n3 --threads-per-core=1", "h1:3:0-3,8-9:3"),
        ("-n3 --ntasks-per-core=1", "h1:3:0-3,8-9:6"),
        ("-n8 --ntasks-per-socket=4", "h1:8:0-3,8-11:8"),
        ("--ntasks-per-node=4", "h1:4:0-3:4"),
        ("--mincpus=4", "h1:4:0-1,8-9:4"),
        ("-n40 -c2 -O", "h1:40:0-1:2"),
        ("--exclusive", "h1:16:0-15:16"),
        ("--exclusive -c2 --threads-per-core=1", "h1:4:0-15:8"),
    ] {
        assert_eq!(site.shares(options), expected, "{options}");
    }
}

#[test]
fn the_select_unit_and_reserved_cores_set_what_a_job_gets() {
    let shares = |select: &str, node: &str, options| {
        Site::new(&format!("{select}\n{THREADED} {node}")).shares(options)
    };
    assert_eq!(shares("SelectTypeParameters=CR_Socket", "", "-n3"), "h1:3:0-7:0");
    assert_eq!(shares("SelectType=select/linear", "", "-n3"), "h1:3:0-15:0");
    assert_eq!(shares("SelectTypeParameters=CR_Core,CR_ONE_TASK_PER_CORE", "", "-n2"), "h1:2:0-1,8-9:0");
    assert_eq!(shares("SelectTypeParameters=CR_Core", "CpuSpecList=0-1", "--exclusive"), "h1:14:2-15:0");
    assert_eq!(shares("SelectTypeParameters=CR_Core_Memory", "MemSpecLimit=1000", "-n1"), "h1:1:0-1:15000");
}

#[test]
fn memory_follows_the_request_then_the_default_then_the_limit() {
    let shares = |limits: &str, options| {
        let node = "SelectTypeParameters=CR_Core_Memory\nNodeName=n CPUs=8 RealMemory=16000";
        Site::new(&format!("{node}\nPartitionName=p Nodes=n {limits}")).shares(options)
    };
    assert_eq!(shares("", "-n2"), "n:2:0-1:16000");
    assert_eq!(shares("DefMemPerCPU=300", "-n2"), "n:2:0-1:600");
    assert_eq!(shares("DefMemPerCPU=3000", "-n2 --exclusive"), "n:2:0-7:16000");
    assert_eq!(shares("DefMemPerNode=700", "-n2"), "n:2:0-1:700");
    assert_eq!(shares("DefMemPerNode=700", "--mem=0"), "n:1:0:16000");
    assert_eq!(shares("MaxMemPerNode=900", "--mem=0"), "n:1:0:900");
    assert_eq!(shares("MaxMemPerCPU=1000", "-n2"), "n:2:0-1:2000");
    assert_eq!(shares("MaxMemPerCPU=1000", "--mem=3000"), "n:1:0-2:3000");
    assert_eq!(shares("MaxMemPerCPU=1000", "-n2 --mem-per-cpu=2500"), "n:2:0-4:5000");
}

#[test]
fn memory_that_is_not_scheduled_keeps_nobody_waiting() {
    let mut site = Site::new("SelectTypeParameters=CR_Core\nNodeName=n CPUs=2 RealMemory=100");
    site.start("--mem=100");
    assert_eq!(site.shares("--mem=100"), "n:1:1:100");
    assert!(site.refusal("--mem=101").contains("101M"));
}

#[test]
fn exclusive_to_a_user_admits_only_that_users_jobs() {
    let mut site = Site::new("NodeName=n[1-2] CPUs=4 RealMemory=100");
    let fence = site.by(1).start("--exclusive=user");
    assert_eq!(site.by(1).nodes(""), "n1");
    assert_eq!(site.by(2).nodes(""), "n2");
    site.by(2).start("");
    assert_eq!(site.by(2).nodes("--exclusive=user"), "n2");
    assert_eq!(site.by(3).nodes("--exclusive=user"), "waits");
    site.ledger.release(fence.id);
    assert_eq!(site.by(3).nodes("--exclusive=user"), "n1");
}

#[test]
fn partitions_set_how_cpus_are_shared() {
    let mut site = Site::new(
        "NodeName=n CPUs=2 RealMemory=100
         PartitionName=force Nodes=n OverSubscribe=FORCE:2
         PartitionName=yes Nodes=n OverSubscribe=YES:3
         PartitionName=no Nodes=n
         PartitionName=whole Nodes=n OverSubscribe=EXCLUSIVE",
    );
    assert_eq!(site.of("whole").shares("-n1 -s"), "n:1:0-1:2");
    let first = site.of("force").start("-n1 --exclusive");
    assert_eq!(site.of("no").nodes("-s"), "waits");
    assert_eq!(site.of("yes").nodes(""), "waits");
    site.of("force").start("");
    assert_eq!(site.shares(""), "n:1:1:1");
    site.start("");
    assert_eq!(site.nodes(""), "waits");
    assert_eq!(site.of("yes").nodes("-s -n2"), "n");
    site.ledger.release(first.id);
    assert_eq!(site.ledger.held_on(NodeId(0)).cpus().to_string(), "0-1");
}

#[test]
fn max_cpus_per_node_bounds_all_the_jobs_of_a_partition() {
    let mut site = Site::new(
        "NodeName=n CPUs=8 RealMemory=100\nPartitionName=cpu Nodes=n MaxCPUsPerNode=5\nPartitionName=all Nodes=n",
    );
    site.start("-c3");
    assert_eq!((site.nodes("-c2"), site.nodes("-c3")), ("n".into(), "waits".into()));
    assert_eq!(site.of("all").nodes("-c5"), "n");
}

#[test]
fn light_nodes_come_first_and_then_those_to_fill() {
    let site = Site::new("NodeName=n[1-2] RealMemory=9 Weight=9\nNodeName=n[3-4] RealMemory=9 Weight=1");
    assert_eq!(site.nodes("-N3"), "n[1,3-4]");
    let fill_first = [NodeId(1), NodeId(3)].into_iter().collect();
    let chosen = |options| {
        let placement = site
            .place(&site.shape(options).unwrap(), Wishes { fill_first: Some(&fill_first), ..site.wishes() });
        placement.unwrap().nodes.iter().map(|claim| claim.node.0).collect::<Vec<_>>()
    };
    assert_eq!((chosen("-N1"), chosen("-N3")), (vec![3], vec![1, 2, 3]));
}

#[test]
fn lln_takes_the_least_loaded_node() {
    let mut site = Site::new("NodeName=n[1-3] CPUs=4 RealMemory=9\nPartitionName=p Nodes=ALL LLN=YES");
    let nodes = joined(
        ["-c2", "", "", "", ""]
            .iter()
            .map(|options| site.start(options).allocation.nodes[0].node.to_string()),
    );
    assert_eq!(nodes, "n1 n2 n3 n2 n3");
}

#[test]
fn contiguous_nodes_are_neighbours_in_the_configuration() {
    let mut site = Site::new("NodeName=n[1-7] CPUs=2 RealMemory=9");
    site.start("-wn[2,5] --exclusive");
    assert_eq!(site.nodes("-N2 --contiguous"), "n[3-4]");
    assert_eq!(site.nodes("-n3 -wn7 --contiguous"), "n[6-7]");
    assert_eq!(site.nodes("-N1-7 --contiguous"), "n[3-4]");
    assert_eq!(site.nodes("-N3 --contiguous"), "waits");
}

#[test]
fn constraints_have_the_whole_grammar() {
    let mut site = Site::new(
        "NodeName=n1 RealMemory=9 Features=r1,ib
         NodeName=n2 RealMemory=9 Features=r2
         NodeName=n3 RealMemory=9 Features=r2,ib
         NodeName=n4 RealMemory=9 Features=r3,big",
    );
    for (options, expected) in [
        ("-N1-4 -Cr2&ib", "n3"),
        ("-N1-4 -Cr2,ib", "n3"),
        ("-N1-4 -Cr1|big", "n[1,4]"),
        ("-N1-4 -Cr1|r2&ib", "n[1,3]"),
        ("-N1-4 -Cbig|(r2&ib)", "n[3-4]"),
        ("-N1-4 -C[r1|r2]", "n[2-3]"),
        ("-N1-4 -C[r1|r2]&ib", "n1"),
        ("-N2 -Cbig*1", "n[1,4]"),
        ("-C[r2*2&(r1|r3)*1]", "n[1-3]"),
        ("--prefer=big", "n4"),
        ("-Cib --prefer=big", "n4"),
    ] {
        assert_eq!(site.nodes(options), expected, "{options}");
    }
    assert!(!site.shape("-N2 --prefer=big").unwrap().has_prefer());
    site.start("-wn4");
    let shape = site.shape("-Cr2 --prefer=big").unwrap();
    assert_eq!(site.place(&shape, site.wishes()), None);
    assert_eq!(site.place(&shape, Wishes::of(site.user)).unwrap().nodes[0].node, NodeId(1));
}

#[test]
fn a_small_job_looks_at_few_nodes_and_shapes_share_their_sets() {
    let leaves: String =
        (0..100).map(|at| format!("SwitchName=s{at} Nodes=n[{}-{}]\n", at * 20, at * 20 + 19)).collect();
    let conf = "TopologyPlugin=topology/tree\nNodeName=n[0-999] CPUs=8 RealMemory=90\nNodeName=n[1000-1999] CPUs=8 RealMemory=900";
    let site = Site::with(conf, &[("topology.conf", &format!("{leaves}SwitchName=top Switches=s[0-99]"))]);
    for (options, most) in [("-c4", 1), ("-n16", 2), ("-N8 --exclusive", 8), ("-N30", 70), ("--mem=500", 1)] {
        let mut asked = 0;
        let free = |node| (site.machine.capacity(node), asked += 1).0;
        assert!(
            site.shape(options)
                .unwrap()
                .place(&site.machine, site.machine.all(), free, site.wishes())
                .is_some()
        );
        assert!(asked <= most, "{options} looked at {asked} nodes");
    }
    let (a, b) = (site.shape("--mem=500").unwrap(), site.shape("--mem=501").unwrap());
    assert!(std::ptr::eq(a.eligible(), b.eligible()) && a.eligible().len() == 1000);
}
