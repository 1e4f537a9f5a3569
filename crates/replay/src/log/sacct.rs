//! What `sacct -P` or `sacct -p` prints, from Slurm or from Muster. The head says which column is which.

use anyhow::{Context, anyhow, ensure};
use foldhash::HashMap;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use muster_model::{
    GresRequest, GresScope, Memory, MiB, NodeRange, Resources, Seconds, Shared, Text, Time, TimeLimit, Tres,
};

use super::{LATEST, Log, Logged, Malformed, lines, quoted};

/// All that a replay can use.
pub const FORMAT: &str = "JobIDRaw,User,Account,QOS,Partition,Submit,Eligible,Start,End,Timelimit,AllocTRES";

/// A fact, and the columns that can give it, the best first.
type Names = &'static [&'static str];

const ID: Names = &["JobIDRaw", "JobID"];
const USER: Names = &["User", "UID"];
const ARRIVAL: Names = &["Eligible", "Submit"];
const START: Names = &["Start"];
const END: Names = &["End"];
const LIMIT: Names = &["Timelimit", "TimelimitRaw"];
const TRES: Names = &["AllocTRES", "ReqTRES"];
const CPUS: Names = &["AllocCPUS", "NCPUS", "ReqCPUS"];
const SIZE: Names = &["AllocTRES", "ReqTRES", "AllocCPUS", "NCPUS", "ReqCPUS"];

/// What stands for a value that a job does not have.
const NOTHING: [&str; 5] = ["", "Unknown", "None", "Partition_Limit", "INVALID"];

struct Row<'a> {
    heads: &'a [&'a str],
    cells: Vec<&'a str>,
    zone: &'a TimeZone,
}

/// Requests by their text, with their CPUs. Most jobs repeat an earlier one.
type Requests<'a> = HashMap<&'a str, (u32, Shared<Resources>)>;

pub fn is_head(line: &str) -> bool {
    !line.starts_with(';') && line.contains('|')
}

pub fn read(text: &str, log: &mut Log) -> Result<(), Malformed> {
    let mut lines = lines(text);
    let Some((number, head)) = lines.next() else { return Ok(()) };
    let heads: Vec<&str> = head.split('|').map(str::trim).collect();
    check_heads(&heads).map_err(|cause| (number, cause))?;
    let (zone, mut requests) = (TimeZone::system(), Requests::default());
    // The output of several runs of sacct may have been joined.
    for (number, line) in lines.filter(|&(_, line)| line != head) {
        let row = Row { heads: &heads, cells: line.split('|').map(str::trim).collect(), zone: &zone };
        row.add(&mut requests, log).map_err(|cause| (number, cause))?;
    }
    Ok(())
}

fn check_heads(heads: &[&str]) -> anyhow::Result<()> {
    for names in [USER, ARRIVAL, START, END, LIMIT, SIZE] {
        let is_there = names.iter().any(|name| heads.iter().any(|head| head.eq_ignore_ascii_case(name)));
        ensure!(
            is_there,
            "there is no column {}: make the log with sacct -aXP -o {FORMAT}",
            names.join(" or ")
        );
    }
    Ok(())
}

impl<'a> Row<'a> {
    fn add(&self, requests: &mut Requests<'a>, log: &mut Log) -> anyhow::Result<()> {
        let (cells, heads) = (self.cells.len(), self.heads.len());
        ensure!(cells == heads, "the line has {cells} columns, and the head {heads}");
        let id = self.text(ID).unwrap_or_default();
        let (Some(user), false) = (self.text(USER), id.contains('.')) else {
            // A step has no user of its own.
            return Ok(());
        };
        match (self.time(ARRIVAL)?, self.time(START)?, self.time(END)?) {
            (None, ..) => log.leave_out("no time of submission"),
            (_, None, _) => log.leave_out("never started"),
            (_, _, None) => log.leave_out("still running"),
            (Some(submitted), Some(started), Some(ended)) => {
                let job = Logged {
                    number: id.parse().unwrap_or(log.jobs.len() as u64 + 1),
                    submitted,
                    wait: Some(started.since(submitted)),
                    run: ended.since(started).max(Seconds(1)),
                    ..self.request(requests)?
                };
                log.add(job, user);
            }
        }
        Ok(())
    }

    fn request(&self, requests: &mut Requests<'a>) -> anyhow::Result<Logged> {
        let detailed = self.value(TRES, |text| match requests.get(text) {
            Some(known) => Ok(known.clone()),
            None => resources(text).inspect(|new| drop(requests.insert(text, new.clone()))),
        })?;
        let cpus = match &detailed {
            Some((cpus, _)) => Some(*cpus),
            None => self.value(CPUS, |text| Ok(u32::try_from(count(text)?)?))?,
        };
        Ok(Logged {
            limit: self.value(LIMIT, |text| Ok(text.parse::<TimeLimit>()?))?.and_then(TimeLimit::finite),
            cpus: cpus.unwrap_or(0),
            account: self.text(&["Account"]).map(Text::from),
            qos: self.text(&["QOS"]).map(Text::from),
            partitions: self
                .text(&["Partition"])
                .iter()
                .flat_map(|it| it.split(','))
                .map(Text::from)
                .collect(),
            resources: detailed.map(|(_, resources)| resources),
            ..Logged::default()
        })
    }

    /// The first of these columns that has a value.
    fn cell(&self, names: Names) -> Option<(&'static str, &'a str)> {
        names.iter().find_map(|&name| {
            let cell = self.cells[self.heads.iter().position(|head| head.eq_ignore_ascii_case(name))?];
            (!NOTHING.iter().any(|word| word.eq_ignore_ascii_case(cell))).then_some((name, cell))
        })
    }

    fn text(&self, names: Names) -> Option<&'a str> {
        self.cell(names).map(|(_, text)| text)
    }

    fn value<T>(
        &self,
        names: Names,
        read: impl FnOnce(&'a str) -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        let read = |(name, text)| read(text).with_context(|| format!("{name} is {}", quoted(text)));
        self.cell(names).map(read).transpose()
    }

    fn time(&self, names: Names) -> anyhow::Result<Option<Time>> {
        self.value(names, |text| {
            let local = || Some(self.zone.to_timestamp(text.parse::<DateTime>().ok()?).ok()?.as_second());
            let seconds = text.parse().ok().or_else(local).filter(|it| (0..=LATEST.0).contains(it));
            seconds.map(Time).context("write times as 2025-01-31T12:00:00, or as seconds since 1970")
        })
    }
}

/// Reads `billing=8,cpu=8,gres/gpu=2,mem=31.25G,node=2`.
fn resources(text: &str) -> anyhow::Result<(u32, Shared<Resources>)> {
    let (mut cpus, mut memory, mut request) = (0u32, None, Resources::default());
    for item in text.split(',') {
        let (name, amount) = item.split_once('=').context("each item has to be NAME=AMOUNT")?;
        match name.parse() {
            Ok(Tres::Cpu) => cpus = count(amount)?.try_into()?,
            Ok(Tres::Memory) => memory = Some(mebibytes(amount)?),
            Ok(Tres::Node) => {
                let nodes = count(amount)?.max(1).try_into()?;
                request.nodes = Some(NodeRange { min: nodes, max: nodes });
            }
            Ok(Tres::Gres(name)) if *name == *"gpu" || name.starts_with("gpu:") => {
                let kind = name.split_once(':').map(|(_, kind)| Text::from(kind));
                request.gres.push(GresRequest {
                    name: "gpu".into(),
                    kind,
                    count: count(amount)?,
                    per: GresScope::Job,
                });
            }
            _ => {}
        }
    }
    // The GPUs of a named kind are counted among those of any kind too.
    if request.gres.iter().any(|gres| gres.kind.is_some()) {
        request.gres.retain(|gres| gres.kind.is_some());
    }
    request.tasks = Some(cpus);
    request.memory = memory.map(|all| match request.nodes {
        Some(NodeRange { min: 1, .. }) => Memory::PerNode(MiB(all.max(1))),
        _ => Memory::PerCpu(MiB((all / u64::from(cpus.max(1))).max(1))),
    });
    Ok((cpus, request.into()))
}

/// Slurm shortens large counts too, as in `2K`.
fn count(text: &str) -> anyhow::Result<u64> {
    scaled(text, 0)
}

fn mebibytes(text: &str) -> anyhow::Result<u64> {
    scaled(text, 2)
}

/// `base` is the power of 1024 that a number without a unit is in.
fn scaled(text: &str, base: i32) -> anyhow::Result<u64> {
    let unit = text.chars().last().and_then(|last| "KMGTP".find(last.to_ascii_uppercase()));
    let (digits, power) = unit.map_or((text, base), |unit| (&text[..text.len() - 1], unit as i32 + 1));
    let number = digits.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    Ok((number.ok_or_else(|| anyhow!("{} is not an amount", quoted(text)))? * 1024f64.powi(power - base))
        as u64)
}
