//! The fields of a job that only Slurm's JSON has, in its words.

use std::fmt::Write;

use muster_config::{NodeConfig, SelectUnit};
use muster_model::{GresBinding, JobState, MailType, NodeShare, Sharing, hostlist};

use super::JobRow;
use super::fields::JobField;
use crate::value::Value;

#[rustfmt::skip]
pub const fn fields<'a>() -> &'a [JobField<'a>] {
    const { &[
        JobField::extra("StateWords", "base state and flag, as in JSON", state_words),
        JobField::extra("FlagWords", "further options, as in JSON", flag_words),
        JobField::extra("MailWords", "what it tells of, as in JSON", mail_words),
        JobField::extra("SharingWord", "whom it asked to share with, as in JSON", sharing_word),
        JobField::extra("NodeLimit", "most nodes, while it waits", |r| r.most_nodes().into()),
        JobField::extra("MinMinutes", "shortest limit that will do, in minutes", |r| r.job.spec.time_min.map(|it| it.0 / 60).into()),
        JobField::extra("JobResources", "the cores and memory that it has, as JSON", |r| resources(r).into()),
    ] }
}

fn state_words<'r>(row: &'r JobRow) -> Value<'r> {
    match (row.job.state(), &row.job.end) {
        (JobState::Completing, Some(end)) if end.requeue => "PENDING,COMPLETING".into(),
        (JobState::Completing, Some(end)) => format!("{},COMPLETING", end.outcome.state().name()).into(),
        (JobState::Configuring, _) => "RUNNING,CONFIGURING".into(),
        (state, _) => state.name().into(),
    }
}

fn flag_words<'r>(row: &'r JobRow) -> Value<'r> {
    let (asked, kills) = (row.asked(), row.job.spec.kill_on_invalid_dependency);
    let flags = [
        (kills == Some(true), "KILL_INVALID_DEPENDENCY"),
        (kills == Some(false), "NO_KILL_INVALID_DEPENDENCY"),
        (asked.gres_binding == Some(GresBinding::Enforce), "GRES_BINDING_ENFORCED"),
        (asked.spread, "SPREAD_JOB"),
        (asked.use_min_nodes, "PREFER_MINIMUM_NODE_COUNT"),
        (asked.tasks.is_some(), "EXACT_TASK_COUNT_REQUESTED"),
        (asked.cpus_per_task.is_some(), "EXACT_CPU_COUNT_REQUESTED"),
        (asked.gres_binding == Some(GresBinding::Disable), "GRES_BINDING_DISABLED"),
        (row.job.active_run().is_some(), "JOB_WAS_RUNNING"),
        (asked.memory.is_some(), "EXACT_MEMORY_REQUESTED"),
        (!row.job.unmet.is_empty(), "DEPENDENT"),
    ];
    Value::list(flags.into_iter().filter_map(|(set, flag)| set.then_some(flag)))
}

fn mail_words<'r>(row: &'r JobRow) -> Value<'r> {
    let words = [
        (MailType::Begin, "BEGIN"),
        (MailType::End, "END"),
        (MailType::Fail, "FAIL"),
        (MailType::Requeue, "REQUEUE"),
        (MailType::TimeLimit, "TIME=100%"),
        (MailType::TimeLimit90, "TIME=90%"),
        (MailType::TimeLimit80, "TIME=80%"),
        (MailType::TimeLimit50, "TIME=50%"),
        (MailType::StageOut, "STAGE_OUT"),
        (MailType::ArrayTasks, "ARRAY_TASKS"),
        (MailType::InvalidDependency, "INVALID_DEPENDENCY"),
    ];
    let wanted = &row.job.spec.labels.mail_types;
    Value::list(words.into_iter().filter(|(kind, _)| wanted.contains(kind)).map(|(_, word)| word))
}

fn sharing_word<'r>(row: &'r JobRow) -> Value<'r> {
    match row.asked().sharing {
        Sharing::Unstated => Value::Missing,
        Sharing::Oversubscribe => "oversubscribe".into(),
        Sharing::SameUser => "user".into(),
        Sharing::Exclusive => "none".into(),
    }
}

/// Open MPI's launcher reads this. Names of nodes need no escapes.
fn resources(row: &JobRow) -> Option<String> {
    let (allocation, config) = (row.allocation()?, row.view().config);
    let unit = match config.select.unit {
        SelectUnit::Linear => "LINEAR",
        SelectUnit::Cpu => "CPU",
        SelectUnit::Core => "CORE",
        SelectUnit::Socket => "SOCKET",
    };
    let each = allocation.nodes.iter().enumerate();
    let nodes: Vec<_> = each.map(|(index, share)| node(index, share, config.node(&share.node))).collect();
    let (count, list) = (nodes.len(), hostlist::compress(allocation.node_names()));
    let (whole, cpus) = (allocation.sharing == Sharing::Exclusive, row.sizes().cpus);
    let threads = row.asked().threads_per_core;
    Some(format!(
        r#"{{"select_type":["{unit}"],"nodes":{{"count":{count},"select_type":["ONE_ROW"],"list":"{list}","whole":{whole},"allocation":[{}]}},"cpus":{cpus},"threads_per_core":{{"set":{},"infinite":false,"number":{}}}}}"#,
        nodes.join(","),
        threads.is_some(),
        threads.unwrap_or(0)
    ))
}

fn node(index: usize, share: &NodeShare, configured: Option<&NodeConfig>) -> String {
    let (name, cpus, memory) = (&share.node, share.cpus.len(), share.memory.0);
    let mut text = format!(
        r#"{{"index":{index},"name":"{name}","cpus":{{"count":{cpus},"used":0}},"memory":{{"used":0,"allocated":{memory}}},"sockets":["#
    );
    let comma = |position| if position > 0 { "," } else { "" };
    if let Some(has) = configured.map(|node| &node.hardware) {
        let cpus_per_core = (has.cpus / (has.sockets * has.cores_per_socket).max(1)).max(1);
        let cores: muster_model::IdSet = share.cpus.iter().map(|cpu| cpu / cpus_per_core).collect();
        for socket in 0..has.sockets {
            let _ = write!(text, r#"{}{{"index":{socket},"cores":["#, comma(socket));
            for core in 0..has.cores_per_socket {
                let un = if cores.contains(socket * has.cores_per_socket + core) { "" } else { "UN" };
                let _ = write!(text, r#"{}{{"index":{core},"status":["{un}ALLOCATED"]}}"#, comma(core));
            }
            text += "]}";
        }
    }
    text + "]}"
}
