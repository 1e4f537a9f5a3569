use muster_config::{Hardware, SelectUnit, Starter};
use muster_model::{Memory, MiB, Seconds};

use super::*;

fn setting(config: &Config, key: &str) -> Option<String> {
    config.settings().into_iter().find(|(name, _)| *name == key).map(|(_, value)| value)
}

#[test]
fn values_are_shown_in_slurms_spelling() {
    let cases = [
        ("", "MinJobAge", "300 sec"),
        ("", "DefMemPerNode", "UNLIMITED"),
        ("", "MaxArraySize", "4294967295"),
        ("", "SelectTypeParameters", "CR_CORE_MEMORY"),
        ("", "PrivateData", "none"),
        ("ClusterName=HPC", "ClusterName", "hpc"),
        ("ControlAddr=192.0.2.1\nControlMachine=head", "SlurmctldHost[0]", "head(192.0.2.1)"),
        ("SlurmctldHost=new\nControlMachine=old\nControlAddr=192.0.2.1", "SlurmctldHost[0]", "new"),
        ("SlurmctldPort=6800-6817", "SlurmctldPort", "6800"),
        ("SlurmdDebug=5", "SlurmdDebug", "debug"),
        ("OverTimeLimit=5", "OverTimeLimit", "5 min"),
        ("RequeueExit=1-3,9", "RequeueExit", "1-3,9"),
        ("EnforcePartLimits=yes", "EnforcePartLimits", "ANY"),
        ("Licenses=a:2,b,a", "Licenses", "a:3,b:1"),
        ("SelectType=cons_res", "SelectType", "select/cons_tres"),
        ("SelectTypeParameters=CR_LLN,cr_cpu", "SelectTypeParameters", "CR_CPU,CR_LLN"),
        ("TaskPlugin=cgroup,task/affinity", "TaskPlugin", "task/affinity,task/cgroup"),
        ("Prolog=/a\nProlog=/b", "Prolog[0]", "/a,/b"),
        ("DefMemPerGPU=3\nDefCpuPerGPU=2", "JobDefaults", "DefCpuPerGPU=2,DefMemPerGPU=3"),
        ("PrologFlags=contain", "PrologFlags", "Alloc,Contain"),
        ("EpilogTimeout=9\nPrologEpilogTimeout=5", "EpilogTimeout", "9 sec"),
        ("SuspendTime=-1", "SuspendTime", "INFINITE"),
        ("FastSchedule=2", "SlurmdParameters", "config_overrides"),
        (
            "PropagateResourceLimitsExcept=AS,CORE,CPU,DATA,FSIZE,memlock",
            "PropagateResourceLimits",
            "NOFILE,NPROC,RSS,STACK",
        ),
        (
            "SchedulerParameters=max_switch_wait=1:00:00,bf_reservations=1",
            "SchedulerParameters",
            "bf_reservations=1,max_switch_wait=3600",
        ),
    ];
    for (text, key, shown) in cases {
        assert_eq!(setting(&read(text), key).as_deref(), Some(shown), "{text}");
    }
}

#[test]
fn whole_nodes_take_memory_only_when_asked() {
    let select = |text: &str| read(&format!("{text}\nSelectType=select/linear")).select;
    assert_eq!((select("").unit, select("").memory), (SelectUnit::Linear, false));
    assert_eq!(select("SelectTypeParameters=CR_Core").unit, SelectUnit::Linear);
    assert!(select("SelectTypeParameters=CR_Memory").memory);
}

#[test]
fn the_last_value_holds_and_the_other_is_reported() {
    let config =
        read("KillWait=5\nPrivateData=jobs\nKillWait=6\nPrivateData=usage\nDefMemPerNode=2\nDefMemPerCPU=1");
    assert_eq!((config.kill_wait, config.private_data.jobs), (Seconds(6), false));
    assert_eq!(config.default_memory, Some(Memory::PerNode(MiB(2))));
    let warnings = said(&config.findings, Severity::Warning);
    assert_says(&warnings, "slurm.conf:1", "overridden by KillWait=6 at slurm.conf:3");
    assert_says(&warnings, "slurm.conf:6", "overridden by DefMemPerNode");
}

#[test]
fn every_error_is_reported_at_once() {
    let found =
        errors("MaxJobCuont=5\nKillWait=soon\nSelectType=select/lineer\nPrivateData=jbos\nwords\n", &[]);
    assert_eq!(found.len(), 5);
    assert_says(&found, "slurm.conf:1", "the nearest is MaxJobCount");
    assert_says(&found, "slurm.conf:2", "KillWait: \"soon\" is not a whole number");
    assert_says(&found, "slurm.conf:3", "the nearest is select/linear");
    assert_says(&found, "slurm.conf:4", "the nearest is jobs");
    assert_says(&found, "slurm.conf:5", "is not Key=value");
}

#[test]
fn keys_that_do_nothing_are_reported_and_do_not_stop_the_cluster() {
    let config = read(
        "CacheGroups=0\nSlurmGroup=x\nAuthType=auth/none\nSchedulerParameters=bf_window=9,odd\n\
         PrologFlags=X11\nSchedulerTimeSlice=30\nSwitchType=switch/none",
    );
    let lines = |severity| config.findings.of(severity).map(|finding| finding.place.line).collect::<Vec<_>>();
    assert_eq!((lines(Severity::NoEffect), lines(Severity::Missing)), (vec![1, 2, 3, 4], vec![5, 6]));
    assert_says(&said(&config.findings, Severity::Warning), "slurm.conf:4", "unknown word \"odd\"");
    assert!(config.findings.allow_start().is_ok());
}

#[test]
fn a_restriction_that_is_not_honoured_stops_the_daemons() {
    let restrictions = [
        "JobSubmitPlugins=throttle",
        "JobSubmitPlugins=lua,job_submit/require_timelimit",
        "MCSPlugin=mcs/user",
        "JobAcctGatherParams=UsePss,OverMemoryKill",
        "JobContainerType=job_container/tmpfs",
        "PartitionName=p ExclusiveTopo=YES",
        "FrontendName=f DenyUsers=u",
    ];
    for text in restrictions {
        assert_eq!(read(text).findings.allow_start().unwrap_err().0[0].place.line, 1, "{text}");
    }
    for text in [
        "AccountingStorageEnforce=0",
        "JobSubmitPlugins=",
        "MCSPlugin=mcs/none",
        "PartitionName=p ExclusiveTopo=NO",
    ] {
        assert!(read(text).findings.allow_start().is_ok(), "{text}");
    }
}

#[test]
fn settings_that_will_hurt_are_warnings() {
    let config =
        read_with(&format!("{MACHINE}SuspendTime=60\nNodeName=x"), &[("cgroup.conf", "ConstrainCores=yes")]);
    let warnings = said(&config.findings, Severity::Warning);
    assert_says(&warnings, "slurm.conf:2", "no DefMemPerCPU");
    assert_says(&warnings, "slurm.conf:3", "needs both SuspendProgram and ResumeProgram");
    assert_says(&warnings, "slurm.conf:4", "RealMemory is not set");
    assert_says(&warnings, "cgroup.conf:1", "lacks task/cgroup");
}

#[test]
fn a_starter_configuration_has_no_findings() {
    let hardware = Hardware { cpus: 8, cores_per_socket: 8, real_memory: MiB(16_000), ..Hardware::default() };
    let lone = Starter {
        cluster_name: "hpc",
        controller: "head",
        nodes: None,
        hardware: &hardware,
        user: "root",
        data_folder: None,
    };
    let several = Starter { nodes: Some("n1 n2,n3"), data_folder: Some("/srv/my cluster".as_ref()), ..lone };
    for (starter, nodes, state) in
        [(&lone, 1, "/var/spool/slurmctld"), (&several, 3, "/srv/my cluster/slurmctld")]
    {
        let [(_, slurm_conf), (name, text)] = starter.files().unwrap();
        let config = read_with(&slurm_conf, &[(name, &text)]);
        assert_eq!(config.findings, Findings::default());
        assert_eq!((config.nodes.len(), config.state_save_location.to_str()), (nodes, Some(state)));
        assert_eq!((config.controller_binds_address, config.cgroup.constrain_ram), (nodes == 1, Some(true)));
        let Some(Memory::PerCpu(size)) = config.default_memory else { panic!("no default memory") };
        assert!(size * 8 <= config.nodes[0].hardware.usable_memory());
    }
    assert!(Starter { cluster_name: "a\nProlog=/x", ..lone }.files().is_err());
    assert!(Starter { nodes: Some("n1,n1"), ..lone }.files().is_err());
    assert!(Starter { nodes: Some(""), ..lone }.files().is_err());
}
