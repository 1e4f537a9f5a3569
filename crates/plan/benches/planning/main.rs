//! What planning costs. `cargo bench -p muster-plan [WORD]` runs the cases whose names contain the word.
//!
//! Every figure is the CPU time of this thread, so other work on the machine counts for little.

mod mixes;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use foldhash::HashMap;
use mixes::{Mix, NODES, Workload};
use muster_config::Config;
use muster_model::{JobId, Resources, Seconds, Time, TimeLimit, Uid};
use muster_plan::place::Machine;
use muster_plan::schedule::{Availability, Choice, Holding, Planner, Progress, Start, Waiting};
use nix::time::ClockId;

/// Does what the controller does around the planner, and nothing else.
struct Driver {
    planner: Planner,
    now: Time,
    last_id: u32,
    arrays: HashMap<JobId, Waiting>,
    running: VecDeque<(JobId, Option<Time>)>,
}

fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let clock = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("the thread has a clock"));
    let (began, result) = (clock(), work());
    (clock() - began, result)
}

impl Driver {
    fn new(config: Config) -> Self {
        let machine = Arc::new(Machine::new(Arc::new(config)));
        let mut planner = Planner::new(Arc::clone(&machine));
        machine.nodes().for_each(|node| planner.set_node(machine.node_name(node), Availability::Ready));
        Self {
            planner,
            now: Time(1_800_000_000),
            last_id: 0,
            arrays: HashMap::default(),
            running: VecDeque::new(),
        }
    }

    /// Every node is held by a job of 50 nodes, and `jobs` more wait.
    fn full(workload: Workload, jobs: u32, rng: &mut Rng) -> Self {
        let mut driver = Self::new(workload.mix.config());
        for _ in 0..NODES / 50 {
            driver
                .submit((mixes::whole(50), TimeLimit::Finite(Seconds::from_minutes(rng.u32(120..=1440)))), 1);
        }
        driver.settle();
        (0..jobs).for_each(|_| driver.submit(workload.draw(rng), 1));
        driver.settle();
        driver
    }

    fn submit(&mut self, (request, time_limit): (Resources, TimeLimit), copies: u32) {
        let shape = self.planner.admit(&request.into(), "main").expect("the request fits the machine");
        self.last_id += 1;
        let (job, since, choices) =
            (JobId(self.last_id), self.now, [Choice::new(shape, time_limit, 1)].into());
        let waiting = Waiting {
            job,
            owner: Uid(1000),
            order: job,
            since,
            copies,
            time_min: None,
            deadline: None,
            choices,
        };
        self.arrays.extend((copies > 1).then(|| (job, waiting.clone())));
        self.planner.enqueue(waiting);
    }

    /// Whether there is more to do.
    fn slice(&mut self) -> bool {
        match self.planner.advance(self.now) {
            Progress::Start(start) => self.begin(start),
            Progress::More | Progress::Preempt(_) | Progress::Resume(_) => {}
            Progress::Settled { .. } => return false,
        }
        true
    }

    fn settle(&mut self) {
        while self.slice() {}
    }

    fn begin(&mut self, Start { job, partition, allocation, time_limit, .. }: Start) {
        let until = time_limit.end(self.now);
        let holding = Holding { until, ..Holding::new(Uid(1000), partition, allocation.into(), self.now) };
        self.last_id += 1;
        self.planner.hold(JobId(self.last_id), holding);
        self.running.push_back((JobId(self.last_id), until));
        match self.arrays.get_mut(&job) {
            Some(array) => {
                array.copies -= 1;
                self.planner.enqueue(array.clone());
            }
            None => self.planner.withdraw(job),
        }
    }

    fn finish(&mut self, position: usize) {
        self.planner.release(self.running.swap_remove_front(position).expect("a job is running").0);
    }

    /// Moves the clock on, and ends the jobs that reach their limits.
    fn wait(&mut self, span: Seconds) {
        self.now = self.now + span;
        while let Some(position) = self.running.iter().position(|&(_, until)| until <= Some(self.now)) {
            self.finish(position);
        }
        self.settle();
    }
}

fn forecast(workload: Workload, jobs: u32) -> String {
    let driver = Driver::full(workload, jobs, &mut Rng::with_seed(1));
    let (took, forecast) = timed(|| driver.planner.outlook().forecast(driver.now));
    let planned = (1..=driver.last_id).filter(|&id| forecast.get(JobId(id)).is_some()).count();
    assert_eq!(planned, jobs as usize);
    format!("{took:.1?} in all, {:.1?} a job", took / jobs)
}

fn new_priorities(workload: Workload) -> String {
    let mut rng = Rng::with_seed(1);
    let mut driver = Driver::full(workload, 100_000, &mut rng);
    format!("{:.1?}", timed(|| driver.planner.reprioritize(|_, _| rng.u32(..))).0)
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    format!("median {:.1?}, worst {:.1?}", times[times.len() / 2], times[times.len() - 1])
}

/// Jobs arrive and end early, in turn, on a machine that has been in use for long enough to be in pieces.
fn events(workload: Workload) -> String {
    let mut rng = Rng::with_seed(1);
    let mut driver = Driver::full(workload, 100_000, &mut rng);
    while driver.running.front().is_some_and(|(job, _)| job.0 <= 2 * NODES / 50) {
        driver.finish(0);
        driver.wait(Seconds(20));
    }
    (0..driver.running.len()).for_each(|_| driver.submit(workload.draw(&mut rng), 1));
    driver.settle();
    let ([mut held, mut settled], mut slices) =
        ([[(); 2]; 2].map(|both| both.map(|()| Vec::new())), Vec::new());
    for kind in (0..2).cycle().take(1000) {
        driver.wait(Seconds(1));
        let (job, position) = (workload.draw(&mut rng), rng.usize(..driver.running.len()));
        let (mut total, ()) =
            timed(|| if kind == 0 { driver.submit(job, 1) } else { driver.finish(position) });
        let mut more = true;
        held[kind].push(total);
        while more {
            let took;
            (took, more) = timed(|| driver.slice());
            slices.push(took);
            total += took;
        }
        settled[kind].push(total);
    }
    let ([submit, finish], [submitted, finished]) = (held.map(spread), settled.map(spread));
    format!(
        "{} running\n    submission: {submit}; until settled: {submitted}\n    completion: {finish}; until settled: {finished}\n    slices of planning: {}",
        driver.running.len(),
        spread(slices)
    )
}

/// A small machine is full of equal jobs, and each end starts the next.
fn turnover(records: u32, copies: u32) -> String {
    let mut driver = Driver::new(mixes::config("NodeName=n[1-4] CPUs=32 RealMemory=64000", ""));
    let (queued, ()) = timed(|| {
        (0..records).for_each(|_| driver.submit((Resources::default(), TimeLimit::Unlimited), copies))
    });
    driver.settle();
    let turns = 200_000;
    let (took, ()) = timed(|| {
        for _ in 0..turns {
            driver.finish(0);
            driver.settle();
        }
    });
    format!(
        "{:.1?} from an end to the next start, {:.1?} to enqueue a record",
        took / turns,
        queued / records
    )
}

fn main() {
    let word = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let case = |name: String, run: &dyn Fn() -> String| {
        if name.contains(&word) {
            println!("{name}: {}", run());
        }
    };
    case("turnover of 1000000 jobs".into(), &|| turnover(1_000_000, 1));
    case("turnover of one array".into(), &|| turnover(1, 1_000_000));
    for (mix, distinct) in [(Mix::Cpus, false), (Mix::Gpus, false), (Mix::Cpus, true), (Mix::Gpus, true)] {
        let (workload, name) =
            (Workload { mix, distinct }, format!("{mix:?}{}", if distinct { ", distinct" } else { "" }));
        for jobs in [2_000, 10_000, 100_000, 1_000_000] {
            case(format!("forecast of {jobs} jobs, {name}"), &|| forecast(workload, jobs));
        }
        case(format!("new priorities for 100000 jobs, {name}"), &|| new_priorities(workload));
        case(format!("events, {name}"), &|| events(workload));
    }
}
