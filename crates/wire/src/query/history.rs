//! The questions of `sacct`, `seff` and `sreport`.

use minicbor::{Decode, Encode};
use muster_model::history::Period;
use muster_model::{Gid, Text, Time, TimeLimit};

use crate::request::Selection;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct HistoryFilter {
    /// Its `states` are those that a job had at some time between `from` and `until`.
    #[n(0)]
    pub selection: Selection,
    /// `None` is the beginning of time if jobs are named, and otherwise the present.
    #[n(1)]
    pub from: Option<Time>,
    /// `None` is the present, by the controller's clock.
    #[n(2)]
    pub until: Option<Time>,
    /// Without this, or jobs, users or groups that are named, people other than root get their own jobs.
    #[n(3)]
    pub all_users: bool,
    #[n(4)]
    pub groups: Vec<Gid>,
    #[n(5)]
    pub associations: Vec<u32>,
    /// A job has to have asked for each.
    #[n(6)]
    pub constraints: Vec<Text>,
    #[n(7)]
    pub reasons: Vec<Text>,
    /// The least and the most, as in the next two.
    #[n(8)]
    pub node_count: Option<(u32, u32)>,
    #[n(9)]
    pub cpu_count: Option<(u32, u32)>,
    #[n(10)]
    pub time_limit: Option<(TimeLimit, TimeLimit)>,
    /// Every attempt, not only the last.
    #[n(11)]
    pub duplicates: bool,
    /// No steps.
    #[n(12)]
    pub allocations: bool,
    /// A row for each task of an array that has not started.
    #[n(13)]
    pub each_task: bool,
    /// Starts and ends are moved in to `from` and `until`.
    #[n(14)]
    pub truncate: bool,
    #[n(15)]
    pub expand_paths: bool,
    /// As [`super::JobFilter::task_list_bytes`].
    #[n(16)]
    pub task_list_bytes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum HistoryForm {
    /// A row of heads, then one for each job and step. Fields are named by a prefix, or all by `ALL`.
    #[n(0)]
    Table(#[n(0)] Vec<Wanted>, #[n(1)] Units),
    /// One cell, in the schema of Slurm's `--json`.
    #[n(1)]
    Json,
    /// A cell with the name of each field.
    #[n(2)]
    Fields,
    /// A cell for each line, as in the next two.
    #[n(3)]
    Scripts,
    #[n(4)]
    Environments,
    /// What `seff` says.
    #[n(5)]
    Efficiency,
}

/// A field, and its width if that is not to be the usual one.
pub type Wanted = (Text, Option<i32>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum Units {
    /// The largest that loses nothing.
    #[default]
    #[n(0)]
    Fitting,
    /// `--noconvert`.
    #[n(1)]
    AsStored,
    /// This power of 1024 bytes.
    #[n(2)]
    Power(#[n(0)] u8),
}

/// A column of a table with dashes under its heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ColumnShape {
    /// Below zero, cells stand to the left.
    #[n(0)]
    pub width: i32,
    #[n(1)]
    pub content: Content,
}

/// Decides what becomes of a cell that is too wide, or has the delimiter in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Content {
    /// Cut, and marked with `+`.
    #[n(0)]
    Word,
    /// As a word. People wrote it, so a delimiter in it is spelt out.
    #[n(1)]
    Text,
    /// Never cut.
    #[n(2)]
    Number,
    /// Replaced with `#`s, since part of a date would mislead.
    #[n(3)]
    Time,
}

/// The head of the column whose cells have a login name, for the command to look the full name up.
pub const PROPER_NAME: &str = "Proper Name";

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct UsageQuery {
    #[n(0)]
    pub report: UsageReport,
    /// Whole hours.
    #[n(1)]
    pub period: Period,
    /// Its jobs, users, partitions, accounts, QOS, wckeys and nodes count.
    #[n(2)]
    pub selection: Selection,
    #[n(3)]
    pub groups: Vec<Gid>,
    /// None for the report's usual ones.
    #[n(4)]
    pub columns: Vec<Wanted>,
    /// Names of TRES, or `ALL`. None for CPUs, with no column that says so.
    #[n(5)]
    pub tres: Vec<Text>,
    #[n(6)]
    pub measure: Measure,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum UsageReport {
    #[n(0)]
    Cluster,
    /// The tree of accounts, each with its users or its QOS.
    #[n(1)]
    Accounts {
        #[n(0)]
        by_qos: bool,
        #[n(1)]
        indented: bool,
    },
    #[n(2)]
    UsersByAccount,
    #[n(3)]
    UsersByWckey,
    #[n(4)]
    WckeysByUser,
    #[n(5)]
    TopUsers {
        #[n(0)]
        count: u32,
        /// One row for all of a user's accounts.
        #[n(1)]
        grouped: bool,
    },
    #[n(6)]
    Sizes(#[n(0)] SizeReport),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct SizeReport {
    /// `None` leaves accounts out.
    #[n(0)]
    pub accounts: Option<AccountLevel>,
    #[n(1)]
    pub wckeys: bool,
    /// The least CPUs of each class but the first, ascending. None gives each size a class.
    #[n(2)]
    pub bounds: Vec<u64>,
    /// Jobs are counted, not their time.
    #[n(3)]
    pub count_jobs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum AccountLevel {
    /// The accounts that were named, or the root, each with all below it.
    #[n(0)]
    Named,
    /// Their children, each with all below it.
    #[n(1)]
    Children,
    /// Each account that ran jobs, by itself.
    #[n(2)]
    Flat,
}

/// How an amount of time is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Measure {
    /// Seconds in the unit. `None` shows no amount.
    #[n(0)]
    pub unit: Option<u32>,
    /// With its share of all that the cluster had.
    #[n(1)]
    pub percent: bool,
}

/// What became of the jobs of one [`crate::request::Request::Import`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct ImportOutcome {
    #[n(0)]
    pub added: u32,
    /// How many an earlier import had brought.
    #[n(1)]
    pub known: u32,
    /// The positions of those whose id belongs to a job of this cluster's own.
    #[n(2)]
    pub clashes: Vec<u32>,
}
