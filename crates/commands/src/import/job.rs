//! Makes the record of a job from its line of `sacct`.

use muster_model::history::{Entry, Imported, LONGEST_IMPORTED};
use muster_model::{
    Allocation, ArrayPart, Bytes, End, Gid, Identity, Job, JobId, JobKind, JobRef, JobSpec, JobState, Labels,
    Memory, MiB, NodeRange, NodeShare, Origin, Outcome, ParseError, RequestId, Resources, Run, Seconds,
    Streams, Text, Time, TimeLimit, Tres, TresCounts, Uid, hostlist,
};
use nix::unistd::User;

use super::cells::{self, number};
use super::rows::Row;
use crate::cli::values;

type Result<T> = std::result::Result<T, ParseError>;

/// The fields that nothing in the record stands for, each with the value that is not worth keeping.
const VERBATIM: [(&str, &str); 11] = [
    ("Priority", "0"),
    ("Reason", "None"),
    ("Flags", ""),
    ("Reservation", ""),
    ("ReservationId", ""),
    ("QOSREQ", ""),
    ("WCKeyID", "0"),
    ("Container", ""),
    ("McsLabel", ""),
    ("ConsumedEnergy", "0"),
    ("ConsumedEnergyRaw", "0"),
];
const MOST_CPUS_PER_NODE: u64 = 65_535;

pub fn entry(row: &Row, id: JobId) -> Result<Entry> {
    let time = |head| Ok::<_, ParseError>(row.read(head, cells::time)?.flatten());
    let submitted = time("submit")?.ok_or_else(|| ParseError::new("submit is missing"))?;
    let end = end(row, time("end")?)?;
    let requested = row.read("reqtres", cells::tres)?.unwrap_or_default();
    let allocated = row.read("alloctres", cells::tres)?.unwrap_or_default();
    let spec = spec(row, &requested)?;
    let run = run(row, time("start")?.map(|start| start.min(end.at)), &spec, &allocated)?;
    if run.as_ref().is_some_and(|run| end.at.since(run.started) > LONGEST_IMPORTED) {
        return Err(ParseError::new("it is said to have run for over five years"));
    }
    let job = Job {
        array: array(row)?,
        eligible: time("eligible")?.or(run.as_ref().map(|run| run.started)),
        // Slurm tells the attempts of a job apart by their times of submission, and so does this.
        attempt: submitted.0 as u32,
        restarts: row.read("restarts", number)?.unwrap_or(0),
        run: run.map(Box::new),
        end: Some(end.into()),
        ..Job::new(id, owner(row)?.into(), spec.into(), RequestId([0; 16]), submitted)
    };
    let kept = |&(name, usual): &(&str, &str)| {
        row.text(&name.to_ascii_lowercase())
            .filter(|value| **value != *usual)
            .map(|value| (name.into(), value))
    };
    let imported = Imported { requested, allocated, verbatim: VERBATIM.iter().filter_map(kept).collect() };
    Ok(Entry { job: job.into(), imported: Some(imported.into()) })
}

fn end(row: &Row, at: Option<Time>) -> Result<End> {
    let (state, by) = row.need("state", cells::state)?;
    use Outcome::*;
    let all = [
        Completed,
        Failed,
        Cancelled(by),
        Timeout,
        NodeFail,
        OutOfMemory,
        Deadline,
        Preempted,
        Requeued,
        BootFail,
    ];
    let (at, outcome) =
        at.zip(all.into_iter().find(|outcome| outcome.state() == state)).ok_or_else(|| {
            ParseError(format!("the job is {}, and only jobs that have ended are taken", state.name()))
        })?;
    let exit = row.read("exitcode", cells::exit)?.unwrap_or_default();
    let (note, failed_node) = (row.text("systemcomment"), row.text("failednode"));
    Ok(End { note, failed_node, requeue: state == JobState::Requeued, ..End::new(at, outcome, exit) })
}

fn owner(row: &Row) -> Result<Identity> {
    let known = || User::from_name(row.get("user")).ok().flatten();
    let uid = row.read("uid", number)?.or_else(|| Some(known()?.uid.as_raw()));
    let gid = row.read("gid", number)?.or_else(|| Some(known()?.gid.as_raw()));
    let (uid, gid) = uid
        .zip(gid)
        .ok_or_else(|| ParseError::new("uid and gid are missing, and the user is unknown here"))?;
    let name = |head, id: u32| row.text(head).unwrap_or_else(|| id.to_string().into());
    Ok(Identity {
        uid: Uid(uid),
        gid: Gid(gid),
        groups: Vec::new(),
        user: name("user", uid),
        group: name("group", gid),
    })
}

/// A part of a heterogeneous job becomes a job of its own.
fn array(row: &Row) -> Result<Option<ArrayPart>> {
    if !row.get("jobid").contains('_') {
        return Ok(None);
    }
    let JobRef { id, tasks, .. } = row.need("jobid", str::parse)?;
    Ok(tasks.map(|tasks| ArrayPart { array: id, tasks }))
}

fn spec(row: &Row, requested: &TresCounts) -> Result<JobSpec> {
    let path = |head| Some(Bytes::from(row.get(head))).filter(|path| !path.is_empty());
    let limit = |text: &str| {
        if text.eq_ignore_ascii_case("Partition_Limit") { Ok(None) } else { text.parse().map(Some) }
    };
    let labels = Labels {
        account: row.text("account"),
        qos: row.text("qos"),
        wckey: row.text("wckey"),
        comment: row.text("comment"),
        admin_comment: row.text("admincomment"),
        extra: row.text("extra"),
        ..Labels::default()
    };
    let origin = Origin {
        work_dir: row.get("workdir").into(),
        line: row.get("submitline").into(),
        ..Origin::default()
    };
    Ok(JobSpec {
        kind: if path("stdout").is_some() { JobKind::Batch } else { JobKind::Attended },
        name: row.get("jobname").into(),
        resources: resources(row, requested)?.into(),
        partitions: row.get("partition").split(',').map(Text::from).collect(),
        time_limit: row.read("timelimit", limit)?.flatten(),
        origin: origin.into(),
        streams: Streams {
            input: path("stdin"),
            output: path("stdout"),
            error: path("stderr"),
            open_mode: None,
        }
        .into(),
        labels: labels.into(),
        ..JobSpec::default()
    })
}

fn resources(row: &Row, requested: &TresCounts) -> Result<Resources> {
    let count = |tres| u32::try_from(requested.get(&tres)).ok().filter(|&count| count > 0);
    let (nodes, memory) = (count(Tres::Node), requested.get(&Tres::Memory));
    Ok(Resources {
        nodes: nodes.map(|min| NodeRange { min, max: min }),
        tasks: count(Tres::Cpu),
        memory: (memory > 0).then(|| Memory::PerNode(MiB(memory / u64::from(nodes.unwrap_or(1))))),
        constraint: row.text("constraints"),
        licenses: values::licenses(row.get("licenses")).unwrap_or_default(),
        ..Resources::default()
    })
}

fn run(row: &Row, started: Option<Time>, spec: &JobSpec, allocated: &TresCounts) -> Result<Option<Run>> {
    let Some(started) = started.filter(|_| !["", "None assigned"].contains(&row.get("nodelist"))) else {
        return Ok(None);
    };
    let allocation = spread(row.need("nodelist", hostlist::expand)?, allocated);
    let (partition, limit) = (row.get("partition").into(), spec.time_limit.unwrap_or(TimeLimit::Unlimited));
    let suspended = row.read("suspended", cells::micros)?.unwrap_or(0) / 1_000_000;
    Ok(Some(Run {
        derived_exit: row.read("derivedexitcode", cells::exit)?.unwrap_or_default(),
        suspended_for: Seconds(suspended.try_into().unwrap_or(u32::MAX)),
        ..Run::new(partition, allocation.into(), started, limit)
    }))
}

/// `sacct` has only the sums, so each node is given an equal part.
fn spread(nodes: Vec<Text>, allocated: &TresCounts) -> Allocation {
    let count = nodes.len() as u64;
    let part =
        |tres, position| allocated.get(&tres) / count + u64::from(position < allocated.get(&tres) % count);
    let share = |(node, position)| NodeShare {
        node,
        cpus: (0..part(Tres::Cpu, position).min(MOST_CPUS_PER_NODE) as u32).collect(),
        memory: MiB(part(Tres::Memory, position)),
        tasks: 1,
        gres: Vec::new(),
    };
    Allocation { nodes: nodes.into_iter().zip(0..).map(share).collect(), ..Allocation::default() }
}
