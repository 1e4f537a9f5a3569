//! `squeue`, `sinfo`, `scancel`, `scontrol` and `muster why`.

use serde_json::Value;

use crate::harness::{Cluster, GATE, SMALL, is_root, wait_until};

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Job 1 runs on half of n1, job 2 waits for all of n1, 3 is a held array, 4 depends on 1, and n3 is drained.
fn busy() -> Cluster {
    let cluster = Cluster::start(
        "SelectTypeParameters=CR_Core_Memory
        DefMemPerCPU=500
        Licenses=lic:4
        NodeName=n[1-2] CPUs=4 RealMemory=8000 Features=ib
        NodeName=n3 CPUs=8 RealMemory=16000
        PartitionName=main Nodes=ALL Default=YES MaxTime=2-0 DefaultTime=60
        PartitionName=longer-name Nodes=n3",
    );
    cluster.out("scontrol update nodename=n3 state=drain reason='bad fan'");
    cluster.await_state(&cluster.submit("-J first -w n1 -c2 -t 30 -L lic:1", GATE), "RUNNING");
    for options in ["-J wide -w n1 -c4 -t 1-2", "-J sweep -H -a 1-9%2", "-J after -d afterok:1"] {
        cluster.submit(options, "true");
    }
    cluster
}

#[track_caller]
fn assert_outputs(cluster: &Cluster, cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        assert_eq!(cluster.out(line).replace('\n', ";"), *expected, "{line}");
    }
}

fn json(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&cluster.out(line)).unwrap()
}

#[test]
fn squeue_filters_sorts_and_folds() {
    let cluster = busy();
    let head = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n";
    assert!(cluster.run("squeue").stdout.starts_with(head));
    assert_outputs(
        &cluster,
        &[
            ("squeue -ho '%i %t %R'", "2 PD (Resources);4 PD (Dependency);3_[1-9%2] PD (JobHeldUser);1 R n1"),
            ("squeue -h -S -i -o %i", "4;3_[1-9%2];2;1"),
            ("squeue -h -S -C,j -o %j", "wide;first;after;sweep"),
            ("squeue -hrj 3_2,'3_[7-20]' -o %i", "3_2;3_7;3_8;3_9"),
            ("squeue -hj 3_2,3_3 -o %i", "3_[2-3]"),
            ("squeue --noheader --format='%i|%T' --job 1,999", "1|RUNNING"),
            ("squeue -hn FIRST,nothing -O 'name:.6|,minmemory:0|,timelimit:'", "first|500M|30:00"),
            ("squeue -h --me -t r -w n1 -L lic -p main -o %i", "1"),
            ("squeue -h --notme", ""),
            ("squeue -hj ''", ""),
            ("squeue -hj4 -o %E", "afterok:1(unfulfilled)"),
            ("squeue -h --start -o '%i %Y' | head -n1", "2 n1"),
            ("squeue -hs -o '%i %N'", "1.batch n1"),
            ("SQUEUE_FORMAT=%j SQUEUE_STATES=R squeue", "NAME;first"),
            ("squeue -M all -j1 -o %i", "CLUSTER: test;JOBID;1"),
            ("squeue --helpformat | grep -c '^%j *Name'", "1"),
        ],
    );
    let times = cluster.out("SLURM_TIME_FORMAT=%s squeue -hj1 -o %e; SLURM_TIME_FORMAT=%s squeue -hj2 -o %S");
    assert_eq!(times.lines().next(), times.lines().nth(1), "job 2 starts when job 1 ends");
    assert!(cluster.err("squeue -j 999").starts_with("slurm_load_jobs error: Invalid job id specified"));
    assert!(cluster.err("squeue -t nonsense").contains("Invalid job state specified: nonsense"));
    assert!(cluster.err("squeue -w nope").contains("nope"));
    assert!(cluster.run("squeue -O bogus").stderr.contains("Invalid job format specification: bogus"));
}

#[test]
fn sinfo_groups_nodes_by_its_columns() {
    let cluster = busy();
    let expected = "\
PARTITION   AVAIL  TIMELIMIT  NODES  STATE NODELIST
main*          up 2-00:00:00      1   mix- n1
main*          up 2-00:00:00      1  drain n3
main*          up 2-00:00:00      1   idle n2
longer-name    up   infinite      1  drain n3";
    assert_eq!(cluster.out("sinfo"), expected);
    assert_outputs(
        &cluster,
        &[
            ("sinfo -ho '%D %c %m %F %C'", "3 4+ 8000+ 1/1/1/3 2/6/8/16"),
            ("sinfo -eho '%N %c'", "n[1-2] 4;n3 8"),
            ("sinfo -Nho '%N %R'", "n1 main;n2 main;n3 main;n3 longer-name"),
            ("sinfo -Rho '%E|%N'", "bad fan|n3"),
            ("sinfo -ht idle -o %N", "n[2-3]"),
            ("sinfo -ht 'idle&drain' -O statecomplete:", "idle+drain"),
            ("sinfo -hn n1 -o '%P %D %t'", "main* 1 mix-;longer-name 0 n/a"),
            ("sinfo -hn n1 -O allocmem:", "1000"),
        ],
    );
    assert!(cluster.err("sinfo -t bogus").contains("Bad state string"));
}

#[test]
fn a_node_is_not_idle_until_it_has_registered() {
    let mut cluster =
        Cluster::prepare(&format!("NodeName=c1 State=CLOUD\nNodeName=f1 State=FUTURE\n{SMALL}"), &[]);
    assert!(!cluster.run("scontrol ping").stdout.contains("UP"));
    assert_eq!(cluster.out("scontrol show hostnames 'a[08-10]' | xargs"), "a08 a09 a10");
    assert_eq!(cluster.out("scontrol show hostlistsorted n3,n1,n2,m07"), "m07,n[1-3]");
    cluster.start_controller();
    cluster.start_node("n1", &[]);
    cluster.await_output("sinfo -NFho %N:%t | xargs", "c1:idle~ f1:futr n1:idle n2:unk*");
    assert_eq!(cluster.out("sinfo -ho %N"), "c1,n[1-2]");
}

#[test]
fn scontrol_shows_records() {
    let cluster = busy();
    let has = |line: &str, parts: &[&str]| {
        let shown = cluster.out(line);
        parts.iter().for_each(|part| assert!(shown.contains(part), "no {part:?} in {shown}"));
    };
    has(
        "scontrol -d show job 1",
        &["JobId=1 JobName=first\n   UserId=", "AllocTRES=cpu=2,mem=1000M,node=1,billing=2,license/lic=1\n"],
    );
    has("scontrol -d show job 1", &["\n     Nodes=n1 CPU_IDs=0-1 Mem=1000 GRES=\n", "/work/slurm-1.out"]);
    has(
        "scontrol -o SHO Job=2",
        &["Reason=Resources", " NodeList= SchedNodeList=n1 ", "TimeLimit=1-02:00:00"],
    );
    has("scontrol show job 3_4", &["JobId=3 ArrayJobId=3 ArrayTaskId=4 ArrayTaskThrottle=2 JobName=sweep"]);
    has("scontrol show job 3_4", &["/work/slurm-3_4.out"]);
    let strided = cluster.submit("-H -a 1-7:2 -o %J-%%n-%x", "true");
    has(
        &format!("scontrol show job {strided}"),
        &["ArrayTaskId=1,3,5,7 ", "NumNodes=1-1 ", "/work/%J-%n-wrap\n"],
    );
    has("scontrol show step 1", &["StepId=1.batch"]);
    has(
        "scontrol show node n[1,3]",
        &["CPUAlloc=2", "State=MIXED+PLANNED", "State=IDLE+DRAIN", "Reason=bad fan ["],
    );
    has("scontrol show part main", &["MaxTime=2-00:00:00", "TRES=cpu=16,mem=32000M,node=3,billing=16"]);
    has("scontrol -o show lic", &["LicenseName=lic Total=4 Used=1 Free=3"]);
    has("scontrol show config", &["\nMinJobAge               = 300 sec\n", "is UP"]);
    has("printf 'oneliner\\nshow part main\\nquit\\n' | scontrol", &["PartitionName=main AllowGroups=ALL"]);
    has("scontrol write batch_script 1 -", &[GATE]);
    for (line, words) in [("node nope", "Node nope not found\n"), ("part nope", "Partition nope not found\n")]
    {
        let ran = cluster.run(&format!("scontrol show {line}"));
        assert_eq!((ran.status, &*ran.stdout), (1, words));
    }
    assert!(cluster.err("scontrol show partiton").contains("did you mean partitions?"));
}

#[test]
fn json_has_slurms_members() {
    let cluster = busy();
    let job = &json(&cluster, "squeue --json -j1")["jobs"][0];
    assert_eq!((&job["name"], &job["job_state"][0]), (&"first".into(), &"RUNNING".into()));
    assert_eq!((&job["time_limit"]["number"], &job["memory_per_cpu"]["number"]), (&30.into(), &500.into()));
    assert!(job["standard_output"].as_str().unwrap().ends_with("slurm-1.out"));
    let cores = &job["job_resources"]["nodes"]["allocation"][0]["sockets"];
    assert_eq!(
        [1, 2].map(|socket| cores[socket]["cores"][0]["status"][0].clone()),
        ["ALLOCATED", "UNALLOCATED"]
    );
    assert_eq!(
        (&job["het_job_id"]["number"], &job["flags"][0]),
        (&0.into(), &"EXACT_CPU_COUNT_REQUESTED".into())
    );
    assert_eq!(json(&cluster, "squeue --json -n nothing")["jobs"], serde_json::json!([]));
    assert_eq!(json(&cluster, "squeue --json -s")["steps"][0]["id"], "1.batch");
    assert_eq!(cluster.out("squeue --json | grep -c '^      \"job_id\": '"), "4");
    assert_eq!(cluster.out("squeue --yaml -j1 | grep -c '^    name: first$'"), "1");
    assert_eq!(json(&cluster, "scontrol show node n3 --json")["nodes"][0]["state"][1], "DRAIN");
    let group = &json(&cluster, "sinfo --json -n n1 -p main")["sinfo"][0];
    assert_eq!((&group["cpus"]["allocated"], &group["partition"]["name"]), (&2.into(), &"main".into()));
}

#[test]
fn scontrol_changes_jobs_nodes_and_partitions() {
    let cluster = busy();
    assert_outputs(
        &cluster,
        &[
            (
                "scontrol update job=2 TimeLimit=45 Name=renamed Comment='a b'; squeue -hj2 -o '%l %j %k'",
                "45:00 renamed a b",
            ),
            ("scontrol update job 2 time+=5; squeue -hj2 -o %l", "50:00"),
            ("scontrol uhold name=renamed; squeue -hj2 -o '%r %Q'", "JobHeldUser 0"),
            ("scontrol release 2; squeue -hj2 -o %r", "Resources"),
            ("scontrol update jobid=3 arraytaskthrottle=5; squeue -hj3 -o %i", "3_[1-9%5]"),
            // Job 2 would start on the CPUs that the suspension frees.
            ("scontrol hold 2", ""),
            ("scontrol suspend 1; squeue -hj1 -o %t; scontrol resume 1; squeue -hj1 -o %t", "S;R"),
            ("scontrol release 2", ""),
            ("scontrol update node=n3 state=resume; sinfo -hn n3 -o %t", "idle"),
            (
                "scontrol update partition=main state=down; sinfo -hp main -o %a; squeue -hj2 -o %r",
                "down;PartitionDown",
            ),
            ("scontrol requeuehold 1", ""),
        ],
    );
    cluster.await_output("squeue -hj1 -O statecompact:3,restartcnt:2,prioritylong:", "PD 1 0");
    assert!(cluster.err("scontrol update job=2 name=x reboot=yes").contains("reboot=yes"));
    assert_eq!(cluster.field("2", "JobName"), "renamed", "a refused update changes nothing");
    assert!(cluster.err("scontrol hold 999").starts_with("Invalid job id specified for job 999"));
    assert!(cluster.err("scontrol update node=n1 state=drain").contains("must specify a reason"));
}

#[test]
fn scancel_cancels_just_what_is_meant() {
    let cluster = busy();
    for harmless in ["scancel 999", "scancel -n ''", "scancel -t R 2", "echo n | scancel -i 2"] {
        cluster.out(harmless);
    }
    for refused in [
        "scancel",
        "scancel --me ''",
        "scancel x",
        "scancel -u no-such-user",
        "scancel -s BOGUS 1",
        "scancel -s USR1 999",
    ] {
        cluster.err(refused);
    }
    assert_outputs(
        &cluster,
        &[
            ("squeue -hS i -o %i", "1;2;3_[1-9%2];4"),
            ("scancel '3_[2-3,5]' 3_9; squeue -hj3 -o %i", "3_[1,4,6-8%2]"),
            ("echo y | scancel -in wide >/dev/null; squeue -hj2 -t all -o %T", "CANCELLED"),
            ("scancel --me -t PD; squeue -ho %i", "1"),
        ],
    );
    let job = cluster.submit("-w n2 -o trapped", &format!("trap 'echo caught' USR1; echo ready; {GATE}"));
    wait_until("the trap", || cluster.read("trapped").contains("ready"));
    cluster.out(&format!("scancel {job} --batch --signal USR1"));
    wait_until("the signal", || cluster.read("trapped").contains("caught"));
    assert_eq!(cluster.field(&job, "JobState"), "RUNNING");
}

#[test]
fn a_users_text_forges_nothing() {
    let cluster = Cluster::start(SMALL);
    cluster.out(r"sbatch -H -J $'a|b\n9 \e[2J JobState=FAILED' --wrap true");
    assert_eq!(cluster.out("squeue -ho '%j|%i'"), r"a\x7cb\n9 \x1b[2J JobState=FAILED|1");
    assert_eq!(cluster.field("1", "JobState"), "PENDING");
    assert_eq!(json(&cluster, "squeue --json")["jobs"][0]["name"], "a|b\n9 \x1b[2J JobState=FAILED");
    assert!(!cluster.out("muster why 1").contains('\x1b'));
}

#[test]
fn a_huge_array_is_one_line_and_is_not_unfolded() {
    let cluster = Cluster::start(SMALL);
    cluster.submit("-H -a 1-9000000", "true");
    assert_eq!(cluster.out("squeue -ho %i"), "1_[1-9000000]");
    assert_eq!(cluster.out("squeue -hrj 1_777 -o %i"), "1_777");
    assert!(cluster.err("squeue -r").contains("tasks at most"));
}

#[test]
fn private_data_and_hidden_partitions_stay_out_of_sight() {
    if !is_root() {
        return eprintln!("skipped: only root can act as another user");
    }
    let partitions =
        "PartitionName=secret Nodes=n1 Hidden=YES\nPartitionName=staff Nodes=n1 AllowGroups=root\n";
    let cluster = Cluster::start(&format!("{SMALL}{partitions}"));
    let as_nobody = |line: &str| cluster.out(&format!("{AS_NOBODY} {line}")).replace('\n', " ");
    cluster.submit("-H -p secret", "true");
    cluster.await_state(&cluster.submit("-N2 --exclusive -t 5 -J classified", GATE), "RUNNING");
    as_nobody("sbatch -t 5 --wrap true");
    assert_eq!([as_nobody("sinfo -ho %R"), as_nobody("sinfo -aho %R")], ["main", "main secret staff"]);
    assert_eq!([as_nobody("squeue -hS i -o %i"), as_nobody("squeue -ahS i -o %i")], ["2 3", "1 2 3"]);
    assert_eq!(cluster.run(&format!("{AS_NOBODY} scancel 2")).status, 210);

    cluster.out("echo PrivateData=jobs,nodes,partitions >>$SLURM_CONF; scontrol reconfigure");
    assert_eq!(
        [as_nobody("squeue -aho %i"), as_nobody("squeue -hs"), as_nobody("squeue -hj2,3 -o %i")],
        ["3", "", "3"]
    );
    let why = as_nobody("muster why 3 --json");
    assert!(why.contains("Another user's job") && !why.contains("root") && !why.contains("\"2\""), "{why}");
    for line in
        ["scontrol show job 2", "muster why 2", "sinfo", "scontrol show node n1", "scontrol show part"]
    {
        cluster.err(&format!("{AS_NOBODY} {line}"));
    }
    assert_eq!(cluster.out("squeue -hS i -o %i | xargs"), "1 2 3");
}

#[test]
fn why_says_what_a_job_waits_for_and_how_it_ended() {
    let cluster = busy();
    let says = |job: &str, sentences: &[&str]| {
        let told = cluster.out(&format!("muster why {job}"));
        sentences.iter().for_each(|part| assert!(told.contains(part), "no {part:?} in {told}"));
    };
    says("1", &["it has run on n1 since", "Its time limit runs out at"]);
    says(
        "2",
        &["It needs 4 CPUs", "2 short", "Job 1 of ", "should start on n1", "with --cpus-per-task=2 or less"],
    );
    says("3", &["scontrol release '3_[1-9]'"]);
    says("4", &["It waits for job 1 (RUNNING) to succeed."]);
    let behind = cluster.submit("-w n1 -c2 -t 1-0", "true");
    says(&behind, &["Job 2 of ", "it was submitted earlier", "It would start now with --time="]);
    says(&cluster.submit("-w n3", "true"), &["n3, which are out of service"]);
    says(&cluster.submit("-b now+1hour", "true"), &["--begin keeps it back"]);
    let facts = json(&cluster, "muster why 2 --json");
    assert_eq!((&facts["shortages"][0]["free"], &facts["holders"][0]["job"]), (&2.into(), &"1".into()));
    assert!(facts["sentences"].as_array().unwrap().len() > 3);

    let throttled = cluster.submit("-w n2 -a 1-3%1", GATE);
    cluster.await_output(&format!("squeue -hj {throttled} -t R -o %K"), "1");
    says(&throttled, &["2 waiting, 1 running", "may run 1 task at once"]);
    let failed = cluster.submit("-w n2", "exit 3");
    cluster.await_state(&failed, "FAILED");
    says(&failed, &["failed with exit code 3", &format!("slurm-{failed}.out")]);
    says(&cluster.submit(&format!("-d afterok:{failed}"), "true"), &["can no longer happen", "never start"]);
    cluster.out("scontrol update partition=main state=down");
    says("2", &["Partition main is down"]);
    assert!(cluster.err("muster why 999").contains("999 is not in the queue"));
}
