//! A job as it was submitted.

use minicbor::{Decode, Encode};

use crate::{ArraySpec, Bytes, Dependency, Resources, Seconds, Shared, Text, Time, TimeLimit};

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct JobSpec {
    #[n(0)]
    pub kind: JobKind,
    #[n(1)]
    pub name: Text,
    #[n(2)]
    pub resources: Shared<Resources>,
    /// Empty asks for the default partition, which the controller fills in.
    #[n(3)]
    pub partitions: Vec<Text>,
    /// `None` takes the partition's default.
    #[n(4)]
    pub time_limit: Option<TimeLimit>,
    #[n(5)]
    pub time_min: Option<Seconds>,
    #[n(6)]
    pub begin: Option<Time>,
    #[n(7)]
    pub deadline: Option<Time>,
    #[n(8)]
    pub nice: i32,
    /// Every index that was asked for. Those still waiting are in the job's record.
    #[n(9)]
    pub array: Option<Shared<ArraySpec>>,
    #[n(10)]
    pub dependency: Option<Shared<Dependency>>,
    #[n(11)]
    pub kill_on_invalid_dependency: Option<bool>,
    #[n(12)]
    pub requeue: Option<bool>,
    /// Carry on, smaller, when a node fails.
    #[n(13)]
    pub no_kill: bool,
    #[n(14)]
    pub origin: Shared<Origin>,
    #[n(15)]
    pub streams: Shared<Streams>,
    #[n(16)]
    pub labels: Shared<Labels>,
    #[n(17)]
    pub warning: Option<WarningSignal>,
    /// Set by hand, in place of the one that would be worked out.
    #[n(24)]
    pub priority: Option<u32>,
    /// An operator's addition to its priority.
    #[n(25)]
    pub site_factor: Option<i32>,
}

/// The command that submitted a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum JobKind {
    #[default]
    #[n(0)]
    Batch,
    /// `salloc` or `srun`: the job lasts as long as that command attends it.
    #[n(1)]
    Attended,
    /// `salloc --no-shell`: it lasts until it is cancelled or runs out of time.
    #[n(2)]
    Detached,
}

/// Where a job came from and what it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Origin {
    #[n(0)]
    pub host: Text,
    #[n(1)]
    pub session: u32,
    #[n(2)]
    pub submit_dir: Bytes,
    #[n(3)]
    pub work_dir: Bytes,
    /// The script's path or the command, then its arguments. The first is empty for `--wrap` and stdin.
    #[n(4)]
    pub command: Vec<Bytes>,
    /// The submitting command as it was typed, or the start of a long one.
    #[n(5)]
    pub line: Bytes,
}

/// File name patterns such as `slurm-%j.out`, relative to the working folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Streams {
    #[n(0)]
    pub input: Option<Bytes>,
    #[n(1)]
    pub output: Option<Bytes>,
    #[n(2)]
    pub error: Option<Bytes>,
    #[n(3)]
    pub open_mode: Option<OpenMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum OpenMode {
    #[n(0)]
    Append,
    #[n(1)]
    Truncate,
}

/// What a job is charged to, and whom it tells.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Labels {
    #[n(0)]
    pub account: Option<Text>,
    #[n(1)]
    pub qos: Option<Text>,
    #[n(2)]
    pub wckey: Option<Text>,
    #[n(3)]
    pub comment: Option<Text>,
    #[n(4)]
    pub reservation: Option<Text>,
    #[n(5)]
    pub mail_user: Option<Text>,
    #[n(6)]
    pub mail_types: Vec<MailType>,
    /// Only an operator may write it.
    #[n(7)]
    pub admin_comment: Option<Text>,
    #[n(8)]
    pub extra: Option<Text>,
    /// `--network`, which the site's hooks and MPI libraries read from `SLURM_NETWORK`.
    #[n(9)]
    pub network: Option<Text>,
    /// The generic resources and licences that were asked for with no count, and are shown so.
    #[n(10)]
    pub uncounted: Vec<Text>,
}

impl Labels {
    /// `NAME:COUNT`, or the name alone if that is how it was asked for.
    pub fn counted(&self, name: &str, count: u64) -> String {
        let is_bare = count == 1 && self.uncounted.iter().any(|bare| **bare == *name);
        if is_bare { name.into() } else { format!("{name}:{count}") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(index_only)]
pub enum MailType {
    #[n(0)]
    InvalidDependency,
    #[n(1)]
    Begin,
    #[n(2)]
    End,
    #[n(3)]
    Fail,
    #[n(4)]
    Requeue,
    #[n(5)]
    StageOut,
    #[n(6)]
    TimeLimit,
    #[n(7)]
    TimeLimit90,
    #[n(8)]
    TimeLimit80,
    #[n(9)]
    TimeLimit50,
    #[n(10)]
    ArrayTasks,
}

/// `--signal`: sent `before` the time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct WarningSignal {
    #[n(0)]
    pub signal: i32,
    #[n(1)]
    pub before: Seconds,
    /// `B:`: to the batch shell, not to the steps.
    #[n(2)]
    pub batch_shell: bool,
}

/// What the submitter's process hands down to the script or the tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Inheritance {
    /// `NAME=value` entries, each ended by a NUL.
    #[n(0)]
    pub environment: Bytes,
    #[n(1)]
    pub umask: u32,
    #[n(2)]
    pub limits: Vec<ResourceLimit>,
    /// `--export` left the submitter's variables out, so the node supplies those of a login.
    #[n(3)]
    pub login_environment: bool,
    /// `--propagate` chose `limits`, which then overrides the site's choice.
    #[n(4)]
    pub limits_chosen: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ResourceLimit {
    /// As slurm.conf names it: `NOFILE`, `STACK`.
    #[n(0)]
    pub name: Text,
    #[n(1)]
    pub soft: u64,
}
