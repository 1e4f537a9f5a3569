//! `muster import`.

use crate::harness::{Cluster, SMALL};

const QOS: &str = "Name|Priority|GraceTime|Preempt|PreemptMode|UsageThres|MaxWall|MaxTRESPU
high|10|00:00:00|low|cluster||01:00:00|cpu=8
low|0|00:00:00||cluster|0.5||
";

const DUMP: &str = "# from sacctmgr dump
Cluster - 'test':Fairshare=1:QOS='normal'
Parent - 'root'
Account - 'physics':Description='the physics':Organization='uni':Fairshare=3
Parent - 'missing'
User - 'bob':DefaultAccount='missing'
Parent - 'physics'
User - 'ann':DefaultAccount='physics':Fairshare=5:MaxJobs=3:QOS='+high'
";

const FIELDS: &str = "JobID,JobIDRaw,JobName,User,UID,GID,Account,Partition,Submit,Eligible,Start,End,State,ExitCode,\
    NodeList,ReqTRES,AllocTRES,NTasks,UserCPU,TRESUsageInMax,TRESUsageInMaxNode,TRESUsageInMaxTask";

const JOBS: &str = "\
70_1|71|sim|ann|501|20|physics|old|1700000000|1700000000|1700002800|1700006400|REQUEUED|0:0|c1|cpu=1,node=1|cpu=1,node=1||00:00:00|||
70_1|71|sim|ann|501|20|physics|old|1700006400|1700006400|1700006400|1700010000|FAILED|3:0|c[1-2]|cpu=3,mem=1.50G,node=2|billing=8,cpu=4,gres/gpu=2,mem=3G,node=2||01:01.500|||
70_1.0|71.0|run||||physics||1700006400|1700006400|1700006400|1700010000|CANCELLED|0:9|c[1-2]||cpu=4,node=2|4|01:01.500|cpu=00:00:20,fs/disk=7,mem=1696K,pages=1,vmem=2G|cpu=c1,fs/disk=c1,mem=c2,pages=c1,vmem=c1|cpu=0,fs/disk=0,mem=3,pages=0,vmem=0
70_[2-9]|70|sim|ann|501|20|physics|old|1700006401|Unknown|None|1700010000|CANCELLED by 501|0:0|None assigned|cpu=1,node=1|||00:00:00|||
";

const UNFIT: &str = "80|80|x|ann|501|20|physics|old|1700000000|1700000000|1700000000|Unknown|RUNNING|0:0|c1|cpu=1|cpu=1||00:00:00|||
81|81|a|b|ann|501|20|physics|old|1700000000|1700000000|1700000000|1700000001|FAILED|1:0|c1|cpu=1|cpu=1||00:00:00|||
1|1|x|ann|501|20|physics|old|1700000000|1700000000|1700000000|1700000001|FAILED|1:0|c1|cpu=1|cpu=1||00:00:00|||
";

#[test]
fn what_slurm_printed_is_printed_again_however_often_it_is_imported() {
    let cluster =
        Cluster::start(&format!("PriorityType=priority/multifactor\nPriorityDecayHalfLife=0\n{SMALL}"));
    cluster.submit("-H", "true");
    cluster.write("qos", QOS);
    cluster.write("dump", DUMP);
    cluster
        .write("jobs", &format!("\u{feff}{}\n{JOBS}{UNFIT}", FIELDS.replace(',', "|")).replace('\n', "\r\n"));
    for taken in ["3 jobs added, 0 there already", "0 jobs added, 3 there already"] {
        let ran = cluster.run("muster import jobs dump qos");
        assert!(ran.status == 1 && ran.stdout.contains(taken), "{ran:?}");
        let places = ran
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("muster import: ")?.split_once(": not taken"));
        let places: Vec<&str> = places.map(|(place, _)| place).collect();
        assert_eq!(places, ["qos:3", "dump:5", "dump:6", "jobs:6", "jobs:7", "jobs:8"], "{ran:?}");

        assert_eq!(
            cluster.out(&format!("SLURM_TIME_FORMAT=%s sacct -nPD -j 70 -u ann -o {FIELDS}")),
            JOBS.trim()
        );
        assert_eq!(
            cluster.out("sacctmgr -nP show qos high format=Priority,Preempt,MaxTRESPU"),
            "10|low|cpu=8"
        );
        let member = "sacctmgr -nP show assoc user=ann format=Account,Share,MaxJobs,QOS,RawUsage";
        assert_eq!(cluster.out(member), "physics|5|3|high,normal|32400");
        let top =
            "sreport -nP -t hours -T cpu,gres/gpu user top start=2023-11-01 end=2023-12-01 format=login,used";
        assert_eq!(cluster.out(top), "ann|5\nann|2");
    }
    assert_eq!(cluster.field("70_1", "ExitCode"), "3:0");
    assert_eq!(cluster.submit("-d afternotok:70_1", "true"), "81");

    cluster.write("config", "Configuration data as of 2030-01-01T00:00:00\nNEXT_JOB_ID             = 500\n");
    cluster.write("shares", "Account|User|Partition|RawUsage\nroot|||9\n  physics|ann||50000\n");
    cluster.out("muster import config shares");
    assert_eq!(cluster.submit("", "true"), "500");
    assert_eq!(cluster.out("sacctmgr -nP show assoc user=ann format=RawUsage"), "50000");
    assert!(cluster.err("muster import $SLURM_CONF").contains("none of the files"));
}
