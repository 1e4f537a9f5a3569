//! The fields of a node, or of a group of nodes.

use muster_config::{DEFAULT_NODE_PORT, Hardware};
use muster_model::{Author, MiB, Uid};

use super::NodeRow;
use super::state::NodeState;
use crate::field::Field;
use crate::field::Splits::{ByNode, IfExact};
use crate::tres::Tres;
use crate::value::Value;

pub type NodeField<'a> = Field<NodeRow<'a>>;

pub const RECORD: &str = "\
NodeName={NodeList} [Arch={Arch} ]CoresPerSocket={Cores} \n   \
CPUAlloc={CPUAlloc} CPUEfctv={CPUEfctv} CPUTot={CPUs} CPULoad={CPUsLoad}
   AvailableFeatures={Features}
   ActiveFeatures={features_act}
   Gres={Gres}<
   GresDrain=N/A
   GresUsed={GresDetail}>
   NodeAddr={NodeAddr} NodeHostName={NodeHost} [Port={OwnPort} ][Version={Version}][
   OS={OS} ]
   RealMemory={Memory} AllocMem={AllocMem} FreeMem={FreeMem} Sockets={Sockets} Boards={Boards}[
   CoreSpecCount={CoreSpecCount}][
   MemSpecLimit={MemSpecLimit}]
   State={StateFlags} ThreadsPerCore={Threads} TmpDisk={Disk} Weight={Weight} Owner=N/A MCS_label=N/A[
   Partitions={Partitions} ]
   BootTime={BootTime} SlurmdStartTime={SlurmdStartTime}
   LastBusyTime=Unknown ResumeAfterTime={ResumeAfterTime}
   CfgTRES={CfgTRES}
   AllocTRES={AllocTRES}
   CurrentWatts=0 AveWatts=0
   [
   Reason={Reason} {Signature}][
   Comment={Comment}][
   Extra={Extra}][
   InstanceId={InstanceId}][
   InstanceType={InstanceType}][
   ReservationName={Reservation}]";

#[rustfmt::skip]
pub const fn fields<'a>() -> &'a [NodeField<'a>] {
    const { &[
        NodeField::new("NodeList", "NODELIST", "names", names).letter('N').sorted_by(|r| r.nodes.first().copied().into()),
        NodeField::new("Nodes", "NODES", "number of nodes", |r| r.nodes.len().into()).letter('D'),
        NodeField::new("NodeAI", "NODES(A/I)", "nodes allocated and idle", allocated_and_idle).letter('A'),
        NodeField::new("NodeAIOT", "NODES(A/I/O/T)", "nodes allocated, idle, other and in all", |r| Value::Counts(r.node_counts())).letter('F'),
        NodeField::new("CPUsState", "CPUS(A/I/O/T)", "CPUs allocated, idle, other and in all", |r| Value::Counts(r.cpu_counts())).letter('C'),
        NodeField::new("NodeHost", "HOSTNAMES", "host name", |r| r.labels().and_then(|it| it.hostname.as_ref()).or(r.first().map(|node| &node.hostname)).into()).letter('n').or("").splits(ByNode),
        NodeField::new("NodeAddr", "NODE_ADDR", "address", |r| r.labels().and_then(|it| it.address.as_ref()).or(r.first().map(|node| &node.address)).into()).letter('o').or("").splits(ByNode),
        NodeField::new("Port", "PORT", "port", |r| r.first().map(|node| node.port).into()).or("0").splits(IfExact),
        NodeField::extra("OwnPort", "port, unless it is the usual one", own_port),

        NodeField::new("StateCompact", "STATE", "state, in short", short_state).letter('t').or("n/a").sorted_by(state_rank).splits(ByNode),
        NodeField::new("StateLong", "STATE", "state", long_state).letter('T').or("n/a").sorted_by(state_rank).splits(ByNode),
        NodeField::new("StateComplete", "STATECOMPLETE", "state with all its flags", |r| r.state().map(NodeState::complete).into()).or("n/a").splits(ByNode),
        NodeField::extra("StateFlags", "the same in capitals", |r| r.state().map(|state| state.complete().to_uppercase()).into()).splits(ByNode),
        NodeField::new("Reason", "REASON", "why it is down or drained", |r| r.excuse().map(|excuse| &excuse.reason).into()).letter('E').or("none").splits(ByNode),
        NodeField::new("TimeStamp", "TIMESTAMP", "since when", |r| r.excuse().map(|excuse| excuse.since).into()).letter('H').or("Unknown").splits(ByNode),
        NodeField::new("User", "USER", "who said so", |r| author(r).map(|(name, _)| name).into()).letter('u').or("Unknown").splits(ByNode),
        NodeField::new("UserLong", "USER", "the same, with the uid", long_author).letter('U').or("Unknown").splits(ByNode),
        NodeField::extra("Signature", "who said so, and when", signature).splits(ByNode),
        NodeField::new("Comment", "COMMENT", "admin's comment", |r| r.status().map(|status| &status.record.comment).into()).splits(ByNode),
        NodeField::new("Extra", "EXTRA", "any text of an admin's", |r| r.labels().map(|it| &it.extra).into()).splits(ByNode),
        NodeField::extra("InstanceId", "the cloud's name for it", |r| r.labels().map(|it| &it.instance_id).into()).splits(ByNode),
        NodeField::extra("InstanceType", "the cloud's name for its kind", |r| r.labels().map(|it| &it.instance_type).into()).splits(ByNode),
        NodeField::extra("ResumeAfterTime", "when it returns to service by itself", |r| r.excuse().and_then(|excuse| excuse.until).into()).or("None").splits(ByNode),

        NodeField::new("CPUs", "CPUS", "CPUs of each node", |r| r.at_least(|has| has.cpus.into())).letter('c').splits(IfExact),
        NodeField::extra("CPUEfctv", "CPUs that jobs can have", |r| r.at_least(|has| has.usable_cpus().into())).splits(IfExact),
        NodeField::extra("Boards", "boards", |r| r.at_least(|has| has.boards.into())).splits(IfExact),
        NodeField::new("Sockets", "SOCKETS", "sockets", |r| r.at_least(|has| has.sockets.into())).letter('X').splits(IfExact),
        NodeField::new("Cores", "CORES", "cores of each socket", |r| r.at_least(|has| has.cores_per_socket.into())).letter('Y').splits(IfExact),
        NodeField::new("Threads", "THREADS", "threads of each core", |r| r.at_least(|has| has.threads_per_core.into())).letter('Z').splits(IfExact),
        NodeField::new("SocketCoreThread", "S:C:T", "sockets, cores and threads", sockets_cores_threads).letter('z').splits(IfExact),
        NodeField::new("Memory", "MEMORY", "memory, in MiB", |r| r.at_least(|has| has.real_memory.0)).letter('m').splits(IfExact),
        NodeField::new("Disk", "TMP_DISK", "temporary disk, in MiB", |r| r.at_least(|has| has.tmp_disk.0)).letter('d').splits(IfExact),
        NodeField::new("Weight", "WEIGHT", "lighter nodes are taken first", |r| r.at_least(|has| has.weight.into())).letter('w').splits(IfExact),
        NodeField::extra("CoreSpecCount", "cores kept from jobs", |r| unless_zero(r, |has| has.reserved_cores.len().into())).splits(ByNode),
        NodeField::extra("MemSpecLimit", "MiB kept from jobs", |r| unless_zero(r, |has| has.reserved_memory.0)).splits(ByNode),
        NodeField::new("Features", "AVAIL_FEATURES", "features", features).letter('f').splits(ByNode),
        NodeField::new("features_act", "ACTIVE_FEATURES", "features", features).letter('b').splits(ByNode),
        NodeField::new("Gres", "GRES", "GPUs and the like", |r| r.gres()).letter('G').splits(ByNode),
        NodeField::extra("CfgTRES", "what it has", |r| r.configured().into()),
        NodeField::extra("Partitions", "its partitions", |r| r.partition_names()).splits(ByNode),

        NodeField::extra("CPUAlloc", "CPUs that jobs hold", |r| r.cpu_counts()[0].into()),
        NodeField::extra("CPUFree", "CPUs that no job holds", |r| (r.cpu_counts()[3] - r.cpu_counts()[0].min(r.cpu_counts()[3])).into()),
        NodeField::new("AllocMem", "ALLOCMEM", "MiB that jobs hold", |r| held_memory(r).0.into()).splits(ByNode),
        NodeField::new("GresUsed", "GRES_USED", "GPUs and the like that jobs hold", |r| r.gres_used()).splits(ByNode),
        NodeField::extra("GresDetail", "the same, or nothing", |r| r.gres_used().or("")).splits(ByNode),
        NodeField::extra("AllocTRES", "what jobs hold", held_tres).or("").splits(ByNode),

        NodeField::new("CPUsLoad", "CPU_LOAD", "load average", load).letter('O').sorted_by(load_range).splits(IfExact),
        NodeField::extra("LoadRange", "load average, in hundredths", load_range).splits(IfExact),
        NodeField::new("FreeMem", "FREE_MEM", "MiB that the kernel has free", free_memory).letter('e').or("N/A").splits(IfExact),
        NodeField::new("Version", "VERSION", "version of its daemon", |r| r.facts().map(|facts| &facts.version).into()).letter('v').or("N/A").splits(ByNode),
        NodeField::extra("Arch", "architecture", |r| r.facts().map(|facts| &facts.architecture).into()).splits(ByNode),
        NodeField::extra("OS", "kernel", |r| r.facts().map(|facts| &facts.system).into()).splits(ByNode),
        NodeField::extra("BootTime", "when it booted", |r| r.facts().map(|facts| facts.booted).into()).or("None").splits(ByNode),
        NodeField::extra("SlurmdStartTime", "when its daemon started", |r| r.facts().map(|facts| facts.daemon_started).into()).or("None").splits(ByNode),

        NodeField::unused("Cluster", "CLUSTER", "N/A").letter('V'),
        NodeField::new("Reservation", "RESERVATION", "the reservation that holds now", |r| r.reservation().into()).or("").letter('i').splits(ByNode),
    ] }
}

fn names<'r>(row: &'r NodeRow) -> Value<'r> {
    Value::hosts(row.each().map(|node| node.name.as_str()))
}

fn allocated_and_idle<'r>(row: &'r NodeRow) -> Value<'r> {
    let [allocated, idle, ..] = row.node_counts();
    format!("{allocated}/{idle}").into()
}

fn own_port<'r>(row: &'r NodeRow) -> Value<'r> {
    row.first().map(|node| node.port).filter(|&port| port != DEFAULT_NODE_PORT).into()
}

fn short_state<'r>(row: &'r NodeRow) -> Value<'r> {
    row.state().map(NodeState::words).map(|(word, _, mark)| Value::Marked(word.into(), mark)).into()
}

fn long_state<'r>(row: &'r NodeRow) -> Value<'r> {
    row.state().map(NodeState::words).map(|(_, word, mark)| Value::Marked(word.into(), mark)).into()
}

fn state_rank<'r>(row: &'r NodeRow) -> Value<'r> {
    row.state().map_or(0, NodeState::rank).into()
}

/// Muster itself acts as SlurmUser, whose uid it does not keep.
fn author<'r>(row: &'r NodeRow) -> Option<(&'r str, Option<Uid>)> {
    let own = row.view.config.slurm_user.as_str();
    Some(match &row.excuse()?.by {
        Author::Admin(uid, name) => (name, Some(*uid)),
        _ => (own, (own == "root").then_some(Uid::ROOT)),
    })
}

fn long_author<'r>(row: &'r NodeRow) -> Value<'r> {
    author(row).map(|(name, uid)| uid.map_or(name.into(), |uid| format!("{name}({uid})"))).into()
}

fn signature<'r>(row: &'r NodeRow) -> Value<'r> {
    author(row).zip(row.excuse()).map(|((name, _), excuse)| Value::Signed(name.into(), excuse.since)).into()
}

fn sockets_cores_threads<'r>(row: &'r NodeRow) -> Value<'r> {
    let figures: [fn(&Hardware) -> u64; 3] =
        [|has| has.sockets.into(), |has| has.cores_per_socket.into(), |has| has.threads_per_core.into()];
    figures.map(|figure| row.at_least(figure).plain()).join(":").into()
}

fn unless_zero(row: &NodeRow, figure: fn(&Hardware) -> u64) -> Value<'static> {
    row.first().map(|node| figure(&node.hardware)).filter(|&figure| figure > 0).into()
}

fn features<'r>(row: &'r NodeRow) -> Value<'r> {
    Value::list(row.first().into_iter().flat_map(|node| &node.hardware.features))
}

fn held_memory(row: &NodeRow) -> MiB {
    row.held().map(|held| held.memory()).unwrap_or_default()
}

fn held_tres<'r>(row: &'r NodeRow) -> Value<'r> {
    let cpus = row.held().map_or(0, |held| held.cpus().len().into());
    Tres { cpus, memory: held_memory(row), ..Tres::default() }.into()
}

fn load_bounds(row: &NodeRow) -> (u64, u64) {
    row.reported(|status| status.load.cpu_load.into()).unwrap_or_default()
}

fn load_range<'r>(row: &'r NodeRow) -> Value<'r> {
    let (least, most) = load_bounds(row);
    Value::Between(least, most)
}

fn load<'r>(row: &'r NodeRow) -> Value<'r> {
    let (least, most) = load_bounds(row);
    let decimal = |load: u64| format!("{}.{:02}", load / 100, load % 100);
    if least == most { decimal(least) } else { format!("{}-{}", decimal(least), decimal(most)) }.into()
}

fn free_memory<'r>(row: &'r NodeRow) -> Value<'r> {
    row.reported(|status| status.load.free_memory.0).map(|(least, most)| Value::Between(least, most)).into()
}
