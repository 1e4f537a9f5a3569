//! A log of jobs, whatever its format.

mod sacct;
mod swf;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use anyhow::{Context, ensure};
use flate2::bufread::MultiGzDecoder;
use foldhash::HashMap;
use muster_model::{Resources, Seconds, Shared, Text, Time};

pub use self::sacct::FORMAT as SACCT_FORMAT;
pub use self::swf::write as write_swf;

const MOST_BYTES: u64 = 2 << 30;
const GZIP_MARK: &[u8] = &[0x1f, 0x8b];

/// Times go up to the year 9999 and lengths of time to a century, so that no sum overflows.
const LATEST: Time = Time(253_402_207_200);
const LONGEST: Seconds = Seconds(36_500 * 86_400);

#[derive(Default)]
pub struct Log {
    /// In the order of submission.
    pub jobs: Vec<Logged>,
    pub users: Vec<Text>,
    /// The machine's size, if the log states it.
    pub processors: Option<u32>,
    pub left_out: Causes,
    /// How many jobs ran past their time limits, and are replayed up to them.
    pub cut: usize,
    /// The text of an SWF log, whose other columns go into the schedule as they came.
    swf: String,
    user_numbers: HashMap<Text, usize>,
}

/// How many jobs each cause kept from being replayed.
pub type Causes = BTreeMap<Text, usize>;

#[derive(Clone, Debug, Default)]
pub struct Logged {
    pub number: u64,
    pub submitted: Time,
    /// On the real machine.
    pub wait: Option<Seconds>,
    pub run: Seconds,
    pub limit: Option<Seconds>,
    pub cpus: u32,
    /// Its place in [`Log::users`].
    pub user: usize,
    pub account: Option<Text>,
    pub qos: Option<Text>,
    pub partitions: Vec<Text>,
    /// What it asks of a machine that has nodes, where the log tells more than its CPUs.
    pub resources: Option<Shared<Resources>>,
    /// Its place in an SWF log's text.
    line: Range<usize>,
}

impl Log {
    /// Errors begin with `name` and the number of the line.
    pub fn read(name: &str, source: impl Read) -> anyhow::Result<Self> {
        let text = unpack(source).with_context(|| name.to_owned())?;
        ensure!(!text.contains('\0'), "{name}: this is not UTF-8 text, plain or gzipped");
        let mut log = Self::default();
        let is_sacct = lines(&text).next().is_some_and(|(_, line)| sacct::is_head(line));
        let outcome = if is_sacct { sacct::read(&text, &mut log) } else { swf::read(text, &mut log) };
        outcome.map_err(|(line, cause)| cause.context(format!("{name}:{line}")))?;
        log.jobs.sort_by_key(|job| job.submitted);
        Ok(log)
    }

    fn add(&mut self, mut job: Logged, user: &str) {
        if job.cpus == 0 {
            return self.leave_out("no number of processors");
        }
        if let Some(limit) = job.limit.filter(|&limit| job.run > limit) {
            job.run = limit;
            self.cut += 1;
        }
        job.user = self.user_numbers.get(user).copied().unwrap_or_else(|| {
            self.users.push(user.into());
            *self.user_numbers.entry(user.into()).or_insert(self.users.len() - 1)
        });
        self.jobs.push(job);
    }

    fn leave_out(&mut self, cause: &str) {
        *self.left_out.entry(cause.into()).or_default() += 1;
    }
}

/// A cause, with the number of its line.
type Malformed = (usize, anyhow::Error);

/// Old logs have Latin-1 in their comments.
fn unpack(source: impl Read) -> anyhow::Result<String> {
    let (mut source, mut bytes) = (BufReader::new(source), Vec::new());
    match source.fill_buf()?.starts_with(GZIP_MARK) {
        true => MultiGzDecoder::new(source).take(MOST_BYTES + 1).read_to_end(&mut bytes)?,
        false => source.take(MOST_BYTES + 1).read_to_end(&mut bytes)?,
    };
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is over the limit of {} GiB", MOST_BYTES >> 30);
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
}

/// The lines that are not blank, trimmed, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let trimmed = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    (1..).zip(trimmed).filter(|(_, line)| !line.is_empty())
}

/// Enough of a malformed value to find it by.
fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(40).collect::<String>())
}
