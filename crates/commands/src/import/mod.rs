//! `muster import`: accounts, QOS, history and usage, from what Slurm's commands print.

mod accounts;
mod cells;
mod job;
mod jobs;
mod rows;
mod step;
mod usage;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use muster_model::JobId;

use self::rows::{Rows, read_line};
use self::usage::Usage;
use crate::cli::{self, Error, Result};

const NAME: &str = "muster import";

/// In the order in which they have to be taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Config,
    Qos,
    Dump,
    Jobs,
    Shares,
}

/// A file that has been read up to its first line of content.
struct Source {
    kind: Kind,
    first: String,
    /// The number of that line.
    line: usize,
    rest: BufReader<File>,
    tally: Tally,
}

/// What has become of one file.
struct Tally {
    name: String,
    size: u64,
    added: u64,
    known: u64,
    rejected: u64,
}

/// Exits with 1 if any line was not taken.
pub fn import(paths: Vec<PathBuf>) -> ExitCode {
    cli::run(NAME, || {
        let mut sources = paths.iter().map(|path| open(path)).collect::<Result<Vec<_>>>()?;
        sources.sort_by_key(|source| source.kind);
        let has_shares = sources.iter().any(|source| source.kind == Kind::Shares);
        let (mut usage, mut rejected) = (Usage::new()?, 0);
        for source in sources {
            let name = source.tally.name.clone();
            rejected += source.import(&mut usage, has_shares).map_err(|error| error.at(name))?;
        }
        usage.apply()?;
        Ok(if rejected == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    })
}

fn open(path: &Path) -> Result<Source> {
    let name = path.display().to_string();
    let unreadable = |cause: io::Error| Error::new(format!("{name}: {cause}"));
    let file = File::open(path).map_err(unreadable)?;
    let (size, mut rest) = (file.metadata().map_err(unreadable)?.len(), BufReader::new(file));
    let (mut first, mut line) = (String::new(), 0);
    while first.is_empty() || first.starts_with('#') {
        let Some((text, _)) = read_line(&mut rest).map_err(unreadable)? else { break };
        (first, line) = (text.trim_start_matches('\u{feff}').trim_matches(' ').into(), line + 1);
    }
    let kind = kind(&first).ok_or_else(|| {
        Error::new(format!("{name}: this is none of the files that can be imported, so nothing was"))
            .because(
                "they come from sacctmgr dump, scontrol show config, and sacct, sshare and sacctmgr show qos",
            )
            .because("the last three need -p and their heads; sacct needs JobIDRaw among its fields")
    })?;
    Ok(Source { kind, first, line, rest, tally: Tally { name, size, added: 0, known: 0, rejected: 0 } })
}

fn kind(first: &str) -> Option<Kind> {
    let first = first.to_ascii_lowercase();
    let has =
        |head| rows::delimiter(&first).is_some_and(|mark| first.split(mark).any(|it| it.trim() == head));
    let title = first.split_once('-').map(|(title, _)| title.trim());
    let kinds = [
        (Kind::Config, first.starts_with("configuration data")),
        (Kind::Dump, matches!(title, Some("cluster" | "qos" | "parent"))),
        (Kind::Jobs, has("jobidraw")),
        (Kind::Shares, has("rawusage") && has("account") && has("user")),
        (Kind::Qos, has("name") && (has("priority") || has("usagefactor"))),
    ];
    kinds.into_iter().find_map(|(kind, fits)| fits.then_some(kind))
}

impl Source {
    /// Returns how many lines were not taken. With `has_shares`, usage comes from there and not from the jobs.
    fn import(self, usage: &mut Usage, has_shares: bool) -> Result<u64> {
        let Self { kind, first, line, rest, mut tally } = self;
        let rows = |rest| Rows::new(&first, rows::delimiter(&first).unwrap_or("|"), line, rest);
        let taken = match kind {
            Kind::Config => next_job(rest)?,
            Kind::Qos => accounts::qos(rows(rest), &mut tally).map(|()| format!("{} QOS", tally.added))?,
            Kind::Dump => {
                let text = "\n".repeat(line - 1) + &first + "\n" + &io::read_to_string(rest)?;
                accounts::dump(&text, &mut tally)
                    .map(|()| format!("{} lines of accounts and users", tally.added))?
            }
            Kind::Jobs => {
                jobs::import(rows(rest), &mut tally, &mut |job| {
                    _ = (!has_shares).then(|| usage.add_job(job))
                })?;
                format!("{} jobs added, {} there already", tally.added, tally.known)
            }
            Kind::Shares => {
                usage.read_shares(rows(rest), &mut tally).map(|()| format!("{} users' usage", tally.added))?
            }
        };
        let rest =
            if tally.rejected > 0 { format!(", {} lines not taken", tally.rejected) } else { String::new() };
        clear_progress();
        cli::print(format!("{}: {taken}{rest}\n", cli::printable(&tally.name)))?;
        Ok(tally.rejected)
    }
}

/// Slurm may have given ids to jobs that are in no export, such as those that it has purged.
fn next_job(settings: BufReader<File>) -> Result<String> {
    let text = io::read_to_string(settings)?;
    let value = |line: &str| {
        line.strip_prefix("NEXT_JOB_ID")?.trim_start_matches([' ', '=']).trim().parse::<u32>().ok()
    };
    let next = text.lines().find_map(value).ok_or_else(|| Error::new("it has no NEXT_JOB_ID"))?;
    jobs::reserve_ids(JobId(next.saturating_sub(1)))?;
    Ok(format!("no new job gets an id below {next}"))
}

fn clear_progress() {
    if io::stderr().is_terminal() {
        eprint!("\r\x1b[K");
    }
}

impl Tally {
    fn reject(&mut self, line: usize, cause: impl Display) {
        self.rejected += 1;
        clear_progress();
        cli::note(NAME, format_args!("{}:{line}: not taken: {cause}", self.name));
    }

    /// On a terminal one line is kept up. A log gets one for every 100,000 jobs.
    fn show_progress(&self, bytes: u64, batch: usize) {
        let jobs = self.added + self.known;
        let share =
            (100 * bytes).checked_div(self.size).map(|percent| format!(", {percent}%")).unwrap_or_default();
        if io::stderr().is_terminal() {
            eprint!("\r{}: {jobs} jobs{share}", cli::printable(&self.name));
        } else if jobs / 100_000 > jobs.saturating_sub(batch as u64) / 100_000 {
            cli::note(NAME, format_args!("{}: {jobs} jobs{share}", self.name));
        }
    }
}
