mod responsive;

use std::io::Write;

use fastrand::Rng;
use flate2::write::GzEncoder;

use crate::cluster::{Cluster, Machine};
use crate::driver::replay;
use crate::figures::Figures;
use crate::log::{Log, write_swf};
use crate::report::{Report, Trial};
use crate::schedule::Schedule;

const EASY: &str = "SchedulerParameters=bf_reservations=1";

/// When it is submitted, how long it runs, its CPUs, its time limit and its user.
type Row = [u32; 5];

fn swf(rows: &[Row]) -> String {
    let line = |([at, run, cpus, limit, user], number): (&Row, u32)| {
        format!("{number} {at} -1 {run} {cpus} 1.5 -1 {cpus} {limit} -1 1 {user} 1 -1 -1 -1 -1 -1\n")
    };
    rows.iter().zip(1..).map(line).collect()
}

fn read(text: &str) -> Log {
    Log::read("log", text.as_bytes()).unwrap()
}

fn error(text: &str) -> String {
    format!("{:#}", Log::read("log", text.as_bytes()).err().unwrap())
}

fn schedule(log: &Log, processors: u32, setting: &str) -> Schedule {
    replay(log, &Cluster::new(&Machine::Pool(processors), &[setting.into()], None).unwrap(), |_| {}).unwrap()
}

fn waits(rows: &[Row], processors: u32, setting: &str) -> Vec<u32> {
    schedule(&read(&swf(rows)), processors, setting).waits.iter().map(|wait| wait.unwrap().0).collect()
}

fn causes(schedule: &Schedule) -> Vec<(&str, usize)> {
    schedule.left_out.iter().map(|(cause, &jobs)| (cause.as_str(), jobs)).collect()
}

/// A busy machine of 32 processors. Each user's jobs run about equally long, under limits that tell little.
fn workload(seed: u64, jobs: usize) -> Vec<Row> {
    let (mut rng, mut at) = (Rng::with_seed(seed), 0);
    let job = |_| {
        let user = rng.u32(..8);
        let run = [20, 20, 60, 300, 1000, 3000, 6000, 6000][user as usize] * rng.u32(50..150) / 100;
        at += rng.u32(..1000);
        [at, run, 1 << rng.u32(..5), rng.u32(3..=4) * 3600, user]
    };
    (0..jobs).map(job).collect()
}

/// EASY backfilling as its paper has it, on nothing but counts.
fn textbook_easy(rows: &[Row], processors: u32) -> Vec<u32> {
    let mut starts: Vec<Option<u32>> = vec![None; rows.len()];
    let mut now = Some(0);
    while let Some(time) = now {
        let mut shadow: Option<(u32, u32)> = None;
        for (at, &[_, _, cpus, limit, _]) in rows.iter().enumerate().filter(|(_, row)| row[0] <= time) {
            let started = rows.iter().zip(&starts).filter_map(|(row, start)| Some((row, (*start)?)));
            let running = started
                .filter(|(row, start)| start + row[1] > time)
                .map(|(row, start)| (start + row[3], row[2]));
            let free_at =
                |when| processors - running.clone().filter(|it| it.0 > when).map(|it| it.1).sum::<u32>();
            match (starts[at].is_none().then(|| cpus <= free_at(time)), &mut shadow) {
                (Some(false), None) => {
                    let when =
                        running.clone().map(|it| it.0).filter(|&end| free_at(end) >= cpus).min().unwrap();
                    shadow = Some((when, free_at(when) - cpus));
                }
                (Some(true), Some((when, spare))) if time + limit > *when => {
                    starts[at] = spare.checked_sub(cpus).map(|left| *spare = left).map(|()| time);
                }
                (Some(true), _) => starts[at] = Some(time),
                _ => {}
            }
        }
        let changes =
            rows.iter().zip(&starts).map(|(row, start)| start.map_or(row[0], |start| start + row[1]));
        now = changes.filter(|&at| at > time).min();
    }
    rows.iter().zip(starts).map(|(row, start)| start.unwrap() - row[0]).collect()
}

#[test]
fn one_reservation_gives_the_schedule_of_easy() {
    for seed in 0..2 {
        let rows = workload(seed, 250);
        assert_eq!(waits(&rows, 24, EASY), textbook_easy(&rows, 24), "seed {seed}");
    }
}

#[test]
fn settings_reach_the_scheduler_and_bad_ones_are_named() {
    let rows = [[0, 100, 3, 100, 1], [1, 10, 4, 10, 1], [2, 10, 1, 10, 1]];
    assert_eq!(waits(&rows, 4, EASY), [0, 99, 0]);
    assert_eq!(waits(&rows, 4, "SchedulerType=sched/builtin"), [0, 99, 108]);
    let refusal =
        |setting: &str| Cluster::new(&Machine::Pool(4), &[setting.into()], None).err().unwrap().to_string();
    assert!(refusal("SchedulerTipe=x").contains("--set:1: error"), "{}", refusal("SchedulerTipe=x"));
    assert!(refusal("backfill").contains("is not KEY=VALUE"));
}

#[test]
fn a_pool_may_have_more_processors_than_a_node() {
    assert_eq!(
        waits(&[[0, 50, 70_000, 60, 1], [0, 5, 30_001, 60, 1], [0, 5, 30_000, 60, 1]], 100_000, EASY),
        [0, 50, 0]
    );
}

#[test]
fn a_log_reads_the_same_however_it_is_packed() {
    let plain = format!("; MaxProcs: 8\n{}", swf(&[[9, 20, 2, 10, 1], [5, 7, 1, 60, 2]]));
    let mut gzipped = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(plain.as_bytes()).unwrap();
    let untidy = format!("\u{feff}\n{}", plain.replace(' ', " \t").replace('\n', " \r\n\r\n").to_uppercase());
    let latin = [b"; Caf\xe9\n", plain.as_bytes()].concat();
    for bytes in [plain.into_bytes(), gzipped.finish().unwrap(), untidy.into_bytes(), latin] {
        let (log, mut out) = (Log::read("log", &bytes[..]).unwrap(), Vec::new());
        assert_eq!((log.processors, log.cut), (Some(8), 1));
        write_swf(&log, &schedule(&log, 2, EASY), &mut out).unwrap();
        let jobs =
            "2 5 0 7 1 1.5 -1 1 60 -1 1 2 1 -1 -1 -1 -1 -1\n1 9 3 10 2 1.5 -1 2 10 -1 1 1 1 -1 -1 -1 -1 -1\n";
        assert!(String::from_utf8(out).unwrap().ends_with(jobs));
    }
}

#[test]
fn a_malformed_line_is_named_by_its_number() {
    let good = swf(&[[0, 5, 1, 9, 1]]);
    assert_eq!(error(&format!(";\n\n{good}1 2 3\n")), "log:4: the line has 3 numbers, and SWF has 18");
    assert!(error(&good.replace("1.5", "NaN")).starts_with("log:1: column 6 is \"NaN\""));
    assert!(error(&good.replace(" 9 ", " 1e30 ")).starts_with("log:1: column 9 is"));
    assert!(error("JobID|User\n").starts_with("log:1: there is no column Eligible or Submit"));
    let head = "User|Submit|Start|End|Timelimit|NCPUS\n";
    assert_eq!(
        error(&format!("{head}a|1|2|3|5|1\na|1|2\n")),
        "log:3: the line has 3 columns, and the head 6"
    );
    assert!(error(&format!("{head}a|noon|2|3|5|1\n")).starts_with("log:2: Submit is \"noon\""));
    assert!(Log::read("log", &[0x1f, 0x8b, 8][..]).is_err());
}

#[test]
fn jobs_that_cannot_be_replayed_are_counted_by_cause() {
    let log =
        read(&swf(&[[0, 0, 1, 9, 1], [0, 5, 0, 9, 1], [0, 5, 9, 9, 1], [0, 5, 9, 9, 1], [0, 5, 1, 9, 1]]));
    let expected = [("no number of processors", 1), ("no run time", 1), ("wider than the machine", 2)];
    assert_eq!(causes(&schedule(&log, 4, EASY)), expected);
}

#[test]
fn sacct_output_is_replayed_on_a_sites_nodes() {
    let log = read(
        "JobID|User|Partition|Submit|Eligible|Start|End|Timelimit|AllocTRES|\n\
         1|ann|gpu|2025-01-06T10:00:00|2025-01-06T10:00:00|2025-01-06T10:00:05|2025-01-06T10:10:05|01:00:00|cpu=1,gres/gpu=2,mem=1.50G,node=1|\n\
         1.batch|||2025-01-06T10:00:05|2025-01-06T10:00:05|2025-01-06T10:00:05|2025-01-06T10:10:05||cpu=1|\n\
         2_7|bob|gpu|2025-01-06T09:00:00|2025-01-06T10:01:00|2025-01-06T10:11:00|2025-01-06T10:11:00|UNLIMITED|cpu=1,gres/gpu=1,mem=1G,node=1|\n\
         3|bob|cpu|2025-01-06T10:02:00|Unknown|2025-01-06T10:02:00|2025-01-06T10:03:00|Partition_Limit|cpu=8,mem=2G,node=2|\n\
         4|bob|old|2025-01-06T10:02:00|Unknown|2025-01-06T10:02:00|2025-01-06T10:03:00|10:00|cpu=1|\n\
         5|bob|shut|2025-01-06T10:02:00|Unknown|2025-01-06T10:02:00|2025-01-06T10:03:00|10:00|cpu=1|\n\
         6|bob|cpu|2025-01-06T10:02:00|Unknown|None|2025-01-06T10:03:00|10:00||\n\
         7|bob|cpu|2025-01-06T10:02:00|Unknown|2025-01-06T10:02:00|Unknown|10:00|cpu=1|\n",
    );
    let folder = tempfile::tempdir().unwrap();
    let conf = "SlurmctldHost=head\nProlog=/bin/false\nGresTypes=gpu\nSelectTypeParameters=CR_Core_Memory\nInclude nodes\n\
        PartitionName=cpu Nodes=c[1-2] AllowGroups=staff\nPartitionName=gpu Nodes=g\nPartitionName=shut Nodes=g State=DOWN";
    let nodes =
        "NodeName=c[1-2] CPUs=4 RealMemory=4000 State=DRAIN\nNodeName=g CPUs=4 RealMemory=4000 Gres=gpu:2";
    std::fs::write(folder.path().join("slurm.conf"), conf).unwrap();
    std::fs::write(folder.path().join("nodes"), nodes).unwrap();
    let cluster =
        Cluster::new(&Machine::Site(folder.path().join("slurm.conf")), &[EASY.into()], None).unwrap();
    let replayed = replay(&log, &cluster, |_| {}).unwrap();
    assert_eq!(replayed.waits(&log).map(|(_, wait)| wait.0).collect::<Vec<_>>(), [0, 540, 0]);
    let refused = ("refused: Invalid partition name specified", 1);
    assert_eq!(
        causes(&replayed),
        [("never started", 1), ("never started in the replay", 1), refused, ("still running", 1)]
    );
    let logged = Schedule::logged(&log, &replayed).unwrap();
    assert_eq!(logged.waits(&log).map(|(_, wait)| wait.0).collect::<Vec<_>>(), [5, 600, 0]);
}

#[test]
fn the_figures_are_those_worked_out_by_hand() {
    let log = read(&swf(&[[0, 100, 4, 100, 1], [0, 5, 2, 100, 2], [100, 20, 1, 100, 1]]));
    let figures = Figures::of(&log, &schedule(&log, 4, EASY));
    let near =
        |value: f64, expected: f64| assert!((value - expected).abs() < 1e-9, "{value}, not {expected}");
    near(figures.all.slowdown(), (1.0 + 10.5 + 1.0) / 3.0);
    near(figures.all.mean(), 100.0 / 3.0);
    near(figures.utilisation, 430.0 / 480.0);
    near(figures.busy.iter().sum::<f64>() / figures.busy.len() as f64, 430.0 / 480.0);
    near(figures.fairness, 11.5 * 11.5 / (2.0 * (1.0 + 10.5 * 10.5)));
    assert_eq!((figures.all.quantile(0.5), figures.all.longest()), (0.0, 100.0));
    assert_eq!(
        figures.by_size.iter().map(|(&class, it)| (class, it.jobs())).collect::<Vec<_>>(),
        [(0, 1), (1, 2)]
    );
}

#[test]
fn names_in_a_log_stay_text_in_every_report() {
    let log = read("User|Submit|Start|End|Timelimit|NCPUS\n<script>\u{1b}[2J|1|2|3|5|1\n");
    let trial =
        |name| Trial { name, settings: "<i>".into(), figures: Figures::of(&log, &schedule(&log, 1, EASY)) };
    let report = Report { name: "</title>".into(), log: &log, trials: vec![trial("A"), trial("B")] };
    let html = report.html();
    assert!(html.contains("&lt;script&gt;") && !html.contains("<script") && !html.contains("NaN"));
    assert_eq!((html.matches("</title><style>").count(), html.matches("<svg").count()), (1, 6));
    assert!(report.text().contains("<script>?[2J"));
    assert_eq!(report.json()["schedules"][1]["by_user"][0]["group"], "<script>\u{1b}[2J");
}
