//! Values that only the job options take.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};

use muster_model::binding::{Binding, Kind};
use muster_model::{
    Bytes, CpuOrder, Distribution, GresBinding, GresScope, Memory, MiB, NodeOrder, NodeRange, ParseError,
    Resources, Sharing, Text, hostlist,
};
use muster_wire::local::Site;

use super::JobOptions;
use crate::cli::values::{self, items, keyword};
use crate::cli::{Error, Result, Value, put};

type Parsed<T> = std::result::Result<T, ParseError>;

pub const INVALID_GRES: &str = "Invalid generic resource (gres) specification";

const MOST_HOST_FILE_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    ComputeBound,
    MemoryBound,
    Multithread,
    NoMultithread,
}

pub const HINTS: &[(&str, Hint)] = &[
    ("compute_bound", Hint::ComputeBound),
    ("memory_bound", Hint::MemoryBound),
    ("multithread", Hint::Multithread),
    ("nomultithread", Hint::NoMultithread),
];

/// Slurm has its own first line and exit status for some mistakes.
pub fn reworded(error: Error, headline: impl std::fmt::Display) -> Error {
    error.or_headline(headline).with_status(1)
}

/// Stores the count that `--option` was given.
pub fn count(slot: &mut Option<u32>, value: &OsStr, option: &str) -> Result {
    let headline = || format!("Invalid numeric value {value:?} for --{option}.");
    *slot = Some(value.read(values::count).map_err(|error| reworded(error, headline()))?);
    Ok(())
}

pub fn node_range(value: &OsStr) -> Result<NodeRange> {
    value
        .read(values::node_range)
        .map_err(|error| error.or_headline(format!("{value:?} is not a valid node count")))
}

/// An empty value takes back an earlier one.
pub fn label(value: &OsStr) -> Result<Option<Text>> {
    Ok(Some(value.text()?).filter(|text| !text.is_empty()).map(Text::from))
}

pub fn file_pattern(value: &OsStr) -> Option<Bytes> {
    (!value.is_empty()).then(|| value.into())
}

/// A size. For a fraction such as `1.5G`, the error has the same size in whole units.
pub fn size(text: &str) -> Parsed<MiB> {
    let whole = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (number, unit) = (number.trim().parse::<f64>().ok()?, format!("1{unit}").parse::<MiB>().ok()?);
        (0.0..1e9).contains(&number).then(|| MiB((number * unit.0 as f64).ceil() as u64))
    };
    text.parse().map_err(|error| match whole().filter(|_| text.contains('.') && !text.contains(['k', 'K'])) {
        Some(size) => ParseError(format!("{text:?} is not a whole number of its unit: write {size}")),
        None => error,
    })
}

/// Zero asks for all of a node's memory, however it is written.
pub fn per_cpu(size: MiB) -> Memory {
    if size.0 == 0 { Memory::PerNode(size) } else { Memory::PerCpu(size) }
}

/// A comma means "and", and is shown as one.
pub fn features(value: &OsStr) -> Result<Option<Text>> {
    Ok(label(value)?.map(|text| text.replace(',', "&").into()))
}

pub fn exclusive(text: &str) -> Parsed<Sharing> {
    match text.to_ascii_lowercase().as_str() {
        "" | "exclusive" | "1" => Ok(Sharing::Exclusive),
        "user" => Ok(Sharing::SameUser),
        "oversubscribe" => Ok(Sharing::Oversubscribe),
        "mcs" | "topo" => Err(ParseError(format!("--exclusive={text} is not supported"))),
        _ => Err(ParseError(format!("{text:?} is not known: write --exclusive or --exclusive=user"))),
    }
}

/// The value of an option such as `--no-kill[=off]`, which alone means yes.
pub fn switch(text: &str) -> Parsed<bool> {
    if matches!(text, "" | "set") { Ok(true) } else { values::yes_or_no(text) }
}

/// A host list, or the name of a file of them if it has a slash.
pub fn hosts(value: &OsStr) -> Result<Option<Text>> {
    if value.as_encoded_bytes().contains(&b'/') {
        host_file(value)
    } else {
        checked_hosts(value.text()?.trim())
    }
}

/// Names, any number on a line. `n1*4` stands for `n1` four times, and `#` starts a comment.
pub fn host_file(path: &OsStr) -> Result<Option<Text>> {
    let bytes = File::open(path).and_then(|file| read_at_most(file, MOST_HOST_FILE_BYTES));
    let bytes = bytes.map_err(|cause| Error::cause(format!("cannot read {path:?}: {cause}")))?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
    let mut list = String::new();
    for item in lines.flat_map(|line| line.split([',', ' ', '\t', '\r'])).filter(|item| !item.is_empty()) {
        let (names, times) = item.split_once('*').unwrap_or((item, "1"));
        let times = values::count(times)? as usize;
        if list.len() + (names.len() + 1) * times > MOST_HOST_FILE_BYTES {
            return Err(Error::cause(format!("{path:?} names too many hosts")));
        }
        list += &format!("{names},").repeat(times);
    }
    let hosts = checked_hosts(list.trim_end_matches(','))?;
    hosts.map(Some).ok_or_else(|| Error::cause(format!("{path:?} names no hosts")))
}

/// Each name once, in the shortest list, as the queue shows it.
pub fn in_order(list: &Text) -> Parsed<Text> {
    let mut names = hostlist::expand(list)?;
    names.sort_by(|a, b| hostlist::natural_order(a, b));
    names.dedup();
    Ok(hostlist::compress(names.iter().map(Text::as_str)).into())
}

fn checked_hosts(list: &str) -> Result<Option<Text>> {
    let names =
        hostlist::expand(list).map_err(|error| reworded(error.into(), "Invalid node list specified"))?;
    Ok((!names.is_empty()).then(|| list.into()))
}

/// All that `source` holds. It stops with an error just past `limit`, so an endless one does no harm.
pub fn read_at_most(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    if source.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// `NODES[:SOCKETS[:CORES]][,Pack|NoPack]`.
pub fn distribution(text: &str) -> Parsed<Distribution> {
    let mut distribution = Distribution::default();
    for item in items(text) {
        match keyword(item, &[("pack", true), ("nopack", false)]) {
            Ok(pack) => distribution.pack = Some(pack),
            Err(_) => {
                let mut levels = item.splitn(3, ':');
                distribution.nodes = node_order(levels.next().unwrap_or("*"))?;
                distribution.sockets = cpu_order(levels.next().unwrap_or("*"))?;
                distribution.cores = cpu_order(levels.next().unwrap_or("*"))?;
            }
        }
    }
    Ok(distribution)
}

fn node_order(text: &str) -> Parsed<Option<NodeOrder>> {
    use NodeOrder::*;
    let plane = |size: &str| Ok(Some(Plane(values::count(size)?)));
    match text.to_ascii_lowercase().strip_prefix("plane") {
        Some("") => match std::env::var("SLURM_DIST_PLANESIZE") {
            Ok(size) => plane(&size),
            Err(_) => Err(ParseError::new("plane needs a size, as in plane=2")),
        },
        Some(size) => plane(size.trim_start_matches('=')),
        None => keyword(
            text,
            &[("block", Some(Block)), ("cyclic", Some(Cyclic)), ("arbitrary", Some(Arbitrary)), ("*", None)],
        ),
    }
}

fn cpu_order(text: &str) -> Parsed<Option<CpuOrder>> {
    use CpuOrder::*;
    keyword(
        text,
        &[("block", Some(Block)), ("cyclic", Some(Cyclic)), ("fcyclic", Some(FullCyclic)), ("*", None)],
    )
}

/// `SOCKETS[:CORES[:THREADS]]`. Each is a least number, or `*` for any.
pub fn node_shape(options: &mut JobOptions, value: &OsStr) -> Result {
    let Resources { sockets_per_node, cores_per_socket, threads_per_core, .. } = &mut options.resources;
    let mut cpus = 1u32;
    for (slot, field) in
        [sockets_per_node, cores_per_socket, threads_per_core].into_iter().zip(value.text()?.splitn(3, ':'))
    {
        *slot = least(field)?;
        cpus = cpus.saturating_mul(slot.unwrap_or(1));
    }
    put(&mut options.shape_cpus, cpus)
}

pub fn least(text: &str) -> Parsed<Option<u32>> {
    if text == "*" { Ok(None) } else { values::count(text.split('-').next().unwrap_or(text)).map(Some) }
}

/// Answers `--gres=help`, which ends the command.
pub fn list_gres_types() -> Error {
    let types = Site::from_environment().setting("GresTypes").unwrap_or_default();
    let lines: String = items(&types).map(|name| format!("{name}[[:type]:count]\n")).collect();
    crate::cli::print(format!("Valid gres options are:\n{lines}")).err().unwrap_or(Error::silent(0))
}

pub fn gres(options: &mut JobOptions, value: &OsStr) -> Result {
    if value == "help" {
        return Err(list_gres_types());
    }
    options.note_uncounted(value.text()?);
    let requests = value.read(|text| values::gres(text, GresScope::Node));
    options.request_gres("gres", requests.map_err(|error| reworded(error, INVALID_GRES))?)
}

pub fn gpus(options: &mut JobOptions, value: &OsStr, option: &'static str, per: GresScope) -> Result {
    options.request_gres(option, value.read(|text| values::gpus(text, per))?)
}

pub fn gres_flags(options: &mut JobOptions, value: &OsStr) -> Result {
    let flags = [
        ("enforce-binding", Some(GresBinding::Enforce)),
        ("disable-binding", Some(GresBinding::Disable)),
        ("allow-task-sharing", None),
        ("multiple-tasks-per-sharing", None),
        ("one-task-per-sharing", None),
    ];
    for flag in items(value.text()?) {
        match keyword(flag, &flags)? {
            Some(binding) => options.resources.gres_binding = Some(binding),
            None => options.warnings.push(format!("--gres-flags={flag} has no effect here")),
        }
    }
    Ok(())
}

/// `cpu=COUNT` and `gres/NAME[:KIND]=COUNT`.
pub fn per_task(options: &mut JobOptions, value: &OsStr) -> Result {
    let mut requests = Vec::new();
    for item in items(value.text()?) {
        match item.split_once(['=', ':', '/']) {
            Some(("cpu", count)) => options.resources.cpus_per_task = Some(values::count(count)?),
            Some(("gres", _)) => requests.extend(values::gres(item, GresScope::Task)?),
            _ => return Err(Error::cause(format!("{item:?} is not cpu=COUNT or gres/NAME=COUNT"))),
        }
    }
    options.request_gres("tres-per-task", requests)
}

/// Checks the words of a binding, so that a slip is found now and not by the job's first `srun`.
pub fn binding<K: Kind>(text: &str) -> Parsed<Option<Text>> {
    text.parse::<Binding<K>>()?;
    Ok((!text.is_empty()).then(|| text.into()))
}
