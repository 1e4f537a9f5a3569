//! GPUs, for which /dev/zero and /dev/full stand in, and a library that answers as NVIDIA's does.

use super::{await_text, can_mount, has_cgroups, sorted, start_node_after};
use crate::harness::{Cluster, GATE, run};

const NODE: &str =
    "NodeName=n1 CPUs=4 RealMemory=1000 Gres=gpu:2\nPartitionName=main Nodes=ALL Default=YES\n";
const FILES: (&str, &str) = ("gres.conf", "Name=gpu File=/dev/full\nName=gpu File=/dev/zero\n");

/// Prints the variable, and then each of these devices that opens.
fn probe(files: &str) -> String {
    format!(
        "#!/bin/sh\necho \"[$CUDA_VISIBLE_DEVICES]\" $(for f in {files}; do head -c0 /dev/$f 2>&- && echo $f; done)\n"
    )
}

fn build_nvml(cluster: &Cluster) {
    cluster.write("nvml.c", include_str!("nvml.c"));
    cluster.out("gcc -Wall -Wextra -Werror -shared -fPIC nvml.c -o libnvidia-ml.so.1");
}

#[test]
fn a_job_cannot_open_another_jobs_device() {
    if !has_cgroups() {
        return;
    }
    // With TaskPlugin unset, nothing has turned fencing off.
    let cluster =
        Cluster::start_with(&format!("TaskPlugin=\n{NODE}"), &[FILES, ("work/probe", &probe("full zero"))]);
    let both = "srun -n2 --gpus-per-task=1 -l ./probe | sort";
    assert_eq!(cluster.out(both), "0: [0] full zero\n1: [1] full zero");
    cluster.submit("--gpus=1 -o first", &format!("./probe; {GATE}"));
    await_text(&cluster, "first", "[0] full\n");
    assert_eq!(cluster.out("srun --gpus=1 sh -c './probe; echo $SLURM_STEP_GPUS'"), "[0] zero\n1");
    assert_eq!(cluster.out("CUDA_VISIBLE_DEVICES=0,1 srun ./probe"), "[]");
}

#[test]
fn tasks_learn_their_gpus_from_variables() {
    let cluster = Cluster::start_with(NODE, &[FILES, ("work/probe", &probe(""))]);
    let script =
        "printenv SLURM_JOB_GPUS SLURM_GPUS_ON_NODE ROCR_VISIBLE_DEVICES; srun -n1 --gres=none ./probe";
    assert_eq!(
        cluster.out(&format!("sbatch -Q -W -G2 -o log --wrap '{script}' >/dev/null; cat log")),
        "0,1\n2\n0,1\n[]"
    );
    for (options, expected) in [
        ("-n2 -G2", "[0,1] [0,1]"),
        ("-n2 --gpus-per-task=1 --gpu-bind=none", "[0,1] [0,1]"),
        ("-G2 --ntasks-per-gpu=2", "[0] [0] [1] [1]"),
        ("-n3 -G2 --tres-bind=gres/gpu:map:1*2,0", "[0] [1] [1]"),
    ] {
        assert_eq!(sorted(&cluster, &format!("srun {options} ./probe")), expected, "{options}");
    }
    assert!(
        cluster
            .err("srun -G1 --gpu-bind=map_gpu:1 true")
            .contains("names a GPU that the step lacks; it has 0")
    );
    assert!(cluster.err("sbatch -G1 --gpu-bind=per_task:x --wrap true").contains("\"x\" is not a count"));
}

#[test]
fn the_commands_that_write_a_configuration_find_gpus_through_nvml() {
    let cluster = Cluster::prepare(NODE, &[("gres.conf", "AutoDetect=nvml\n")]);
    build_nvml(&cluster);
    let out = |line: &str| cluster.out(&format!("export LD_LIBRARY_PATH=$PWD; {line}"));
    let gres = "Gres=gpu:stand-in_x1:2";
    assert!(out("slurmd -C").contains(gres));
    assert!(out("muster init --dir new >/dev/null; cat new/slurm.conf").contains(gres));
    assert_eq!(out("muster up --dir up -- srun -G2 printenv CUDA_VISIBLE_DEVICES"), "0,1");
    assert!(cluster.read("new/gres.conf").ends_with("AutoDetect=nvml\n"));
    let broken = run(cluster
        .command("slurmd")
        .args(["-N", "n1"])
        .env("LD_LIBRARY_PATH", cluster.work())
        .env("NO_DRIVER", "1"));
    assert!(broken.stderr.contains("AutoDetect=nvml: nvmlInit_v2: Driver Not Loaded"), "{broken:?}");
}

#[test]
fn gpus_that_nvml_finds_are_fenced_in_its_order() {
    if !has_cgroups() || !can_mount() {
        return;
    }
    let files = [("gres.conf", "AutoDetect=nvml\n"), ("work/probe", &probe("nvidia0 nvidia1"))];
    let mut cluster = Cluster::prepare(&format!("TaskPlugin=task/cgroup\n{NODE}"), &files);
    build_nvml(&cluster);
    let setup = "mkdir dev; mount -t tmpfs none dev; cp -a /dev/null dev; cp -a /dev/zero dev/nvidia0; \
                 cp -a /dev/full dev/nvidia1; mount --bind dev /dev; export LD_LIBRARY_PATH=$PWD";
    start_node_after(&mut cluster, setup);
    let task = "./probe; echo $CUDA_DEVICE_ORDER ${ROCR_VISIBLE_DEVICES-unset}";
    assert_eq!(cluster.out(&format!("srun -G1 sh -c '{task}'")), "[0] nvidia1\nPCI_BUS_ID unset");
}
