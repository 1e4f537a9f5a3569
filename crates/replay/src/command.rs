//! The command line of `muster sim`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use muster_model::Text;
use muster_wire::local::Site;

use crate::cluster::{Cluster, MOST_PROCESSORS, Machine};
use crate::figures::Figures;
use crate::log::{self, Log, SACCT_FORMAT};
use crate::report::{Report, Trial};
use crate::schedule::Schedule;

#[derive(clap::Args)]
pub struct Sim {
    /// The log: SWF or what `sacct -P` prints, plain or gzipped; - is the standard input
    #[arg(required_unless_present = "history")]
    trace: Option<PathBuf>,
    /// Replay this cluster's own jobs from this time on, such as now-30days
    #[arg(long, value_name = "SINCE", conflicts_with = "trace")]
    history: Option<String>,
    /// Replay on a pool of this many processors [default: MaxProcs of an SWF log]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_PROCESSORS)))]
    processors: Option<u32>,
    /// Replay on the cluster of this slurm.conf [default with --history: this cluster's]
    #[arg(long, value_name = "FILE", conflicts_with = "processors")]
    conf: Option<PathBuf>,
    /// Accounts, shares, limits and QOS, as `sacctmgr dump` writes them [default: equal shares]
    #[arg(long, value_name = "FILE")]
    accounts: Option<PathBuf>,
    /// A line of slurm.conf, which overrides the file's; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Replay a second time with these lines as well, and show both; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    compare: Vec<String>,
    /// Write the schedule as SWF, with each job's wait
    #[arg(long, value_name = "FILE", conflicts_with = "compare")]
    out: Option<PathBuf>,
    /// Write a report with plots, as one HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the figures as one JSON object
    #[arg(long)]
    json: bool,
}

impl Sim {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (name, log) = self.read_log()?;
        let machine = self.machine(&log)?;
        let accounts = self.accounts.as_deref().map(read_accounts).transpose()?;
        let mut settings = vec![self.set.clone()];
        settings.extend((!self.compare.is_empty()).then(|| [&self.set[..], &self.compare].concat()));
        let clusters = settings
            .iter()
            .map(|it| Cluster::new(&machine, it, accounts.clone()))
            .collect::<Result<Vec<_>, _>>()?;
        clusters.last().into_iter().flat_map(Cluster::remarks).for_each(|it| eprintln!("muster: {it}"));
        let schedules = replay_all(&log, &clusters)?;
        ensure_some_ran(&name, &log, &schedules[0])?;
        if let Some(path) = &self.out {
            write_file(path, |file| log::write_swf(&log, &schedules[0], file))?;
        }
        let report = Report { name, trials: self.trials(&log, &schedules), log: &log };
        if let Some(path) = &self.report {
            write_file(path, |file| file.write_all(report.html().as_bytes()))?;
        }
        let summary = if self.json { format!("{}\n", report.json()) } else { report.text() };
        match io::stdout().write_all(summary.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    fn read_log(&self) -> anyhow::Result<(String, Log)> {
        let (name, log) = match (&self.trace, self.history.as_deref().unwrap_or_default()) {
            (None, since) => (format!("the history since {since}"), read_history(since)?),
            (Some(path), _) if path == Path::new("-") => ("stdin".into(), Log::read("stdin", io::stdin())?),
            (Some(path), _) => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
                (path.file_name().unwrap_or_default().display().to_string(), Log::read(&name, file)?)
            }
        };
        Ok((name, log))
    }

    fn machine(&self, log: &Log) -> anyhow::Result<Machine> {
        let own = || self.history.as_ref().map(|_| Site::from_environment().conf().into());
        let stated = || log.processors.filter(|count| (1..=MOST_PROCESSORS).contains(count));
        let site = || self.conf.clone().or_else(own).map(Machine::Site);
        let machine =
            self.processors.map(Machine::Pool).or_else(site).or_else(|| stated().map(Machine::Pool));
        machine.context("the log does not say how large the machine is: give --processors or --conf")
    }

    fn trials(&self, log: &Log, schedules: &[Schedule]) -> Vec<Trial> {
        let trial = |name, settings: String, schedule: &Schedule| Trial {
            name,
            settings,
            figures: Figures::of(log, schedule),
        };
        let first = if self.set.is_empty() { "no changes".into() } else { self.set.join(" ") };
        let second = format!("A, and {}", self.compare.join(" "));
        let replays = [("A", first), ("B", second)].into_iter().zip(schedules);
        let replays = replays.map(|((name, settings), schedule)| trial(name, settings, schedule));
        let logged = Schedule::logged(log, &schedules[0]);
        replays
            .chain(logged.map(|it| trial(Trial::LOGGED, "the waits that the log records".into(), &it)))
            .collect()
    }
}

fn read_accounts(path: &Path) -> anyhow::Result<Text> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.into())
}

/// This program is `sacct` too, which knows what the caller may see.
fn read_history(since: &str) -> anyhow::Result<Log> {
    let mut sacct = Command::new(std::env::current_exe()?);
    sacct.arg0("sacct").env("SLURM_TIME_FORMAT", "%s").stderr(Stdio::inherit());
    sacct.args(["--allusers", "--allocations", "--parsable2", "--noconvert", "--format", SACCT_FORMAT]);
    let output = sacct.arg(format!("--starttime={since}")).output().context("cannot run sacct")?;
    ensure!(output.status.success(), "cannot read the history");
    Log::read("sacct", &output.stdout[..])
}

/// Side by side, with a bar for each if there is a terminal.
fn replay_all(log: &Log, clusters: &[Cluster]) -> anyhow::Result<Vec<Schedule>> {
    let bars = MultiProgress::new();
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len} jobs, {eta} to go");
    let style = style.expect("the template is well formed");
    let replay = |cluster| {
        let bar = bars.add(ProgressBar::new(log.jobs.len() as u64).with_style(style.clone()));
        crate::driver::replay(log, cluster, |done| bar.set_position(done as u64))
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = clusters.iter().map(|cluster| scope.spawn(move || replay(cluster))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
            .collect()
    })
}

fn ensure_some_ran(name: &str, log: &Log, schedule: &Schedule) -> anyhow::Result<()> {
    let causes: String =
        schedule.left_out.iter().map(|(cause, count)| format!("\n  {count}: {cause}")).collect();
    ensure!(schedule.waits(log).next().is_some(), "{name} has no job that can be replayed{causes}");
    Ok(())
}

fn write_file(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> anyhow::Result<()> {
    let file = File::create(path).map(BufWriter::new);
    let written = file.and_then(|mut file| write(&mut file).and_then(|()| file.flush()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
