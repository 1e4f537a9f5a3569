//! `muster check`, `muster init`, and what the controller makes of the same findings.

use serde_json::Value;

use crate::harness::{Cluster, SMALL};

fn check(cluster: &Cluster) -> (i32, Value) {
    let ran = cluster.run("muster check --json");
    (ran.status, serde_json::from_str(&ran.stdout).unwrap())
}

#[test]
fn check_and_the_controller_report_the_same_findings() {
    let mut cluster = Cluster::prepare(&format!("{SMALL}CacheGroups=0\n"), &[]);
    let (status, report) = check(&cluster);
    assert_eq!((status, &report["nodes"], &report["partitions"]), (0, &2.into(), &1.into()));
    assert_eq!(report["can_start"], true);
    let finding = cluster.out("muster check | grep 'no effect: CacheGroups'");
    cluster.start_controller();
    assert!(cluster.out("cat ../log/slurmctld*").contains(&finding));
}

#[test]
fn an_error_has_its_file_and_line() {
    let cluster = Cluster::prepare("Include more.conf\n", &[("more.conf", "\nMaxJobCuont=5\n")]);
    let (status, report) = check(&cluster);
    assert_eq!((status, &report["valid"], &report["findings"][0]["line"]), (1, &false.into(), &2.into()));
    assert!(cluster.err("slurmctld -D").contains("more.conf:2: error: unknown key \"MaxJobCuont\""));
}

#[test]
fn the_controller_does_not_start_on_a_restriction_that_it_cannot_honour() {
    let cluster = Cluster::prepare(&format!("{SMALL}MCSPlugin=mcs/user\n"), &[]);
    assert_eq!(check(&cluster).1["can_start"], false);
    assert_eq!(cluster.run("muster check --strict").status, 1);
    assert!(cluster.err("slurmctld -D").contains("refused: MCSPlugin"));
}

#[test]
fn init_writes_a_cluster_without_findings_and_overwrites_nothing() {
    let cluster = Cluster::prepare(SMALL, &[]);
    let steps = cluster.out("umask 077; muster init --dir 'new one' --name Demo --nodes 'n[1-3]'");
    assert!(steps.contains("export SLURM_CONF='") && steps.contains("slurmctld"), "{steps}");
    assert_eq!(cluster.out("cd new*; stat -c '%n %a' *"), "cgroup.conf 644\nslurm.conf 644\nslurm.key 600");
    // The test's folder may be under /tmp, which is rightly warned of.
    let findings = cluster.out("muster check new*/slurm.conf | grep -v StateSaveLocation");
    assert!(findings.starts_with("3 nodes in 1 partition. The cluster can run"), "{findings}");
    let before = cluster.out("cksum new*/*");
    assert!(cluster.err("muster init --dir new*").contains("slurm.conf exists already"));
    assert_eq!(cluster.out("cksum new*/*"), before);
    cluster.err("muster init --dir other --nodes 'n[2-1]' || test -e other");
}
