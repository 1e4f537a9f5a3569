//! The commands that read the history, with ten million jobs in it.
//!
//! The history is made once, under `target/tmp`, by the code that the controller writes it with.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use muster_control::{Archived, Batch, Event, FinishedStep, Write};
use muster_model::usage::{Range, TaskUsage};
use muster_model::{
    Allocation, End, Exit, Gid, Identity, Job, JobId, JobSpec, Labels, MiB, NodeShare, Origin, Outcome,
    RequestId, Run, Seconds, Shared, Step, StepId, StepLayout, StepShare, Time, TimeLimit, Uid,
};
use muster_store::Store;
use muster_wire::client::Client;
use muster_wire::request::Request;

use crate::daemon::Daemon;

const JOBS: u32 = 10_000_000;
const USERS: u32 = 1000;
const DAY: i64 = 86_400;
const SPAN: i64 = 365 * DAY;
/// A user submits this many jobs of one kind in a row, on average.
const BURST: u32 = 20;
const JOBS_PER_COMMIT: u32 = 20_000;

pub fn history() -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("history");
    let end = generated(&folder)?;
    let mut daemon = Daemon::start(100, None)?;
    let empty = median(15, || start_up(&mut daemon))?;
    let state = daemon.site().conf().with_file_name("state");
    fs::rename(&state, state.with_extension("empty"))?;
    std::os::unix::fs::symlink(&folder, &state)?;
    let full = median(15, || start_up(&mut daemon))?;
    let gigabytes = fs::metadata(folder.join("muster.db"))?.len() as f64 / 1e9;
    println!("{gigabytes:.1} GB; start-up takes {full:.1?}, and {empty:.1?} with no history");

    let days = |back: i64, length: i64| {
        (format!("uts{}", end - back * DAY), format!("uts{}", end - (back - length) * DAY))
    };
    let sacct = |who: &str, (from, until): (String, String)| format!("sacct {who} -S {from} -E {until}");
    let sreport =
        |what: &str, (from, until): (String, String)| format!("sreport {what} start={from} end={until}");
    let any_job = || format!("sacct -j {}", fastrand::u32(1..=JOBS));
    let queries: [(&str, &dyn Fn() -> String); 8] = [
        ("sacct -j ID", &any_job),
        ("the busiest user's last day", &|| sacct("-u user0", days(1, 1))),
        ("that user's day of a year ago", &|| sacct("-u user0", days(360, 1))),
        ("everybody's last day", &|| sacct("-a", days(1, 1))),
        ("a month's cluster utilization", &|| sreport("cluster utilization", days(30, 30))),
        ("a month's use by account and user", &|| sreport("cluster AccountUtilizationByUser", days(30, 30))),
        ("a month's job sizes", &|| sreport("job SizesByAccount FlatView", days(30, 30))),
        ("a year's top users", &|| sreport("user top", days(365, 365))),
    ];
    for (name, line) in queries {
        let lines = command(&daemon, &line())
            .stdout(Stdio::piped())
            .output()?
            .stdout
            .split(|&byte| byte == b'\n')
            .count();
        println!("  {name}: {:.1?} for {} lines", median(5, || timed(&daemon, &line()))?, lines - 1);
    }
    submissions_beside(&daemon, &sacct("-aX --name=none", days(365, 365)))
}

/// How long `sbatch` takes alone, and while one search after another reads every job.
fn submissions_beside(daemon: &Daemon, search: &str) -> Result<()> {
    let spread = || -> Result<String> {
        let mut times =
            (0..500).map(|_| timed(daemon, "sbatch -H -J bench --wrap true")).collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(format!("{:.1?} (99th percentile {:.1?})", times[250], times[494]))
    };
    let (alone, is_done) = (spread()?, AtomicBool::new(false));
    let (beside, searches) = std::thread::scope(|scope| {
        let searching =
            std::iter::from_fn(|| (!is_done.load(Ordering::Relaxed)).then(|| timed(daemon, search)));
        let searches = scope.spawn(|| searching.collect::<Result<Vec<_>>>());
        let beside = spread();
        is_done.store(true, Ordering::Relaxed);
        (beside, searches.join().expect("the search does not panic"))
    });
    println!("  sbatch: {alone} alone, and {} beside a search of {:.1?}", beside?, searches?[0]);
    timed(daemon, "scancel -n bench").map(drop)
}

fn median(count: usize, mut run: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    let mut times = (0..count).map(|_| run()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[count / 2])
}

fn start_up(daemon: &mut Daemon) -> Result<Duration> {
    let began = daemon.restart()?;
    while Client::at(daemon.site()).call_once(Request::Ping).is_err() {
        ensure!(began.elapsed() < Duration::from_secs(60), "the controller does not start");
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(began.elapsed())
}

fn command(daemon: &Daemon, line: &str) -> Command {
    let (mut command, mut words) = (Command::new(env!("CARGO_BIN_EXE_muster")), line.split(' '));
    command.arg0(words.next().unwrap_or_default()).args(words);
    command.env("SLURM_CONF", daemon.site().conf()).stdout(Stdio::null());
    command
}

fn timed(daemon: &Daemon, line: &str) -> Result<Duration> {
    let began = Instant::now();
    ensure!(command(daemon, line).status()?.success(), "`{line}` failed");
    Ok(began.elapsed())
}

/// Returns when the last job was submitted.
fn generated(folder: &Path) -> Result<i64> {
    let mark = folder.join("end");
    if let Ok(end) = fs::read_to_string(&mark) {
        return Ok(end.parse()?);
    }
    let _ = fs::remove_dir_all(folder);
    let end = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().cast_signed();
    let (mut store, mut random) =
        (Store::open(&muster_store::Place::in_folder(folder), "bench")?, fastrand::Rng::with_seed(1));
    let (mut model, mut writing) = (kind_of_job(&mut random), Duration::ZERO);
    for first in (1..=JOBS).step_by(JOBS_PER_COMMIT as usize) {
        let mut writes = Vec::new();
        for id in first..first + JOBS_PER_COMMIT {
            if random.u32(..BURST) == 0 {
                model = kind_of_job(&mut random);
            }
            let submitted = Time(end - SPAN + SPAN * i64::from(id) / i64::from(JOBS));
            writes.extend(finished(&model, JobId(id), submitted, Time(end), &mut random).map(Write::Archive));
        }
        let began = Instant::now();
        store.commit(&Batch { events: vec![Event::IdsTaken(JobId(JOBS))], writes, ..Batch::default() })?;
        writing += began.elapsed();
    }
    print!("written in {:.1?} a job; ", writing / JOBS);
    fs::write(mark, end.to_string())?;
    Ok(end)
}

/// Few users have most of the jobs. Limits go from a minute to three days, and most are short.
fn kind_of_job(random: &mut fastrand::Rng) -> Job {
    let number = (random.f64().powi(4) * f64::from(USERS)) as u32;
    let (uid, user) = (Uid(10_000 + number), format!("user{number}"));
    let owner = Identity {
        uid,
        gid: Gid(100),
        groups: vec![Gid(100)],
        user: user.as_str().into(),
        group: "users".into(),
    };
    let folder = format!("/home/{user}/project");
    let command = vec![format!("{folder}/run.sh").as_str().into()];
    let (submit_dir, work_dir) = (folder.as_str().into(), folder.as_str().into());
    let origin = Origin {
        host: "login1".into(),
        session: 1,
        submit_dir,
        work_dir,
        command,
        line: "sbatch run.sh".into(),
    };
    let labels = Labels { account: Some(format!("account{}", number % 100).into()), ..Labels::default() };
    let (name, partitions) = (format!("job{}", random.u16(..)).into(), vec!["main".into()]);
    let spec =
        JobSpec { name, partitions, origin: origin.into(), labels: labels.into(), ..JobSpec::default() };
    let (node, cpus) = (format!("n{}", random.u32(1..=100)).into(), 1 << random.u32(..6));
    let share =
        NodeShare { node, cpus: (0..cpus).collect(), memory: MiB(1000) * cpus, tasks: 1, gres: Vec::new() };
    let allocation = Allocation { nodes: vec![share], ..Allocation::default() };
    let limit = TimeLimit::Finite(Seconds::from_minutes(4320_f64.powf(random.f64().powi(2)) as u32));
    let run = Run::new("main".into(), allocation.into(), Time(0), limit);
    Job {
        run: Some(run.into()),
        ..Job::new(JobId(1), owner.into(), spec.into(), RequestId([7; 16]), Time(0))
    }
}

/// The job and its batch step.
fn finished(
    model: &Job,
    id: JobId,
    submitted: Time,
    latest: Time,
    random: &mut fastrand::Rng,
) -> [Archived; 2] {
    let mut run = model.run.clone().expect("the model has run");
    run.started = (submitted + Seconds(random.u32(..600))).min(latest);
    let ended =
        (run.started + Seconds(random.u32(..=run.time_limit.finite().unwrap_or_default().0))).min(latest);
    let nodes = vec![StepShare { share: run.allocation.nodes[0].clone(), ranks: vec![0] }];
    let layout = StepLayout { nodes, cpus_per_task: 1, exclusive: false };
    let mut step = Step::new(StepId::Batch, "batch".into(), layout, run.started);
    let [cpu_micros, resident_bytes, read_bytes] = [(); 3].map(|()| Range::of(0, random.u32(..).into()));
    let tasks = TaskUsage { count: 1, cpu_micros, resident_bytes, read_bytes, ..TaskUsage::default() };
    step.report.usage.add_tasks(&tasks);
    let end = End::new(ended, Outcome::Completed, Exit::SUCCESS);
    let job = Job {
        id,
        submitted,
        eligible: Some(submitted),
        run: Some(run),
        end: Some(end.into()),
        ..model.clone()
    };
    [
        Archived::Step(job.key(StepId::Batch), FinishedStep { step, ended }.into()),
        Archived::Retired(Shared::new(job)),
    ]
}
