//! MPI programs, started by srun and by their own launchers.

use crate::harness::{Cluster, Ran, is_root, wait_until};

const NODES: &str = "NodeName=n[1-3] CPUs=2\nPartitionName=main Nodes=ALL Default=YES\nTmpFS={dir}/work\n";
const SHAPE: &str = "-N3 -n5 --ntasks-per-node=2";
const SUMS: [&str; 5] =
    ["0/5 n1*2 sum 15", "1/5 n1*2 sum 15", "2/5 n2*2 sum 15", "3/5 n2*2 sum 15", "4/5 n3*1 sum 15"];

/// Keeps the libraries on loopback, off each other's processors, and willing to run as root.
const SETTINGS: &str = "export UCX_TLS=self,sm HYDRA_IFACE=lo OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp \
    OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1 \
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1";

const MPICH: &str = "mpicc.mpich mpi/sum.c";
const OPEN_MPI: &str = "mpicc.openmpi mpi/sum.c";

/// A cluster with `./a.out` in its work folder. scripts/test installs the compilers.
fn cluster_with(compile: &str) -> Cluster {
    let cluster = Cluster::start(NODES);
    cluster.out(&format!("cd '{}/tests/e2e' && {compile} -o ~/a.out", env!("CARGO_MANIFEST_DIR")));
    cluster
}

fn run(cluster: &Cluster, line: &str) -> Ran {
    cluster.run(&format!("{SETTINGS}; {line}"))
}

#[track_caller]
fn sorted_output(cluster: &Cluster, line: &str) -> Vec<String> {
    let mut lines: Vec<_> = cluster.out(&format!("{SETTINGS}; {line}")).lines().map(String::from).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_nothing_is_left(cluster: &Cluster) {
    cluster.await_output("squeue -h", "");
    let is_of_a_job = |pid| {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(b"SLURM_JOB_ID="))
    };
    wait_until("the jobs' processes to go", || !cluster.processes().into_iter().any(is_of_a_job));
    assert_eq!(cluster.out("find . -name 'pmix.*'"), "");
}

#[track_caller]
fn assert_says(ran: &Ran, line: &str) {
    assert!(![0, 124].contains(&ran.status) && ran.stderr.contains(line), "{ran:?}");
}

fn sums_and_aborts_under_srun(compile: &str) {
    let cluster = cluster_with(compile);
    assert_eq!(sorted_output(&cluster, &format!("srun {SHAPE} ./a.out")), SUMS);
    let cyclic = ["0/4 n1*2 sum 10", "1/4 n2*1 sum 10", "2/4 n3*1 sum 10", "3/4 n1*2 sum 10"];
    assert_eq!(sorted_output(&cluster, "srun -N3 -n4 -m cyclic ./a.out"), cyclic);
    assert_eq!(sorted_output(&cluster, "srun -w n1 ./a.out"), ["0/1 n1*1 sum 1"]);
    let aborted = run(&cluster, &format!("srun {SHAPE} ./a.out abort 3"));
    assert_says(&aborted, "srun: error: task 3 on n2 called MPI_Abort with code 7\n");
    assert_eq!(aborted.status, 7);
    assert_nothing_is_left(&cluster);
    assert_eq!(cluster.field("4", "ExitCode"), "7:0");
}

fn sums_and_aborts_under_its_launcher(compile: &str, launcher: &str) {
    let (cluster, launch) = (cluster_with(compile), format!("salloc -Q {SHAPE} {launcher} ./a.out"));
    assert_eq!(sorted_output(&cluster, &launch), SUMS);
    assert_says(&run(&cluster, &format!("{launch} abort 3")), "MPI_");
    assert_nothing_is_left(&cluster);
}

fn a_rank_that_leaves_ends_the_step(compile: &str) {
    let cluster = cluster_with(compile);
    let left = run(&cluster, &format!("srun {SHAPE} ./a.out leave 2"));
    assert_says(&left, "task 2 on n2 failed first: Exited with exit code 0 before MPI_Finalize");
    let skipped = run(&cluster, "srun -N2 ./a.out skip 1");
    assert_says(&skipped, "task 1 on n2 failed first: Exited with exit code 3 before MPI_Init");
    assert_nothing_is_left(&cluster);
}

#[test]
fn mpich_sums_and_aborts_under_plain_srun() {
    sums_and_aborts_under_srun(MPICH);
}

#[test]
fn open_mpi_sums_and_aborts_under_plain_srun() {
    sums_and_aborts_under_srun(OPEN_MPI);
}

#[test]
fn mpich_sums_and_aborts_under_mpiexec() {
    sums_and_aborts_under_its_launcher(MPICH, "mpiexec.mpich");
}

#[test]
fn open_mpi_sums_and_aborts_under_mpirun() {
    sums_and_aborts_under_its_launcher(OPEN_MPI, "mpirun.openmpi");
}

#[test]
fn an_mpich_rank_that_leaves_ends_the_step() {
    a_rank_that_leaves_ends_the_step(MPICH);
}

#[test]
fn an_open_mpi_rank_that_leaves_ends_the_step() {
    a_rank_that_leaves_ends_the_step(OPEN_MPI);
}

#[test]
fn a_task_can_run_one_open_mpi_program_after_another() {
    let ran = run(&cluster_with(OPEN_MPI), "srun -N2 sh -c './a.out && ./a.out'");
    assert_eq!((ran.status, ran.stdout.matches("sum 3").count(), &*ran.stderr), (0, 4, ""));
}

#[test]
fn open_mpis_shared_memory_is_removed_after_an_abort() {
    let cluster = cluster_with(OPEN_MPI);
    let line = "mkdir shm; OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_backing_directory=$PWD/shm \
                srun -N1 -n2 ./a.out abort 1";
    assert_eq!(run(&cluster, line).status, 7);
    assert_eq!(cluster.out("ls shm"), "");
}

#[test]
fn the_others_outlive_a_rank_that_has_finalized_or_under_k0() {
    let cluster = Cluster::start(NODES);
    let script = "#!/bin/bash\nfor command; do echo cmd=$command >&$PMI_FD; read -u $PMI_FD; done\n\
                  [ $PMI_RANK = 0 ] || { sleep 3; echo alive; }\n";
    cluster.write("rank", script);
    let both = "srun -n2 ./rank init finalize & srun -K0 -n2 ./rank init; wait";
    assert_eq!(cluster.out(both), "alive\nalive");
}

#[test]
fn a_pmi2_client_reads_across_nodes_and_within_one() {
    let cluster = cluster_with("cc mpi/pmi2.c -lpmi2");
    let expected = ["0/3 next r=1 first r=0", "1/3 next r=2 first r=0", "2/3 next r=0 first r=2"];
    let expected = expected.map(|line| format!("{line} (vector,(0,1,2),(1,1,1))"));
    assert_eq!(sorted_output(&cluster, "srun --mpi=pmi2 -N2 -n3 --ntasks-per-node=2 ./a.out"), expected);
}

#[test]
fn a_pmix_client_fetches_without_a_fence_and_meets_in_groups() {
    let cluster = cluster_with("cc mpi/pmix.c $(pkg-config --cflags --libs pmix)");
    let expected = ["0 fetched 10", "1 fetched 20", "2 fetched 30", "3 fetched 40", "4 fetched 0"];
    assert_eq!(sorted_output(&cluster, &format!("srun --mpi=pmix_v4 {SHAPE} ./a.out")), expected);
}

#[test]
fn the_pmix_server_starts_on_demand_as_the_user_and_ignores_signals() {
    let cluster = cluster_with("cc mpi/pmix.c $(pkg-config --cflags --libs pmix)");
    let script = "#!/bin/bash\n\
                  servers() { for pid in $(cat /proc/$PPID/task/*/children); do\n\
                  grep -qsx pmix-server /proc/$pid/comm && awk '/^Uid/ {print $2}' /proc/$pid/status; done; }\n\
                  trap 'signalled=1' USR1; echo before $(servers); ./a.out\n\
                  scancel -s USR1 $SLURM_JOB_ID.0; until [ $signalled ]; do sleep 0.05; done\n\
                  echo after $(servers); ./a.out\n";
    cluster.write("rank", script);
    let (become_user, uid) = match is_root() {
        true => ("setpriv --reuid=65534 --regid=65534 --clear-groups", 65534),
        false => ("", nix::unistd::getuid().as_raw()),
    };
    let expected = format!("before\n0 fetched 0\nafter {uid}\n0 fetched 0");
    assert_eq!(cluster.out(&format!("{become_user} srun ./rank")), expected);
    assert_nothing_is_left(&cluster);
}

#[test]
fn a_library_that_cannot_be_loaded_is_named() {
    let cluster = cluster_with("cc mpi/pmix.c $(pkg-config --cflags --libs pmix)");
    cluster.write("libpmix.so.2", "not a library");
    let ran = cluster.run("LD_LIBRARY_PATH=$PWD srun -w n1 env -u LD_LIBRARY_PATH ./a.out");
    assert_says(&ran, "cannot serve PMIx on n1: ");
    assert_says(&ran, "libpmix.so.2");
}

#[test]
fn the_option_outranks_the_variable_and_that_outranks_the_site() {
    let offered = |cluster: &Cluster, srun: &str| {
        cluster.out(&format!("{srun} -n2 -i0 sh -c 'echo ${{PMI_FD:+pmi}} ${{PMIX_RANK:+pmix}}' | uniq"))
    };
    let (plain, site) = (Cluster::start(NODES), Cluster::start(&format!("{NODES}MpiDefault=pmix_v5")));
    assert_eq!(offered(&plain, "srun"), "pmi pmix");
    assert_eq!(offered(&plain, "srun --mpi=none"), "");
    assert_eq!(offered(&plain, "srun -n2 srun --mpi=none --overlap"), "");
    assert_eq!(offered(&site, "srun"), "pmix");
    assert_eq!(offered(&site, "SLURM_MPI_TYPE=pmi2 srun"), "pmi");
    assert_eq!(offered(&site, "SLURM_MPI_TYPE=pmi2 srun --mpi=none"), "");
    assert_eq!(plain.out("srun --mpi=list"), "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix");
    assert!(plain.err("srun --mpi=cray_shasta true").contains("none, pmi2 and pmix"));
}

#[test]
fn a_job_does_not_inherit_the_servers_of_the_task_that_submitted_it() {
    let cluster = Cluster::start(NODES);
    cluster.out("srun --mpi=pmi2 sbatch -W -o a --wrap env && srun sbatch -W -o b --wrap env");
    assert_eq!(cluster.out("grep -h -e ^PMI -e ^ENVIRONMENT a b"), "ENVIRONMENT=BATCH\nENVIRONMENT=BATCH");
}
