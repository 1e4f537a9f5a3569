//! `sacct --json`, in the schema of Slurm's.

use muster_model::history::StepEntry;
use muster_model::usage::{Range, TaskUsage};
use muster_model::variables::batch_output;
use muster_model::{Bytes, Exit, JobKind, Memory, TimeLimit, Tres, TresCounts, hostlist};
use muster_wire::query::{Answer, Cells, JobFilter, Stencil, Units, json_envelope};
use serde_json::{Value as Json, json};

use super::line::{self, Line};
use super::{Search, fields};
use crate::Result;
use crate::jobs::{JobRow, Scope, Tasks};
use crate::json::ascii;
use crate::json::encode::{exit_parts, signal_name};

/// Slurm numbers the kinds of GRES and licences from here on.
const FIRST_SITE_TRES: usize = 1001;

pub fn jobs(search: Search) -> Result {
    let known: Vec<Tres> = super::usage::known_tres(search.view);
    let pieces = search.written(true, Units::Fitting, |line, cells: &mut Cells| {
        let text = format!("{:#}", job(&line, &known));
        let is_plain = text.bytes().all(|byte| byte <= b'~');
        for line in if is_plain { text } else { ascii(&text) }.lines() {
            cells.new_line();
            cells.text("    ");
            cells.text(line);
        }
        cells.end();
        Ok(())
    })?;
    let mut cells = Cells::default();
    pieces.for_each(|piece| cells.append(&piece));
    let asker = search.view.asker;
    let rest = json_envelope(&asker.user, &asker.group, &search.view.config.cluster_name);
    let stencil = Stencil {
        opening: "{\n  \"jobs\": [".into(),
        pieces: vec![String::new(); 2],
        between: ",".into(),
        closing: format!("\n  ],{}\n", &ascii(&format!("{rest:#}"))[1..]),
    };
    Ok(Answer { cells, stencil: Some(stencil.into()), ..Answer::default() })
}

fn optional(number: Option<i64>, infinite: bool) -> Json {
    json!({ "set": number.is_some(), "infinite": infinite, "number": number.unwrap_or(0) })
}

fn exit(exit: Exit) -> Json {
    let (status, code, signal) = exit_parts(exit);
    let signal = json!({ "id": number(signal), "name": signal_name(signal) });
    json!({ "status": [status], "return_code": number(code), "signal": signal })
}

fn number(number: Option<impl TryInto<i64>>) -> Json {
    optional(number.and_then(|number| number.try_into().ok()), false)
}

fn merged<const N: usize>(parts: [Json; N]) -> Json {
    let members =
        parts.into_iter().filter_map(|part| if let Json::Object(map) = part { Some(map) } else { None });
    Json::Object(members.flatten().collect())
}

fn job(line: &Line, known: &[Tres]) -> Json {
    let steps: Vec<Json> =
        line.with_steps().filter_map(|line| Some(step(&line, line.step?, known))).collect();
    let tres = json!({ "allocated": counts(&line.allocated(), known), "requested": counts(&line.requested(), known) });
    merged([labels(line), request(line), course(line), files(line), json!({ "steps": steps, "tres": tres })])
}

fn labels(line: &Line) -> Json {
    let (job, labels, cluster) = (line.job, &line.job.spec.labels, &*line.view.config.cluster_name);
    let text = |text: &Option<muster_model::Text>| text.as_deref().unwrap_or_default().to_owned();
    let verbatim = |name| line::verbatim(line.entry, name).unwrap_or_default();
    json!({
        "account": text(&labels.account),
        "association": {
            "account": text(&labels.account), "cluster": cluster, "partition": "", "user": *job.owner.user,
            "id": line::association(line.view, job).unwrap_or(0),
        },
        "block": "",
        "cluster": cluster,
        "comment": {
            "administrator": text(&labels.admin_comment), "job": text(&labels.comment),
            "system": fields::system_comment(line).plain(),
        },
        "container": verbatim("Container"),
        "extra": text(&labels.extra),
        "group": *job.owner.group,
        "het": { "job_id": 0, "job_offset": number(None::<u32>) },
        "job_id": job.id.0,
        "mcs": { "label": verbatim("McsLabel") },
        "name": *job.spec.name,
        "qos": line::qos(&labels.qos),
        "qosreq": verbatim("QOSREQ"),
        "reservation": { "id": 0, "name": line.reservation().unwrap_or_default() },
        "user": *job.owner.user,
        "wckey": { "wckey": text(&labels.wckey), "flags": [] },
    })
}

fn request(line: &Line) -> Json {
    let job = line.job;
    let (per_cpu, per_node) = match line.memory_request() {
        Some(Memory::PerCpu(size)) => (Some(size.0), None),
        Some(Memory::PerNode(size)) => (None, Some(size.0)),
        _ => (None, None),
    };
    let throttle = job.spec.array.as_ref().and_then(|array| array.throttle).filter(|_| job.is_pending());
    json!({
        "array": {
            "job_id": job.array.as_ref().map_or(0, |part| part.array.0),
            "limits": { "max": { "running": { "tasks": throttle.unwrap_or(0) } } },
            "task_id": number(line.row.task()),
            "task": line.row.task_list().unwrap_or_default(),
        },
        "constraints": job.spec.resources.constraint.as_deref().unwrap_or_default(),
        "licenses": fields::licenses(line).plain(),
        "partition": line.partition().plain(),
        "required": {
            "CPUs": line.entry.requested_cpus(), "memory_per_cpu": number(per_cpu), "memory_per_node": number(per_node),
        },
        "script": "",
        "submit_line": job.spec.origin.line.lossy(),
        "used_gres": "",
        "working_directory": job.spec.origin.work_dir.lossy(),
    })
}

fn course(line: &Line) -> Json {
    let (job, entry) = (line.job, line.entry);
    let seconds = |time: Option<muster_model::Time>| time.map_or(0, |time| time.0);
    let limit = line.time_limit();
    let times = json!({
        "eligible": seconds(entry.eligible()),
        "end": seconds(line.end()),
        "limit": optional(limit.and_then(TimeLimit::finite).map(|span| (span.0 / 60).into()), limit == Some(TimeLimit::Unlimited)),
        "planned": number(Some(line.planned().0)),
        "start": seconds(line.start()),
        "submission": entry.submitted().0,
    });
    let by = |uid: muster_model::Uid| {
        if uid == job.owner.uid { job.owner.user.to_string() } else { uid.to_string() }
    };
    json!({
        "allocation_nodes": line.allocated().get(&Tres::Node),
        "derived_exit_code": exit(line.derived_exit()),
        "exit_code": exit(line.exit()),
        "failed_node": line.failed_node().unwrap_or_default(),
        "flags": [],
        "hold": job.hold.is_some(),
        "kill_request_user": line.cancelled_by().map(by).unwrap_or_default(),
        "nodes": line.nodes().plain(),
        "priority": number(Some(line.priority())),
        "restart_cnt": job.restarts,
        "state": { "current": [line.state().name()], "reason": line::reason(line.view, entry) },
        "time": merged([times, time_used(line)]),
    })
}

fn time_used(line: &Line) -> Json {
    let split = |micros: u64| json!({ "seconds": micros / 1_000_000, "microseconds": micros % 1_000_000 });
    let [user, system] = line.cpu_micros();
    json!({
        "elapsed": line.elapsed().0, "suspended": line.suspended().0,
        "system": split(system), "total": split(line.total_cpu_micros()), "user": split(user),
    })
}

fn files(line: &Line) -> Json {
    let (job, streams) = (line.job, &line.job.spec.streams);
    let input = streams.input.clone().or((job.spec.kind == JobKind::Batch).then(|| Bytes::from("/dev/null")));
    let patterns = [("stdin", input), ("stdout", Some(batch_output(job))), ("stderr", streams.error.clone())];
    let mut files = json!({});
    for (suffix, expand_paths) in [("", false), ("_expanded", true)] {
        let filter = JobFilter { expand_paths, ..JobFilter::default() };
        let scope = Scope::new(line.view, &filter);
        let row = JobRow {
            scope: &scope,
            job,
            tasks: line.row.task().map_or(Tasks::All, Tasks::One),
            partition: None,
        };
        for (name, pattern) in &patterns {
            files[format!("{name}{suffix}")] = row.stream(pattern.clone()).plain().into();
        }
    }
    files
}

fn step(line: &Line, step: &StepEntry, known: &[Tres]) -> Json {
    let names = hostlist::expand(&step.nodes).unwrap_or_default();
    let times = json!({ "end": number(Some(line.end().map_or(0, |end| end.0))), "start": number(line.start().map(|start| start.0)) });
    let unset = || number(None::<u32>);
    let tasks = step.usage.tasks.as_deref();
    json!({
        "CPU": { "requested_frequency": { "min": unset(), "max": unset() }, "governor": "Unknown" },
        "exit_code": exit(step.exit),
        "kill_request_user": "",
        "nodes": { "count": names.len(), "range": *step.nodes, "list": names.iter().map(|name| &**name).collect::<Vec<_>>() },
        "pid": "",
        "state": [line.state().name()],
        "statistics": { "CPU": { "actual_frequency": 0 }, "energy": { "consumed": number(Some(0)) } },
        "step": { "id": line.with_step_id(line.job.id.into()).plain(), "name": *step.name },
        "task": { "distribution": format!("{:?}", step.dealing) },
        "tasks": { "count": step.tasks },
        "time": merged([times, time_used(line)]),
        "tres": {
            "allocated": counts(&step.tres, known),
            // Slurm's names for what came in and what went out.
            "requested": statistics(step, &tasks.map(intake).unwrap_or_default()),
            "consumed": statistics(step, &Vec::from_iter(tasks.map(|tasks| (("fs", "disk", 6), tasks.written_bytes)))),
        },
    })
}

/// The type, the name and the id of a TRES.
type Label<'a> = (&'a str, &'a str, usize);

fn intake(tasks: &TaskUsage) -> Vec<(Label<'static>, Range)> {
    let mut cpu = tasks.cpu_micros;
    [&mut cpu.least.amount, &mut cpu.most.amount, &mut cpu.total]
        .into_iter()
        .for_each(|micros| *micros /= 1000);
    vec![
        (("cpu", "", 1), cpu),
        (("mem", "", 2), tasks.resident_bytes),
        (("fs", "disk", 6), tasks.read_bytes),
        (("vmem", "", 7), tasks.virtual_bytes),
        (("pages", "", 8), tasks.page_faults),
    ]
}

fn statistics(step: &StepEntry, ranges: &[(Label, Range)]) -> Json {
    let tasks = step.usage.tasks.as_ref().map_or(1, |tasks| u64::from(tasks.count.max(1)));
    let marks = |pick: fn(&Range) -> muster_model::usage::Mark| -> Json {
        let place = |rank| json!({ "task": rank, "node": step.node_of(rank).unwrap_or_default() });
        ranges
            .iter()
            .map(|(label, range)| merged([count(*label, pick(range).amount), place(pick(range).rank)]))
            .collect()
    };
    let sums = |among: u64| -> Json {
        ranges.iter().map(|(label, range)| count(*label, range.total / among)).collect()
    };
    json!({ "max": marks(|range| range.most), "min": marks(|range| range.least), "average": sums(tasks), "total": sums(1) })
}

fn count((kind, name, id): Label, count: u64) -> Json {
    json!({ "type": kind, "name": name, "id": id, "count": count })
}

fn counts(counts: &TresCounts, known: &[Tres]) -> Json {
    let own = known.iter().filter(|tres| matches!(tres, Tres::Gres(_) | Tres::License(_)));
    let id = |tres: &Tres| own.clone().position(|known| known == tres).map_or(0, |at| FIRST_SITE_TRES + at);
    let item = |(tres, amount): (&Tres, u64)| match tres {
        Tres::Cpu => count(("cpu", "", 1), amount),
        Tres::Memory => count(("mem", "", 2), amount),
        Tres::Node => count(("node", "", 4), amount),
        Tres::Billing => count(("billing", "", 5), amount),
        Tres::Gres(name) => count(("gres", name, id(tres)), amount),
        Tres::License(name) => count(("license", name, id(tres)), amount),
    };
    counts.iter().map(item).collect()
}
