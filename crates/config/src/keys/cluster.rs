//! The keys of slurm.conf that apply to the whole cluster.

use std::path::PathBuf;

use muster_model::{LicenseCount, Memory, MiB, Seconds, TimeLimit, hostlist};

use super::*;
use crate::report::{Outcome, Problem, error};
use crate::table::Style::{Closed, Open};
use crate::table::{Key, Table, field, set};
use crate::value::{self, Value, amount, limit, list, memory, number, one_of};
use crate::{ControllerHost, EnforcePartLimits, PowerExclusion, RESOURCE_LIMITS, ReturnToService, Severity};

type K = Key<Config>;

/// A row for a site's program that may be named several times.
macro_rules! programs {
    ($name:literal, $field:ident) => {
        K::with($name, |it, text| Option::<PathBuf>::read(text).map(|path| it.hooks.$field.extend(path)))
            .shown(|it| {
                (!it.hooks.$field.is_empty()).then(|| list(it.hooks.$field.iter().map(|path| path.display())))
            })
            .repeating()
    };
}

pub(crate) const KEYS: Table<Config> = &[
    // The daemons.
    field!("ClusterName", cluster_name, |text: &str| Value::read(&text.to_lowercase())),
    K::with("SlurmctldHost", add_controller).repeating().shown(show_controller),
    K::with("ControlMachine", add_controller),
    K::with("ControlAddr SlurmctldAddr", set_controller_address),
    field!("BackupController", standby.backup_host),
    field!("BackupAddr", standby.backup_address),
    field!("SlurmctldPrimaryOnProg", standby.primary_on_program),
    field!("SlurmctldPrimaryOffProg", standby.primary_off_program),
    field!("SlurmctldPort", controller_port, |text| value::ports(text).map(|ports| *ports.start())),
    field!("SlurmdPort", slurmd_port, value::port),
    field!("SlurmUser", slurm_user),
    field!("SlurmdUser", slurmd_user),
    field!("StateSaveLocation", state_save_location),
    field!("StateDatabase", standby.database, crate::standby::database_url),
    field!("StateDatabasePasswordFile", standby.password_file),
    field!("SlurmctldPidFile", controller_pid_file),
    field!("SlurmctldLogFile", controller_log_file),
    field!("SlurmctldDebug", controller_log_level),
    field!("SlurmdSpoolDir", slurmd_spool_dir),
    field!("SlurmdPidFile", slurmd_pid_file),
    field!("SlurmdLogFile", slurmd_log_file),
    field!("SlurmdDebug", slurmd_log_level),
    field!("MessageTimeout", message_timeout, |text| number(text, 1..=65_535).map(Seconds)),
    field!("SlurmdTimeout", slurmd_timeout),
    set!("ReturnToService", return_to_service, |text| one_of(text, RETURNS).map(Some))
        .shown(|it| word_for(RETURNS, it.return_to_service.unwrap_or(ReturnToService::Always))),
    K::words("CommunicationParameters", Open, words::COMMUNICATION),
    K::words("SlurmctldParameters", Open, words::CONTROLLER),
    K::with("FastSchedule", set_fast_schedule),
    K::words("SlurmdParameters", Open, words::NODE_DAEMON),
    K::words("PrivateData", Closed, words::PRIVATE_DATA),
    // Jobs.
    field!("FirstJobId", first_job_id, |text| number(text, 1..=u32::MAX / 2)),
    set!("MaxJobCount", max_job_count, limit).shown(|it| it.max_job_count.unwrap_or(u32::MAX).show()),
    set!("MaxArraySize", max_array_size, limit).shown(|it| it.max_array_size.unwrap_or(u32::MAX).show()),
    field!("MinJobAge", min_job_age),
    field!("KillWait", kill_wait),
    set!("OverTimeLimit", over_time_limit, value::time_limit).shown(|it| show_minutes(it.over_time_limit)),
    field!("WaitTime", wait_time),
    field!("UnkillableStepTimeout", unkillable_step_timeout),
    set!("JobRequeue", job_requeue).shown(|it| show_bit(it.job_requeue)),
    field!("RequeueExit", requeue_exit),
    field!("RequeueExitHold", requeue_exit_hold),
    set!("JobFileAppend", job_file_append).shown(|it| show_bit(it.job_file_append == Some(true))),
    set!("EnforcePartLimits", enforce_part_limits, |text| one_of(text, PART_LIMITS).map(Some))
        .shown(|it| word_for(PART_LIMITS, it.enforce_part_limits.unwrap_or(EnforcePartLimits::Any))),
    field!("DisableRootJobs", disable_root_jobs),
    // Scheduling.
    K::words("SelectType", Closed, words::SELECT_TYPE),
    K::words("SelectTypeParameters", Closed, words::SELECT),
    K::words("SchedulerType", Closed, words::SCHEDULER_TYPE),
    K::words("SchedulerParameters", Open, words::SCHEDULER),
    K::words("DependencyParameters", Open, words::DEPENDENCY),
    K::words("AccountingStorageEnforce", Closed, priority::ENFORCE),
    field!("TrackWCKey", accounting.track_wckey),
    K::words("PriorityType", Closed, priority::TYPE),
    K::words("PriorityFlags", Closed, priority::FLAGS),
    set!("PriorityCalcPeriod", priority.calc_period, priority::period)
        .shown(|it| Some(it.priority.calc_period.to_string())),
    set!("PriorityDecayHalfLife", priority.half_life, priority::span)
        .shown(|it| Some(it.priority.half_life.to_string())),
    set!("PriorityMaxAge", priority.max_age, priority::span)
        .shown(|it| Some(it.priority.max_age.to_string())),
    set!("PriorityUsageResetPeriod", priority.reset_period, priority::reset_period)
        .shown(priority::show_reset_period),
    field!("PriorityFavorSmall", priority.favor_small),
    field!("FairShareDampeningFactor", priority.dampening, priority::dampening),
    field!("PriorityWeightAge", priority.weights.age),
    field!("PriorityWeightAssoc", priority.weights.association),
    field!("PriorityWeightFairShare", priority.weights.fair_share),
    field!("PriorityWeightJobSize", priority.weights.job_size),
    field!("PriorityWeightPartition", priority.weights.partition),
    field!("PriorityWeightQOS", priority.weights.qos),
    set!("PriorityWeightResponsive", priority.responsive_weight).shown(|it| {
        (it.priority.kind() == crate::PriorityType::Responsive)
            .then(|| it.priority.responsive_weight.to_string())
    }),
    K::with("PriorityWeightTRES", |it, text| priority::set_weights(&mut it.priority.weights.tres, text))
        .shown(|it| priority::show_weights(&it.priority.weights.tres)),
    K::words("TopologyPlugin", Closed, words::TOPOLOGY),
    K::with("DefMemPerCPU", |it, text| memory(&mut it.default_memory, Memory::PerCpu, text))
        .shown(|it| show_per_cpu(it.default_memory)),
    K::with("DefMemPerNode", |it, text| memory(&mut it.default_memory, Memory::PerNode, text))
        .shown(|it| show_per_node(it.default_memory)),
    K::with("MaxMemPerCPU", |it, text| memory(&mut it.max_memory, Memory::PerCpu, text))
        .shown(|it| show_per_cpu(it.max_memory)),
    K::with("MaxMemPerNode", |it, text| memory(&mut it.max_memory, Memory::PerNode, text))
        .shown(|it| show_per_node(it.max_memory)),
    set!("DefMemPerGPU", default_memory_per_gpu, amount),
    set!("DefCpuPerGPU", default_cpus_per_gpu, amount),
    set!("Licenses", licenses, licenses).shown(|it| {
        Some(list(it.licenses.iter().map(|license| format!("{}:{}", license.name, license.count))))
    }),
    field!("GresTypes", gres_types),
    // The upkeep of nodes.
    set!("HealthCheckProgram", upkeep.health_program, command)
        .shown(|it| show_command(&it.upkeep.health_program)),
    field!("HealthCheckInterval", upkeep.health_interval),
    field!("HealthCheckTimeout", upkeep.health_timeout),
    K::words("HealthCheckNodeState", Closed, words::HEALTH_STATES),
    set!("RebootProgram", upkeep.reboot_program, command).shown(|it| show_command(&it.upkeep.reboot_program)),
    set!("UnkillableStepProgram", upkeep.unkillable_program, command)
        .shown(|it| show_command(&it.upkeep.unkillable_program)),
    set!("MaxNodeCount", upkeep.max_node_count)
        .shown(|it| it.upkeep.max_node_count.unwrap_or(u32::MAX).show()),
    field!("MaxBatchRequeue", upkeep.max_batch_requeue),
    K::words("ReconfigFlags", Closed, words::RELOAD),
    // Power saving.
    field!("SuspendProgram", power.suspend_program),
    field!("ResumeProgram", power.resume_program),
    field!("ResumeFailProgram", power.resume_fail_program),
    set!("SuspendTime", power.suspend_time, suspend_time)
        .shown(|it| it.power.suspend_time.map_or(Some("INFINITE".into()), |span| span.show())),
    field!("SuspendTimeout", power.suspend_timeout),
    field!("ResumeTimeout", power.resume_timeout),
    set!("SuspendRate", power.suspend_rate).shown(|it| Some(format!("{} nodes/min", it.power.suspend_rate))),
    set!("ResumeRate", power.resume_rate).shown(|it| Some(format!("{} nodes/min", it.power.resume_rate))),
    set!("SuspendExcNodes", power.excluded_nodes, exclusions)
        .shown(|it| Some(list(it.power.excluded_nodes.iter().map(show_exclusion)))),
    field!("SuspendExcParts", power.excluded_partitions),
    field!("SuspendExcStates", power.excluded_states, |text: &str| Value::read(&text.to_uppercase())),
    // The site's programs.
    programs!("Prolog", prolog),
    programs!("Epilog", epilog),
    programs!("PrologSlurmctld", prolog_slurmctld),
    programs!("EpilogSlurmctld", epilog_slurmctld),
    field!("TaskProlog", hooks.task_prolog),
    field!("TaskEpilog", hooks.task_epilog),
    field!("SrunProlog", hooks.srun_prolog),
    field!("SrunEpilog", hooks.srun_epilog),
    K::with("PrologEpilogTimeout", |it, text| {
        amount(text).map(|span| (it.hooks.prolog_timeout, it.hooks.epilog_timeout) = (span, span))
    })
    .shown(|it| it.hooks.prolog_timeout.map_or(65_534, |span| span.0).show()),
    field!("PrologTimeout", hooks.prolog_timeout, amount),
    field!("EpilogTimeout", hooks.epilog_timeout, amount),
    K::words("PrologFlags", Closed, words::PROLOG_FLAGS),
    field!("MailProg", hooks.mail_program),
    field!("MailDomain", hooks.mail_domain),
    // Launching tasks.
    K::words("TaskPlugin", Closed, words::TASK_PLUGIN),
    K::words("TaskPluginParam", Closed, words::TASK_PARAMS),
    K::words("ProctrackType", Closed, words::PROCTRACK),
    K::words("JobContainerType|NamespaceType", Closed, words::JOB_CONTAINER),
    K::words("LaunchParameters", Open, words::LAUNCH),
    K::words("JobAcctGatherParams", Open, words::GATHERING),
    set!("JobAcctGatherFrequency", launch.sample_every, words::task_interval)
        .shown(|it| it.launch.sample_every.0.show()),
    set!("CpuFreqGovernors", launch.governors, governors).shown(|it| Some(list(&it.launch.governors))),
    field!("UsePam", launch.use_pam),
    set!("PropagateResourceLimits", launch.propagate_limits, resource_limits).shown(show_resource_limits),
    set!("PropagateResourceLimitsExcept", launch.propagate_limits, other_resource_limits),
    field!("MpiDefault", launch.mpi_default),
    set!("SrunPortRange", launch.srun_ports, srun_ports).shown(|it| {
        let ports = it.launch.srun_ports.clone().unwrap_or(0..=0);
        Some(format!("{}-{}", ports.start(), ports.end()))
    }),
    field!("InteractiveStepOptions", launch.interactive_step_options),
    set!("KillOnBadExit", launch.kill_on_bad_exit).shown(|it| show_bit(it.launch.kill_on_bad_exit)),
    field!("TmpFS", launch.tmp_fs),
    K::with("JobSubmitPlugins", submit_plugins).shown(|it| Some(list(it.job_submit_lua.then_some("lua")))),
    // Restrictions that cannot be honoured.
    K::refused("MCSPlugin", "Muster does not keep jobs apart by security label"),
    K::refused("ChosLoc", "Muster does not start jobs under CHOS"),
    // Features that Muster lacks.
    K::with("PreemptMode", preemption::set_mode).shown(|it| Some(it.preemption.mode_name(None).into())),
    K::words("PreemptType", Closed, preemption::TYPE),
    K::words("PreemptParameters", Open, preemption::PARAMETERS),
    set!("PreemptExemptTime", preemption.exempt_time, preemption::exempt_time)
        .shown(|it| Some(it.preemption.exempt_time.to_string())),
    K::missing("SchedulerTimeSlice", preemption::TIME_SLICES),
    K::missing("PrioritySiteFactorPlugin PrioritySiteFactorParameters", "only scontrol sets a SiteFactor"),
    K::no_effect("PriorityParameters", "no type of priority takes parameters"),
    field!("ResvProlog", reservations.prolog),
    field!("ResvEpilog", reservations.epilog),
    K::with("ResvOverRun", preemption::set_overrun).shown(preemption::show_overrun),
    K::missing("NodeFeaturesPlugins", "a node's features are fixed by slurm.conf"),
    K::missing("PlugStackConfig", SPANK),
    K::missing("CliFilterPlugins CliFilterParameters", "Muster runs no cli_filter plugins"),
    K::missing("PrEpPlugins PrEpParameters", "Muster runs prolog and epilog scripts, and no plugins"),
    K::missing("MCSParameters", "Muster has no security labels"),
    K::missing("X11Parameters", words::X11),
    K::missing("AuthAltTypes AuthAltParameters DataParserParameters", "Muster has no REST API or tokens yet"),
    K::missing("MetricsType MetricsParameters HttpParserType UrlParserType", "Muster serves no metrics yet"),
    K::missing(
        "JobCompType JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPassScript JobCompPort JobCompUser",
        "Muster sends finished jobs nowhere but to its own history",
    ),
    K::missing(
        "AcctGatherEnergyType AcctGatherFilesystemType AcctGatherInterconnectType|AcctGatherInfinibandType \
         AcctGatherNodeFreq AcctGatherProfileType",
        "Muster does not profile jobs or measure energy and traffic",
    ),
    K::missing("CpuFreqDef GpuFreqDef", "clock rates change only for a step that has --cpu-freq"),
    K::missing("BurstBufferType BurstBufferParameters", "Muster has no burst buffers"),
    K::missing("BcastExclude BcastParameters|SbcastParameters", "Muster has no sbcast"),
    K::missing("FederationParameters", "Muster has no federations"),
    K::missing("ScronParameters", "Muster has no scrontab"),
    K::missing("LicenseParameters", "Muster has no remote licences"),
    K::missing("SwitchType SwitchParameters", "Muster does not set up Slingshot or IMEX for jobs"),
    K::missing("MpiParams", "Muster reserves no ports for MPI"),
    K::missing(
        "TopologyParam",
        "Muster has one way to place jobs on a topology, and routes no messages over it",
    ),
    K::missing("AllowSpecResourcesUsage", "no job can have a node's reserved cores"),
    K::missing("VSizeFactor", "Muster does not limit virtual memory"),
    K::missing("PropagatePrioProcess", "jobs do not inherit their submitter's nice value"),
    K::missing("InactiveLimit", "Muster does not end an allocation for being idle"),
    K::missing("CompleteWait", "Muster does not hold jobs back while others complete"),
    K::missing_at_any_value("MaxStepCount MaxTasksPerNode", "Muster does not apply this cap"),
    K::missing(
        "SlurmctldSyslogDebug SlurmdSyslogDebug",
        "the daemons log to their file or to standard error",
    ),
    // Keys with nothing to do here.
    K::no_effect("AuthType AuthInfo CredType|CryptoType", AUTHENTICATION),
    K::no_effect(
        "TLSType TLSParameters CertmgrType CertmgrParameters CertgenType CertgenParameters HashPlugin",
        "Muster always uses TLS between hosts, from the cluster key",
    ),
    K::no_effect(
        "AccountingStorageType AccountingStorageHost AccountingStorageBackupHost AccountingStorageExternalHost \
         AccountingStoragePort AccountingStorageUser AccountingStoragePass AccountingStorageParameters \
         MaxDBDMsgs",
        HISTORY,
    ),
    K::no_effect(
        "AccountingStorageTRES",
        "Muster counts every kind of GRES and licence, without being asked",
    ),
    K::words("AccountingStoreFlags", Closed, super::history::STORE_FLAGS),
    K::no_effect("JobAcctGatherType", "Muster always records what a step used"),
    K::no_effect("MaxJobId", "job ids are never used twice"),
    K::no_effect("SlurmctldTimeout", "a standby takes over as soon as the store lets it"),
    K::no_effect("TreeWidth TCPTimeout EioTimeout EpilogMsgTime BatchStartTimeout", MESSAGING),
    K::no_effect("GroupUpdateForce GroupUpdateTime", "a job has the groups of the process that submitted it"),
    K::no_effect("GetEnvTimeout", "Muster keeps no cache of users' environments"),
    K::no_effect("PluginDir", "Muster is one program, with no plugins"),
    K::no_effect(
        "DebugFlags LogTimeFormat SlurmSchedLogFile SlurmSchedLogLevel",
        "Muster's logs have one format, and SlurmctldDebug and SlurmdDebug set their detail",
    ),
    K::no_effect("SlurmGroup SlurmEventHandler PowerAllocatorType", "it is from a vendor's build of Slurm"),
    K::no_effect(
        "AccountingStorageLoc AccountingStoreJobComment CacheGroups CheckpointType CoreSpecPlugin \
         DefaultStorageHost DefaultStorageLoc DefaultStoragePass DefaultStoragePort DefaultStorageType \
         DefaultStorageUser DynAllocPort ExtSensorsFreq ExtSensorsType HashBase HeartbeatInterval \
         JobAcctFrequency JobAcctLogFile JobAcctType JobCheckpointDir JobCredentialPrivateKey \
         JobCredentialPublicCertificate KeepAliveTime KillTree LaunchType Layouts MaxMemPerTask DefMemPerTask \
         MemLimitEnforce MsgAggregationParams PowerParameters PowerPlugin RoutePlugin SallocDefaultCommand \
         SchedulerAuth SchedulerPort SchedulerRootFilter SlurmctldPlugstack SlurmdPlugstack UseCPUSets",
        DROPPED,
    ),
];

const RETURNS: &[(&str, ReturnToService)] =
    &[("0", ReturnToService::Never), ("1", ReturnToService::IfSilent), ("2", ReturnToService::Always)];

const PART_LIMITS: &[(&str, EnforcePartLimits)] = &[
    ("NO", EnforcePartLimits::No),
    ("ANY", EnforcePartLimits::Any),
    ("ALL", EnforcePartLimits::All),
    ("YES", EnforcePartLimits::Any),
    ("0", EnforcePartLimits::No),
    ("1", EnforcePartLimits::Any),
];

fn word_for<T: PartialEq>(choices: &[(&str, T)], value: T) -> Option<String> {
    choices.iter().find(|(_, known)| *known == value).map(|(word, _)| word.to_string())
}

/// `host`, `host(address)`, or a list of hosts that take turns at one address.
fn add_controller(config: &mut Config, text: &str) -> Outcome {
    let (hosts, address) = text.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((text, ""));
    let (hosts, address) = (hostlist::expand(hosts)?, Option::read(address)?);
    if hosts.is_empty() || hosts.iter().any(|host| host.contains(['(', ')'])) {
        return Err(error(format!("{text:?} is not HOST or HOST(ADDRESS)")));
    }
    let controller = |host: &muster_model::Text| ControllerHost {
        address: address.as_ref().unwrap_or(host).clone(),
        host: host.clone(),
    };
    config.controllers.extend(hosts.iter().map(controller));
    Ok(())
}

fn set_controller_address(config: &mut Config, text: &str) -> Outcome {
    if let Some(address) = Option::<muster_model::Text>::read(text)?
        && let Some(primary) = config.controllers.first_mut()
    {
        primary.address = address;
    }
    Ok(())
}

fn show_controller(config: &Config) -> Option<String> {
    let ControllerHost { host, address } = config.controllers.first()?;
    Some(if host == address { host.to_string() } else { format!("{host}({address})") })
}

fn set_fast_schedule(config: &mut Config, text: &str) -> Outcome {
    let level = number(text, 0..=2u8)?;
    config.config_overrides = level == 2;
    match level {
        0 => {
            Err(Problem(Severity::NoEffect, "jobs are always placed by what slurm.conf says of nodes".into()))
        }
        _ => Ok(()),
    }
}

fn show_bit(on: bool) -> Option<String> {
    Some(u8::from(on).to_string())
}

fn show_minutes(limit: TimeLimit) -> Option<String> {
    Some(limit.finite().map_or(limit.to_string(), |span| format!("{} min", span.0 / 60)))
}

fn show_per_cpu(memory: Option<Memory>) -> Option<String> {
    if let Memory::PerCpu(size) = memory? { size.show() } else { None }
}

fn show_per_node(memory: Option<Memory>) -> Option<String> {
    match memory {
        Some(Memory::PerNode(MiB(size))) => Some(size.to_string()),
        Some(_) => None,
        None => Some("UNLIMITED".into()),
    }
}

fn licenses(text: &str) -> Outcome<Vec<LicenseCount>> {
    let mut licenses: Vec<LicenseCount> = Vec::new();
    for item in value::items(text).flat_map(|item| item.split(';')) {
        let (name, count) = item.split_once([':', '*', '=']).unwrap_or((item, "1"));
        let (name, count) = (Value::read(name)?, u32::read(count)?);
        match licenses.iter_mut().find(|license| license.name == name) {
            Some(license) => license.count = license.count.saturating_add(count),
            None => licenses.push(LicenseCount { name, count }),
        }
    }
    Ok(licenses)
}

/// A path and its arguments.
fn command(text: &str) -> Outcome<Vec<muster_model::Text>> {
    let text: Option<muster_model::Text> = Value::read(text)?;
    Ok(text.iter().flat_map(|text| text.split_whitespace()).map(Into::into).collect())
}

fn show_command(words: &[muster_model::Text]) -> Option<String> {
    Some(list((!words.is_empty()).then(|| words.join(" "))))
}

pub(super) fn suspend_time(text: &str) -> Outcome<Option<Seconds>> {
    if text.eq_ignore_ascii_case("none") { Ok(None) } else { limit(text) }
}

/// A count applies to all the nodes since the count before it, as in `a[1-9],b:2,c`.
fn exclusions(mut text: &str) -> Outcome<Vec<PowerExclusion>> {
    let mut groups = Vec::new();
    while !text.is_empty() {
        let (nodes, rest) = text.split_once(':').unwrap_or((text, ""));
        let (keep, rest) = rest.split_once(',').unwrap_or((rest, ""));
        groups.push(PowerExclusion { text: nodes.into(), nodes: Vec::new(), keep: Value::read(keep)? });
        text = rest;
    }
    Ok(groups)
}

fn show_exclusion(group: &PowerExclusion) -> String {
    group.keep.map_or(group.text.to_string(), |keep| format!("{}:{keep}", group.text))
}

fn governors(text: &str) -> Outcome<Vec<&'static str>> {
    let choices = muster_model::frequency::GOVERNORS.map(|name| (name, name));
    value::items(text).map(|name| one_of(name, &choices)).collect()
}

fn resource_limits(text: &str) -> Outcome<Vec<&'static str>> {
    match text.to_ascii_uppercase().as_str() {
        "ALL" => Ok(RESOURCE_LIMITS.to_vec()),
        "NONE" => Ok(Vec::new()),
        names => {
            let choices = RESOURCE_LIMITS.map(|name| (name, name));
            value::items(names).map(|name| one_of(name.trim_start_matches("RLIMIT_"), &choices)).collect()
        }
    }
}

fn other_resource_limits(text: &str) -> Outcome<Vec<&'static str>> {
    let named = resource_limits(text)?;
    Ok(RESOURCE_LIMITS.into_iter().filter(|name| !named.contains(name)).collect())
}

fn show_resource_limits(config: &Config) -> Option<String> {
    Some(match &config.launch.propagate_limits[..] {
        [] => "NONE".into(),
        names if names == RESOURCE_LIMITS => "ALL".into(),
        names => list(names),
    })
}

fn srun_ports(text: &str) -> Outcome<Option<std::ops::RangeInclusive<u16>>> {
    if matches!(text, "" | "0-0") { Ok(None) } else { value::ports(text).map(Some) }
}

/// Any other plugin is a site's rules in C, which must not be passed over.
fn submit_plugins(config: &mut Config, text: &str) -> Outcome {
    let names = crate::value::items(text).map(|name| name.to_lowercase().replace("job_submit/", ""));
    let (lua, others): (Vec<_>, Vec<_>) = names.filter(|name| name != "none").partition(|name| name == "lua");
    config.job_submit_lua = !lua.is_empty();
    others.first().map_or(Ok(()), |other| {
        let harm = format!(
            "Muster runs only lua, so the rules of {other} would not hold; write them in job_submit.lua"
        );
        Err(crate::report::Problem(crate::Severity::Refused, harm))
    })
}
