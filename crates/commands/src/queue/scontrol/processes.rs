//! What runs on this host: `scontrol listjobs`, `liststeps`, `listpids` and `pidinfo`.

use std::collections::BTreeSet;

use muster_model::{JobRef, Text};
use muster_wire::client;
use muster_wire::query::{Cell, FieldName, Form, JobFilter, Query, Table};
use muster_wire::request::{Reply, Request, Selection};

use super::{Session, at_most, daemons, jobs, too_few};
use crate::cli::{self, Error, Result, when};
use crate::queue::clock::Clock;
use crate::queue::{ask, this_host};

struct Process {
    pid: i32,
    step: JobRef,
    /// Its local and global rank, if it is a task and not a task's child.
    ranks: Option<[String; 2]>,
}

pub fn list_jobs(session: &mut Session, words: &[&str]) -> Result {
    at_most(1, "listjobs", words)?;
    let nodes = nodes(session, words.first())?;
    let jobs: BTreeSet<_> = steps(session, &nodes, Vec::new())?.into_iter().map(|step| step.id).collect();
    print("JOBID", jobs.into_iter().map(|id| format!("{:<8}", id.0)))
}

pub fn list_steps(session: &mut Session, words: &[&str]) -> Result {
    at_most(1, "liststeps", words)?;
    let nodes = nodes(session, words.first())?;
    print("JOBID    STEPID  ", steps(session, &nodes, Vec::new())?.iter().map(job_and_step))
}

pub fn list_pids(session: &mut Session, words: &[&str]) -> Result {
    at_most(2, "listpids", words)?;
    let jobs = words.first().filter(|&&job| job != "*").map(|job| jobs::named_jobs(job)).transpose()?;
    let found = processes(session, words.get(1), jobs.unwrap_or_default())?;
    let line = |Process { pid, step, ranks }: Process| {
        let [local, global] = ranks.unwrap_or_else(|| ["-", "-"].map(String::from));
        format!("{pid:<8} {} {local:7} {global:8} ", job_and_step(&step))
    };
    print("PID      JOBID    STEPID   LOCALID GLOBALID", found.into_iter().map(line))
}

pub fn pid_info(session: &mut Session, words: &[&str]) -> Result {
    at_most(1, "pidinfo", words)?;
    let wanted = words.first().ok_or_else(|| too_few("pidinfo"))?;
    let found = processes(session, None, Vec::new())?.into_iter().find(|it| wanted.parse() == Ok(it.pid));
    let job = found
        .ok_or_else(|| Error::new(format!("Failed to locate job for requested pid {wanted}")).bare())?
        .step
        .id;
    let Reply::Granted(grant) = session.client.call(Request::Allocation(job.into()))? else {
        return Err(client::Error::Unexpected.into());
    };
    let Some(end) = grant.job.run.and_then(|run| run.end_by()) else {
        return cli::print(format!("Slurm job id {job} has no time limit\n"));
    };
    let left = end.since(when::now()).0;
    cli::print(format!(
        "Slurm job id {job} ends at {}\nslurm_get_rem_time is {left}\n",
        Clock::new().long(end)
    ))
}

fn print(head: &str, lines: impl Iterator<Item = String>) -> Result {
    match lines.map(|line| line + "\n").collect::<String>() {
        lines if lines.is_empty() => Err(Error::new("No job steps exist on this node.").bare()),
        lines => cli::print(format!("{head}\n{lines}")),
    }
}

fn job_and_step(step: &JobRef) -> String {
    format!("{:<8} {:8}", step.id.0, step.step.map(|step| step.to_string()).unwrap_or_default())
}

/// The one that is named, or else those of this host.
fn nodes(session: &mut Session, named: Option<&&str>) -> Result<Vec<String>> {
    let own = named.map(|&name| name.into()).or_else(|| std::env::var("SLURMD_NODENAME").ok());
    match own {
        Some(node) => Ok(vec![node]),
        None => match daemons::nodes_of(session, &[&this_host()?, "localhost"])? {
            nodes if nodes.is_empty() => Err(Error::new("This host is no node of the cluster")),
            nodes => Ok(nodes),
        },
    }
}

/// Each is named by the id of its job's own record.
fn steps(session: &mut Session, nodes: &[String], jobs: Vec<JobRef>) -> Result<Vec<JobRef>> {
    let selection = Selection { jobs, nodes: Some(nodes.join(",").into()), ..Selection::default() };
    let columns = ["JobID", "StepID", "Nodes"].map(|name| FieldName::Word(name.into())).into();
    let filter = JobFilter { selection, all: true, ..JobFilter::default() };
    let answer =
        ask(&mut session.client, Query::Steps(filter, Form::Table(Table { columns, ..Table::default() })))?;
    let cells: Vec<&str> = answer.cells.iter().filter_map(Cell::plain).collect();
    let is_here = |list| {
        let names: Vec<Text> = muster_model::hostlist::expand(list).unwrap_or_default();
        names.iter().any(|name| nodes.iter().any(|node| **node == **name))
    };
    let rows = cells.as_chunks::<3>().0.iter().skip(1).filter(|[.., list]| is_here(list));
    rows.map(|[job, step, _]| Ok(JobRef { step: step.parse::<JobRef>()?.step, ..job.parse()? })).collect()
}

/// Of the jobs that the caller may look into.
fn processes(session: &mut Session, node: Option<&&str>, jobs: Vec<JobRef>) -> Result<Vec<Process>> {
    let (nodes, mut found) = (nodes(session, node)?, Vec::new());
    for step in steps(session, &nodes, jobs)? {
        let readings = crate::srun::readings(&mut session.client, &step).unwrap_or_default();
        for pids in
            readings.iter().filter(|it| nodes.iter().any(|node| **node == *it.node)).map(|it| &it.pids)
        {
            found.extend(pids.iter().map(|&pid| Process {
                pid,
                step: step.clone(),
                ranks: ranks(pid, pids),
            }));
        }
    }
    found.sort_by_key(|process| (process.step.id, process.step.step, process.pid));
    Ok(found)
}

fn ranks(pid: i32, family: &[i32]) -> Option<[String; 2]> {
    let value = |file: &str, separator: char, key: &str| {
        let text = String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned();
        text.split(separator).find_map(|entry| entry.strip_prefix(key)?.trim().parse::<i32>().ok())
    };
    value("status", '\n', "PPid:").filter(|parent| !family.contains(parent))?;
    Some(
        [value("environ", '\0', "SLURM_LOCALID=")?, value("environ", '\0', "SLURM_PROCID=")?]
            .map(|it| it.to_string()),
    )
}
