//! `sacctmgr`, limits, `sshare` and `sprio`.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, GATE, SMALL, is_root};

/// Makes `lab` the default account of whoever runs the tests.
fn with_lab(conf: &str) -> Cluster {
    let cluster = Cluster::start(conf);
    cluster.out("sacctmgr -i add account lab && sacctmgr -i add user $(id -un) DefaultAccount=lab");
    cluster
}

#[test]
fn a_limit_refuses_what_can_never_run_and_names_what_uses_it_up() {
    let cluster = with_lab(SMALL);
    cluster.out("sacctmgr -i add qos short MaxWall=10 && sacctmgr -i modify account lab set GrpTRES=cpu=3");
    let refusal = cluster.err("sbatch --qos=short -t 11 --wrap true");
    assert!(refusal.contains("Job violates accounting/QOS policy"), "{refusal}");
    assert!(refusal.contains("QOS short has MaxWall=00:10:00, and the job asks for 00:11:00"), "{refusal}");
    assert!(cluster.err("sbatch -n4 --wrap true").contains("account lab has GrpTRES=cpu=3"));
    assert!(cluster.err("sbatch --qos=shrot --wrap true").contains("Invalid qos specification"));

    let (first, second) = (cluster.submit("-n2 -J first", GATE), cluster.submit("-n2 --qos=short", "true"));
    cluster.await_state(&first, "RUNNING");
    assert_eq!(
        cluster.out(&format!("squeue -hj {second} -o '%r %a %q %l'")),
        "AssocGrpCpuLimit lab short 10:00"
    );
    assert!(cluster.out(&format!("muster why {second}")).contains(&format!("Job {first} (first)")));
    assert!(cluster.out("scontrol show assoc_mgr accounts=lab flags=assoc").contains("GrpTRES=cpu=3(2)"));
    assert!(cluster.err("sacctmgr -i delete qos short").contains("Job(s) active"));
    cluster.out("sacctmgr -i modify account lab set GrpTRES=cpu=-1");
    cluster.await_state(&second, "COMPLETED");

    cluster.out("sacctmgr -i modify qos normal set MaxSubmitPU=3");
    assert!(cluster.err("sbatch -a 1-3 --wrap true").contains("QOSMaxSubmitJobPerUserLimit"));
}

#[test]
fn a_qos_can_lift_the_limits_of_a_partition() {
    let cluster =
        with_lab("NodeName=n[1-2] CPUs=1\nPartitionName=main Nodes=ALL Default=YES MaxNodes=1 MaxTime=5\n");
    cluster.out("sacctmgr -i add qos big Flags=PartitionMaxNodes,PartitionTimeLimit");
    cluster.err("srun -N2 true");
    cluster.err("srun -t 6 true");
    assert_eq!(cluster.out("srun --qos=big -N2 -t 6 printenv SLURM_JOB_QOS"), "big\nbig");
}

#[test]
fn accounts_and_usage_outlast_the_controller() {
    let mut cluster = with_lab(SMALL);
    cluster.out(
        "sacctmgr -i add user ann Account=lab Fairshare=3 && sacctmgr -i modify user ann set RawUsage=500",
    );
    cluster.out("sacctmgr dump file=before.cfg");
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        cluster.restart_controller(signal);
        assert_eq!(
            cluster.out("sshare -nPU -u ann -o user,rawshares,normshares,effectv"),
            "ann|3|0.750000|1.000000"
        );
    }
    cluster.out(
        "sacctmgr -i delete user ann && sacctmgr -i load before.cfg && sacctmgr dump test file=after.cfg",
    );
    assert_eq!(cluster.read("after.cfg"), cluster.read("before.cfg"));
}

#[test]
fn a_change_is_made_only_once_it_is_agreed_to() {
    let cluster = Cluster::start(SMALL);
    assert!(cluster.out("echo n | sacctmgr add account a").ends_with("Changes Discarded"));
    assert!(cluster.err("sacctmgr add account b").contains("-i makes changes"));
    cluster.out("echo y | sacctmgr add account c; printf 'add account d Description=\"x | y\"\\nquit\\n' | sacctmgr -i");
    assert_eq!(cluster.run("sacctmgr -i add account c").status, 1);
    assert_eq!(cluster.out("sacctmgr -nP list account c,d,a,b format=account,descr"), "c|c\nd|x \\x7c y");
    assert_eq!(
        cluster.out("sacctmgr list account c format=account%4,org%-5"),
        "Acco Org   \n---- ----- \n   c c"
    );
    assert!(cluster.out("sacctmgr --json list account c").contains("\"organization\": \"c\""));
}

/// The numbers are those that Slurm 24.11.5 printed for the same jobs.
#[test]
fn sprio_agrees_with_slurm() {
    let cluster = with_lab(
        "NodeName=n[1-3] CPUs=8 RealMemory=16000 State=CLOUD\nSelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=1000
        PartitionName=p Nodes=ALL Default=YES PriorityJobFactor=10
        PartitionName=d Nodes=n[1-2] PriorityJobFactor=7 State=DOWN
        PartitionName=e Nodes=ALL PriorityJobFactor=2 State=DOWN
        PriorityWeightFairshare=100000\nPriorityWeightJobSize=3000\nPriorityWeightPartition=4000
        PriorityWeightQOS=5000\nPriorityWeightTRES=cpu=600,mem=700\n",
    );
    cluster.out("sacctmgr -i add qos high Priority=100 && sacctmgr -i add qos low Priority=20");
    for options in ["-p d,e --qos=high", "-p d --qos=low", "-p d -n10 --nice=10", "-p d -N2"] {
        cluster.submit(options, "true");
    }
    assert_eq!(
        cluster.out("sprio -ho '%i %r %Y %F %J %P %Q %T'"),
        "1 d 108421 100000 562 2800 5000 cpu=38,mem=22\n1 e 106402 100000 562 800 5000 cpu=25,mem=15\n\
         2 d 104421 100000 562 2800 1000 cpu=38,mem=22\n3 d 104508 100000 1125 2800 0 cpu=375,mem=219\n\
         4 d 104043 100000 1125 2800 0 cpu=75,mem=44"
    );
    cluster.out("scontrol top 4 && scontrol update JobId=2 Priority=7");
    assert_eq!(cluster.out("squeue -ho '%i %Q' -S i"), "1 108421\n2 7\n3 104043\n4 104508");
    assert_eq!(cluster.out("sprio -wh -o '%i %F %T'"), "Weights 100000 cpu=600,mem=700");
}

#[test]
fn enforcement_private_data_and_coordinators_hold_for_other_users() {
    if !is_root() {
        return;
    }
    let cluster =
        with_lab(&format!("{SMALL}AccountingStorageEnforce=limits,qos\nPrivateData=jobs,usage,users\n"));
    let as_nobody = |line: &str| format!("setpriv --reuid=nobody --regid=65534 --clear-groups {line}");
    assert!(cluster.err(&as_nobody("sbatch --wrap true")).contains("Invalid account"));
    cluster.out("sacctmgr -i add qos high && sacctmgr -i add user nobody Account=lab");
    cluster.out("sacctmgr -i modify account lab set GrpJobs=1");
    assert!(cluster.err(&as_nobody("sbatch --qos=high --wrap true")).contains("Invalid qos"));
    assert!(cluster.err(&as_nobody("sbatch --priority=9 --wrap true")).contains("permission denied"));
    assert!(
        cluster.err(&as_nobody("sacctmgr -i modify account lab set GrpJobs=2")).contains("permission denied")
    );

    let secret = cluster.submit("-J secret", GATE);
    cluster.submit("-J secret", "true");
    let own = cluster.out(&as_nobody("sbatch --parsable -o /dev/null --wrap true"));
    let why = cluster.out(&as_nobody(&format!("muster why {own}")));
    assert!(why.contains("GrpJobs=1") && why.contains("1 other job") && !why.contains("secret"), "{why}");
    for line in ["sprio -ho %u", "sshare -naPU -o user", "sacctmgr -nP list assoc format=user"] {
        assert_eq!(cluster.out(&as_nobody(line)), "nobody", "{line}");
    }
    cluster.err(&as_nobody(&format!("scancel {secret}")));
    cluster.out("sacctmgr -i add coordinator Account=lab Names=nobody");
    assert!(cluster.out(&as_nobody(&format!("muster why {own}"))).contains("secret"));
    cluster.out(&as_nobody(&format!("scancel {secret}")));
    cluster.await_state(&own, "COMPLETED");
}
