//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, and -1 for what is unknown.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use muster_model::{Seconds, Time};

use super::{LATEST, LONGEST, Log, Logged, Malformed, lines, quoted};
use crate::schedule::Schedule;

const COLUMNS: usize = 18;
const NUMBER: usize = 0;
const SUBMITTED: usize = 1;
const WAIT: usize = 2;
const RUN: usize = 3;
const CPUS_HELD: usize = 4;
const CPUS_ASKED: usize = 7;
const LIMIT: usize = 8;
const STATUS: usize = 10;
const USER: usize = 11;
const GROUP: usize = 12;

/// The statuses of a line that is one stretch of a job, which has a line for the whole as well.
const PART_OF_A_JOB: std::ops::RangeInclusive<i64> = 2..=4;

pub fn read(text: String, log: &mut Log) -> Result<(), Malformed> {
    for (number, line) in lines(&text) {
        if let Some(comment) = line.strip_prefix(';') {
            log.processors = log.processors.or_else(|| stated_processors(comment));
            continue;
        }
        let from = line.as_ptr().addr() - text.as_ptr().addr();
        let job = Logged { line: from..from + line.len(), ..Logged::default() };
        add(line, job, log).map_err(|cause| (number, cause))?;
    }
    log.swf = text;
    Ok(())
}

fn stated_processors(comment: &str) -> Option<u32> {
    let (_, value) =
        comment.split_once(':').filter(|(key, _)| key.trim().eq_ignore_ascii_case("MaxProcs"))?;
    value.split_whitespace().next()?.parse().ok()
}

fn add(line: &str, job: Logged, log: &mut Log) -> anyhow::Result<()> {
    let values = numbers(line)?;
    let known = |column: usize, most: i64| {
        let value = values[column];
        ensure!(value <= most, "column {} is {value}, and the limit is {most}", column + 1);
        Ok(Some(value).filter(|&value| value >= 0))
    };
    let span = |column| anyhow::Ok(known(column, LONGEST.0.into())?.map(|span| Seconds(span as u32)));
    let cpus = known(if values[CPUS_ASKED] > 0 { CPUS_ASKED } else { CPUS_HELD }, u32::MAX.into())?;
    match (known(SUBMITTED, LATEST.0)?, span(RUN)?.filter(|run| run.0 > 0)) {
        _ if PART_OF_A_JOB.contains(&values[STATUS]) => {}
        (None, _) => log.leave_out("no time of submission"),
        (_, None) => log.leave_out("no run time"),
        (Some(submitted), Some(run)) => {
            let job = Logged {
                number: values[NUMBER].max(0) as u64,
                submitted: Time(submitted),
                wait: span(WAIT)?,
                run,
                limit: span(LIMIT)?.filter(|limit| limit.0 > 0),
                cpus: cpus.unwrap_or(0) as u32,
                account: (values[GROUP] >= 0).then(|| format!("group{}", values[GROUP]).into()),
                ..job
            };
            log.add(job, &if values[USER] < 0 { "unknown".into() } else { format!("user{}", values[USER]) });
        }
    }
    Ok(())
}

fn numbers(line: &str) -> anyhow::Result<[i64; COLUMNS]> {
    let (mut values, mut count) = ([0; COLUMNS], 0);
    for word in line.split_ascii_whitespace() {
        count += 1;
        let fraction = || word.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| it.floor() as i64);
        let value = word.parse().ok().or_else(fraction).with_context(|| {
            format!(
                "column {count} is {}: a log is SWF, or what `sacct -P` prints with its head",
                quoted(word)
            )
        })?;
        values.get_mut(count - 1).into_iter().for_each(|slot| *slot = value);
    }
    ensure!(count == COLUMNS, "the line has {count} numbers, and SWF has {COLUMNS}");
    Ok(values)
}

/// The jobs that were replayed, with the waits that they had.
pub fn write(log: &Log, schedule: &Schedule, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "; Note: a schedule made by muster sim\n; MaxProcs: {}", schedule.processors)?;
    for (job, wait) in schedule.waits(log) {
        let made_up = job.line.is_empty().then(|| line_for(job));
        let line = made_up.as_deref().unwrap_or(&log.swf[job.line.clone()]);
        for (column, word) in line.split_ascii_whitespace().enumerate() {
            match column {
                WAIT => write!(out, "{}", wait.0)?,
                RUN => write!(out, "{}", job.run.0)?,
                _ => out.write_all(word.as_bytes())?,
            }
            out.write_all(if column + 1 < COLUMNS { b" " } else { b"\n" })?;
        }
    }
    out.flush()
}

fn line_for(job: &Logged) -> String {
    let mut values = [-1; COLUMNS];
    (values[NUMBER], values[SUBMITTED]) = (job.number as i64, job.submitted.0);
    (values[CPUS_HELD], values[CPUS_ASKED]) = (job.cpus.into(), job.cpus.into());
    values[LIMIT] = job.limit.map_or(-1, |limit| limit.0.into());
    values[USER] = job.user as i64 + 1;
    values.map(|value| value.to_string()).join(" ")
}
