//! `sacct`, `seff` and `sreport`, and what else reads the history.

use nix::sys::signal::Signal;
use serde_json::Value as Json;

use crate::harness::{Cluster, GATE, SMALL, is_root};

const MEMORY: &str = "SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=500\n";
/// Finished jobs leave memory after two seconds.
const FORGETFUL: &str = "MinJobAge=1\nMessageTimeout=1\n";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

fn rows(cluster: &Cluster, options: &str) -> Vec<String> {
    cluster.out(&format!("sacct -nP {options}")).lines().map(String::from).collect()
}

#[test]
fn a_job_reads_the_same_in_memory_and_in_the_store() {
    let mut cluster = Cluster::start(&format!("{MEMORY}{FORGETFUL}AccountingStoreFlags=job_script\n{SMALL}"));
    let steps = "srun -n4 true; srun -n1 -N1 --exact sh -c 'exit 3'; exit 2";
    cluster.submit("-J steps -N2 -n4 --mem=1536 -t 5", steps);
    cluster.submit("-J array -a 1-2", "exit $((SLURM_ARRAY_TASK_ID == 2))");
    cluster.await_output("squeue -h", "");
    let everything =
        "sacct -P -S 2020-01-01 -o ALL; sacct -j 1,2 --json | grep -v last_; seff 1; sacct -Bj 1";
    let before = cluster.out(everything);
    assert_eq!(
        rows(&cluster, "-j 1 -o JobID,JobName,State,ExitCode,NNodes,NTasks,ReqMem,Timelimit"),
        [
            "1|steps|FAILED|2:0|2||3G|00:05:00",
            "1.batch|batch|FAILED|2:0|1|1||",
            "1.0|true|COMPLETED|0:0|2|4||",
            "1.1|sh|FAILED|3:0|1|1||"
        ]
    );
    cluster.await_output("squeue -ht all", "");
    cluster.restart_controller(Signal::SIGKILL);
    assert_eq!(cluster.out(everything), before);
    assert!(
        before.contains(steps) && before.contains("State: FAILED (exit code 2)\nNodes: 2\nCores per node: 2")
    );
    assert_eq!(rows(&cluster, "-Xj 1 -o AllocTRES,DerivedExitCode"), ["billing=4,cpu=4,mem=3G,node=2|3:0"]);
    assert_eq!(rows(&cluster, "-j 1.1,2_2 -o JobID"), ["1.1", "2_2", "2_2.batch"]);
    assert_eq!(rows(&cluster, "-X -s F -S today -E now --name array -o JobID"), ["2_2"]);
    assert!(cluster.out("sacct -j 1 --env-vars").ends_with("NONE"));

    let json: Json = serde_json::from_str(&cluster.out("sacct -j 1 --json")).unwrap();
    let job = &json["jobs"][0];
    assert_eq!(
        (&job["exit_code"]["return_code"]["number"], &job["steps"][1]["tasks"]["count"]),
        (&2.into(), &4.into())
    );

    assert_eq!(cluster.field("1", "ExitCode"), "2:0");
    assert!(cluster.out("muster why 2_2").contains("failed with exit code 1"));
    assert!(cluster.err("squeue -j 1").contains("Invalid job id"));
    assert!(cluster.err("scontrol show job 99").contains("Invalid job id"));
    let [met, lost] = ["afternotok:1", "afterok:2"].map(|it| cluster.submit(&format!("-d {it}"), "true"));
    cluster.await_output(&format!("sacct -nXPj {met} -o State"), "COMPLETED");
    assert_eq!(rows(&cluster, &format!("-j {lost} -o State,Reason")), ["PENDING|DependencyNeverSatisfied"]);
}

#[test]
fn every_job_is_listed_from_its_submission_on_with_each_attempt() {
    let cluster = Cluster::start(SMALL);
    assert_eq!(
        rows(&cluster, "-j $(sbatch --parsable -Ha 0-5%3 --wrap true) -o JobID,State,NodeList"),
        ["1_[0-5%3]|PENDING|None assigned"]
    );
    assert_eq!(rows(&cluster, "-j 1_4 -j 1_5 --array -o JobID"), ["1_4", "1_5"]);
    let job = cluster.submit("-J $'a|b\\nc'", &format!("touch up$SLURM_RESTART_COUNT; {GATE}"));
    cluster.await_output("ls up", "up");
    assert_eq!(
        rows(&cluster, "-s R -o JobID,JobName"),
        [format!(r"{job}|a\x7cb\nc"), format!("{job}.batch|batch")]
    );
    cluster.out(&format!("scontrol requeue {job}"));
    cluster.await_output("ls up1", "up1");
    cluster.out(&format!("scancel {job}"));
    let cancelled = format!("CANCELLED by {}|0:0|1", nix::unistd::geteuid());
    assert_eq!(
        rows(&cluster, &format!("-XDj {job} -o State,ExitCode,Restarts")),
        ["REQUEUED|0:0|0", &cancelled]
    );
    assert_eq!(rows(&cluster, "-X -o State,ExitCode,Restarts"), [cancelled]);
    let table = "JobID             State ExitCode \n------------ ---------- -------- \n1_[0-5%3]       PENDING      0:0";
    assert_eq!(cluster.out("sacct -bj 1"), table);
    assert_eq!(
        cluster.out("SACCT_FORMAT=state sacct -Pj 1; SACCT_FORMAT=state sacct -Pj 1 -o jobidr"),
        "State\nPENDING\nJobIDRaw\n1"
    );
    for (slip, error) in [
        ("-o Name", "Invalid field"),
        ("-s X", "job state"),
        ("-u no-such-user", "Invalid user"),
        ("-j ''", "Bad job"),
    ] {
        assert!(cluster.err(&format!("sacct {slip}")).contains(error), "{slip}");
    }
}

#[test]
fn private_data_holds_in_the_history() {
    if !is_root() {
        return;
    }
    let cluster =
        Cluster::start_with(&format!("{FORGETFUL}{SMALL}"), &[("slurmdbd.conf", "PrivateData=jobs,usage\n")]);
    cluster.out(&format!("sbatch -W --wrap true && {AS_NOBODY} sbatch -W --wrap true"));
    cluster.await_output("squeue -ht all", "");
    assert_eq!(rows(&cluster, "-X -o JobID"), ["1", "2"]);
    for options in ["", "-a", "-j 1,2", "-u root,nobody"] {
        assert_eq!(cluster.out(&format!("{AS_NOBODY} sacct -nXP -o JobID {options}")), "2");
    }
    for command in ["scontrol show job 1", "muster why 1", "seff 1", "sreport cluster utilization"] {
        cluster.err(&format!("{AS_NOBODY} {command}"));
    }
    let top = "sreport -nP user top start=now-2hours end=now+2hours format=login";
    assert_eq!(
        [cluster.out(&format!("{top} | sort")), cluster.out(&format!("{AS_NOBODY} {top}"))],
        ["nobody\nroot", "nobody"]
    );
}
