//! `--cpu-bind` and `--mem-bind`, as the kernel then shows them.

use super::{ONE_NODE, sorted};
use crate::harness::Cluster;

const ALLOWED: &str = "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status";

#[test]
fn tasks_are_bound_by_default_and_never_outside_their_step() {
    let cluster = Cluster::start(&format!("TaskPlugin=task/affinity\n{ONE_NODE}"));
    let each = sorted(&cluster, &format!("srun -n2 {ALLOWED}"));
    let together = sorted(&cluster, &format!("srun -n2 --cpu-bind=none {ALLOWED}"));
    let (first, second) = each.split_once(' ').unwrap();
    assert_eq!(together.split(' ').next(), together.split(' ').nth(1));
    if muster_node::hardware().unwrap().cpus > 1 {
        assert!(first != second && each != together, "{each} and {together}");
    }
    let cpu = second.split([',', '-']).next().unwrap();
    assert_eq!(
        sorted(&cluster, &format!("srun -n2 --cpu_bind=map_cpu:{cpu} {ALLOWED}")),
        format!("{cpu} {cpu}")
    );
    assert!(
        cluster
            .err("srun --cpu-bind=map_cpu:1023 true")
            .contains("CPU binding outside of job step allocation")
    );
    assert!(cluster.err("srun --cpu-bind=coers true").contains("Invalid --cpu-bind specification"));
    assert!(cluster.out("srun --cpu-bind=help").contains("mask_ldom:LIST"));
}

#[test]
fn memory_is_bound_and_verbose_says_how() {
    let cluster = Cluster::start(ONE_NODE);
    let ran = cluster
        .run("srun --mem-bind=v,map_mem:0 --cpu-bind=v sh -c 'head -1 /proc/self/numa_maps || echo bind:0'");
    assert!(ran.stdout.contains("bind:0"), "{ran:?}");
    assert!(
        ran.stderr
            .starts_with("cpu-bind=NONE - n1, task  0  0\nmem-bind=MASK - n1, task  0  0: mask 0x1 set\n")
    );
    assert!(cluster.err("srun --mem-bind=map_mem:999 true").contains("NUMA domain that the node lacks"));
}
