//! How accounts are enforced, and how priorities are worked out.

use muster_model::{Real, Seconds, Text, Tres};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accounting {
    /// AccountingStorageEnforce, if the site wrote it.
    pub enforce: Option<Enforce>,
    pub track_wckey: bool,
    /// `enable_user_top`.
    pub user_top: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Enforce {
    pub associations: bool,
    pub limits: bool,
    pub qos: bool,
    pub safe: bool,
    pub wckeys: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PriorityConfig {
    /// PriorityType, if the site wrote it. [`Self::kind`] is the one in effect.
    pub written_kind: Option<PriorityType>,
    pub calc_period: Seconds,
    /// Zero is no decay.
    pub half_life: Seconds,
    pub reset_period: ResetPeriod,
    pub max_age: Seconds,
    pub favor_small: bool,
    pub dampening: u16,
    pub flags: PriorityFlags,
    pub weights: PriorityWeights,
    /// It counts only under [`PriorityType::Responsive`].
    pub responsive_weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PriorityType {
    Basic,
    Multifactor,
    /// Multifactor with one factor more, which favours jobs that are likely to be short.
    Responsive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResetPeriod {
    Never,
    /// Whenever the configuration is read.
    Now,
    Daily,
    Weekly,
    Monthly,
    Quarterly,
    Yearly,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PriorityFlags {
    pub accrue_always: bool,
    pub calculate_running: bool,
    pub depth_oblivious: bool,
    pub no_fair_tree: bool,
    pub increase_only: bool,
    pub max_tres: bool,
    /// The `NO_NORMAL_` flags.
    pub raw_association: bool,
    pub raw_partition: bool,
    pub raw_qos: bool,
    pub raw_tres: bool,
    pub small_relative_to_time: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PriorityWeights {
    pub age: u32,
    pub association: u32,
    pub fair_share: u32,
    pub job_size: u32,
    pub partition: u32,
    pub qos: u32,
    pub tres: Option<TresWeights>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TresWeights {
    /// As written.
    pub text: Text,
    /// In the order of [`Tres`]. Memory is weighed by the mebibyte.
    pub each: Vec<(Tres, Real)>,
}

impl Accounting {
    /// Where the site has not said, a limit that someone set is meant to hold.
    pub fn enforces_limits(self) -> bool {
        self.enforce.is_none_or(|enforce| enforce.limits)
    }

    /// What the site asked for in so many words.
    pub fn demanded(self) -> Enforce {
        self.enforce.unwrap_or_default()
    }
}

impl PriorityConfig {
    /// Slurm's default is multifactor, which without weights is the order of submission too.
    pub fn kind(&self) -> PriorityType {
        let is_weighted = self.weights != PriorityWeights::default();
        self.written_kind.unwrap_or(if is_weighted { PriorityType::Multifactor } else { PriorityType::Basic })
    }
}

impl PriorityFlags {
    pub fn fair_tree(self) -> bool {
        !self.no_fair_tree && !self.depth_oblivious
    }
}

impl Default for PriorityConfig {
    fn default() -> Self {
        const WEEK: Seconds = Seconds(7 * 86_400);
        Self {
            written_kind: None,
            calc_period: Seconds::from_minutes(5),
            half_life: WEEK,
            reset_period: ResetPeriod::Never,
            max_age: WEEK,
            favor_small: false,
            dampening: 1,
            flags: PriorityFlags::default(),
            weights: PriorityWeights::default(),
            responsive_weight: 10_000,
        }
    }
}
