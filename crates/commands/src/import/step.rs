//! Makes the record of a step from its line of `sacct`.

use muster_model::history::{Dealing, StepEntry};
use muster_model::usage::{Mark, Range, TaskUsage, Usage};
use muster_model::{ParseError, StepId, Text, Tres};

use super::cells::{self, number};
use super::rows::Row;

type Result<T> = std::result::Result<T, ParseError>;

pub fn entry(row: &Row, id: StepId) -> Result<StepEntry> {
    let tasks = row.read("ntasks", number)?.unwrap_or(0);
    let mut homes = Vec::new();
    let usage = usage(row, tasks, &mut homes)?;
    let tres = row.read("alloctres", cells::tres)?.unwrap_or_default();
    homes.retain(|_| tres.get(&Tres::Node) != 1);
    homes.sort_unstable();
    homes.dedup();
    Ok(StepEntry {
        id,
        name: row.get("jobname").into(),
        started: row.need("start", cells::time)?.ok_or_else(|| ParseError::new("the step has no start"))?,
        ended: Some(row.need("end", cells::time)?.ok_or_else(|| ParseError::new("the step has not ended"))?),
        state: row.need("state", cells::state)?.0,
        exit: row.read("exitcode", cells::exit)?.unwrap_or_default(),
        nodes: row.get("nodelist").into(),
        tasks,
        tres,
        dealing: match row.get("layout") {
            "Block" => Dealing::Block,
            "Cyclic" => Dealing::Cyclic,
            _ => Dealing::Unknown,
        },
        usage,
        homes,
    })
}

fn usage(row: &Row, count: u32, homes: &mut Vec<(u32, Text)>) -> Result<Usage> {
    let mut range = |way, name| range(row, way, name, homes);
    let mut tasks = TaskUsage {
        count,
        cpu_micros: range("in", "cpu")?,
        resident_bytes: range("in", "mem")?,
        virtual_bytes: range("in", "vmem")?,
        page_faults: range("in", "pages")?,
        read_bytes: range("in", "fs/disk")?,
        written_bytes: range("out", "fs/disk")?,
    };
    let is_listed = !row.get("tresusageinmax").is_empty();
    let peak = row.read("maxrss", |text| cells::size(text, 0))?;
    if let Some(peak) = peak.filter(|_| !is_listed) {
        tasks.resident_bytes = Range { total: peak.saturating_mul(count.into()), ..Range::of(0, peak) };
    }
    Ok(Usage {
        user_micros: row.read("usercpu", cells::micros)?.unwrap_or(0),
        system_micros: row.read("systemcpu", cells::micros)?.unwrap_or(0),
        read_bytes: tasks.read_bytes.total,
        written_bytes: tasks.written_bytes.total,
        tasks: (is_listed || peak.is_some()).then(|| tasks.into()),
        ..Usage::default()
    })
}

/// One TRES from the fields such as `TRESUsageInMax`, which `way` is the middle of.
fn range(row: &Row, way: &str, name: &str, homes: &mut Vec<(u32, Text)>) -> Result<Range> {
    let item = |statistic: &str| cells::item(row.get(&format!("tresusage{way}{statistic}")), name);
    let amount = |statistic: &str| match item(statistic) {
        Some(text) if name == "cpu" => cells::micros(text),
        Some(text) => cells::size(text, 0),
        None => Ok(0),
    };
    let mut mark = |statistic: &str| {
        let rank = item(&format!("{statistic}task")).and_then(|rank| rank.parse().ok()).unwrap_or(0);
        homes.extend(item(&format!("{statistic}node")).map(|node| (rank, node.into())));
        amount(statistic).map(|amount| Mark { amount, rank })
    };
    Ok(Range { least: mark("min")?, most: mark("max")?, total: amount("tot")? })
}
