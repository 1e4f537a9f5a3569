//! `scontrol update`.

use muster_wire::request::{JobAction, PartitionVerb, Selection};

use super::job_keys::{Edit, edit};
use super::{Session, abbreviates, jobs, reservations, too_few};
use crate::cli::{Error, Result};

pub const FAILING: &str = "slurm_update error";

/// A key and its value. The `+` or `-` of `KEY+=VALUE` stays on the key.
pub type Pair<'a> = (&'a str, &'a str);

pub fn update(session: &mut Session, words: &[&str]) -> Result {
    if reservations::is_meant(words) {
        return reservations::update(session, words);
    }
    let mut pairs = pairs(words)?;
    if let Some(ids) = take(&mut pairs, "JobId", 3) {
        let selection = Selection { jobs: jobs::named_jobs(ids)?, ..Selection::default() };
        update_jobs(session, selection, &pairs)
    } else if let Some(name) = take(&mut pairs, "JobName", 4).or_else(|| take(&mut pairs, "Name", 4)) {
        let users = take(&mut pairs, "UserID", 4).map(Into::into).into_iter().collect();
        update_jobs(session, Selection { names: vec![name.into()], users, ..Selection::default() }, &pairs)
    } else if let Some(nodes) = take(&mut pairs, "NodeName", 3) {
        super::nodes::update(session, nodes, changes(&pairs)?)
    } else if let Some(name) = take(&mut pairs, "PartitionName", 3) {
        super::partitions::change(session, PartitionVerb::Update, name, changes(&pairs)?)
    } else {
        Err(Error::new("No valid entity in update command")
            .because("give JobId=, JobName=, NodeName=, PartitionName= or ReservationName=")
            .bare())
    }
}

pub fn create(session: &mut Session, words: &[&str]) -> Result {
    if reservations::is_meant(words) {
        return reservations::create(session, words);
    }
    let mut pairs = pairs(words)?;
    if let Some(name) = take(&mut pairs, "PartitionName", 3) {
        return super::partitions::change(session, PartitionVerb::Create, name, &pairs);
    }
    if let Some(nodes) = take(&mut pairs, "NodeName", 3) {
        return super::nodes::create(session, nodes, &pairs);
    }
    Err(Error::new("Invalid creation entity")
        .because("give NodeName=, PartitionName= or ReservationName=")
        .bare())
}

pub fn delete(session: &mut Session, words: &[&str]) -> Result {
    if reservations::is_meant(words) {
        return reservations::delete(session, words);
    }
    match pairs(words)?[..] {
        [(key, name)] if abbreviates(key, "PartitionName", 3) => {
            super::partitions::change(session, PartitionVerb::Delete, name, &[])
        }
        [(key, nodes)] if abbreviates(key, "NodeName", 3) => super::nodes::delete(session, nodes),
        _ => Err(Error::new("Invalid deletion entity")
            .because("give NodeName=, PartitionName= or ReservationName=")
            .bare()),
    }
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

pub fn changes<'a>(pairs: &'a [Pair<'a>]) -> Result<&'a [Pair<'a>]> {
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

pub fn unsupported(key: &str, value: &str) -> Error {
    Error::new(format!("Update of this parameter is not supported: {key}={value}")).bare()
}
