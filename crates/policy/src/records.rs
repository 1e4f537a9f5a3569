//! What a script may read of the cluster: its jobs and partitions.

use std::sync::Arc;

use mlua::{Lua, Table, Value};
use muster_config::{OverSubscribe, PartitionConfig};
use muster_control::Snapshot;
use muster_model::{Identity, Job, JobState, Memory, Text, hostlist};
use muster_wire::request::Selection;

use crate::api::{INFINITE, NICE_OFFSET, minutes};
use crate::description::{Draft, describe};

/// Slurm's numbers are the positions.
const STATES: [JobState; 12] = {
    use JobState::*;
    [
        Pending,
        Running,
        Suspended,
        Completed,
        Cancelled,
        Failed,
        Timeout,
        NodeFail,
        Preempted,
        BootFail,
        Deadline,
        OutOfMemory,
    ]
};

/// One record of each job or array that a change could reach, if the caller may change it at all.
pub fn selected<'a>(snapshot: &'a Snapshot, selection: &Selection, caller: &Identity) -> Vec<&'a Job> {
    let rights = snapshot.rights(caller);
    let is_named = |job: &&Job| selection.names.is_empty() || selection.names.contains(&job.spec.name);
    let mut jobs: Vec<&Job> = match &selection.jobs[..] {
        [] => snapshot.jobs().filter(is_named).collect(),
        names => names.iter().flat_map(|name| snapshot.resolve(name)).collect(),
    };
    let coordinates =
        |job: &Job| job.spec.labels.account.as_ref().is_some_and(|account| rights.coordinates(account));
    jobs.retain(|job| {
        !job.is_finished() && (job.owner.uid == caller.uid || rights.is_operator() || coordinates(job))
    });
    jobs.sort_by_key(|job| job.family());
    jobs.dedup_by_key(|job| job.family());
    jobs
}

/// `job_rec`.
pub fn job(lua: &Lua, snapshot: &Snapshot, job: &Job) -> mlua::Result<Table> {
    let draft = Draft { spec: (*job.spec).clone(), hold: None, script: None, inheritance: None };
    let (table, run) = (describe(lua, &draft)?, job.run.as_deref());
    let state =
        if job.active_run().is_some_and(|run| run.configuring) { JobState::Running } else { job.state() };
    let state = job.end.as_ref().map_or(state, |end| end.outcome.state());
    let numbers: [(&str, i64); 11] = [
        ("job_id", job.id.0.into()),
        ("array_job_id", job.array.as_ref().map_or(0, |part| part.array.0.into())),
        ("user_id", job.owner.uid.0.into()),
        ("group_id", job.owner.gid.0.into()),
        ("job_state", STATES.iter().position(|&known| known == state).unwrap_or(0) as i64),
        ("submit_time", job.submitted.0),
        ("start_time", run.map_or(0, |run| run.started.0)),
        (
            "end_time",
            job.end.as_ref().map(|end| end.at).or(run.and_then(|run| run.end_by())).map_or(0, |time| time.0),
        ),
        ("total_cpus", run.map_or(0, |run| run.allocation.cpus().into())),
        ("priority", snapshot.priority(job).into()),
        ("nice", NICE_OFFSET + i64::from(job.spec.nice)),
    ];
    numbers.into_iter().try_for_each(|(name, number)| table.set(name, number))?;
    table.set("user_name", &*job.owner.user)?;
    table.set("array_task_id", job.array_task())?;
    if let Some(run) = run {
        table.set("partition", &*run.partition)?;
        table.set("time_limit", minutes(Some(run.time_limit)))?;
        table.set("nodes", hostlist::compress(run.allocation.node_names()))?;
    }
    Ok(table)
}

/// `slurm.jobs`. A job's fields are filled in when the first is read, so that a deep queue costs little.
pub fn jobs(lua: &Lua, snapshot: &Arc<Snapshot>) -> mlua::Result<Table> {
    // A script that keeps a record must not keep the whole queue alive with it.
    let source = Arc::downgrade(snapshot);
    let read = lua.create_function(move |lua, (record, name): (Table, Value)| {
        let Some(snapshot) = source.upgrade() else { return Ok(Value::Nil) };
        let Some(found) = snapshot.job(muster_model::JobId(record.raw_get("job_id")?)) else {
            return Ok(Value::Nil);
        };
        job(lua, &snapshot, found)?.raw_get(name)
    })?;
    let (all, lazy) = (lua.create_table()?, lua.create_table_from([("__index", read)])?);
    for job in snapshot.jobs() {
        let state = STATES.iter().position(|&known| known == job.state());
        let record = lua.create_table_from([("job_id", job.id.0), ("user_id", job.owner.uid.0)])?;
        record.set("job_state", state)?;
        record.set_metatable(Some(lazy.clone()))?;
        all.set(job.id.to_string(), record)?;
    }
    Ok(all)
}

/// `part_list`: those that the caller may use.
pub fn partitions(lua: &Lua, snapshot: &Snapshot, caller: &Identity) -> mlua::Result<Table> {
    let all = lua.create_table()?;
    let is_operator = snapshot.rights(caller).is_operator();
    let may_use =
        |it: &&PartitionConfig| is_operator || !it.root_only && snapshot.is_in_allowed_groups(caller, it);
    for found in snapshot.config.partitions.iter().filter(may_use) {
        all.set(&*found.name, partition(lua, snapshot, found)?)?;
    }
    Ok(all)
}

fn partition(lua: &Lua, snapshot: &Snapshot, partition: &PartitionConfig) -> mlua::Result<Table> {
    let most = |count: Option<u32>| count.map_or(INFINITE, i64::from);
    let cpus = partition.nodes.iter().map(|&node| i64::from(snapshot.config.nodes[node].hardware.cpus));
    let table = lua.create_table_from([
        ("default_time", minutes(partition.default_time)),
        ("max_time", minutes(Some(partition.max_time))),
        ("flag_default", partition.default.into()),
        ("min_nodes", partition.min_nodes.into()),
        ("min_nodes_orig", partition.min_nodes.into()),
        ("max_nodes", most(partition.max_nodes)),
        ("max_nodes_orig", most(partition.max_nodes)),
        ("max_cpus_per_node", most(partition.max_cpus_per_node)),
        ("max_cpus_per_socket", most(partition.max_cpus_per_socket)),
        ("max_share", i64::from(partition.oversubscribe != OverSubscribe::Exclusive)),
        ("priority_tier", partition.priority_tier.into()),
        ("priority_job_factor", partition.priority_job_factor.into()),
        ("state_up", i64::from(partition.state.takes_jobs()) + 2 * i64::from(partition.state.starts_jobs())),
        ("total_nodes", partition.nodes.len() as i64),
        ("total_cpus", cpus.sum()),
    ])?;
    table.set("name", &*partition.name)?;
    table.set(
        "nodes",
        hostlist::compress(partition.nodes.iter().map(|&node| &*snapshot.config.nodes[node].name)),
    )?;
    table.set("qos", partition.qos.as_deref())?;
    let lists: [(&str, Option<&[Text]>); 5] = [
        ("allow_accounts", partition.allow_accounts.as_deref()),
        ("allow_groups", partition.allow_groups.as_deref()),
        ("allow_qos", partition.allow_qos.as_deref()),
        ("deny_accounts", Some(&partition.deny_accounts)),
        ("deny_qos", Some(&partition.deny_qos)),
    ];
    for (name, list) in lists {
        table.set(name, list.filter(|list| !list.is_empty()).map(|list| list.join(",")))?;
    }
    for (prefix, memory) in [("def", partition.default_memory), ("max", partition.max_memory)] {
        match memory {
            Some(Memory::PerCpu(size)) => table.set(format!("{prefix}_mem_per_cpu"), size.0)?,
            Some(Memory::PerNode(size)) => table.set(format!("{prefix}_mem_per_node"), size.0)?,
            _ => table.set(format!("{prefix}_mem_per_node"), 0)?,
        }
    }
    Ok(table)
}
