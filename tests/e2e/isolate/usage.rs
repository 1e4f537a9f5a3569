//! What steps are measured to use.

use super::await_text;
use crate::harness::{Cluster, GATE, SMALL};

#[test]
fn sstat_shows_each_tasks_use_while_the_step_runs() {
    let cluster = Cluster::start(SMALL);
    // Rank 1 writes 30 MB to two children, each of which holds it until somebody reads.
    let hold = "(dd if=/dev/zero bs=30M count=1 2>&- | (head -c1 >/dev/null; echo >>full; sleep 300)) &";
    let busy = format!("head -c 3000000 /dev/zero >file; {hold} {hold}");
    cluster.write("task", &format!("#!/bin/sh\n[ $SLURM_PROCID = 1 ] && {{ {busy} }}\n{GATE}\n"));
    let job = cluster.submit("-N2", "srun ./task");
    await_text(&cluster, "full", "\n\n");
    let row = cluster.out(&format!(
        "sstat -nP --noconvert -o jobid,ntasks,maxrssnode,maxrsstask,maxrss,maxdiskwrite {job}"
    ));
    let (names, sizes) = row.split_at(row.match_indices('|').nth(3).unwrap().0);
    assert_eq!(names, "1.0|2|n2|1");
    let sizes: Vec<u64> = sizes[1..].split('|').map(|size| size.parse().unwrap()).collect();
    assert!((60 << 20..100 << 20).contains(&sizes[0]) && (3_000_000..4_000_000).contains(&sizes[1]), "{row}");
    assert_eq!(cluster.out(&format!("sstat -naiP -j {job} | cut -d'|' -f1,2")), "1.batch|n1\n1.0|n1\n1.0|n2");
    assert!(cluster.out(&format!("sstat {job}")).starts_with("JobID         MaxVMSize  MaxVMSizeNode"));
    let missing = cluster.run(&format!("sstat -n {job}.7,99"));
    assert!(
        missing.stderr.contains("StepId=1.7 not found") && missing.stderr.contains("steps for job 99"),
        "{missing:?}"
    );
    assert!(cluster.err("sstat -o nonsense 1").contains("Invalid field requested: \"nonsense\""));
}
