//! The commands of `scontrol` that concern the daemons and their hosts.

use muster_model::Text;
use muster_wire::query::{Cell, FieldName, Form, NodeFilter, Query, Table};
use muster_wire::request::{Instruction, Request};

use super::{Session, abbreviates, at_most, too_few};
use crate::cli::{self, Error, Result, values};
use crate::queue::{ask, this_host};

/// Slurm's levels by number, each with the nearest of Muster's.
const LOG_LEVELS: [(&str, u8); 10] = [
    ("quiet", 0),
    ("fatal", 1),
    ("error", 1),
    ("info", 2),
    ("verbose", 2),
    ("debug", 3),
    ("debug2", 4),
    ("debug3", 4),
    ("debug4", 4),
    ("debug5", 4),
];

pub fn set_debug(session: &mut Session, words: &[&str]) -> Result {
    at_most(2, "setdebug", words)?;
    let level = words.first().ok_or_else(|| too_few("setdebug"))?;
    let numbered = level.parse().ok().and_then(|number: usize| LOG_LEVELS.get(number));
    let rank = numbered.map_or_else(|| values::keyword(level, &LOG_LEVELS), |&(_, rank)| Ok(rank));
    let rank =
        rank.map_err(|cause| Error::new(format!("invalid debug level: {level}")).because(cause).bare())?;
    let nodes = words.get(1).map(|word| match word.split_once('=') {
        Some((key, nodes)) if abbreviates(key, "nodes", 4) => Ok(nodes.into()),
        _ => Err(Error::new(format!("Invalid input: {word}")).because("write nodes=NODES").bare()),
    });
    session.change(
        Request::Instruct(nodes.transpose()?, Instruction::LogLevel(rank)),
        "slurm_set_debug_level error",
    )
}

/// Jobs run on, and are found again when the daemons come back.
pub fn shut_down(session: &mut Session, words: &[&str]) -> Result {
    const FAILING: &str = "slurm_shutdown error";
    match words {
        [] => session.change(Request::Instruct(Some("ALL".into()), Instruction::Stop), FAILING)?,
        [only] if ["slurmctld", "controller"].iter().any(|name| only.eq_ignore_ascii_case(name)) => {}
        _ => return Err(Error::new(format!("invalid shutdown argument:{}", words.join(" "))).bare()),
    }
    session.change(Request::Instruct(None, Instruction::Stop), FAILING)
}

pub fn get_addresses(session: &mut Session, words: &[&str]) -> Result {
    at_most(1, "getaddrs", words)?;
    let nodes = words.first().ok_or_else(|| too_few("getaddrs"))?;
    let rows = node_fields(session, Some((*nodes).into()), ["NodeList", "NodeAddr", "Port"])?;
    cli::print(
        rows.iter().map(|[node, address, port]| format!("{node}: {address}:{port}\n")).collect::<String>(),
    )
}

pub fn aliases(session: &mut Session, host: &[&str]) -> Result {
    let host = host.first().map_or_else(this_host, |&host| Ok(host.into()))?;
    let nodes = nodes_of(session, &[&host])?;
    cli::print(if nodes.is_empty() { String::new() } else { nodes.join(" ") + "\n" })
}

pub fn daemons(session: &mut Session, _: &[&str]) -> Result {
    let (here, controller) =
        (this_host()?, session.client.site().setting("SlurmctldHost").unwrap_or_default());
    let names = [here.as_str(), "localhost"];
    let controls = controller.split(['(', '.']).next().is_some_and(|host| names.contains(&host));
    let daemons = [("slurmctld", controls), ("slurmd", !nodes_of(session, &names)?.is_empty())];
    let running: Vec<_> = daemons.into_iter().filter_map(|(daemon, runs)| runs.then_some(daemon)).collect();
    cli::print(running.join(" ") + "\n")
}

/// The nodes whose host has one of these names.
pub fn nodes_of(session: &mut Session, hosts: &[&str]) -> Result<Vec<String>> {
    let rows = node_fields(session, None, ["NodeList", "NodeHost"])?;
    Ok(rows.into_iter().filter(|[_, host]| hosts.contains(&host.as_str())).map(|[node, _]| node).collect())
}

fn node_fields<const N: usize>(
    session: &mut Session,
    nodes: Option<Text>,
    fields: [&str; N],
) -> Result<Vec<[String; N]>> {
    let table = Table { columns: fields.map(|name| FieldName::Word(name.into())).into(), ..Table::default() };
    let filter = NodeFilter { nodes, all: true, future: true, ..NodeFilter::default() };
    let answer = ask(&mut session.client, Query::Nodes(filter, Form::Table(table)))?;
    answer.warnings.first().map_or(Ok(()), |not_found| Err(Error::new(not_found)))?;
    let cells: Vec<&str> = answer.cells.iter().filter_map(Cell::plain).collect();
    Ok(cells.as_chunks().0.iter().skip(1).map(|row: &[&str; N]| row.map(String::from)).collect())
}
