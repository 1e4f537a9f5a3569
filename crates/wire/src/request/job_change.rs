//! What `scontrol update job` can change.

use minicbor::{Decode, Encode};
use muster_model::{
    Bytes, Dependency, GresRequest, LicenseCount, MailType, Memory, MiB, NodeRange, Seconds, Shared, Sharing,
    Switches, Text, Time, TimeLimit,
};

/// One `Key=Value` of `scontrol update job`. An inner `None` clears the setting.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum JobChange {
    #[n(0)]
    Name(#[n(0)] Text),
    #[n(1)]
    TimeLimit(#[n(0)] TimeLimit),
    /// `TimeLimit+=` or `TimeLimit-=`, in seconds.
    #[n(2)]
    TimeLimitBy(#[n(0)] i64),
    #[n(3)]
    TimeMin(#[n(0)] Option<Seconds>),
    #[n(4)]
    Partitions(#[n(0)] Vec<Text>),
    #[n(5)]
    Nice(#[n(0)] i32),
    #[n(6)]
    Begin(#[n(0)] Option<Time>),
    #[n(7)]
    Deadline(#[n(0)] Option<Time>),
    #[n(8)]
    Dependency(#[n(0)] Option<Shared<Dependency>>),
    #[n(9)]
    ArrayThrottle(#[n(0)] Option<u32>),
    #[n(10)]
    Requeue(#[n(0)] bool),
    #[n(11)]
    Comment(#[n(0)] Option<Text>),
    #[n(12)]
    Account(#[n(0)] Option<Text>),
    #[n(13)]
    Qos(#[n(0)] Option<Text>),
    #[n(14)]
    Wckey(#[n(0)] Option<Text>),
    #[n(15)]
    MailUser(#[n(0)] Option<Text>),
    #[n(16)]
    MailTypes(#[n(0)] Vec<MailType>),
    #[n(17)]
    Nodes(#[n(0)] NodeRange),
    #[n(18)]
    Tasks(#[n(0)] u32),
    #[n(19)]
    CpusPerTask(#[n(0)] u32),
    #[n(20)]
    TasksPerNode(#[n(0)] u32),
    #[n(21)]
    MinCpusPerNode(#[n(0)] u32),
    #[n(22)]
    Memory(#[n(0)] Memory),
    #[n(23)]
    TmpDisk(#[n(0)] MiB),
    #[n(24)]
    Sharing(#[n(0)] Sharing),
    #[n(25)]
    Contiguous(#[n(0)] bool),
    #[n(26)]
    Constraint(#[n(0)] Option<Text>),
    #[n(27)]
    Prefer(#[n(0)] Option<Text>),
    #[n(28)]
    RequiredNodes(#[n(0)] Option<Text>),
    #[n(29)]
    ExcludedNodes(#[n(0)] Option<Text>),
    #[n(30)]
    Gres(#[n(0)] Vec<GresRequest>),
    #[n(31)]
    Licenses(#[n(0)] Vec<LicenseCount>),
    #[n(32)]
    Switches(#[n(0)] Option<Switches>),
    #[n(33)]
    WorkDir(#[n(0)] Bytes),
    #[n(34)]
    Input(#[n(0)] Option<Bytes>),
    #[n(35)]
    Output(#[n(0)] Option<Bytes>),
    #[n(36)]
    Error(#[n(0)] Option<Bytes>),
    #[n(40)]
    Priority(#[n(0)] u32),
    #[n(41)]
    SiteFactor(#[n(0)] i32),
    #[n(50)]
    AdminComment(#[n(0)] Option<Text>),
    #[n(51)]
    Extra(#[n(0)] Option<Text>),
    /// The fewest CPUs in all, which are shared out among its tasks.
    #[n(52)]
    Cpus(#[n(0)] u32),
    /// A time limit that runs out then.
    #[n(53)]
    EndTime(#[n(0)] Time),
    #[n(54)]
    SocketsPerNode(#[n(0)] u32),
    #[n(55)]
    CoresPerSocket(#[n(0)] u32),
    #[n(56)]
    ThreadsPerCore(#[n(0)] u32),
    #[n(57)]
    SwitchWait(#[n(0)] Seconds),
    #[n(90)]
    Reservation(#[n(0)] Option<Text>),
}
