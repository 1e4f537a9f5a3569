//! Whether a limit has room for a job, and how to say that it has not.

use std::fmt;
use std::sync::Arc;

use muster_model::{Allocation, Seconds, TimeLimit, TresCounts};
use muster_wire::request::Refusal;

use crate::{Cap, Limit, Measure, Policy, QosFlag, Reach, Terms, Tracker, Usage};

pub const VIOLATES_POLICY: &str =
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";

/// What a job would hold, and for how long.
#[derive(Clone, Debug)]
pub struct Demand<'a> {
    pub counts: &'a TresCounts,
    /// The most that it has of any one node.
    pub per_node: &'a TresCounts,
    pub time: TimeLimit,
    pub nodes: Nodes<'a>,
}

/// What is known of the nodes that a job would be on.
#[derive(Clone, Copy, Debug)]
pub enum Nodes<'a> {
    /// They may be some that its limits count already.
    Any,
    /// They are shared with no other job.
    Idle,
    Named(&'a Allocation),
}

/// How a job stands to one limit, in the units of [`Cap::ceiling`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub cap: Cap,
    /// What other jobs take up.
    pub level: u128,
    pub need: u128,
}

/// Stands for a time without limit. It passes any ceiling, and sums of it cannot overflow.
const ENDLESS: u128 = 1 << 100;

impl Cap {
    /// The limit, with times in seconds.
    pub fn ceiling(&self) -> u128 {
        u128::from(self.most) * if self.limit.counts_time() { 60 } else { 1 }
    }

    /// What is asked or used of it, as people write it.
    pub fn spell(&self, amount: u128) -> String {
        let minutes = amount.div_ceil(60);
        let amount = u64::try_from(if self.limit.counts_time() { minutes } else { amount });
        match (&self.tres, amount) {
            (_, Err(_)) => "a time without limit".into(),
            (Some(tres), Ok(minutes)) if self.limit.counts_time() => format!("{minutes} {tres} minutes"),
            (Some(tres), Ok(amount)) => format!("{tres}={}", tres.spell(amount)),
            (None, Ok(minutes)) if self.limit.counts_time() => crate::wall_time(minutes),
            (None, Ok(1)) => "1 job".into(),
            (None, Ok(jobs)) => format!("{jobs} jobs"),
        }
    }
}

impl Tracker {
    /// How much of a limit a job would take.
    pub fn need(&self, terms: &Terms, cap: &Cap, demand: &Demand<'_>) -> u128 {
        let amount = cap.amount(demand.counts);
        let over_time = |factor: f64| match demand.time {
            TimeLimit::Finite(time) => amount * (f64::from(time.0) * factor) as u128,
            TimeLimit::Unlimited if amount > 0 && factor > 0.0 => ENDLESS,
            TimeLimit::Unlimited => 0,
        };
        match (cap.limit.1, demand.nodes) {
            (_, Nodes::Any) if cap.counts_nodes() && amount <= cap.ceiling() => 0,
            (_, Nodes::Named(allocation)) if cap.counts_nodes() => {
                allocation.node_names().filter(|node| !self.counts_node(cap, node)).count() as u128
            }
            (Measure::HeldPerNode, _) => cap.amount(demand.per_node),
            (Measure::MinutesLeft, _) => over_time(terms.usage_factor()),
            _ if cap.is_budget() && !self.policy().covers(demand.time) => amount.min(1),
            _ if cap.is_budget() && terms.has(QosFlag::UsageFactorSafe) => over_time(terms.usage_factor()),
            (Measure::Minutes | Measure::Wall, _) => over_time(1.0),
            _ => amount,
        }
    }

    /// The first limit on the jobs in the queue that has no room for so many more. Those that they `had` count them
    /// already.
    pub fn check_submission(
        &self,
        terms: &Terms,
        jobs: u64,
        had: &[Arc<Terms>],
        usage: &Usage,
    ) -> Option<Standing> {
        let is_new = |cap: &Cap| !had.iter().flat_map(|terms| &terms.caps).any(|old| old.gauge == cap.gauge);
        let caps = terms.binding().filter(|cap| cap.limit.1 == Measure::Submitted && is_new(cap));
        caps.map(|cap| Standing { cap: cap.clone(), level: self.level(cap, usage), need: jobs.into() })
            .find(Standing::is_breach)
    }
}

impl Policy {
    /// Whether budgets are set aside for jobs when they start.
    pub fn is_safe(&self) -> bool {
        self.config.accounting.enforce.is_none_or(|enforce| enforce.safe)
    }

    /// Whether a job with this time limit starts only if its budgets last, and is then never ended for them.
    pub fn covers(&self, time: TimeLimit) -> bool {
        self.is_safe() && time != TimeLimit::Unlimited
    }

    /// The longest that a job which holds `counts` may ask to run. A job that does not say gets no more.
    pub fn longest_time(&self, terms: &Terms, counts: impl FnOnce() -> TresCounts) -> TimeLimit {
        let counts = std::cell::LazyCell::new(counts);
        let is_demanded = self.config.accounting.demanded().safe;
        let caps =
            terms.on_starts().filter(|cap| cap.limit.counts_time() && (is_demanded || !cap.is_budget()));
        let minutes = caps.filter_map(|cap| {
            let is_scaled = cap.limit.1 == Measure::MinutesLeft
                || (cap.is_budget() && terms.has(QosFlag::UsageFactorSafe));
            let amount = if cap.tres.is_some() { cap.amount(&counts) as f64 } else { 1.0 };
            let rate = amount * if is_scaled { terms.usage_factor() } else { 1.0 };
            (rate > 0.0).then(|| (cap.most as f64 / rate) as u32)
        });
        // Slurm's shortest limit is a minute. A job that cannot have even that is refused by the limit itself.
        minutes
            .min()
            .map_or(TimeLimit::Unlimited, |minutes| TimeLimit::Finite(Seconds::from_minutes(minutes.max(1))))
    }
}

impl Standing {
    pub fn is_breach(&self) -> bool {
        match self.cap.limit.1 {
            Measure::Least => self.need < self.cap.ceiling(),
            _ => self.need > 0 && self.level + self.need > self.cap.ceiling(),
        }
    }

    /// Whether it would be a breach with no other job about.
    pub fn is_final(&self) -> bool {
        Self { level: 0, ..self.clone() }.is_breach()
    }

    pub fn refusal(&self) -> Refusal {
        Refusal::because(VIOLATES_POLICY, format!("{}: {self}", self.cap.reason()))
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cap, level, need } = self;
        write!(f, "{} has {cap}", cap.setter)?;
        match cap.limit {
            _ if *level > 0 && cap.is_budget() => {
                write!(f, ", of which {} are spent or promised", cap.spell(*level))?
            }
            Limit(_, Measure::Submitted) if *level > 0 => write!(f, ", with {} queued", cap.spell(*level))?,
            _ if *level > 0 => write!(f, ", with {} in use", cap.spell(*level))?,
            _ => {}
        }
        match cap.limit {
            Limit(_, Measure::Running) => Ok(()),
            _ if cap.is_budget() && *need == 1 => Ok(()),
            Limit(_, Measure::Submitted) => write!(f, ", and this adds {}", cap.spell(*need)),
            Limit(_, Measure::HeldPerNode) => {
                write!(f, ", and the job needs {} on one node", cap.spell(*need))
            }
            Limit(Reach::Job, _) => write!(f, ", and the job asks for {}", cap.spell(*need)),
            _ => write!(f, ", and the job needs {}", cap.spell(*need)),
        }
    }
}
