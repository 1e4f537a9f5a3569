//! Random machines, and random things that users and admins ask of them.

use fastrand::Rng;
use muster_model::{
    GresRequest, GresScope, JobId, JobKind, JobRef, JobSpec, LicenseCount, Memory, MiB, NodeRange, Resources,
    Seconds, Sharing, StepFit, Time, TimeLimit,
};
use muster_wire::frame;
use muster_wire::request::{
    Cancellation, JobAction, JobChange, NodeCommand, NodeUpdate, Request, Selection, StepRequest, Submission,
};

use crate::node::{BAD_PROLOG, Program};
use crate::world::submission;

/// slurm.conf and its companions.
pub fn machine(rng: &mut Rng) -> (String, Vec<(&'static str, String)>) {
    let last = rng.u32(2..=5);
    let mut conf = format!(
        "SelectTypeParameters={}\nDefMemPerCPU=500\nSlurmdTimeout=20\nMinJobAge={}\nKillWait=2\nLicenses=lic:3\n\
         SlurmdParameters=config_overrides\nSchedulerParameters=bf_reservations={}\nGresTypes=gpu\n\
         NodeName=n[1-{last}] CoresPerSocket={} ThreadsPerCore={} RealMemory=8000\n\
         NodeName=n0 CPUs=8 RealMemory=16000 Gres=gpu:2 Weight=9\n",
        pick(rng, &["CR_CPU", "CR_Core", "CR_CPU_Memory", "CR_Core_Memory"]),
        pick(rng, &[5, 300]),
        pick(rng, &[1, 3, 1000]),
        rng.u32(2..=4),
        rng.u32(1..=2),
    );
    let mut companions = vec![("gres.conf", "NodeName=n0 Name=gpu File=/dev/gpu[0-1]\n".to_owned())];
    match rng.u32(..6) {
        0 => {
            conf += "ResumeProgram=/on\nSuspendProgram=/off\nSuspendTime=15\nSuspendTimeout=4\nNodeName=c[1-2] CPUs=4 RealMemory=8000 State=CLOUD\n"
        }
        1 => conf += "Epilog=/epilog\nPrologSlurmctld=/prolog\n",
        2 => {
            conf += "TopologyPlugin=topology/tree\n";
            let tree = format!(
                "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[2-{last}]\nSwitchName=top Switches=a,b\n"
            );
            companions.push(("topology.conf", tree));
        }
        _ => {}
    }
    conf += "PartitionName=main Nodes=ALL Default=YES\nPartitionName=short Nodes=n[1-2] MaxTime=2 PriorityTier=2\n";
    (conf, companions)
}

/// `known` are ids that have been given out.
pub fn request(rng: &mut Rng, known: &[JobId], now: Time) -> Request {
    let jobs = |rng: &mut Rng| Selection { jobs: vec![job_ref(rng, known)], ..Selection::default() };
    match rng.u32(..24) {
        0 => Request::Cancel(Box::new(Cancellation {
            selection: jobs(rng),
            signal: pick(rng, &[None, None, Some(9)]),
            ..Default::default()
        })),
        1..=3 => Request::ChangeJobs(jobs(rng), Box::new(action(rng))),
        4..=6 => Request::StartStep(Box::new(step(rng, known))),
        7 => Request::Await(job_ref(rng, known)),
        8 => {
            let state = Some(pick(
                rng,
                &[NodeCommand::Drain, NodeCommand::Down, NodeCommand::Resume, NodeCommand::Resume],
            ));
            Request::ChangeNodes(
                format!("n{}", rng.u32(..3)).into(),
                NodeUpdate { state, reason: Some("test".into()), comment: None },
            )
        }
        9 => match rng.u32(..3) {
            0 => Request::Reconfigure,
            _ => Request::ChangePartition(
                "short".into(),
                vec![("State".into(), pick(rng, &["UP", "DOWN"]).into())].into(),
            ),
        },
        10 => {
            let time_limit = Some(TimeLimit::Finite(Seconds(60)));
            let spec = JobSpec { kind: JobKind::Detached, time_limit, array: None, ..spec(rng, known, now) };
            Request::Submit(Box::new(Submission { spec, hold: false, script: None, inheritance: None }))
        }
        _ => submission(spec(rng, known, now), rng.u32(..10) == 0, program(rng)),
    }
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
        3 | 4 => JobAction::Requeue { hold: rng.u32(..4) == 0 },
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
    (pick(rng, &[0, 1, 5, 20, 50, 200]), pick(rng, &[0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, BAD_PROLOG]))
}

/// One of the latest jobs, sometimes with tasks, which it may or may not have.
fn job_ref(rng: &mut Rng, known: &[JobId]) -> JobRef {
    let id = rng.choice(&known[known.len().saturating_sub(8)..]).copied().unwrap_or(JobId(1));
    JobRef { id, tasks: maybe(rng, 15, |rng| pick(rng, &["2", "1-3"]).parse().ok()).flatten(), step: None }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn maybe<T>(rng: &mut Rng, percent: u32, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u32(..100) < percent).then(|| make(rng))
}
