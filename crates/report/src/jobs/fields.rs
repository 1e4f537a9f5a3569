//! The fields of a job: who and what it is, and how far it has come.

use muster_model::variables::batch_output;
use muster_model::{Exit, JobKind, MailType, Time};

use super::{JobRow, json_fields, request_fields};
use crate::field::{Field, Kind};
use crate::json;
use crate::value::{Style, Value};

pub type JobField<'a> = Field<JobRow<'a>>;

const RECORD: &str = "\
JobId={JobID}[ ArrayJobId={ArrayID} ArrayTaskId={ArrayTaskID}][ ArrayTaskThrottle={ArrayTaskThrottle}] JobName={Name}
   UserId={UserName}({UserID}) GroupId={GroupName}({GroupID}) MCS_label=N/A
   Priority={PriorityLong} Nice={Nice} Account={Account} QOS={QOS}[ WCKey={WCKey}]
   JobState={State} Reason={ReasonWord} Dependency={Dependency}
   Requeue={Requeue} Restarts={RestartCnt} BatchFlag={BatchFlag} Reboot=0 ExitCode={exit_code}<
   DerivedExitCode={DerivedEC}>
   RunTime={TimeUsed} TimeLimit={TimeLimit} TimeMin={MinTime?N/A}
   SubmitTime={SubmitTime} EligibleTime={EligibleTime?Unknown}
   AccrueTime={AccrueTime?Unknown}
   StartTime={StartTime?Unknown} EndTime={EndTime?Unknown} Deadline={Deadline}[
   PreemptEligibleTime={PreemptEligibleTime} PreemptTime={PreemptTime?None}]
   SuspendTime={SuspendTime} SecsPreSuspend={SecsPreSuspend} LastSchedEval={LastSchedEval} Scheduler=Main
   Partition={Partition} AllocNode:Sid={AllocNodes}:{AllocSID}
   ReqNodeList={ReqNodes?(null)} ExcNodeList={ExcNodes?(null)}
   NodeList={NodeList}[ SchedNodeList={SchedNodes}][
   BatchHost={BatchHost}]
   NumNodes={NodeRange} NumCPUs={NumCPUs} NumTasks={NumTasks} CPUs/Task={cpus-per-task} ReqB:S:C:T=0:0:{Cores}:{Threads}
   ReqTRES={tres-req}
   AllocTRES={AllocTRES}
   Socks/Node={Sockets} NtasksPerN:B:S:C={NTPerNode}:0:{NTPerSocket?*}:{NTPerCore?*} CoreSpec=*<
   JOB_GRES={JobGres}{Shares}>
   MinCPUsNode={MinCpus} [MinMemoryNode={MinMemoryNode}][MinMemoryCPU={MinMemoryCPU}][MinMemoryTRES={MinMemoryTRES}] MinTmpDiskNode={MinTmpDisk}
   Features={Feature} DelayBoot=00:00:00[
   Prefer={Prefer}][
   Reservation={Reservation}]
   OverSubscribe={OverSubscribe} Contiguous={Contiguous} Licenses={Licenses} Network={Network}
   Command={Command}
   WorkDir={WorkDir}[
   AdminComment={admin_comment} ][
   SystemComment={system_comment} ][
   Comment={Comment} ][
   Extra={Extra} ][
   StdErr={ErrorFile}
   StdIn={StdIn}
   StdOut={StdOut}][
   Switches={ReqSwitch}@{Wait4Switch}][
   {Flags}][
   CpusPerTres={cpus-per-tres}][
   MemPerTres={mem-per-tres}][
   TresPerJob={tres-per-job}][
   TresPerNode={tres-per-node}][
   TresPerSocket={tres-per-socket}][
   TresPerTask={tres-per-task}][
   MailUser={MailUser} MailType={MailType}][
   NtasksPerTRES:{ntasks-per-gpu}]
   ";

pub fn kind<'a>() -> Kind<'a, JobRow<'a>> {
    let tables = const {
        &[identity(), progress(), files(), request_fields::fields(), json_fields::fields(), unused()]
    };
    Kind { noun: "job", tables, style: Style::Queue, record: RECORD, spaced: true, json: &json::JOBS }
}

#[rustfmt::skip]
const fn identity<'a>() -> &'a [JobField<'a>] {
    const { &[
        JobField::new("JobArrayID", "JOBID", "id, with array tasks", |r| r.id()).letter('i').sorted_by(|r| r.id_rank()),
        JobField::new("JobID", "JOBID", "id of the record itself", |r| r.job.id.into()).letter('A'),
        JobField::new("ArrayJobID", "ARRAY_JOB_ID", "id that sbatch printed", |r| r.job.family().into()).letter('F'),
        JobField::extra("ArrayID", "id of its array", |r| r.job.array.as_ref().map(|part| part.array).into()),
        JobField::new("ArrayTaskID", "ARRAY_TASK_ID", "array index, or those that wait", task_ids).letter('K').or("N/A"),
        JobField::extra("ArrayTasks", "array indices that wait", |r| r.task_list().into()),
        JobField::extra("ArrayTaskThrottle", "most tasks that may run at once", |r| r.throttle().into()),
        JobField::new("Name", "NAME", "name", |r| (&r.job.spec.name).into()).letter('j'),
        JobField::new("UserName", "USER", "owner", |r| (&r.job.owner.user).into()).letter('u'),
        JobField::new("UserID", "UID", "owner's uid", |r| r.job.owner.uid.into()).letter('U'),
        JobField::new("GroupName", "GROUP", "group", |r| (&r.job.owner.group).into()).letter('g'),
        JobField::new("GroupID", "GROUP", "gid", |r| r.job.owner.gid.0.into()).letter('G'),
        JobField::new("Partition", "PARTITION", "where it runs or may run", |r| r.partition_list()).letter('P'),
        JobField::new("Cluster", "CLUSTER", "cluster", |r| (&r.view().config.cluster_name).into()),
        JobField::new("Account", "ACCOUNT", "account", |r| (&r.job.spec.labels.account).into()).letter('a'),
        JobField::new("QOS", "QOS", "quality of service", |r| (&r.job.spec.labels.qos).into()).letter('q'),
        JobField::new("WCKey", "WCKEY", "wckey", |r| (&r.job.spec.labels.wckey).into()).letter('w'),
        JobField::new("Comment", "COMMENT", "owner's comment", |r| (&r.job.spec.labels.comment).into()).letter('k'),
        JobField::new("admin_comment", "ADMIN_COMMENT", "admin's comment", |r| (&r.job.spec.labels.admin_comment).into()),
        JobField::extra("Extra", "--extra", |r| (&r.job.spec.labels.extra).into()),
        JobField::new("Network", "NETWORK", "--network", |r| (&r.job.spec.labels.network).into()),
        JobField::new("Reservation", "RESERVATION", "reservation", |r| r.job.reservation().into()).letter('v'),
        JobField::new("PreemptTime", "PREEMPT_TIME", "when it was preempted", |r| r.job.run.as_ref().and_then(|run| run.preemption.as_ref()).map(|it| Value::Time(it.at)).into()).or("N/A"),
        JobField::extra("PreemptEligibleTime", "from when it can be preempted", |r| r.view().snapshot.pecking.exposed_from(r.job).map(Value::Time).into()),
        JobField::new("AllocNodes", "ALLOC_NODES", "host that submitted it", |r| (&r.job.spec.origin.host).into()),
        JobField::new("AllocSID", "ALLOC_SID", "session that submitted it", |r| r.job.spec.origin.session.into()),
        JobField::new("BatchFlag", "BATCH_FLAG", "1 if it has a script", |r| (r.job.spec.kind == JobKind::Batch).into()),
        JobField::new("Requeue", "REQUEUE", "1 if it may run again", may_requeue),
        JobField::extra("MailUser", "whom it tells", mail_user),
        JobField::extra("MailType", "what it tells of", mail_types),
    ] }
}

#[rustfmt::skip]
const fn progress<'a>() -> &'a [JobField<'a>] {
    const { &[
        JobField::new("State", "STATE", "state", |r| r.job.state().name().into()).letter('T'),
        JobField::new("StateCompact", "ST", "state, in short", |r| r.job.state().code().into()).letter('t'),
        JobField::new("Reason", "REASON", "why it waits, or how it ended", |r| Value::Text(r.view().reason(r.job))).letter('r'),
        JobField::extra("ReasonWord", "reason, with no blanks", |r| r.view().reason(r.job).replace(' ', "_").into()),
        JobField::new("ReasonList", "NODELIST(REASON)", "nodes, or else the reason", |r| r.reason_or_nodes()).letter('R'),
        JobField::extra("Held", "1 if it is held", |r| r.job.hold.is_some().into()),
        JobField::new("system_comment", "SYSTEM_COMMENT", "cause of its failure or hold", |r| r.note().into()),
        JobField::new("NodeList", "NODELIST", "nodes that it has", |r| r.node_list()).letter('N').sorted_by(first_node),
        JobField::new("SchedNodes", "SCHEDNODES", "nodes that it should get", |r| r.view().expected_nodes(r.job)).letter('Y'),
        JobField::new("BatchHost", "EXEC_HOST", "node that runs its script", |r| r.batch_host().into()).letter('B').or("n/a"),
        JobField::new("Dependency", "DEPENDENCY", "what it still waits for", |r| r.dependency().into()).letter('E'),
        JobField::new("Priority", "PRIORITY", "priority, from 0 to 1", priority_share).letter('p').sorted_by(priority),
        JobField::new("AssocID", "ASSOC_ID", "its association's number", |r| r.view().snapshot.association(r.job).unwrap_or(0).into()),
        JobField::new("PriorityLong", "PRIORITY", "priority", priority).letter('Q'),
        JobField::new("Nice", "NICE", "how far its priority was lowered", |r| r.job.spec.nice.into()).letter('y'),
        JobField::new("SubmitTime", "SUBMIT_TIME", "when it was submitted", |r| r.job.submitted.into()).letter('V'),
        JobField::new("EligibleTime", "ELIGIBLE_TIME", "when it was free to start", eligible).or("N/A"),
        JobField::new("AccrueTime", "ACCRUE_TIME", "when it began to queue", eligible).or("N/A"),
        JobField::new("LastSchedEval", "LAST_SCHED_EVAL", "when it was last planned", last_planned),
        JobField::new("StartTime", "START_TIME", "start, real or expected", |r| r.start().into()).letter('S').or("N/A"),
        JobField::new("EndTime", "END_TIME", "end, real or expected", end).letter('e').or("N/A").sorted_by(end_rank),
        JobField::new("Deadline", "DEADLINE", "latest end", |r| r.job.spec.deadline.into()).or("N/A"),
        JobField::new("PendingTime", "PENDING_TIME", "seconds that it has waited", waited),
        JobField::new("TimeUsed", "TIME", "how long it has run", |r| r.elapsed().into()).letter('M'),
        JobField::new("TimeLimit", "TIME_LIMIT", "time limit", |r| r.time_limit().into()).letter('l'),
        JobField::new("TimeLeft", "TIME_LEFT", "what is left of its limit", |r| r.time_left()).letter('L'),
        JobField::new("MinTime", "TIME_MIN", "shortest limit that will do", |r| r.job.spec.time_min.into()).or("0:00"),
        JobField::extra("SuspendTime", "when it was suspended", |r| suspended(r).into()).or("None"),
        JobField::extra("SecsPreSuspend", "seconds run before that", |r| suspended(r).map_or(0, |_| r.elapsed().0).into()),
        JobField::new("RestartCnt", "RESTART_COUNT", "times that it was requeued", |r| r.job.restarts.into()),
        JobField::new("exit_code", "EXIT_CODE", "exit code and signal", |r| exit(r).into()),
        JobField::new("DerivedEC", "DERIVED_EC", "worst exit of its steps", derived_exit),
    ] }
}

#[rustfmt::skip]
const fn files<'a>() -> &'a [JobField<'a>] {
    const { &[
        JobField::new("Command", "COMMAND", "script or command", command).letter('o'),
        JobField::new("WorkDir", "WORK_DIR", "working folder", |r| (&r.job.spec.origin.work_dir).into()).letter('Z'),
        JobField::new("StdIn", "STDIN", "input file", |r| r.stream(r.job.spec.streams.input.clone().or(Some("/dev/null".into())))),
        JobField::new("StdOut", "STDOUT", "output file", |r| r.stream(Some(batch_output(r.job)))),
        JobField::new("StdErr", "STDERR", "error file, if it has its own", |r| r.stream(r.job.spec.streams.error.clone())),
        JobField::extra("ErrorFile", "where its errors go", |r| r.stream(r.job.spec.streams.error.clone().or(Some(batch_output(r.job))))),
    ] }
}

const fn unused<'a>() -> &'a [JobField<'a>] {
    const {
        &[
            JobField::unused("BoardsPerNode", "BOARDS_PER_NODE", "0"),
            JobField::unused("BurstBuffer", "BURST_BUFFER", "(null)"),
            JobField::unused("BurstBufferState", "BURST_BUFFER_STATE", "(null)"),
            JobField::unused("ClusterFeature", "CLUSTER_FEATURES", "(null)"),
            JobField::unused("Container", "CONTAINER", "(null)"),
            JobField::unused("ContainerID", "CONTAINERID", "(null)"),
            JobField::unused("CoreSpec", "CORE_SPEC", "N/A").letter('X'),
            JobField::unused("DelayBoot", "DELAY_BOOT", "0:00"),
            JobField::unused("HetJobID", "HET_JOB_ID", "N/A"),
            JobField::unused("HetJobIDSet", "HET_JOB_ID_SET", "N/A"),
            JobField::unused("HetJobOffset", "HET_JOB_OFFSET", "N/A"),
            JobField::unused("MCSLabel", "MCSLABEL", "(null)"),
            JobField::unused("NTPerBoard", "NTASKS_PER_BOARD", "0"),
            JobField::unused("Origin", "ORIGIN", "NA"),
            JobField::unused("OriginRaw", "ORIGIN_RAW", "NA"),
            JobField::unused("Profile", "PROFILE", "NotSet"),
            JobField::unused("Reboot", "REBOOT", "0"),
            JobField::unused("ResizeTime", "RESIZE_TIME", "N/A"),
            JobField::unused("SiblingsActive", "ACTIVE_SIBLINGS", "NA"),
            JobField::unused("SiblingsActiveRaw", "ACTIVE_SIBLINGS_RAW", "NA"),
            JobField::unused("SiblingsViable", "VIABLE_SIBLINGS", "NA"),
            JobField::unused("SiblingsViableRaw", "VIALBLE_SIBLINGS_RAW", "NA"),
            JobField::unused("SPerBoard", "SOCKETS_PER_BOARD", "0"),
            JobField::unused("tres-bind", "TRES_BIND", "N/A"),
            JobField::unused("tres-freq", "TRES_FREQ", "N/A"),
        ]
    }
}

fn task_ids<'r>(row: &'r JobRow) -> Value<'r> {
    row.task().map_or_else(|| row.task_list().into(), Value::from)
}

fn may_requeue<'r>(row: &'r JobRow) -> Value<'r> {
    row.job.spec.requeue.unwrap_or(row.view().config.job_requeue).into()
}

fn mail_user<'r>(row: &'r JobRow) -> Value<'r> {
    row.job.spec.labels.mail_user.as_ref().unwrap_or(&row.job.owner.user).into()
}

fn mail_types<'r>(row: &'r JobRow) -> Value<'r> {
    let mut kinds = row.job.spec.labels.mail_types.clone();
    kinds.sort_by_key(|&kind| kind != MailType::ArrayTasks);
    Value::list(kinds.iter().map(|kind| match kind {
        MailType::InvalidDependency => "INVALID_DEPEND",
        MailType::Begin => "BEGIN",
        MailType::End => "END",
        MailType::Fail => "FAIL",
        MailType::Requeue => "REQUEUE",
        MailType::StageOut => "STAGE_OUT",
        MailType::TimeLimit => "TIME_LIMIT",
        MailType::TimeLimit90 => "TIME_LIMIT_90",
        MailType::TimeLimit80 => "TIME_LIMIT_80",
        MailType::TimeLimit50 => "TIME_LIMIT_50",
        MailType::ArrayTasks => "ARRAY_TASKS",
    }))
}

fn first_node<'r>(row: &'r JobRow) -> Value<'r> {
    row.batch_host().and_then(|name| row.view().config.node_index(name)).into()
}

fn priority<'r>(row: &'r JobRow) -> Value<'r> {
    row.view().snapshot.priority(row.job).into()
}

fn priority_share<'r>(row: &'r JobRow) -> Value<'r> {
    format!("{:.14}", f64::from(row.view().snapshot.priority(row.job)) / f64::from(u32::MAX)).into()
}

fn eligible<'r>(row: &'r JobRow) -> Value<'r> {
    row.job.eligible.or(row.begin()).into()
}

/// The plan is kept current, so a job that waits was last weighed just now.
fn last_planned<'r>(row: &'r JobRow) -> Value<'r> {
    let unplanned = if row.job.eligible.is_some() { row.view().now } else { row.job.submitted };
    row.job.run.as_ref().map_or(unplanned, |run| run.started).into()
}

fn end<'r>(row: &'r JobRow) -> Value<'r> {
    row.end().into()
}

fn end_rank<'r>(row: &'r JobRow) -> Value<'r> {
    row.end().unwrap_or(if row.job.is_pending() { Time(0) } else { Time(i64::MAX) }).into()
}

fn waited<'r>(row: &'r JobRow) -> Value<'r> {
    let until = if row.job.is_pending() { None } else { row.start() };
    until.unwrap_or(row.view().now).since(row.job.submitted).0.into()
}

fn suspended(row: &JobRow) -> Option<Time> {
    row.job.run.as_ref()?.suspended_since
}

fn exit(row: &JobRow) -> Exit {
    row.job.end.as_ref().map(|end| end.exit).unwrap_or_default()
}

fn derived_exit<'r>(row: &'r JobRow) -> Value<'r> {
    row.job.run.as_ref().map(|run| run.derived_exit).unwrap_or_default().into()
}

fn command<'r>(row: &'r JobRow) -> Value<'r> {
    row.job.spec.origin.command.first().filter(|command| !command.is_empty()).into()
}
