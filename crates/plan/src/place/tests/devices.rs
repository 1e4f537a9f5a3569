//! GPUs and other GRES.

use super::*;

/// Two nodes with two GPUs near each socket of eight cores.
pub fn site() -> Site {
    let gres =
        "Name=gpu Type=a100 File=/dev/g[0-1] Cores=0-7\nName=gpu Type=a100 File=/dev/g[2-3] Cores=8-15";
    let conf = "GresTypes=gpu\nNodeName=g[1-2] Sockets=2 CoresPerSocket=8 RealMemory=64000 Gres=gpu:a100:4";
    Site::with(conf, &[("gres.conf", gres)])
}

#[test]
fn every_way_to_ask_for_gpus_is_met() {
    for (options, expected) in [
        ("--gres=gpu:2", "g1:1:0:1:gpu#0-1"),
        ("--gres=gpu:A100:1 -N2", "g1:1:0:1:gpu#0 g2:1:0:1:gpu#0"),
        ("--gpus=6", "g1:1:0:1:gpu#0-3 g2:1:0:1:gpu#0-1"),
        ("--gpus=3 -N2", "g1:1:0:1:gpu#0-1 g2:1:0:1:gpu#0"),
        ("--gpus=2 -n20", "g1:16:0-15:16:gpu#0 g2:4:0-3:4:gpu#0"),
        ("--gpus=4 --gres=gpu:2", "g1:1:0:1:gpu#0-1 g2:1:0:1:gpu#0-1"),
        ("--gpus-per-task=1 -n6", "g1:4:0-1,8-9:4:gpu#0-3 g2:2:0-1:2:gpu#0-1"),
        ("--gpus-per-task=2 --gpus=4", "g1:2:0,8:2:gpu#0-3"),
        ("--gpus-per-socket=1 --sockets-per-node=2 -n2", "g1:2:0,8:2:gpu#0,2"),
        ("--gres=gpu:2 --cpus-per-gpu=3", "g1:6:0-5:6:gpu#0-1"),
        ("--gres=gpu:2 --mem-per-gpu=1000", "g1:1:0:2000:gpu#0-1"),
        ("--gpus=3 --ntasks-per-gpu=2", "g1:6:0-2,8-10:6:gpu#0-2"),
        ("-n4 --ntasks-per-gpu=2", "g1:4:0-3:4:gpu#0-1"),
        ("--exclusive -n1", "g1:1:0-15:16:gpu#0-3"),
    ] {
        assert_eq!(site().shares(options), expected, "{options}");
    }
}

#[test]
fn cores_are_near_the_gpus_if_they_can_be_and_always_when_enforced() {
    let mut site = site();
    site.start("-wg2 --exclusive");
    site.start("--gres=gpu:1 -c6");
    assert_eq!(site.shares("--gres=gpu:1 -c2"), "g1:1:6-7:2:gpu#1");
    assert_eq!(site.shares("--gres=gpu:1 -c4"), "g1:1:8-11:4:gpu#2");
    assert_eq!(site.shares("--gres=gpu:1 -c4 --disable-binding"), "g1:1:6-9:4:gpu#1");
    assert_eq!(site.shares("--gres=gpu:3 --enforce-binding"), "g1:1:6,8:1:gpu#1-3");
    site.start("--gres=gpu:2 -c4");
    assert_eq!(site.shares("--gres=gpu:1 -c4"), "g1:1:6-7,12-13:4:gpu#1");
    assert_eq!(site.shares("--gres=gpu:1 -c4 --enforce-binding"), "waits");
    assert!(site.refusal("--gres=gpu:1 -c12 --enforce-binding").contains("enforce-binding"));
    assert!(site.shape("-N2 --gpus=8 -n32 --enforce-binding").is_ok());
}

#[test]
fn kinds_counts_and_gres_that_is_not_used_up() {
    let mut site = Site::new(
        "GresTypes=gpu,bandwidth,scratch
         NodeName=n CPUs=8 RealMemory=99 Gres=gpu:old:1,gpu:new:2,bandwidth:4G,scratch:no_consume:1",
    );
    assert_eq!(site.shares("--gres=gpu:new:1"), "n:1:0:1:gpu#1");
    assert_eq!(site.shares("--gpus=old:1,new:2"), "n:1:0:1:gpu#0:gpu#1-2");
    site.start("--gres=bandwidth:3221225472,scratch:1");
    assert_eq!(
        site.shares("--gres=bandwidth:1073741824,scratch:1"),
        "n:1:1:1:bandwidth=1073741824:scratch=1"
    );
    assert_eq!(site.shares("--gres=bandwidth:1073741825"), "waits");
    assert!(site.refusal("--gres=scratch:2").contains("2 scratch"));
}

#[test]
fn a_partition_has_defaults_for_each_gpu() {
    let site = Site::new(
        "GresTypes=gpu\nNodeName=n CPUs=8 RealMemory=99 Gres=gpu:2\nPartitionName=p Nodes=n DefCpuPerGPU=3 DefMemPerGPU=20",
    );
    assert_eq!(site.shares("--gpus=2 -n1"), "n:1:0-5:40:gpu#0-1");
    assert_eq!(site.shares("--gpus=2 -c1 --mem=5"), "n:1:0:5:gpu#0-1");
    assert_eq!(site.shares(""), "n:1:0:1");
}
