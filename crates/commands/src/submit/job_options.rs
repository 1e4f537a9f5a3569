//! The options that name, time and label a job, and connect its streams.

use std::ffi::OsStr;
use std::time::Duration;

use muster_model::{Dependency, OpenMode, TimeLimit};
use muster_wire::request::headline::INVALID_PARTITION;

use super::values::{self, file_pattern, label, reworded};
use super::{JobOptions, inheritance};
use crate::cli::values::{keyword, list, mail_types, nice, number, warning_signal, yes_or_no};
use crate::cli::{self, Error, Result, Value, put, set, when};

type Opt = cli::Opt<JobOptions>;

const NO_BURST_BUFFERS: &str = "there are no burst buffers: copy the files in the job";
const NO_CONTAINERS: &str = "start the container's runtime from the job";
const OWN_IDENTITY: &str = "only sbatch takes it: use sudo, runuser or sg";

/// For `sbatch`, `salloc` and `srun`.
pub static JOB_OPTIONS: &[Opt] = &[
    Opt::new("job-name", "the name to show in the queue", |o, v| set(&mut o.name, label(v)?))
        .short('J')
        .takes("NAME")
        .env(&["sbatch:SBATCH_JOB_NAME", "srun:SLURM_JOB_NAME"]),
    Opt::new("partition", "the partition; of several, the one that can start it first", set_partitions)
        .short('p')
        .takes("LIST")
        .env(&["*_PARTITION"]),
    Opt::new("time", "the time limit, as MINUTES, H:M:S or D-H:M:S", |o, v| {
        put(&mut o.job.time_limit, v.parsed()?)
    })
    .short('t')
    .takes("TIME")
    .env(&["*_TIMELIMIT"]),
    Opt::new("time-min", "the shortest limit to accept for an earlier start", |o, v| {
        set(&mut o.job.time_min, v.parsed::<TimeLimit>()?.finite())
    })
    .takes("TIME"),
    Opt::new("begin", "start no sooner than, say, 16:00, tomorrow or now+1hour", |o, v| {
        put(&mut o.job.begin, v.read(when::moment)?)
    })
    .short('b')
    .takes("WHEN"),
    Opt::new("deadline", "drop the job if it cannot end by then", |o, v| {
        put(&mut o.job.deadline, v.read(when::moment)?)
    })
    .takes("WHEN"),
    Opt::new("dependency", "wait for other jobs, as in afterok:12 or singleton", set_dependency)
        .short('d')
        .takes("LIST")
        .env(&["srun:SLURM_DEPENDENCY"]),
    Opt::new("hold", "wait for \"scontrol release\"", |o, _| set(&mut o.hold, true)).short('H'),
    Opt::new("nice", "lower the priority by this much, or by 100", |o, v| {
        set(&mut o.job.nice, if v.is_empty() { 100 } else { v.read(nice)? })
    })
    .may_take("N"),
    Opt::new("no-kill", "go on with fewer nodes when one fails", |o, v| {
        set(&mut o.job.no_kill, v.read(values::switch)?)
    })
    .short('k')
    .may_take("off")
    .env(&["*_NO_KILL"]),
    Opt::new("signal", "signal the steps, or with B: the script, before the time limit", |o, v| {
        put(&mut o.job.warning, v.read(warning_signal)?)
    })
    .takes("[B:]SIG[@SECONDS]")
    .env(&["*_SIGNAL"]),
    Opt::new("chdir", "the working folder", |o, v| set(&mut o.chdir, (!v.is_empty()).then(|| v.into())))
        .short('D')
        .takes("FOLDER")
        .aliases(&["workdir"])
        .env(&["srun:SLURM_WORKING_DIR", "srun:SLURM_REMOTE_CWD"]),
    Opt::new("account", "the account to record the job under", |o, v| set(&mut o.labels.account, label(v)?))
        .short('A')
        .takes("NAME")
        .env(&["*_ACCOUNT"]),
    Opt::new("qos", "the quality of service to record the job under", |o, v| {
        set(&mut o.labels.qos, label(v)?)
    })
    .short('q')
    .takes("NAME")
    .env(&["*_QOS"]),
    Opt::new("wckey", "the workload key to record the job under", |o, v| set(&mut o.labels.wckey, label(v)?))
        .takes("KEY")
        .env(&["*_WCKEY"]),
    Opt::new("comment", "a note to keep with the job", |o, v| set(&mut o.labels.comment, label(v)?))
        .takes("TEXT"),
    Opt::new("reservation", "run in this reservation, or in one of several", |o, v| {
        set(&mut o.labels.reservation, label(v)?)
    })
    .takes("NAME")
    .env(&["*_RESERVATION"]),
    Opt::new("mail-type", "when to send mail: BEGIN, END, FAIL, REQUEUE, TIME_LIMIT, ALL", add_mail_types)
        .takes("LIST"),
    Opt::new("mail-user", "whom to send it to", |o, v| set(&mut o.labels.mail_user, label(v)?))
        .takes("ADDRESS"),
    Opt::new("clusters", "submit only if this cluster is listed", |o, v| set(&mut o.clusters, v.read(list)?))
        .short('M')
        .takes("LIST")
        .aliases(&["cluster"])
        .env(&["SLURM_CLUSTERS", "sbatch:SBATCH_CLUSTERS", "salloc:SALLOC_CLUSTERS"]),
    Opt::new("quiet", "print only warnings and errors", |o, _| set(&mut o.quiet, true)).short('Q'),
    Opt::new("verbose", "say more of what is done", |o, _| {
        o.verbose = o.verbose.saturating_add(1);
        Ok(())
    })
    .short('v')
    .env(&["*_DEBUG"]),
    Opt::no_effect("acctg-freq", "use is totalled when a step ends").takes("LIST").env(&["*_ACCTG_FREQ"]),
    Opt::no_effect("profile", "no time series are collected").takes("LIST").env(&["*_PROFILE"]),
    Opt::no_effect("cluster-constraint", "clusters are not federated").takes("FEATURES"),
    Opt::no_effect("delay-boot", "nodes are never rebooted for their features")
        .takes("MINUTES")
        .env(&["*_DELAY_BOOT"]),
    Opt::new("extra", "any text to keep with the job", |o, v| set(&mut o.labels.extra, label(v)?))
        .takes("TEXT"),
    Opt::no_effect("stepmgr", "the controller manages all steps"),
    Opt::refused("bb", NO_BURST_BUFFERS).takes("SPEC").env(&["*_BURST_BUFFER"]),
    Opt::refused("bbf", NO_BURST_BUFFERS).takes("FILE"),
    Opt::refused("container", NO_CONTAINERS).takes("BUNDLE").env(&[
        "sbatch:SBATCH_CONTAINER",
        "salloc:SALLOC_CONTAINER",
        "srun:SRUN_CONTAINER",
    ]),
    Opt::refused("container-id", NO_CONTAINERS).takes("ID").env(&[
        "sbatch:SBATCH_CONTAINER_ID",
        "salloc:SALLOC_CONTAINER_ID",
        "srun:SRUN_CONTAINER_ID",
    ]),
    Opt::refused("mcs-label", "there are no security categories: use --exclusive=user").takes("LABEL"),
    Opt::new("priority", "a priority set by hand, or TOP; for operators", |o, v| {
        put(&mut o.job.priority, v.read(cli::values::priority)?)
    })
    .takes("N"),
    Opt::refused("reboot", "nodes are not rebooted for a job"),
];

/// For `sbatch` and `srun`, which start processes on the nodes.
pub static LAUNCH_OPTIONS: &[Opt] = &[
    Opt::new("output", "the file for standard output; %j is the job's id", |o, v| {
        set(&mut o.streams.output, file_pattern(v))
    })
    .short('o')
    .takes("PATTERN")
    .env(&["sbatch:SBATCH_OUTPUT", "srun:SRUN_OUTPUT"]),
    Opt::new("error", "the file for standard error, if not the same", |o, v| {
        set(&mut o.streams.error, file_pattern(v))
    })
    .short('e')
    .takes("PATTERN")
    .env(&["sbatch:SBATCH_ERROR", "srun:SRUN_ERROR"]),
    Opt::new("input", "the file for standard input", |o, v| set(&mut o.streams.input, file_pattern(v)))
        .short('i')
        .takes("PATTERN")
        .env(&["sbatch:SBATCH_INPUT", "srun:SRUN_INPUT"]),
    Opt::new("open-mode", "append to output files, or truncate them", set_open_mode)
        .takes("MODE")
        .env(&["*_OPEN_MODE"]),
    Opt::new("export", "variables to hand on: ALL, NONE, NIL, or [ALL,]NAME[=VALUE],...", |o, v| {
        o.export.choose(v)
    })
    .takes("LIST")
    .env(&["sbatch:SBATCH_EXPORT", "srun:SLURM_EXPORT_ENV", "srun:SRUN_EXPORT_ENV"]),
    Opt::new("propagate", "limits to hand on, such as STACK, ALL or NONE", |o, v| {
        put(&mut o.propagate, inheritance::limit_names(v)?)
    })
    .may_take("LIST"),
    Opt::new("test-only", "say when the job would start, and submit nothing", |o, _| {
        set(&mut o.test_only, true)
    }),
];

/// For `salloc` and `srun`, which wait for their job.
pub static ATTENDED_OPTIONS: &[Opt] = &[
    Opt::new("immediate", "give up after waiting this long, or one second", set_immediate)
        .short('I')
        .may_take("SECONDS")
        .env(&["*_IMMEDIATE"]),
    Opt::refused("uid", OWN_IDENTITY).takes("USER"),
    Opt::refused("gid", OWN_IDENTITY).takes("GROUP"),
    Opt::refused("x11", "displays are not forwarded: use ssh -X to the node").may_take("NODES"),
];

/// For `sbatch` and `salloc`, which start one command on a whole allocation.
pub static ALLOCATION_OPTIONS: &[Opt] = &[Opt::new(
    "wait-all-nodes",
    "1 starts only when all nodes are up, as every job does",
    check_wait_all_nodes,
)
.takes("0|1")
.env(&["*_WAIT_ALL_NODES"])];

/// An empty value is usually an unset variable, and must not pass for the default partition.
fn set_partitions(options: &mut JobOptions, value: &OsStr) -> Result {
    match value.read(list)? {
        names if names.is_empty() => {
            Err(reworded(Error::cause("--partition has no value"), INVALID_PARTITION))
        }
        names => set(&mut options.job.partitions, names),
    }
}

fn set_dependency(options: &mut JobOptions, value: &OsStr) -> Result {
    let dependency: Dependency = value.parsed().map_err(|error| reworded(error, "Job dependency problem"))?;
    set(&mut options.job.dependency, (!dependency.conditions.is_empty()).then(|| dependency.into()))
}

/// Scripts often give one line to each event, so repeats add up until a `NONE`.
fn add_mail_types(options: &mut JobOptions, value: &OsStr) -> Result {
    let mut types = value.read(mail_types)?;
    if !types.is_empty() {
        types.append(&mut options.labels.mail_types);
        types.sort_unstable();
        types.dedup();
    }
    set(&mut options.labels.mail_types, types)
}

fn set_open_mode(options: &mut JobOptions, value: &OsStr) -> Result {
    use OpenMode::*;
    let modes = [("append", Append), ("truncate", Truncate), ("a", Append), ("t", Truncate)];
    put(&mut options.streams.open_mode, value.read(|text| keyword(text, &modes))?)
}

fn set_immediate(options: &mut JobOptions, value: &OsStr) -> Result {
    let seconds = if value.is_empty() { 1 } else { value.read(number)? };
    set(&mut options.immediate, (seconds > 0).then(|| Duration::from_secs(seconds.into())))
}

fn check_wait_all_nodes(options: &mut JobOptions, value: &OsStr) -> Result {
    if !value.read(yes_or_no)? {
        options
            .warnings
            .push("--wait-all-nodes=0 has no effect here: a job starts when all its nodes are up".into());
    }
    Ok(())
}
