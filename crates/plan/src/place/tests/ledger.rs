//! The record of who holds what.

use super::*;

const CONF: &str = "Licenses=lic:4\nGresTypes=gpu\nNodeName=n[1-3] CPUs=8 RealMemory=100 Gres=gpu:2";

#[test]
fn licences_go_with_the_last_node_and_a_snapshot_stays_as_it_was() {
    let mut site = Site::new(CONF);
    let job = site.start("-N2 -c2 --mem=10 --gres=gpu:1 -Llic:3").id;
    let snapshot = site.ledger.clone();
    site.ledger.release_node(job, NodeId(0));
    site.ledger.release_node(job, NodeId(0));
    assert_eq!(site.ledger.free(NodeId(0)), site.machine.capacity(NodeId(0)));
    assert!(site.ledger.nodes_of(job).eq([NodeId(1)]));
    assert_eq!(site.ledger.licenses_held(LicenseId(0)), 3);
    site.ledger.release_node(job, NodeId(1));
    assert!(site.ledger.licenses_held(LicenseId(0)) == 0 && !site.ledger.holds(job));

    let held = snapshot.held_on(NodeId(0));
    assert_eq!((held.cpus().len(), held.memory().0, held.gres()[0].count), (2, 10, 1));
    assert!(held.jobs().eq([job]) && snapshot.licenses_held(LicenseId(0)) == 3);
}

#[test]
fn an_allocation_outlives_its_configuration() {
    let old = Site::new(CONF).start("-N3 -c6 --mem=90 --gres=gpu:2 -Llic:3").allocation;
    let mut site = Site::new("NodeName=n1 CPUs=4 RealMemory=50\nNodeName=n2 CPUs=16 RealMemory=500");
    let job = site.hold(&old);
    assert_eq!(site.ledger.nodes_of(job).count(), 2);
    assert_eq!(site.shares("-N1-2"), "n2:1:6:1");
    site.ledger.release(job);
    assert_eq!(site.nodes("-N2 --exclusive"), "n[1-2]");
}

#[test]
fn an_exclusive_job_keeps_a_node_that_has_grown() {
    let old = Site::new(CONF).start("--exclusive").allocation;
    let mut site = Site::new("NodeName=n1 CPUs=16 RealMemory=500");
    site.hold(&old);
    assert_eq!(site.nodes(""), "waits");
}

#[test]
fn the_checker_finds_what_is_wrong() {
    let options = "-N2 -n4 -c2 --mem=10 --gres=gpu:1 -xn3 -Llic:1";
    let site = Site::new(CONF);
    let faults: [fn(&mut Allocation); 8] = [
        |allocation| (allocation.nodes[0].tasks, allocation.nodes[1].tasks) = (4, 0),
        |allocation| allocation.nodes[1].cpus = (0..1).collect(),
        |allocation| allocation.nodes[1].cpus = (7..9).collect(),
        |allocation| allocation.nodes[1].memory.0 = 9,
        |allocation| allocation.nodes[1].gres.clear(),
        |allocation| allocation.nodes[1].node = "n3".into(),
        |allocation| allocation.nodes.truncate(1),
        |allocation| allocation.licenses.clear(),
    ];
    for fault in faults {
        let mut allocation = site.allocate(options).unwrap();
        fault(&mut allocation);
        assert!(check_allocation(&site.machine, &resources(options), &allocation).is_err(), "{allocation:?}");
    }
}
