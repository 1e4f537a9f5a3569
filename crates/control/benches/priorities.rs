//! How long the core's thread is taken up by new priorities, with 10,000 associations and 100,000 waiting jobs.
//!
//! `cargo bench --bench priorities`

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_config::Config;
use muster_control::{Call, Core, Effect, Input, Pace, Setup, Ticket};
use muster_model::{Gid, Identity, JobSpec, RequestId, Resources, Seconds, Time, TimeLimit, Uid};
use muster_wire::PROTOCOL_VERSION;
use muster_wire::accounts::{AccountsChange, AccountsVerb};
use muster_wire::request::{Envelope, Reply, Request, Submission};

const ACCOUNTS: u32 = 1000;
const USERS: u32 = 9000;
const JOBS: u32 = 100_000;
const ROUNDS: usize = 7;

const CONF: &str = "SlurmctldHost=head
    NodeName=n[1-1000] CPUs=64 RealMemory=256000
    PartitionName=main Nodes=ALL Default=YES DefMemPerCPU=2000
    PriorityWeightAge=1000\nPriorityWeightAssoc=1000\nPriorityWeightFairshare=100000\nPriorityWeightJobSize=1000
    PriorityWeightPartition=1000\nPriorityWeightQOS=1000\nPriorityWeightTRES=cpu=1000,mem=1000";

struct Bench {
    core: Core,
    now: Time,
    serial: u64,
}

fn main() {
    for (title, limits) in
        [("no limits", ""), ("limits on every user and account", ":MaxJobs=5:GrpTRES=cpu=500")]
    {
        let mut bench = Bench::new();
        let loading = bench.load(limits);
        bench.submit();
        let mut rounds = [(); ROUNDS].map(|()| bench.renew());
        rounds.sort();
        let (median, longest) = (rounds[ROUNDS / 2], rounds[ROUNDS - 1]);
        let adding = bench.change(AccountsVerb::Add, &["user", "new", "account=a1"]);
        println!(
            "{title}: new priorities {median:.0?} (at most {longest:.0?}), load {loading:.0?}, add user {adding:.0?}"
        );
    }
}

impl Bench {
    fn new() -> Self {
        let config = Arc::new(Config::from_text(CONF, &[]).expect("the configuration is sound"));
        let (setup, now) =
            (Setup { config, admins: vec![Uid::ROOT], groups: Default::default() }, Time(1 << 30));
        Self { core: Core::new(setup, Default::default(), now), now, serial: 0 }
    }

    fn load(&mut self, limits: &str) -> Duration {
        let account = |number: u32| {
            let users = (number..USERS).step_by(ACCOUNTS as usize);
            let users: String = users
                .map(|user| format!("User - u{user}:RawUsage={}{limits}\n", user * 7919 % 10_007))
                .collect();
            let parent = if number < 10 { "root".into() } else { format!("a{}", number % 10) };
            format!(
                "Parent - {parent}\nAccount - a{number}:Share={}{limits}\nParent - a{number}\n{users}",
                number % 13 + 1
            )
        };
        self.change(AccountsVerb::Load((0..ACCOUNTS).map(account).collect::<String>().into()), &[])
    }

    fn change(&mut self, verb: AccountsVerb, words: &[&str]) -> Duration {
        let words = words.iter().map(|&word| word.into()).collect();
        let began = Instant::now();
        self.call(None, Request::ChangeAccounts(Box::new(AccountsChange { verb, words, commit: true })));
        began.elapsed()
    }

    /// Each user has jobs of three sizes.
    fn submit(&mut self) {
        for number in 0..JOBS {
            let (user, round) = (number % USERS, number / USERS);
            let resources = Resources { tasks: Some(1 << ((user + round % 3) % 7)), ..Resources::default() };
            let time_limit = Some(TimeLimit::Finite(Seconds::from_minutes(30 + user % 20 * 30)));
            let spec = JobSpec { resources: resources.into(), time_limit, ..JobSpec::default() };
            let submission = Submission {
                spec,
                hold: false,
                script: Some("#!".into()),
                inheritance: Some("".into()),
                granted: Vec::new(),
            };
            self.call(Some(user), Request::Submit(Box::new(submission)));
        }
        self.renew();
    }

    /// The longest slice of the core's work after a PriorityCalcPeriod. It includes the fading of usage.
    fn renew(&mut self) -> Duration {
        self.now = self.now + Seconds::from_minutes(5);
        let mut longest = Duration::ZERO;
        loop {
            let began = Instant::now();
            let pace = self.core.advance(self.now);
            longest = longest.max(began.elapsed());
            if pace != Pace::Busy {
                self.core.take_batch();
                return longest;
            }
        }
    }

    fn call(&mut self, user: Option<u32>, request: Request) {
        self.serial += 1;
        let (uid, name) = user.map_or((0, "root".into()), |user| (1000 + user, format!("u{user}")));
        let caller = Identity {
            uid: Uid(uid),
            gid: Gid(uid),
            groups: Vec::new(),
            user: name.into(),
            group: "g".into(),
        };
        let envelope = Envelope {
            version: PROTOCOL_VERSION,
            id: RequestId(u128::from(self.serial).to_le_bytes()),
            request,
        };
        self.core.handle(
            Input::Call(Call { ticket: Ticket(self.serial), caller: caller.into(), envelope }),
            self.now,
        );
        for effect in self.core.take_batch().effects {
            assert!(
                !matches!(&effect, Effect::Reply(_, Reply::Refused(_))),
                "request {} was refused",
                self.serial
            );
        }
    }
}
