//! Where jobs and tasks land.

use crate::harness::{Cluster, GATE};

const EVEN: &str = "NodeName=a[1-3] Sockets=2 CoresPerSocket=2\nPartitionName=main Nodes=ALL Default=YES\n";

/// What each task of `srun` prints of `variables`, in the order of the ranks.
fn printed(cluster: &Cluster, options: &str, variables: &str) -> String {
    let line = format!("srun {options} sh -c 'echo $SLURM_PROCID {variables}' | sort -n | cut -d' ' -f2-");
    cluster.out(&format!("set -o pipefail; {line}")).replace('\n', " ")
}

#[test]
fn ranks_follow_the_distribution() {
    let cluster = Cluster::start(EVEN);
    for (options, nodes) in [
        ("-N3 -n7", "a1 a1 a1 a1 a2 a2 a3"),
        ("-N3 -n7 -m cyclic", "a1 a2 a3 a1 a2 a1 a1"),
        ("-N3 -n7 -m plane=2", "a1 a1 a2 a2 a3 a1 a1"),
        ("-N2 -n4 --exclusive -x a1", "a2 a2 a3 a3"),
        ("-m arbitrary -w a3,a1,a3", "a3 a1 a3"),
    ] {
        cluster.await_output("squeue -h", "");
        assert_eq!(printed(&cluster, options, "$SLURMD_NODENAME"), nodes, "{options}");
    }
}

#[test]
fn steps_inherit_the_jobs_layout_and_queue_for_its_cpus() {
    let cluster = Cluster::start(EVEN);
    let script = "srun printenv SLURMD_NODENAME | sort | xargs; \
                  for i in 1 2 3 4 5 6; do srun --exact -n1 printenv SLURM_CPUS_ON_NODE & done; wait";
    cluster.submit("-W -o out -e err -N2 -n3 -c2", script);
    assert_eq!(cluster.read("out"), format!("a1 a1 a2\n{}", "2\n".repeat(6)));
}

#[test]
fn jobs_get_distinct_gpus_and_wait_for_more() {
    let conf = "GresTypes=gpu\nNodeName=g1 Sockets=2 CoresPerSocket=2 Gres=gpu:2\nPartitionName=main Nodes=ALL Default=YES\n";
    let gres = "Name=gpu File=/dev/null Cores=0-1\nName=gpu File=/dev/zero Cores=2-3\n";
    let cluster = Cluster::start_with(conf, &[("gres.conf", gres)]);
    let jobs = [(); 3].map(|()| cluster.submit("--gpus=1", GATE));
    for (job, cpu, device) in [(&jobs[0], 0, 0), (&jobs[1], 2, 1)] {
        cluster.await_state(job, "RUNNING");
        let shown = cluster.out(&format!("scontrol -d show job {job}"));
        assert!(
            shown.contains(&format!("CPU_IDs={cpu} ")) && shown.contains(&format!("IDX:{device})")),
            "{shown}"
        );
    }
    assert_eq!(cluster.field(&jobs[2], "JobState"), "PENDING");
    cluster.open_gate();
    cluster.await_state(&jobs[2], "COMPLETED");
}

#[test]
fn a_refusal_has_slurms_first_line_and_then_the_numbers() {
    let cluster = Cluster::start(EVEN);
    let refusal = cluster.err("sbatch -N2 -n9 --wrap true");
    let (first, rest) = refusal.split_once('\n').unwrap();
    assert!(first.ends_with("Requested node configuration is not available"), "{refusal}");
    assert!(rest.contains("9 tasks") && rest.contains("at most 8 fit on 2 nodes"), "{refusal}");
}
