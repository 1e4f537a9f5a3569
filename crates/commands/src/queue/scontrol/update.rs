//! `scontrol update`.

use muster_wire::request::{JobAction, NodeCommand, NodeUpdate, Request, Selection};

use super::job_keys::{Edit, edit};
use super::{Session, abbreviates, jobs, too_few};
use crate::cli::{Error, Result, values};

const FAILING: &str = "slurm_update error";

const NODE_STATES: &[(&str, NodeCommand)] = &[
    ("DRAIN", NodeCommand::Drain),
    ("DRAINED", NodeCommand::Drain),
    ("DRAINING", NodeCommand::Drain),
    ("UNDRAIN", NodeCommand::Undrain),
    ("DOWN", NodeCommand::Down),
    ("RESUME", NodeCommand::Resume),
    ("IDLE", NodeCommand::Resume),
    ("POWER_UP", NodeCommand::PowerUp),
    ("POWER_DOWN", NodeCommand::PowerDown),
];

/// A key and its value. The `+` or `-` of `KEY+=VALUE` stays on the key.
pub type Pair<'a> = (&'a str, &'a str);

pub fn update(session: &mut Session, words: &[&str]) -> Result {
    let mut pairs = pairs(words)?;
    if let Some(ids) = take(&mut pairs, "JobId", 3) {
        let selection = Selection { jobs: jobs::named_jobs(ids)?, ..Selection::default() };
        update_jobs(session, selection, &pairs)
    } else if let Some(name) = take(&mut pairs, "JobName", 4).or_else(|| take(&mut pairs, "Name", 4)) {
        let users = take(&mut pairs, "UserID", 4).map(Into::into).into_iter().collect();
        update_jobs(session, Selection { names: vec![name.into()], users, ..Selection::default() }, &pairs)
    } else if let Some(nodes) = take(&mut pairs, "NodeName", 3) {
        session.change(Request::ChangeNodes(nodes.into(), node_update(changes(&pairs)?)?), FAILING)
    } else if let Some(name) = take(&mut pairs, "PartitionName", 3) {
        let settings = changes(&pairs)?
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect::<Vec<_>>()
            .into();
        session.change(Request::ChangePartition(name.into(), settings), FAILING)
    } else {
        Err(Error::new("No valid entity in update command")
            .because("give JobId=, JobName=, NodeName= or PartitionName=; steps and reservations are not supported")
            .bare())
    }
}

pub fn power(session: &mut Session, words: &[&str]) -> Result {
    let state = match words {
        [way, _] => values::keyword(way, &[("up", NodeCommand::PowerUp), ("down", NodeCommand::PowerDown)])?,
        [_, how, _, ..] => return Err(Error::new(format!("{how} is not supported for keyword:power")).bare()),
        _ => return Err(too_few("power")),
    };
    let update = NodeUpdate { state: Some(state), ..NodeUpdate::default() };
    session.change(Request::ChangeNodes(words[1].into(), update), FAILING)
}

/// The first pair may be two words, as in `update job 12 ...`.
fn pairs<'a>(words: &[&'a str]) -> Result<Vec<Pair<'a>>> {
    let (first, rest) = match words {
        [] => return Err(too_few("update")),
        [kind, name, rest @ ..] if !kind.contains('=') && !name.contains('=') => (Some((*kind, *name)), rest),
        _ => (None, words),
    };
    let rest = rest.iter().map(|&word| match word.split_once('=') {
        Some(pair) => Ok(pair),
        None if word.eq_ignore_ascii_case("nice") => Ok((word, "100")),
        None => Err(Error::new(format!("Invalid input: {word}")).because("write KEY=VALUE").bare()),
    });
    first.map(Ok).into_iter().chain(rest).collect()
}

fn take<'a>(pairs: &mut Vec<Pair<'a>>, key: &str, least: usize) -> Option<&'a str> {
    let position = pairs.iter().position(|(word, _)| abbreviates(word, key, least))?;
    Some(pairs.remove(position).1)
}

fn changes<'a>(pairs: &'a [Pair<'a>]) -> Result<&'a [Pair<'a>]> {
    if pairs.is_empty() { Err(Error::new("No changes specified").bare()) } else { Ok(pairs) }
}

fn update_jobs(session: &mut Session, selection: Selection, pairs: &[Pair]) -> Result {
    let (mut updates, mut hold) = (Vec::new(), false);
    for &pair in changes(pairs)? {
        match edit(pair)? {
            Edit::Change(change) => updates.push(change),
            Edit::Hold => hold = true,
        }
    }
    let actions = [
        hold.then_some(JobAction::Hold { by_user: false }),
        (!updates.is_empty()).then_some(JobAction::Update(updates)),
    ];
    actions.into_iter().flatten().try_for_each(|action| jobs::apply(session, selection.clone(), action))
}

fn node_update(pairs: &[Pair]) -> Result<NodeUpdate> {
    let mut update = NodeUpdate::default();
    for &(key, value) in pairs {
        let invalid = || Error::new(format!("Invalid input: {key}={value}")).bare();
        if abbreviates(key, "State", 1) {
            update.state =
                Some(values::keyword(value, NODE_STATES).map_err(|cause| invalid().because(cause))?);
        } else if abbreviates(key, "Reason", 1) {
            update.reason = Some(value.trim_matches('"').into());
        } else if abbreviates(key, "Comment", 3) {
            update.comment = Some(value.into());
        } else {
            return Err(unsupported(key, value).because("a node's State, Reason and Comment can be changed"));
        }
    }
    let leaves_service = matches!(update.state, Some(NodeCommand::Drain | NodeCommand::Down));
    if leaves_service && update.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
        return Err(
            Error::new("You must specify a reason when DOWNING or DRAINING a node. Request denied").bare()
        );
    }
    Ok(update)
}

pub fn unsupported(key: &str, value: &str) -> Error {
    Error::new(format!("Update of this parameter is not supported: {key}={value}")).bare()
}
