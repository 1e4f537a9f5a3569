//! The words in the values of slurm.conf's list keys, and the names of plugins.

use std::sync::Arc;

use muster_model::Seconds;

use super::*;
use crate::report::Outcome;
use crate::table::{Key, Table, choice, flag, set};
use crate::value::{Value, number, one_of};
use crate::{BindUnit, Blocks, Proctrack, Scheduler, SelectUnit, Topology};

type K = Key<Config>;

pub(super) const X11: &str = "Muster does not forward X11";

/// What `flag!` and `choice!` show for a word that is in effect.
fn bare(on: bool) -> Option<String> {
    on.then(String::new)
}

pub(super) const COMMUNICATION: Table<Config> = &[
    flag!("NoCtldInAddrAny", controller_binds_address),
    flag!("NoInAddrAny", node_binds_address),
    K::no_effect("block_null_hash", AUTHENTICATION),
    K::no_effect("DisableIPv4 EnableIPv6", "Muster uses the addresses that a host's name resolves to"),
    K::no_effect(
        "NoAddrCache CheckGhalQuiesce getnameinfo_cache_timeout host_unreach_retry_count keepaliveinterval \
         keepaliveprobes keepalivetime disable_http",
        MESSAGING,
    ),
];

pub(super) const CONTROLLER: Table<Config> = &[
    flag!("enable_configless", standby.serves_configuration),
    K::missing("allow_user_triggers", "Muster has no triggers"),
    set!("preempt_send_user_signal", preemption.send_user_signal),
    flag!("user_resv_delete", reservations.users_delete),
    flag!("reboot_from_controller", upkeep.reboot_from_controller),
    flag!("idle_on_node_suspend", upkeep.idle_on_node_suspend),
    set!("node_reg_mem_percent", upkeep.least_memory_percent, |text| number(text, 1..=100)).shown(|it| {
        let percent = it.upkeep.least_memory_percent;
        (percent != crate::Upkeep::default().least_memory_percent).then(|| percent.to_string())
    }),
    K::given("cloud_reg_addrs"),
    K::missing("max_powered_nodes", "Muster does not apply this rule"),
    K::missing(
        "rl_enable rl_bucket_size rl_log_freq rl_refill_period rl_refill_rate rl_table_size",
        "Muster does not limit each user's rate of requests",
    ),
    K::no_effect("max_dbd_msg_action", HISTORY),
    K::no_effect("power_save_interval power_save_min_interval", PLANNING),
    K::no_effect(
        "cloud_dns conmgr_connect_timeout conmgr_max_connections conmgr_read_timeout \
         conmgr_threads conmgr_use_poll conmgr_wait_write_delay conmgr_write_timeout disable_triggers \
         enable_stepmgr no_quick_restart validate_nodeaddr_threads",
        MESSAGING,
    ),
];

pub(super) const HEALTH_STATES: Table<Config> = &[
    flag!("ANY", upkeep.health_states.any),
    flag!("ALLOC", upkeep.health_states.allocated),
    flag!("IDLE", upkeep.health_states.idle),
    flag!("MIXED", upkeep.health_states.mixed),
    flag!("NONDRAINED_IDLE", upkeep.health_states.undrained_idle),
    flag!("CYCLE", upkeep.health_states.cycle),
    K::with("START_ONLY", |it, _| {
        it.upkeep.health_interval = Seconds(0);
        Ok(())
    }),
];

pub(super) const RELOAD: Table<Config> = &[
    flag!("KeepPartInfo", upkeep.keep_partition_settings),
    flag!("KeepPartState", upkeep.keep_partition_state),
    K::no_effect("KeepPowerSaveSettings", "only slurm.conf sets what power saving leaves out"),
    K::given("KeepNodeStateFuture"),
];

pub(super) const NODE_DAEMON: Table<Config> = &[
    flag!("config_overrides", config_overrides),
    K::missing(
        "allow_ecores l3cache_as_socket numa_node_as_socket",
        "Muster takes cores and sockets from the kernel",
    ),
    flag!("shutdown_on_reboot", upkeep.shutdown_on_reboot),
    K::missing("contain_spank", SPANK),
    K::no_effect(
        "conmgr_connect_timeout conmgr_max_connections conmgr_read_timeout conmgr_threads conmgr_use_poll \
         conmgr_wait_write_delay conmgr_write_timeout",
        MESSAGING,
    ),
];

pub(super) const PRIVATE_DATA: Table<Config> = &[
    flag!("accounts|account", private_data.accounts),
    flag!("events|event", private_data.events),
    flag!("jobs|job", private_data.jobs),
    flag!("nodes|node", private_data.nodes),
    flag!("partitions|partition", private_data.partitions),
    flag!("reservations|reservation", private_data.reservations),
    flag!("usage", private_data.usage),
    flag!("users|user", private_data.users),
    K::with("all", |it, _| {
        it.private_data = crate::PrivateData::ALL;
        Ok(())
    }),
    K::given("none").shown(|it| bare(it.private_data == crate::PrivateData::default())),
    K::no_effect("cloud", DROPPED),
];

pub(super) const SELECT_TYPE: Table<Config> = &[
    K::given("select/cons_tres|select/cons_res|select/cray_aries|select/cray|select/serial")
        .shown(|it| bare(it.select.unit != SelectUnit::Linear)),
    K::with("select/linear", |it, _| {
        (it.select.unit, it.select.memory) = (SelectUnit::Linear, false);
        Ok(())
    })
    .shown(|it| bare(it.select.unit == SelectUnit::Linear)),
];

/// A row for a word that names what is handed out.
macro_rules! consumable {
    ($name:literal, $unit:ident, $memory:literal) => {
        K::with($name, |it, _| consume(it, SelectUnit::$unit, $memory))
            .shown(|it| bare((it.select.unit, it.select.memory) == (SelectUnit::$unit, $memory)))
    };
}

pub(super) const SELECT: Table<Config> = &[
    consumable!("CR_CPU", Cpu, false),
    consumable!("CR_CPU_MEMORY", Cpu, true),
    consumable!("CR_CORE", Core, false),
    consumable!("CR_CORE_MEMORY", Core, true),
    consumable!("CR_SOCKET", Socket, false),
    consumable!("CR_SOCKET_MEMORY", Socket, true),
    set!("CR_MEMORY", select.memory)
        .shown(|it| bare(it.select.memory && it.select.unit == SelectUnit::Linear)),
    flag!("CR_ONE_TASK_PER_CORE", select.one_task_per_core),
    flag!("CR_CORE_DEFAULT_DIST_BLOCK", select.block_cores),
    flag!("CR_LLN", select.least_loaded),
    flag!("CR_PACK_NODES", select.pack_nodes),
    K::given("NONE"),
    K::missing("ENFORCE_BINDING_GRES", "each job has to ask for --gres-flags=enforce-binding"),
    K::missing("LL_SHARED_GRES MULTIPLE_SHARING_GRES_PJ ONE_TASK_PER_SHARING_GRES", SHARED_GPUS),
    K::no_effect(
        "OTHER_CONS_RES OTHER_CONS_TRES NHC_ABSOLUTELY_NO NHC_NO NHC_NO_STEPS CR_ALLOCATE_FULL_SOCKET",
        DROPPED,
    ),
];

/// select/linear hands out whole nodes, whatever the parameters say.
fn consume(config: &mut Config, unit: SelectUnit, memory: bool) -> Outcome {
    if config.select.unit != SelectUnit::Linear {
        config.select.unit = unit;
    }
    config.select.memory = memory;
    Ok(())
}

pub(super) const SCHEDULER_TYPE: Table<Config> = &[
    choice!("sched/backfill", scheduler, Scheduler::Backfill),
    choice!("sched/builtin", scheduler, Scheduler::Builtin),
    K::refused(
        "sched/hold sched/wiki sched/wiki2",
        "Muster would start jobs without waiting for another scheduler",
    ),
    K::missing("sched/gang", preemption::TIME_SLICES),
];

pub(super) const SCHEDULER: Table<Config> = &[
    set!("bf_reservations", bf_reservations, |text| number(text, 1..=u32::MAX))
        .shown(|it| it.bf_reservations.show()),
    set!("max_switch_wait", max_switch_wait, switch_wait).shown(|it| it.max_switch_wait.0.show()),
    set!("kill_invalid_depend", kill_invalid_depend),
    K::given("bf_licenses nohold_on_prolog_fail bf_running_job_reserve disable_user_top"),
    flag!("enable_user_top", accounting.user_top),
    K::given("assoc_limit_continue"),
    K::no_effect(
        "assoc_limit_stop",
        "a job that smaller ones keep passing has its limit's room saved for it",
    ),
    K::given("bf_allow_magnetic_slot"),
    set!("preempt_youngest_first", preemption.youngest_first),
    K::no_effect("preempt_reorder_count preempt_strict_order", preemption::FEWEST),
    K::missing(
        "bf_hetjob_immediate bf_hetjob_prio disable_hetjob_steps enable_hetjob_steps whole_hetjob",
        "Muster has no heterogeneous jobs",
    ),
    K::missing("default_gbytes", "a size without a unit is always in MiB"),
    K::missing(
        "allow_zero_lic bf_busy_nodes bf_min_age_reserve bf_min_prio_reserve disable_job_shrink \
         extra_constraints ignore_constraint_validation Ignore_NUMA ignore_prefer_validation max_array_tasks \
         max_script_size max_submit_line_size pack_serial_at_end requeue_delay \
         requeue_setup_env_fail salloc_wait_nodes sbatch_wait_nodes spec_cores_first time_min_as_soft_limit",
        "Muster does not apply this rule",
    ),
    K::no_effect(
        "batch_sched_delay bf_continue bf_interval|interval bf_job_part_count_reserve bf_max_job_array_resv \
         bf_max_job_assoc bf_max_job_part bf_max_job_start bf_max_job_test|max_job_bf bf_max_job_user \
         bf_max_job_user_part bf_max_time bf_node_space_size bf_one_resv_per_job bf_resolution \
         bf_topopt_enable bf_topopt_iterations bf_window bf_window_linear bf_yield_interval bf_yield_rpc_cnt \
         bf_yield_sleep build_queue_timeout correspond_after_task_cnt default_queue_depth defer defer_batch \
         enable_job_state_cache max_depend_depth max_rpc_cnt max_sched_time no_backup_scheduling no_env_cache \
         partition_job_depth reduce_completing_frag sched_interval sched_max_job_start sched_min_interval \
         step_retry_count step_retry_time",
        PLANNING,
    ),
];

/// Seconds, or a time with colons.
fn switch_wait(text: &str) -> Outcome<Seconds> {
    if text.contains(':') { Ok(text.parse()?) } else { Seconds::read(text) }
}

pub(super) const DEPENDENCY: Table<Config> = &[
    flag!("kill_invalid_depend", kill_invalid_depend),
    K::missing("disable_remote_singleton", "Muster has no federations"),
    K::no_effect("max_depend_depth", PLANNING),
];

/// These leave an empty topology of the kind, which topology.conf then fills.
pub(super) const TOPOLOGY: Table<Config> = &[
    K::given("topology/default|topology/flat|topology/none").shown(|it| bare(*it.topology == Topology::Flat)),
    set!("topology/tree", topology, |_| Ok(Arc::new(Topology::Tree(Vec::new()))))
        .shown(|it| bare(matches!(*it.topology, Topology::Tree(_)))),
    set!("topology/block", topology, |_| Ok(Arc::new(Topology::Block(Blocks::default()))))
        .shown(|it| bare(matches!(*it.topology, Topology::Block(_)))),
    K::missing("topology/3d_torus topology/hypercube topology/node_rank", "Muster has trees and blocks only"),
];

pub(super) const PROLOG_FLAGS: Table<Config> = &[
    flag!("Alloc", hooks.prolog_flags.alloc),
    flag!("Contain", hooks.prolog_flags.contain),
    flag!("DeferBatch", hooks.prolog_flags.defer_batch),
    flag!("NoHold", hooks.prolog_flags.no_hold),
    flag!("ForceRequeueOnFail", hooks.prolog_flags.force_requeue_on_fail),
    flag!("RunInJob", hooks.prolog_flags.run_in_job),
    flag!("Serial", hooks.prolog_flags.serial),
    K::missing("X11", X11),
];

pub(super) const TASK_PLUGIN: Table<Config> = &[
    K::with("task/affinity", |it, _| {
        (it.launch.task_affinity, it.launch.names_task_plugin) = (true, true);
        Ok(())
    })
    .shown(|it| bare(it.launch.task_affinity)),
    flag!("task/cgroup", launch.task_cgroup),
    set!("task/none", launch.names_task_plugin, |_| Ok(true)),
    K::no_effect("task/cray_aries|task/cray", DROPPED),
];

pub(super) const TASK_PARAMS: Table<Config> = &[
    choice!("none", launch.task_params.bind, Some(BindUnit::None)),
    choice!("sockets", launch.task_params.bind, Some(BindUnit::Sockets)),
    choice!("cores", launch.task_params.bind, Some(BindUnit::Cores)),
    choice!("threads", launch.task_params.bind, Some(BindUnit::Threads)),
    set!("autobind", launch.task_params.autobind, |text| one_of(text, BIND_UNITS).map(Some)).shown(|it| {
        let found = BIND_UNITS.iter().find(|(_, unit)| Some(*unit) == it.launch.task_params.autobind);
        found.map(|(word, _)| word.to_string())
    }),
    flag!("verbose", launch.task_params.verbose),
    K::given("OOMKillStep"),
    K::missing("SlurmdOffSpec SlurmdSpecOverride", "Muster does not bind its own daemon to cores"),
    K::no_effect("Sched Cpusets Boards", DROPPED),
];

const BIND_UNITS: &[(&str, BindUnit)] = &[
    ("none", BindUnit::None),
    ("sockets", BindUnit::Sockets),
    ("cores", BindUnit::Cores),
    ("threads", BindUnit::Threads),
];

pub(super) const PROCTRACK: Table<Config> = &[
    choice!("proctrack/cgroup", launch.proctrack, Proctrack::Cgroup),
    choice!("proctrack/linuxproc", launch.proctrack, Proctrack::LinuxProc),
    choice!("proctrack/pgid", launch.proctrack, Proctrack::Pgid),
    K::no_effect(
        "proctrack/cray_aries|proctrack/cray proctrack/sgi_job proctrack/aix proctrack/lua proctrack/rms",
        DROPPED,
    ),
];

pub(super) const JOB_CONTAINER: Table<Config> = &[
    flag!("job_container/tmpfs|namespace/tmpfs", job_container.tmpfs),
    K::given("job_container/none|namespace/none"),
    K::refused("namespace/linux", "Muster gives jobs private folders, and no user or process namespaces"),
    K::no_effect("job_container/cncu", DROPPED),
];

pub(super) const LAUNCH: Table<Config> = &[
    flag!("use_interactive_step", launch.use_interactive_step),
    K::given("send_gids"),
    K::missing(
        "batch_step_set_cpu_freq cray_net_exclusive disable_send_gids enable_nss_slurm lustre_no_flush mem_sort \
         mpir_use_nodeaddr slurmstepd_memlock slurmstepd_memlock_all test_exec ulimit_pam_adopt",
        "Muster does not apply this rule",
    ),
];

/// From `30` or `task=30,energy=60`. Muster measures only tasks.
pub(super) fn task_interval(text: &str) -> Outcome<Seconds> {
    let text = text.to_ascii_lowercase();
    let mut items = crate::value::items(&text).map(|item| item.split_once('=').unwrap_or(("task", item)));
    let seconds =
        items.find(|(kind, _)| kind.trim() == "task").map(|(_, seconds)| Seconds::read(seconds.trim()));
    seconds.unwrap_or(Ok(crate::Launch::default().sample_every))
}

pub(super) const GATHERING: Table<Config> = &[
    K::refused(
        "OverMemoryKill",
        "Muster limits memory through cgroups only: set ConstrainRAMSpace=yes instead",
    ),
    K::no_effect(
        "NoShared|NoShare UsePss DisableGPUAcct NoOverMemoryKill no_file_cache",
        "Muster has one way to measure what a step used",
    ),
];
