//! Switch trees and blocks.

use super::*;

fn tree(nodes: &str, switches: &str) -> Site {
    Site::with(
        &format!("TopologyPlugin=topology/tree\nNodeName={nodes} CPUs=4 RealMemory=9"),
        &[("topology.conf", switches)],
    )
}

#[test]
fn a_range_gets_its_most_nodes_and_then_the_fewest_switches() {
    let site = tree(
        "x[14,19-20,41]",
        "SwitchName=s1 Nodes=x[14,19-20]\nSwitchName=s2 Nodes=x41\nSwitchName=s3 Switches=s[1-2]",
    );
    assert_eq!(site.nodes("-N2-4 -n4"), "x[14,19-20,41]");
    assert_eq!(site.nodes("-N4 -n4"), "x[14,19-20,41]");
    assert_eq!(site.nodes("-N2-3 -n4"), "x[14,19-20]");
    assert_eq!(site.nodes("-N2-4 -n4 --switches=1"), "x[14,19-20]");
    assert_eq!(site.shape("-N4 --switches=1").unwrap().switches(), None);
}

#[test]
fn a_job_lies_beneath_the_lowest_switch_that_has_room() {
    let mut site = tree(
        "n[01-12]",
        "SwitchName=a Nodes=n[01-03]\nSwitchName=b Nodes=n[04-06]\nSwitchName=c Nodes=n[07-09]\nSwitchName=d Nodes=n[10-12]
         SwitchName=ab Switches=a,b\nSwitchName=cd Switches=c,d\nSwitchName=top Switches=ab,cd",
    );
    site.start("-wn[01-02,04,07] --exclusive");
    assert_eq!(site.nodes("-N2"), "n[05-06]");
    assert_eq!(site.nodes("-n12"), "n[10-12]");
    assert_eq!(site.nodes("-N4"), "n[08,10-12]");
    assert_eq!(site.nodes("-N2 -wn03"), "n[03,05]");
    assert_eq!(site.nodes("-N7"), "n[05-06,08-12]");
    assert_eq!(site.nodes("-N2-9 --switches=2"), "n[05-06,10-12]");
    assert_eq!(site.nodes("-N6 --switches=2"), "waits");
}

#[test]
fn nodes_are_numbered_by_switch_and_no_job_spans_unconnected_ones() {
    let site = tree("n[1-5]", "SwitchName=odd Nodes=n[1,3,5]\nSwitchName=even Nodes=n[2,4]");
    assert_eq!(
        joined(site.machine.nodes().map(|node| site.machine.node_name(node).to_string())),
        "n1 n3 n5 n2 n4"
    );
    assert_eq!(site.nodes("-N1-5"), "n[1,3,5]");
    assert!(site.refusal("-N4").contains("not connected"));
}

#[test]
fn a_job_stays_in_the_smallest_block_that_is_as_large() {
    let blocks = "BlockName=a Nodes=n[01-04]\nBlockName=b Nodes=n[05-08]\nBlockName=c Nodes=n[09-12]
                  BlockName=d Nodes=n[13-16]\nBlockSizes=4,8";
    let mut site = Site::with(
        "TopologyPlugin=topology/block\nNodeName=n[01-16] CPUs=4 RealMemory=9",
        &[("topology.conf", blocks)],
    );
    site.start("-wn[01-02,05,09,13] --segment=1 --exclusive");
    assert_eq!(site.nodes("-N2"), "n[03-04]");
    assert_eq!(site.nodes("-N4"), "waits");
    assert_eq!(site.nodes("-n16"), "waits");
    assert_eq!(site.nodes("-N6"), "n[10-12,14-16]");
    assert_eq!(site.nodes("-N7"), "waits");
    assert_eq!(site.nodes("-N4-8"), "n[10-12,14-16]");
    assert_eq!(site.nodes("-N9"), "n[06-08,10-12,14-16]");
    assert_eq!(site.nodes("-N8 --segment=2"), "n[03-04,06-07,10-11,14-15]");
    assert_eq!(site.nodes("-N10 --segment=2"), "waits");
    assert!(site.refusal("-N5 --segment=2").contains("--segment=2"));
    assert!(site.refusal("-N10 --segment=5").contains("block of 4"));
}
