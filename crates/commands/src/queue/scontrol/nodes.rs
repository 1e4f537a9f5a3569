//! The commands of `scontrol` that change nodes.

use muster_model::{AfterReboot, Seconds, Text, hostlist};
use muster_wire::request::Request;
use muster_wire::request::nodes::{NodeCommand, NodeUpdate, ResumeAfter, Urgency};

use super::update::{FAILING, Pair, unsupported};
use super::{Session, abbreviates, at_most, too_few};
use crate::cli::{Error, Result, values};

const STATES: &[(&str, NodeCommand)] = &[
    ("DRAIN", NodeCommand::Drain),
    ("DRAINED", NodeCommand::Drain),
    ("DRAINING", NodeCommand::Drain),
    ("UNDRAIN", NodeCommand::Undrain),
    ("DOWN", NodeCommand::Down),
    ("FAIL", NodeCommand::Fail),
    ("FAILING", NodeCommand::Fail),
    ("FUTURE", NodeCommand::Future),
    ("NoResp", NodeCommand::Doubt),
    ("RESUME", NodeCommand::Resume),
    ("IDLE", NodeCommand::Resume),
    ("CANCEL_REBOOT", NodeCommand::CancelReboot),
    ("POWER_UP", NodeCommand::PowerUp),
    ("POWER_DOWN", NodeCommand::PowerDown(Urgency::WhenIdle)),
    ("POWER_DOWN_ASAP", NodeCommand::PowerDown(Urgency::Asap)),
    ("POWER_DOWN_FORCE", NodeCommand::PowerDown(Urgency::Now)),
];

type Setter = fn(&mut NodeUpdate, &str) -> Result;

/// Each key, with the fewest letters that name it. Jobs match one list of features, so the active ones come last.
const KEYS: &[(&str, usize, Setter)] = &[
    ("State", 1, |it, value| put(&mut it.state, values::keyword(value, STATES)?)),
    ("Reason", 1, |it, value| put(&mut it.reason, unquoted(value))),
    ("ResumeAfter", 3, |it, value| put(&mut it.resume_after, resume_after(value)?)),
    ("Comment", 3, |it, value| put(&mut it.comment, unquoted(value))),
    ("Extra", 2, |it, value| put(&mut it.extra, unquoted(value))),
    ("InstanceId", 9, |it, value| put(&mut it.instance_id, unquoted(value))),
    ("InstanceType", 9, |it, value| put(&mut it.instance_type, unquoted(value))),
    ("NodeAddr", 5, |it, value| Ok(hostlist::expand(value).map(|hosts| it.addresses = hosts)?)),
    ("NodeHostname", 5, |it, value| Ok(hostlist::expand(value).map(|hosts| it.hostnames = hosts)?)),
    ("Weight", 1, |it, value| put(&mut it.weight, whole_number(value)?)),
    ("Features", 1, |it, value| put(&mut it.features, features(value))),
    ("AvailableFeatures", 3, |it, value| put(&mut it.features, features(value))),
    ("ActiveFeatures", 3, |it, value| put(&mut it.features, features(value))),
];

pub fn update(session: &mut Session, nodes: &str, pairs: &[Pair]) -> Result {
    let mut rows = Vec::new();
    for &(key, value) in pairs {
        let row = KEYS.iter().position(|&(name, least, _)| abbreviates(key, name, least));
        let known = || KEYS.iter().map(|&(name, ..)| name).collect::<Vec<_>>().join(", ");
        let unknown = || unsupported(key, value).because(format!("these can be changed: {}", known()));
        rows.push((row.ok_or_else(unknown)?, key, value));
    }
    rows.sort_by_key(|&(row, ..)| row);
    let mut update = NodeUpdate::default();
    for (row, key, value) in rows {
        KEYS[row].2(&mut update, value).map_err(|cause| invalid(&format!("{key}={value}")).because(cause))?;
    }
    send(session, nodes, update)
}

/// `up NODES` or `down [asap|force] NODES [Reason=TEXT]`.
pub fn power(session: &mut Session, words: &[&str]) -> Result {
    let (settings, words): (Vec<&str>, Vec<&str>) = words.iter().partition(|word| word.contains('='));
    let (way, urgency, nodes) = match words[..] {
        [way, nodes] => (way, Urgency::WhenIdle, nodes),
        [way, how, nodes] => {
            (way, values::keyword(how, &[("asap", Urgency::Asap), ("force", Urgency::Now)])?, nodes)
        }
        _ => return at_most(3, "power", &words).and(Err(too_few("power"))),
    };
    let ways = [("down", NodeCommand::PowerDown(urgency)), ("up", NodeCommand::PowerUp)];
    let mut update = NodeUpdate::of(values::keyword(way, if words.len() == 2 { &ways } else { &ways[..1] })?);
    for setting in settings {
        let (_, reason) = setting
            .split_once('=')
            .filter(|(key, _)| abbreviates(key, "Reason", 1))
            .ok_or_else(|| invalid(setting))?;
        update.reason = Some(unquoted(reason));
    }
    send(session, nodes, update)
}

pub fn reboot(session: &mut Session, words: &[&str]) -> Result {
    let (mut asap, mut then, mut reason, mut nodes) = (false, AfterReboot::Unchanged, None, None);
    for &word in words {
        match word.split_once('=') {
            None if word.eq_ignore_ascii_case("asap") => asap = true,
            None if nodes.is_none() => nodes = Some(word),
            Some((key, text)) if abbreviates(key, "reason", 1) => reason = Some(unquoted(text)),
            Some((key, state)) if abbreviates(key, "nextstate", 1) => {
                then =
                    values::keyword(state, &[("RESUME", AfterReboot::Resume), ("DOWN", AfterReboot::Down)])?;
            }
            _ => return Err(invalid(word)),
        }
    }
    let nodes = nodes.ok_or_else(|| Error::new("Missing node list. Specify ALL|<NodeList>").bare())?;
    send(session, nodes, NodeUpdate { reason, ..NodeUpdate::of(NodeCommand::Reboot { asap, then }) })
}

pub fn cancel_reboot(session: &mut Session, words: &[&str]) -> Result {
    at_most(1, "cancel_reboot", words)?;
    let nodes = words.first().ok_or_else(|| too_few("cancel_reboot"))?;
    send(session, nodes, NodeUpdate::of(NodeCommand::CancelReboot))
}

pub fn create(session: &mut Session, nodes: &str, pairs: &[Pair]) -> Result {
    let settings = pairs.iter().map(|&(key, value)| (key.into(), unquoted(value))).collect();
    session.change(Request::CreateNodes(nodes.into(), settings), "Error creating node(s)")
}

pub fn delete(session: &mut Session, nodes: &str) -> Result {
    session.change(Request::DeleteNodes(nodes.into()), &format!("delete_node nodename={nodes}"))
}

fn send(session: &mut Session, nodes: &str, update: NodeUpdate) -> Result {
    if update.lacks_reason() {
        return Err(Error::new(muster_wire::request::headline::REASON_NEEDED).bare());
    }
    session.change(Request::ChangeNodes(nodes.into(), Box::new(update)), FAILING)
}

fn invalid(word: &str) -> Error {
    Error::new(format!("Invalid input: {word}")).bare()
}

fn put<T>(slot: &mut Option<T>, value: T) -> Result {
    *slot = Some(value);
    Ok(())
}

fn unquoted(value: &str) -> Text {
    value.trim_matches('"').into()
}

fn features(list: &str) -> Vec<Text> {
    list.split(',').map(str::trim).filter(|feature| !feature.is_empty()).map(Text::from).collect()
}

fn whole_number(value: &str) -> Result<u32> {
    value.parse().map_err(|_| Error::new(format!("give a whole number from 0 to {}", u32::MAX)))
}

fn resume_after(value: &str) -> Result<ResumeAfter> {
    if value == "-1" {
        Ok(ResumeAfter::Never)
    } else {
        whole_number(value).map(Seconds).map(ResumeAfter::Delay)
    }
}
