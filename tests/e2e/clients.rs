//! The command lines of programs that sit on top of Slurm, with the answers that Slurm 24.11 gives them.

use std::collections::BTreeMap;

use crate::harness::{Cluster, GATE, wait_until};

fn cluster() -> Cluster {
    Cluster::start(
        "SelectTypeParameters=CR_Core_Memory
        DefMemPerCPU=500
        NodeName=n[1-2] CPUs=4 RealMemory=8000 Gres=fpga:2
        PartitionName=main Nodes=ALL Default=YES MaxTime=2-0 DefaultTime=60",
    )
}

#[test]
fn nextflow_follows_a_task_to_its_end_and_kills_another() {
    let cluster = cluster();
    let task = format!(
        "#!/bin/bash
#SBATCH -J nf-align_(1)
#SBATCH -o {}/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 2
#SBATCH -t 01:00:00
#SBATCH --mem 2048M
echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_JOB_NAME
{GATE}
",
        cluster.work().display()
    );
    cluster.write(".command.run", &task);
    let poll = "squeue --noheader -o '%i %t' -t all -u $(id -un) | sort | xargs";
    assert_eq!(cluster.out("sbatch .command.run"), "Submitted batch job 1");
    assert_eq!(cluster.out("sbatch -o other.log .command.run"), "Submitted batch job 2");
    cluster.await_output(poll, "1 R 2 R");
    cluster.out("scancel 2");
    cluster.await_output(poll, "1 R 2 CA");
    cluster.open_gate();
    cluster.await_output(poll, "1 CD 2 CA");
    assert_eq!(cluster.read(".command.log"), "2 2048 nf-align_(1)\n");
}

#[test]
fn open_ondemand_splits_records_and_fields_at_its_separators() {
    let cluster = cluster();
    let submit =
        "sbatch -D . -J 'sys/dashboard/bc' -o out.log -t 01:00:00 -N 1 --export NONE --parsable -M test";
    cluster.write("job.sh", &format!("#!/bin/bash\n{GATE}\n"));
    assert_eq!(cluster.out(&format!("{submit} -H --comment $'a\\x1fb\\x1e' <job.sh")), "1;test");
    let letters = "AjtTrlMDCmNnYEkKFhfbZo";
    let format: Vec<_> = letters.chars().map(|letter| format!("%{letter}")).collect();
    let ask = || {
        let line =
            format!("squeue --all --states=all --noconvert -M test -j 1 -o '\x1e{}'", format.join("\x1f"));
        let shown = cluster.run(&line).stdout;
        let [cluster, _heads, job] = shown.split('\x1e').collect::<Vec<_>>()[..] else { panic!("{shown:?}") };
        assert_eq!(cluster, "CLUSTER: test\n");
        let values: Vec<String> = job.trim_end_matches('\n').split('\x1f').map(String::from).collect();
        assert_eq!(values.len(), letters.len());
        letters.chars().zip(values).collect::<BTreeMap<_, _>>()
    };
    let pick = |letters: &str| {
        let job = ask();
        letters.chars().map(|letter| job[&letter].clone()).collect::<Vec<_>>().join("|")
    };
    assert_eq!(
        pick("jtrlMDCmNYEKFb"),
        "sys/dashboard/bc|PD|JobHeldUser|1:00:00|0:00|1|1|500M||(null)|(null)|N/A|1|N/A"
    );
    cluster.out("scontrol -M test release 1");
    wait_until("the start", || pick("TN") == "RUNNING|n1");
    assert_eq!(cluster.out("sinfo -aho %F/%C"), "1/1/0/2/1/7/0/8");
    assert_eq!(
        cluster.out("sinfo -ahNO nodelist,gres:40,gresused:40 | xargs"),
        "n1 fpga:2 fpga:0 n2 fpga:2 fpga:0"
    );
    assert!(cluster.out("scontrol show part -o").starts_with("PartitionName=main AllowGroups=ALL "));
    cluster.out("scancel -M test 1");
    wait_until("the end", || pick("t") == "CA");
}

#[test]
fn batchspawner_learns_the_host_of_its_server() {
    let cluster = cluster();
    let script = format!(
        "#!/bin/bash
#SBATCH --output=jupyterhub_slurmspawner_%j.log
#SBATCH --job-name=spawner-jupyterhub
#SBATCH --chdir={}
#SBATCH --export=PATH,JUPYTERHUB_API_TOKEN
#SBATCH --get-user-env=L
#SBATCH --cpus-per-task=1
srun sh -c 'echo $JUPYTERHUB_API_TOKEN ${{SECRET-unset}}; {GATE}'
",
        cluster.work().display()
    );
    cluster.write("server.sh", &script);
    assert_eq!(cluster.out("JUPYTERHUB_API_TOKEN=abc SECRET=x sbatch --parsable -H <server.sh"), "1");
    let query = "squeue -h -j 1 -o '%T %B'";
    assert_eq!(cluster.out(query), "PENDING n/a");
    cluster.out("scontrol release 1");
    cluster.await_output(query, "RUNNING n1");
    cluster.await_output("cat jupyterhub_slurmspawner_1.log", "abc unset");
    cluster.out("scancel 1");
    cluster.await_output(query, "");
}

#[test]
fn an_exporter_reads_its_gauges() {
    let cluster = cluster();
    cluster.await_state(&cluster.submit("-w n1 -c4 --gres=fpga:1", GATE), "RUNNING");
    cluster.submit("-H -a 1-2", "true");
    let cases = [
        (
            "squeue -a -r -h '-o %T,%r' --states=all | sort",
            "PENDING,JobHeldUser; PENDING,JobHeldUser; RUNNING,None",
        ),
        ("squeue -a -r -h -o%P --states=PENDING", "main;main"),
        ("sinfo -h '-o %C'", "4/4/0/8"),
        ("sinfo -h -o%R,%C", "main,4/4/0/8"),
        ("sinfo -h -o %D,%T | sort", "1,allocated;1,idle"),
        ("sinfo -h -O 'Nodes: ,Gres: ,GresUsed:' --state=allocated", "1 fpga:2 fpga:1"),
        (
            "sinfo -h -N -O NodeList,AllocMem,Memory,CPUsState,StateLong | tr -s ' '",
            "n1 2000 8000 4/0/0/4 allocated ;n2 0 8000 0/4/0/4 idle",
        ),
        (
            "sdiag | grep -E '^Jobs (sub|sta|pen|run)'",
            "Jobs submitted: 3;Jobs started:   1;Jobs pending:   2;Jobs running:   1",
        ),
        ("sdiag | grep -cE '^Server thread|^Agent queue|^DBD Agent|^\\s+(Last|Mean) cycle:'", "7"),
        ("sdiag | awk '/REQUEST_SUBMIT_BATCH_JOB/ { print $4 }'", "count:2"),
    ];
    for (line, expected) in cases {
        assert_eq!(cluster.out(line).replace('\n', ";"), expected, "{line}");
    }
}
