//! Limits, usage and priority in the simulator. The checkers count from the jobs' records and from the limits as the
//! test set them, with rules of their own.

use std::collections::BTreeMap;

use fastrand::Rng;
use muster_accounts::{AssociationKey, Meter};
use muster_model::{
    ArraySpec, GresRequest, GresScope, Job, JobId, JobSpec, Labels, NodeRange, Resources, Seconds, Shared,
    Time, TimeLimit, Uid,
};
use muster_sim::{World, submission};
use muster_wire::accounts::{AccountsChange, AccountsVerb};
use muster_wire::request::{Cancellation, JobAction, Reply, Request, Selection};

const USERS: [(u32, &str); 4] = [(1, "chem"), (2, "chem"), (3, "physics"), (4, "arts")];
const RESOURCES: [&str; 4] = ["jobs", "cpu", "node", "gres/gpu:a100"];

/// One limit on jobs that run at the same time.
#[derive(Clone, Debug)]
struct Rule {
    entity: &'static str,
    name: String,
    /// `Grp`, or `PU` for each user.
    reach: &'static str,
    resource: &'static str,
    most: usize,
}

struct Site {
    world: World,
    rules: Vec<Rule>,
}

fn conf(nodes: u32, more: &str) -> String {
    format!(
        "SlurmctldHost=head\nSelectTypeParameters=CR_Core\nMinJobAge=30\nPriorityCalcPeriod=1\nPriorityDecayHalfLife=0
        NodeName=a[1-{nodes}] Sockets=1 CoresPerSocket=2 ThreadsPerCore=2 Gres=gpu:a100:2
        NodeName=v[1-{nodes}] CPUs=4 Gres=gpu:v100:2
        PartitionName=main Nodes=ALL Default=YES TRESBillingWeights=cpu=1.5,gres/gpu=4
        PartitionName=side Nodes=ALL QOS=side\n{more}"
    )
}

impl Site {
    fn new(conf: &str) -> Self {
        let mut site = Self { world: World::new(conf, &[]).unwrap(), rules: Vec::new() };
        site.manage("add qos side");
        site.manage("add qos double UsageFactor=2 Priority=5");
        site.manage("add account science,arts");
        site.manage("add account chem,physics parent=science");
        USERS.iter().for_each(|(uid, account)| site.manage(&format!("add user user{uid} account={account}")));
        site
    }

    fn manage(&mut self, command: &str) {
        let mut words: Vec<_> = command.split(' ').map(Into::into).collect();
        let verb = if words.remove(0) == "add".into() { AccountsVerb::Add } else { AccountsVerb::Modify };
        let request = Request::ChangeAccounts(Box::new(AccountsChange { verb, words, commit: true }));
        let reply = self.world.ask(Uid::ROOT, request).unwrap();
        assert!(
            matches!(&reply, Some(Reply::Accounts(receipt)) if receipt.is_change),
            "{command}: {reply:?}"
        );
    }

    fn set(&mut self, rule: Rule) {
        let Rule { entity, name, reach, resource, most } = &rule;
        let setting = match (*reach, *resource) {
            ("Grp", "jobs") => format!("GrpJobs={most}"),
            (_, "jobs") => format!("MaxJobs={most}"),
            ("Grp", _) => format!("GrpTRES={resource}={most}"),
            _ => format!("MaxTRESPU={resource}={most}"),
        };
        self.manage(&format!("modify {entity} {name} set {setting}"));
        self.rules.retain(|old| {
            (old.entity, &old.name, old.reach, old.resource) != (entity, name, reach, resource)
        });
        self.rules.push(rule);
    }

    fn submit(&mut self, uid: u32, spec: JobSpec, seconds: u32) -> Option<JobId> {
        match self.world.ask(Uid(uid), submission(spec, false, (seconds, 0))).unwrap() {
            Some(Reply::Submitted(submitted)) => Some(submitted.job),
            _ => None,
        }
    }

    fn jobs(&self) -> Vec<Shared<Job>> {
        (1..).map_while(|id| self.world.job(JobId(id)).cloned()).collect()
    }

    fn started(&self, id: JobId) -> Option<Time> {
        self.world.job(id)?.run.as_ref().map(|run| run.started)
    }

    fn reason(&mut self, id: JobId) -> String {
        let snapshot = self.world.snapshot();
        snapshot.reason(snapshot.job(id).unwrap()).to_string()
    }

    /// The rules that bind a job: a QOS's displaces those of its kind that come later.
    fn binding(&self, job: &Job, partition: &str) -> Vec<&Rule> {
        let rank = |rule: &Rule| match rule.entity {
            "qos" => usize::from(rule.name != "side"),
            _ if rule.reach == "Grp" => 2,
            _ => 2 + lineage(job).iter().position(|name| *name == rule.name).unwrap(),
        };
        let own = || self.rules.iter().filter(|rule| rule.counts(job, partition));
        own()
            .filter(|rule| {
                !own()
                    .any(|it| (it.reach, it.resource) == (rule.reach, rule.resource) && rank(it) < rank(rule))
            })
            .collect()
    }

    /// What the jobs that ran at a moment held of a rule that binds `job`.
    fn level(&self, rule: &Rule, job: &Job, running: &[&Job]) -> usize {
        let is_counted = |it: &&&Job| {
            rule.counts(it, &it.run.as_ref().unwrap().partition)
                && (rule.reach == "Grp" || it.owner.uid == job.owner.uid)
        };
        let runs: Vec<_> = running.iter().filter(is_counted).filter_map(|it| it.run.as_ref()).collect();
        let shares = runs.iter().flat_map(|run| &run.allocation.nodes);
        match rule.resource {
            "jobs" => runs.len(),
            "cpu" => shares.map(|share| share.cpus.len() as usize).sum(),
            "node" => shares.map(|share| &share.node).collect::<std::collections::BTreeSet<_>>().len(),
            _ => shares
                .filter(|share| share.node.starts_with('a'))
                .flat_map(|it| &it.gres)
                .map(|it| it.count as usize)
                .sum(),
        }
    }

    /// A job that no limit binds may still have added to a level, so each start is judged by who ran before it.
    fn check_starts(&self) -> usize {
        let jobs = self.jobs();
        let span = |job: &Job| Some(job.run.as_ref()?.started..job.end.as_ref()?.at);
        let mut reached = 0;
        for (job, own) in jobs.iter().filter_map(|job| Some((job, span(job)?))) {
            let partition = &job.run.as_ref().unwrap().partition;
            for rule in self.binding(job, partition) {
                let is_bound = |it: &Job| {
                    self.binding(it, &it.run.as_ref().unwrap().partition)
                        .iter()
                        .any(|it| std::ptr::eq(*it, rule))
                };
                let ran = |it: &&Job| {
                    span(it).is_some_and(|span| {
                        span.contains(&own.start) && (span.start < own.start || is_bound(it))
                    })
                };
                let running: Vec<&Job> = jobs.iter().map(|it| &**it).filter(ran).collect();
                let level = self.level(rule, job, &running);
                let others: Vec<&Job> = running
                    .into_iter()
                    .filter(|it| it.id != job.id && span(it).unwrap().start < own.start)
                    .collect();
                assert!(
                    level <= rule.most || level == self.level(rule, job, &others),
                    "job {} took {rule:?} to {level}",
                    job.id
                );
                reached += usize::from(level == rule.most);
            }
        }
        reached
    }

    fn check_usage(&mut self) {
        let mut expected: BTreeMap<String, f64> = BTreeMap::new();
        for job in self.jobs() {
            let Some(run) = job.run.as_ref() else { continue };
            let gpus: u64 =
                run.allocation.nodes.iter().flat_map(|share| &share.gres).map(|gres| gres.count).sum();
            let cpus = f64::from(run.allocation.cpus());
            let billing = if *run.partition == *"main" { 1.5 * cpus + 4.0 * gpus as f64 } else { cpus };
            let factor = if job.spec.labels.qos.as_deref() == Some("double") { 2.0 } else { 1.0 };
            for name in lineage(&job) {
                *expected.entry(name).or_default() +=
                    billing * factor * f64::from(job.elapsed(self.world.now).0);
            }
        }
        let snapshot = self.world.snapshot();
        for (AssociationKey { account, user, .. }, association) in &snapshot.book.associations {
            let name =
                user.as_ref().filter(|name| name.as_str() != "root").map_or(account.as_str(), |name| name);
            let wanted = if user.as_deref() == Some("root") {
                0.0
            } else {
                expected.get(name).copied().unwrap_or(0.0)
            };
            assert_eq!(snapshot.usage.raw(Meter::Association(association.id)), wanted, "the usage of {name}");
        }
    }

    /// On a machine with room to spare, a job waits only for a limit, or behind one whose room is being saved.
    fn check_waits(&mut self) {
        let snapshot = self.world.snapshot();
        let waiting: Vec<_> = snapshot
            .jobs()
            .filter(|job| job.is_pending())
            .map(|job| (job.id, snapshot.reason(job).to_string()))
            .filter(|(_, reason)| reason != "JobArrayTaskLimit")
            .collect();
        let is_limit = |reason: &str| ["Assoc", "QOS"].iter().any(|start| reason.starts_with(start));
        let may_claim = waiting.iter().any(|(_, reason)| is_limit(reason) && !reason.contains("Jobs"));
        assert!(
            may_claim || waiting.iter().all(|(_, reason)| is_limit(reason)),
            "{waiting:?} under {:?}",
            self.rules
        );
    }
}

impl Rule {
    fn counts(&self, job: &Job, partition: &str) -> bool {
        match self.entity {
            "qos" => job.spec.labels.qos.as_deref() == Some(&self.name) || self.name == partition,
            _ => lineage(job).contains(&self.name),
        }
    }

    fn random(rng: &mut Rng) -> Self {
        let holders = [
            ("qos", "normal"),
            ("qos", "side"),
            ("qos", "double"),
            ("user", "user1"),
            ("account", "chem"),
            ("account", "science"),
            ("account", "root"),
        ];
        let ((entity, name), resource) = (rng.choice(holders).unwrap(), rng.choice(RESOURCES).unwrap());
        let reach = if (entity == "qos" || resource == "jobs") && rng.bool() { "PU" } else { "Grp" };
        Self {
            entity,
            name: name.into(),
            reach,
            resource,
            most: if resource == "cpu" { rng.usize(3..14) } else { rng.usize(1..5) },
        }
    }
}

/// Its user, and the accounts above.
fn lineage(job: &Job) -> Vec<String> {
    let account = job.spec.labels.account.as_deref().unwrap();
    let above: &[&str] = if account == "arts" { &["root"] } else { &["science", "root"] };
    [&job.owner.user, account].into_iter().chain(above.iter().copied()).map(String::from).collect()
}

fn tasks(count: u32) -> JobSpec {
    let resources = Resources { tasks: Some(count), ..Resources::default() };
    JobSpec { resources: resources.into(), time_limit: minutes(10), ..JobSpec::default() }
}

fn minutes(count: u32) -> Option<TimeLimit> {
    Some(TimeLimit::Finite(Seconds::from_minutes(count)))
}

fn gpus(count: u64) -> Resources {
    let gres = vec![GresRequest { name: "gpu".into(), kind: None, count, per: GresScope::Node }];
    Resources { gres, ..Resources::default() }
}

fn random_job(rng: &mut Rng) -> JobSpec {
    let resources = match rng.u32(..5) {
        0 => gpus(rng.u64(1..3)),
        1 => Resources { nodes: Some(NodeRange { min: 1, max: rng.u32(1..5) }), ..Resources::default() },
        _ => Resources { tasks: Some(rng.u32(1..7)), ..Resources::default() },
    };
    let partitions: &[&str] = rng.choice([&["main"][..], &["main"], &["side"], &["side", "main"]]).unwrap();
    JobSpec {
        resources: resources.into(),
        partitions: partitions.iter().map(|&name| name.into()).collect(),
        time_limit: minutes(rng.u32(3..6)),
        labels: Labels { qos: (rng.u32(..3) == 0).then(|| "double".into()), ..Labels::default() }.into(),
        array: (rng.u32(..6) == 0)
            .then(|| ArraySpec { tasks: (0..5).collect(), throttle: rng.bool().then_some(3) }.into()),
        ..JobSpec::default()
    }
}

/// Returns how many starts took a limit to its very end.
fn play(seed: u64) -> usize {
    let (mut rng, is_roomy) = (Rng::with_seed(seed), seed.is_multiple_of(2));
    let policy = [
        "",
        "PriorityWeightFairshare=1000\nPriorityWeightAge=100\nPriorityMaxAge=5\nPriorityWeightQOS=50",
        "SchedulerType=sched/builtin",
    ];
    let mut site = Site::new(&conf(if is_roomy { 80 } else { 2 }, policy[seed as usize % 3]));
    (0..rng.u32(2..6)).for_each(|_| site.set(Rule::random(&mut rng)));
    for _ in 0..40 {
        let some = Selection { jobs: vec![JobId(rng.u32(1..40)).into()], ..Selection::default() };
        match rng.u32(..16) {
            0 => site.world.crash(true).unwrap(),
            1 => drop(site.world.ask(
                Uid::ROOT,
                Request::Cancel(Box::new(Cancellation { selection: some, ..Default::default() })),
            )),
            2 => {
                site.world
                    .ask(Uid::ROOT, Request::ChangeJobs(some.clone(), Box::new(JobAction::Suspend)))
                    .unwrap();
                site.world.wait(Seconds(rng.u32(..90))).unwrap();
                site.world.ask(Uid::ROOT, Request::ChangeJobs(some, Box::new(JobAction::Resume))).unwrap();
            }
            3 => site.manage(&format!("modify account arts set Fairshare={}", rng.u32(1..9))),
            _ => drop(site.submit(rng.choice(USERS).unwrap().0, random_job(&mut rng), rng.u32(1..100))),
        }
        site.world.wait(Seconds(rng.u32(..20))).unwrap();
        if is_roomy {
            site.check_waits();
        }
    }
    site.world.wait(Seconds(12_000)).unwrap();
    let left: Vec<_> = site.jobs().iter().filter(|job| !job.is_finished()).map(|job| job.id).collect();
    assert!(left.is_empty(), "{left:?} never ended under {:?}", site.rules);
    site.check_usage();
    site.check_starts()
}

#[test]
fn no_limit_is_ever_exceeded_and_usage_equals_a_recount() {
    let seeds = std::env::var("LIMIT_SEEDS").map_or(12, |count| count.parse().unwrap());
    let each =
        |seed| std::panic::catch_unwind(|| play(seed)).unwrap_or_else(|_| panic!("seed {seed} failed"));
    let reached: usize = (0..seeds).map(each).sum();
    assert!(reached > 100, "limits were reached only {reached} times");
}

#[test]
fn a_job_that_a_limit_keeps_waiting_holds_no_reservation() {
    for policy in ["", "SchedulerType=sched/builtin"] {
        let mut site = Site::new(&conf(1, policy));
        site.manage("modify account chem set GrpJobs=1");
        site.submit(4, tasks(2), 500);
        let wide = site.submit(1, tasks(8), 10).unwrap();
        site.submit(2, JobSpec { time_limit: minutes(9), ..tasks(1) }, 500);
        let other = site.submit(3, JobSpec { time_limit: minutes(60), ..tasks(2) }, 10).unwrap();
        // Without backfill nothing passes the wide job, so its limit is never used up.
        assert_eq!(site.started(other).is_some(), policy.is_empty());
        assert_eq!(site.reason(wide), if policy.is_empty() { "AssocGrpJobsLimit" } else { "Resources" });
    }
}

#[test]
fn a_request_for_any_gpu_keeps_off_a_kind_whose_limit_is_used_up() {
    let mut site = Site::new(&conf(1, ""));
    site.manage("modify qos normal set MaxTRESPU=gres/gpu:a100=1");
    let spec = JobSpec { resources: gpus(2).into(), ..tasks(1) };
    let ids = [1, 2].map(|_| site.submit(1, spec.clone(), 50).unwrap());
    assert_eq!(ids.map(|id| site.started(id).is_some()), [true, false]);
    site.world.wait(Seconds(200)).unwrap();
    assert!(site.jobs().iter().all(|job| *job.run.as_ref().unwrap().allocation.nodes[0].node == *"v1"));
    site.manage("modify qos normal set MaxTRESPU=gres/gpu:v100=1");
    assert_eq!(site.submit(1, spec, 50), None);
}

#[test]
fn smaller_jobs_cannot_keep_a_large_one_from_its_limit_for_ever() {
    let mut site = Site::new(&conf(4, ""));
    site.manage("modify account chem set GrpTRES=cpu=8");
    site.submit(1, tasks(2), 15);
    let large = site.submit(2, tasks(8), 10).unwrap();
    for _ in 0..12 {
        site.submit(1, tasks(2), 25);
        site.world.wait(Seconds(10)).unwrap();
    }
    assert!(site.started(large).is_some());
    assert!(site.started(JobId(large.0 + 1)) < site.started(large));
}

#[test]
fn a_budget_is_set_aside_or_ends_the_job_that_spends_it() {
    let mut site = Site::new(&conf(2, ""));
    site.manage("modify account chem set GrpTRESMins=cpu=30");
    assert_eq!(site.submit(1, JobSpec { time_limit: minutes(16), ..tasks(2) }, 1), None);
    let ids = [1, 2].map(|uid| site.submit(uid, tasks(2), 120).unwrap());
    assert_eq!(site.reason(ids[1]), "AssocGrpCPUMinutesLimit");
    site.world.wait(Seconds(300)).unwrap();
    assert!(site.started(ids[1]).is_some());
    let endless = site.submit(1, JobSpec { time_limit: None, ..tasks(2) }, 100_000).unwrap();
    site.world.wait(Seconds(900)).unwrap();
    let job = site.world.job(endless).unwrap();
    assert_eq!(job.state().name(), "TIMEOUT");
    assert!((660..=720).contains(&job.elapsed(site.world.now).0));
}

#[test]
fn whoever_has_used_less_goes_first_and_usage_halves() {
    let mut site = Site::new(&conf(1, "PriorityWeightFairshare=1000").replace("HalfLife=0", "HalfLife=60"));
    site.submit(1, tasks(8), 200);
    let ids = [1, 2].map(|uid| site.submit(uid, tasks(8), 60).unwrap());
    site.world.wait(Seconds(400)).unwrap();
    assert!(site.started(ids[1]) < site.started(ids[0]));
    let used = |site: &mut Site| {
        site.manage("modify account arts set Fairshare=2");
        site.world.snapshot().usage.raw(Meter::Association(1))
    };
    let before = used(&mut site);
    site.world.crash(true).unwrap();
    site.world.wait(Seconds(3600)).unwrap();
    assert!((used(&mut site) / before - 0.5).abs() < 0.01);
}

#[test]
fn only_so_many_jobs_gain_age_at_once() {
    let mut site = Site::new(&conf(1, "PriorityWeightAge=600\nPriorityMaxAge=10"));
    site.manage("modify qos normal set MaxJobsAccruePU=1");
    site.submit(4, tasks(8), 500);
    let ids = [1, 1, 2].map(|uid| site.submit(uid, tasks(8), 60).unwrap());
    site.world.wait(Seconds(300)).unwrap();
    let snapshot = site.world.snapshot();
    assert_eq!(ids.map(|id| snapshot.priority(snapshot.job(id).unwrap())), [300, 1, 300]);
}
