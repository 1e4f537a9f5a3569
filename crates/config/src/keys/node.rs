//! The keys of NodeName, DownNodes and NodeSet lines.

use muster_model::{IdSet, MiB, Text, hostlist};

use crate::report::{Outcome, error};
use crate::table::{Key, Table, set};
use crate::value::{self, MOST_CPUS, Value, number, one_of};
use crate::{GresConfig, InitialState};

/// A line as written, on top of the DEFAULT lines before it.
#[derive(Clone, Default)]
pub(crate) struct NodeLine {
    pub names: Vec<Text>,
    pub hostnames: Vec<Text>,
    pub addresses: Vec<Text>,
    pub ports: Vec<u16>,
    pub cpus: Option<u32>,
    pub boards: Option<u32>,
    pub sockets: Option<u32>,
    pub sockets_per_board: Option<u32>,
    pub cores_per_socket: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub real_memory: Option<MiB>,
    pub reserved_memory: MiB,
    pub reserved_core_count: u32,
    pub reserved_cpus: IdSet,
    pub tmp_disk: MiB,
    pub weight: Option<u32>,
    pub features: Vec<Text>,
    pub gres: Vec<GresConfig>,
    pub state: InitialState,
    pub reason: Option<Text>,
}

pub(crate) const NODE: Table<NodeLine> = {
    type K = Key<NodeLine>;
    &[
        set!("NodeName", names, node_names),
        set!("NodeHostname", hostnames, hosts),
        set!("NodeAddr", addresses, hosts),
        set!("Port", ports, ports),
        set!("CPUs|Procs", cpus, parts),
        set!("Boards", boards, parts),
        set!("Sockets", sockets, parts),
        set!("SocketsPerBoard", sockets_per_board, parts),
        set!("CoresPerSocket", cores_per_socket, parts),
        set!("ThreadsPerCore", threads_per_core, parts),
        set!("RealMemory", real_memory),
        set!("MemSpecLimit", reserved_memory),
        set!("CoreSpecCount", reserved_core_count),
        set!("CpuSpecList", reserved_cpus, value::ids),
        set!("TmpDisk", tmp_disk),
        set!("Weight", weight),
        set!("Feature|Features", features),
        set!("Gres", gres, |text| value::items(text).map(gres).collect::<Outcome<_>>()),
        set!("State", state, state),
        set!("Reason", reason),
        K::missing("BcastAddr", "Muster has no sbcast"),
        K::missing("CpuBind", "the default binding is the cluster's, from TaskPluginParam"),
        K::missing("RestrictedCoresPerGPU", "Muster keeps no cores free for jobs with GPUs"),
        K::missing("Topology", "a node's place comes from topology.conf or topology.yaml"),
        K::missing("Parameters", "SlurmdParameters holds for every node"),
    ]
};

pub(crate) const DOWN: Table<NodeLine> = {
    type K = Key<NodeLine>;
    &[set!("DownNodes", names, hosts), set!("State", state, state), set!("Reason", reason)]
};

#[derive(Default)]
pub(crate) struct NodeSetLine {
    pub name: Text,
    pub nodes: Option<Text>,
    pub feature: Option<Text>,
}

pub(crate) const NODE_SET: Table<NodeSetLine> = {
    type K = Key<NodeSetLine>;
    &[set!("NodeSet", name), set!("Nodes", nodes), set!("Feature|Features", feature)]
};

pub(super) fn hosts(text: &str) -> Outcome<Vec<Text>> {
    Ok(hostlist::expand(text)?)
}

/// A name goes into paths and host lists, and is passed to the site's programs.
fn node_names(text: &str) -> Outcome<Vec<Text>> {
    let names = hosts(&Text::read(text)?)?;
    let is_plain = |name: &str| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        name.bytes().all(allowed) && !name.starts_with(['-', '.']) && name != "ALL"
    };
    match names.iter().find(|name| !is_plain(name)) {
        Some(name) => {
            Err(error(format!("{name:?} cannot name a node: use letters, digits, '-', '_' and '.'")))
        }
        None => Ok(names),
    }
}

fn ports(text: &str) -> Outcome<Vec<u16>> {
    let list = format!("[{}]", text.trim_matches(['[', ']']));
    hosts(&list)?.iter().map(|port| value::port(port)).collect()
}

fn parts(text: &str) -> Outcome<Option<u32>> {
    number(text, 1..=MOST_CPUS).map(Some)
}

fn state(text: &str) -> Outcome<InitialState> {
    use InitialState::*;
    let states = [
        ("UNKNOWN", Unknown),
        ("IDLE", Unknown),
        ("CLOUD", Cloud),
        ("FUTURE", Future),
        ("DOWN", Down),
        ("DRAIN", Drain),
        ("DRAINED", Drain),
        ("FAIL", Drain),
        ("FAILING", Drain),
    ];
    one_of(text, &states)
}

/// `name[:type][:no_consume][:count]`.
fn gres(text: &str) -> Outcome<GresConfig> {
    // `scontrol show node` adds the sockets in brackets, and people paste that back.
    let mut fields: Vec<&str> = text.split('(').next().unwrap_or(text).split(':').collect();
    let count = fields.last().and_then(|last| value::count(last).ok());
    fields.truncate(fields.len() - usize::from(count.is_some()));
    let no_consume = fields.pop_if(|last| last.eq_ignore_ascii_case("no_consume")).is_some();
    let (name, kind) = match fields[..] {
        [name] => (name, ""),
        [name, kind] if count.is_some() || !kind.starts_with(|c: char| c.is_ascii_digit() || c == '-') => {
            (name, kind)
        }
        _ => return Err(error(format!("{text:?} is not NAME[:TYPE][:no_consume][:COUNT]"))),
    };
    let (name, kind) = (Value::read(name)?, Value::read(kind)?);
    Ok(GresConfig { name, kind, count: count.unwrap_or(1), no_consume, ..GresConfig::default() })
}
