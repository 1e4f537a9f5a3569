//! Random things that users and admins ask for.

use fastrand::Rng;
use muster_model::{
    AfterReboot, GresRequest, GresScope, JobId, JobKind, JobRef, JobSpec, Labels, LicenseCount, Memory, MiB,
    NodeRange, Resources, Seconds, Sharing, StepFit, Time, TimeLimit,
};
use muster_wire::frame;
use muster_wire::request::nodes::{NodeCommand, NodeUpdate, ResumeAfter, Urgency};
use muster_wire::request::{Cancellation, JobAction, JobChange, Request, Selection, StepRequest, Submission};

use crate::node::{AGAIN, BAD_PROLOG, Program, UNKILLABLE};
use crate::reserved;
use crate::world::submission;

/// A valid request about the first few jobs, for a fuzzer to start from.
pub fn sample_request(seed: u64) -> Request {
    request(&mut Rng::with_seed(seed), &[1, 2, 3, 4].map(JobId), Time(1_000_000_000))
}

/// `known` are ids that have been given out.
pub fn request(rng: &mut Rng, known: &[JobId], now: Time) -> Request {
    let jobs = |rng: &mut Rng| Selection { jobs: vec![job_ref(rng, known)], ..Selection::default() };
    match rng.u32(..27) {
        25 | 26 => reserved::request(rng, now),
        0 => Request::Cancel(Box::new(Cancellation {
            selection: jobs(rng),
            signal: pick(rng, &[None, None, Some(9)]),
            ..Default::default()
        })),
        1..=3 => Request::ChangeJobs(jobs(rng), Box::new(action(rng))),
        4..=6 => Request::StartStep(Box::new(step(rng, known))),
        7 => Request::Await(job_ref(rng, known)),
        8 | 11 => node_request(rng),
        9 => set_short_partition(pick(rng, &["UP", "DOWN"])),
        10 => {
            let time_limit = Some(TimeLimit::Finite(Seconds(60)));
            let spec = JobSpec { kind: JobKind::Detached, time_limit, array: None, ..spec(rng, known, now) };
            Request::Submit(Box::new(Submission {
                spec,
                hold: false,
                script: None,
                inheritance: None,
                granted: Vec::new(),
            }))
        }
        _ => submission(spec(rng, known, now), rng.u32(..10) == 0, program(rng)),
    }
}

pub fn set_short_partition(state: &str) -> Request {
    Request::ChangePartition("short".into(), vec![("State".into(), state.into())].into())
}

fn node_request(rng: &mut Rng) -> Request {
    use NodeCommand::*;
    let node = pick(rng, &["n0", "n1", "n2", "n3", "c1", "d1", "d2"]).into();
    let then = pick(rng, &[AfterReboot::Unchanged, AfterReboot::Resume, AfterReboot::Down]);
    let (reboot, urgency) =
        (Reboot { asap: rng.bool(), then }, pick(rng, &[Urgency::WhenIdle, Urgency::Asap, Urgency::Now]));
    let commands = [
        Drain,
        Down,
        Resume,
        Resume,
        Resume,
        Undrain,
        Future,
        Doubt,
        reboot,
        reboot,
        CancelReboot,
        PowerUp,
        PowerDown(urgency),
    ];
    let update = NodeUpdate {
        reason: Some("test".into()),
        resume_after: maybe(rng, 10, |_| ResumeAfter::Delay(Seconds(30))),
        weight: maybe(rng, 10, |rng| rng.u32(..20)),
        ..NodeUpdate::of(pick(rng, &commands))
    };
    if rng.u32(..8) == 0 { Request::DeleteNodes(node) } else { Request::ChangeNodes(node, update.into()) }
}

fn spec(rng: &mut Rng, known: &[JobId], now: Time) -> JobSpec {
    JobSpec {
        name: pick(rng, &["a", "b", "c"]).into(),
        resources: resources(rng).into(),
        partitions: pick(rng, &[&[][..], &[], &["short"], &["short", "main"]])
            .iter()
            .map(|&name| name.into())
            .collect(),
        time_limit: maybe(rng, 70, |rng| TimeLimit::Finite(Seconds::from_minutes(rng.u32(1..=3)))),
        time_min: maybe(rng, 5, |_| Seconds(60)),
        begin: maybe(rng, 8, |rng| now + Seconds(rng.u32(..60))),
        deadline: maybe(rng, 4, |rng| now + Seconds(rng.u32(100..400))),
        nice: maybe(rng, 10, |rng| rng.i32(0..20)).unwrap_or(0),
        array: maybe(rng, 20, |rng| pick(rng, &["0-3", "1-5%2", "0-6:2%1"]).parse().ok())
            .flatten()
            .map(muster_model::Shared::new),
        dependency: maybe(rng, 25, |rng| dependency(rng, known).parse().ok())
            .flatten()
            .map(muster_model::Shared::new),
        kill_on_invalid_dependency: maybe(rng, 50, |_| true),
        requeue: maybe(rng, 20, |_| false),
        labels: Labels {
            reservation: maybe(rng, 15, |rng| pick(rng, &reserved::NAMES).into()),
            ..Labels::default()
        }
        .into(),
        no_kill: rng.u32(..4) == 0,
        ..JobSpec::default()
    }
}

fn resources(rng: &mut Rng) -> Resources {
    let gpus = |rng: &mut Rng| GresRequest {
        name: "gpu".into(),
        kind: None,
        count: rng.u64(1..=2),
        per: GresScope::Node,
    };
    Resources {
        nodes: maybe(rng, 40, |rng| {
            let min = rng.u32(1..=3);
            NodeRange { min, max: min + rng.u32(..3) }
        }),
        tasks: maybe(rng, 30, |rng| rng.u32(1..=8)),
        cpus_per_task: maybe(rng, 30, |rng| rng.u32(1..=4)),
        memory: maybe(rng, 30, |rng| {
            pick(rng, &[Memory::PerNode(MiB(5000)), Memory::PerCpu(MiB(1500)), Memory::PerNode(MiB(0))])
        }),
        sharing: maybe(rng, 15, |rng| pick(rng, &[Sharing::Exclusive, Sharing::SameUser]))
            .unwrap_or_default(),
        gres: Vec::from_iter(maybe(rng, 8, gpus)),
        licenses: Vec::from_iter(maybe(rng, 10, |rng| LicenseCount {
            name: "lic".into(),
            count: rng.u32(1..=2),
        })),
        required_nodes: maybe(rng, 8, |rng| format!("n{}", rng.u32(..3)).into()),
        ..Resources::default()
    }
}

fn dependency(rng: &mut Rng, known: &[JobId]) -> String {
    let condition = |rng: &mut Rng| match pick(
        rng,
        &["after", "afterany", "afterok", "afterok", "afternotok", "aftercorr", "singleton", "+"],
    ) {
        "singleton" => "singleton".to_owned(),
        "+" => format!("after:{}+1", job_ref(rng, known)),
        kind => format!("{kind}:{}", job_ref(rng, known)),
    };
    let conditions: Vec<String> = (0..rng.u32(1..=2)).map(|_| condition(rng)).collect();
    conditions.join(pick(rng, &[",", ",", "?"]))
}

fn action(rng: &mut Rng) -> JobAction {
    match rng.u32(..9) {
        0 => JobAction::Hold { by_user: rng.bool() },
        1 | 2 => JobAction::Release,
        3 | 4 => JobAction::Requeue { hold: rng.u32(..4) == 0, special: false },
        5 => pick(rng, &[JobAction::Suspend, JobAction::Resume]),
        6 => JobAction::Update(vec![JobChange::TimeLimitBy(pick(rng, &[-60, 60]))]),
        7 => JobAction::Update(vec![JobChange::Name(pick(rng, &["a", "b"]).into())]),
        _ => JobAction::Update(vec![JobChange::Nice(rng.i32(0..9)), JobChange::Begin(None)]),
    }
}

fn step(rng: &mut Rng, known: &[JobId]) -> StepRequest {
    StepRequest {
        job: job_ref(rng, known),
        name: "step".into(),
        resources: Resources { tasks: maybe(rng, 50, |_| 1), ..Resources::default() },
        fit: StepFit { exact: rng.bool(), overlap: rng.u32(..4) == 0, ..StepFit::default() },
        parent: None,
        interactive: false,
        time_limit: maybe(rng, 20, |_| Seconds(5)),
        immediate: false,
        tasks: frame::encode(&(rng.u32(..30), 0u8)).into(),
    }
}

fn program(rng: &mut Rng) -> Program {
    (
        pick(rng, &[0, 1, 5, 20, 50, 200]),
        pick(rng, &[0, 0, 0, 0, 0, 0, 0, 0, 1, 1, AGAIN, BAD_PROLOG, UNKILLABLE]),
    )
}

/// One of the latest jobs, sometimes with tasks, which it may or may not have.
fn job_ref(rng: &mut Rng, known: &[JobId]) -> JobRef {
    let id = rng.choice(&known[known.len().saturating_sub(8)..]).copied().unwrap_or(JobId(1));
    JobRef { id, tasks: maybe(rng, 15, |rng| pick(rng, &["2", "1-3"]).parse().ok()).flatten(), step: None }
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn maybe<T>(rng: &mut Rng, percent: u32, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u32(..100) < percent).then(|| make(rng))
}
