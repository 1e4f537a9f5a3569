//! What a setting does to an association, a QOS, an account or a user.

use std::collections::BTreeSet;

use muster_model::{MiB, ParseError, Real, Seconds, Text, Tres};

use super::keys::{Key, abbreviates};
use super::statement::{Sign, Term};
use crate::{
    Account, AdminLevel, Association, Limit, Limits, Qos, QosFlag, QosList, QosPreemptMode, Shares, User,
};

type Result<T = ()> = std::result::Result<T, ParseError>;

const MOST_NAME_BYTES: usize = 128;
const MOST_TEXT_BYTES: usize = 1024;
const MOST_LIMITS: usize = 1000;
const MOST_FACTOR: f64 = 1e6;
/// Slurm's number for `Fairshare=parent`, which its dumps have.
pub const PARENT_SHARES: u32 = i32::MAX as u32;

#[rustfmt::skip]
pub const QOS_FLAGS: &[(&str, Option<QosFlag>, &str)] = &[
    ("DenyOnLimit", Some(QosFlag::DenyOnLimit), "a job that a limit could never let run is refused, as under every QOS"),
    ("EnforceUsageThreshold", None, "there is no UsageThreshold"),
    ("NoDecay", Some(QosFlag::NoDecay), "its usage neither fades nor is reset"),
    ("NoReserve", Some(QosFlag::NoReserve), "its waiting jobs hold no reservations"),
    ("OverPartQOS", Some(QosFlag::OverPartQos), "its limits come before those of the partition's QOS"),
    ("PartitionMaxNodes", Some(QosFlag::PartitionMaxNodes), "its jobs may pass the partition's MaxNodes"),
    ("PartitionMinNodes", Some(QosFlag::PartitionMinNodes), "its jobs may stay under the partition's MinNodes"),
    ("PartitionTimeLimit", Some(QosFlag::PartitionTimeLimit), "its jobs may pass the partition's MaxTime"),
    ("Relative", Some(QosFlag::Relative), "its limits on resources are percentages of its partition or the cluster"),
    ("RequiresReservation", Some(QosFlag::RequiresReservation), "its jobs have to name a reservation"),
    ("UsageFactorSafe", Some(QosFlag::UsageFactorSafe), "a budget has to cover the time limit times UsageFactor"),
];

pub const LEVELS: [(&str, AdminLevel); 3] = [
    ("None", AdminLevel::None),
    ("Operator", AdminLevel::Operator),
    ("Administrator", AdminLevel::Administrator),
];

pub const PREEMPT_MODES: [(&str, QosPreemptMode); 3] = [
    ("cancel", QosPreemptMode::Cancel),
    ("requeue", QosPreemptMode::Requeue),
    ("suspend", QosPreemptMode::Suspend),
];

/// Of an account, a QOS or a wckey.
pub fn name(text: &str) -> Result<Text> {
    login(&text.to_lowercase())
}

/// Logins and partitions keep their case, since `Bob` and `bob` may be two people.
pub fn login(text: &str) -> Result<Text> {
    let is_barred = |c: char| c.is_whitespace() || c.is_control() || "'\",:=|/*".contains(c);
    if text.is_empty()
        || text.len() > MOST_NAME_BYTES
        || text.contains(is_barred)
        || text.starts_with(['+', '-'])
    {
        let rule = "it needs 1 to 128 bytes, no sign in front, and no blank or any of ' \" , : = | / *";
        return Err(ParseError(format!("{text:?} cannot be a name: {rule}")));
    }
    Ok(text.into())
}

/// False for a key that is not an association's.
pub fn set_on_association(association: &mut Association, term: &Term) -> Result<bool> {
    match &term.key {
        Key::Shares => association.shares = shares(term)?,
        Key::Priority => association.priority = unless_cleared(term, count)?,
        Key::DefaultQos => association.default_qos = unless_cleared(term, |term| name(&term.value))?,
        Key::Comment => association.comment = Some(text(term)?).filter(|comment| !comment.is_empty()),
        Key::Qos => change_qos_list(&mut association.qos, term)?,
        Key::Limit(limit, tres) => set_limit(&mut association.limits, *limit, tres.as_ref(), term)?,
        _ => return Ok(false),
    }
    Ok(true)
}

pub fn set_on_account(account: &mut Account, term: &Term) -> Result<bool> {
    match term.key {
        Key::Description => account.description = text(term)?.to_lowercase().into(),
        Key::Organization => account.organization = text(term)?.to_lowercase().into(),
        Key::Flags => match term.value.to_lowercase().as_str() {
            "usersarecoords" => account.users_coordinate = term.sign != Sign::Minus,
            "nousersarecoords" | "none" | "" | "-1" => account.users_coordinate = false,
            _ => return Err(term.invalid("the flags are UsersAreCoords and NoUsersAreCoords")),
        },
        _ => return Ok(false),
    }
    Ok(true)
}

pub fn set_on_user(user: &mut User, term: &Term) -> Result<bool> {
    match term.key {
        Key::AdminLevel => user.level = level(term)?,
        Key::DefaultAccount => user.default_account = Some(name(&term.value)?),
        Key::DefaultWckey => {
            user.default_wckey = unless_cleared(term, |term| name(&term.value))?;
            user.wckeys.extend(user.default_wckey.clone());
        }
        Key::Wckey => {
            change_set(&mut user.wckeys, term, name)?;
            user.default_wckey = user.default_wckey.take().filter(|it| user.wckeys.contains(it));
        }
        Key::Coordinators => change_set(&mut user.coordinates, term, name)?,
        _ => return Ok(false),
    }
    Ok(true)
}

pub fn set_on_qos(qos: &mut Qos, term: &Term) -> Result<bool> {
    match &term.key {
        Key::Description => qos.description = text(term)?.to_lowercase().into(),
        Key::Priority => qos.priority = unless_cleared(term, count)?.unwrap_or(0),
        Key::Flags => change_set(&mut qos.flags, term, flag)?,
        Key::GraceTime => qos.grace_time = unless_cleared(term, grace)?.unwrap_or_default(),
        Key::PreemptExemptTime => qos.preempt_exempt_time = unless_cleared(term, span)?,
        Key::Preempt => change_set(&mut qos.preempt, term, name)?,
        Key::PreemptMode => set_preempt_mode(qos, term)?,
        Key::UsageFactor => qos.usage_factor = unless_cleared(term, factor)?,
        Key::LimitFactor => qos.limit_factor = unless_cleared(term, factor)?,
        Key::Limit(limit, tres) => set_limit(&mut qos.limits, *limit, tres.as_ref(), term)?,
        _ => return Ok(false),
    }
    Ok(true)
}

pub fn level(term: &Term) -> Result<AdminLevel> {
    let typed = if term.value.eq_ignore_ascii_case("superuser") { "admin" } else { &term.value };
    let found = LEVELS.iter().find(|(name, _)| abbreviates(typed, name));
    found.map(|&(_, level)| level).ok_or_else(|| term.invalid("the levels are None, Operator and Admin"))
}

pub fn usage(term: &Term) -> Result<f64> {
    let seconds = term.value.parse().ok().filter(|seconds| (0.0..=1e30).contains(seconds));
    seconds.ok_or_else(|| term.invalid("it is not a number from 0"))
}

fn unless_cleared<T>(term: &Term, read: impl Fn(&Term) -> Result<T>) -> Result<Option<T>> {
    if term.is_cleared() { Ok(None) } else { read(term).map(Some) }
}

/// A dump has to be able to quote it.
fn text(term: &Term) -> Result<Text> {
    if term.value.len() > MOST_TEXT_BYTES || (term.value.contains('\'') && term.value.contains('"')) {
        return Err(
            term.invalid(format_args!("a text has {MOST_TEXT_BYTES} bytes and one kind of quote at most"))
        );
    }
    Ok(term.value.as_str().into())
}

fn count(term: &Term) -> Result<u32> {
    term.value.parse().map_err(|_| term.invalid("it is not a whole number, nor -1 to clear it"))
}

fn shares(term: &Term) -> Result<Shares> {
    if term.value.eq_ignore_ascii_case("parent") {
        return Ok(Shares::Parent);
    }
    Ok(match unless_cleared(term, count)? {
        Some(PARENT_SHARES) => Shares::Parent,
        shares => shares.map(Shares::Own).unwrap_or_default(),
    })
}

fn span(term: &Term) -> Result<Seconds> {
    term.value.parse().map_err(|cause| term.invalid(cause))
}

/// It is set in seconds, and shown as a time.
fn grace(term: &Term) -> Result<Seconds> {
    if term.value.contains(':') { span(term) } else { count(term).map(Seconds) }
}

fn factor(term: &Term) -> Result<Real> {
    let factor = term.value.parse().ok().filter(|factor| (0.0..=MOST_FACTOR).contains(factor));
    factor.map(Real).ok_or_else(|| term.invalid(format_args!("it is not a number from 0 to {MOST_FACTOR}")))
}

fn flag(typed: &str) -> Result<QosFlag> {
    let found = QOS_FLAGS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(typed));
    let (name, flag, why) = found.ok_or_else(|| ParseError(format!("{typed:?} is not a flag of a QOS")))?;
    flag.ok_or_else(|| ParseError(format!("{name} is not supported: {why}")))
}

/// Slurm resumes suspended jobs through GANG, so sites write it beside SUSPEND.
fn set_preempt_mode(qos: &mut Qos, term: &Term) -> Result {
    (qos.preempt_mode, qos.preempt_within) = (None, false);
    for item in term.items().map(str::to_lowercase) {
        match (item.as_str(), PREEMPT_MODES.iter().find(|(name, _)| **name == item)) {
            (_, Some(&(_, mode))) if qos.preempt_mode.is_none() => qos.preempt_mode = Some(mode),
            ("within", _) => qos.preempt_within = true,
            ("off" | "cluster" | "-1", _) => {}
            ("gang", _) if term.value.to_lowercase().contains("suspend") => {}
            _ => {
                return Err(
                    term.invalid("write one of cluster, cancel, requeue and suspend, and perhaps within")
                );
            }
        }
    }
    Ok(())
}

/// Each item with its own sign, as in `+high,-normal`, or else with the term's.
fn signed(term: &Term) -> impl Iterator<Item = (Sign, &str)> + Clone {
    term.items().filter(|&item| item != "-1").map(|item| match item.split_at_checked(1) {
        Some(("+", rest)) => (Sign::Plus, rest),
        Some(("-", rest)) => (Sign::Minus, rest),
        _ => (term.sign, item),
    })
}

fn replaces(term: &Term) -> bool {
    term.sign == Sign::Is && (term.is_cleared() || signed(term).any(|(sign, _)| sign == Sign::Is))
}

fn change_set<T: Ord>(set: &mut BTreeSet<T>, term: &Term, read: fn(&str) -> Result<T>) -> Result {
    if replaces(term) {
        set.clear();
    }
    for (sign, item) in signed(term) {
        let item = read(item).map_err(|cause| term.invalid(cause))?;
        if sign == Sign::Minus {
            set.remove(&item)
        } else {
            set.insert(item)
        };
    }
    Ok(())
}

fn change_qos_list(list: &mut QosList, term: &Term) -> Result {
    if replaces(term) {
        *list = QosList { own: (!term.is_cleared()).then(BTreeSet::new), ..QosList::default() };
    }
    if let Some(own) = &mut list.own {
        return change_set(own, term, name);
    }
    for (sign, item) in signed(term) {
        let item = name(item)?;
        let (to, from) = if sign == Sign::Minus {
            (&mut list.removed, &mut list.added)
        } else {
            (&mut list.added, &mut list.removed)
        };
        from.remove(&item);
        to.insert(item);
    }
    Ok(())
}

fn set_limit(limits: &mut Limits, limit: Limit, tres: Option<&Tres>, term: &Term) -> Result {
    let mut set = |tres: Option<Tres>, value: &str| {
        let part = Term { value: value.trim().into(), ..term.clone() };
        match unless_cleared(&part, |part| amount(limit, tres.as_ref(), part))? {
            Some(most) => limits.insert((limit, tres), most),
            None => limits.remove(&(limit, tres)),
        };
        if limits.len() > MOST_LIMITS {
            Err(term.invalid(format_args!("{MOST_LIMITS} limits are the most")))
        } else {
            Ok(())
        }
    };
    if tres.is_some() || !limit.counts_resources() {
        return set(tres.cloned(), &term.value);
    }
    if term.is_cleared() {
        limits.retain(|(kind, _), _| *kind != limit);
        return Ok(());
    }
    term.items().try_for_each(|item| {
        let (tres, value) =
            item.rsplit_once('=').ok_or_else(|| term.invalid("write TRES=NUMBER, as in cpu=8"))?;
        set(Some(tres.parse().map_err(|cause| term.invalid(cause))?), value)
    })
}

fn amount(limit: Limit, tres: Option<&Tres>, term: &Term) -> Result<u64> {
    let digits = term.value.trim_end_matches(['K', 'M', 'G', 'k', 'm', 'g']);
    let power =
        ["", "k", "m", "g"].iter().position(|unit| term.value[digits.len()..].eq_ignore_ascii_case(unit));
    let scaled = || digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power?));
    match tres {
        None if limit.counts_time() => Ok(span(term)?.0.div_ceil(60).into()),
        None => count(term).map(u64::from),
        Some(Tres::Memory) => size(&term.value).map_err(|cause| term.invalid(cause)),
        Some(_) => scaled().ok_or_else(|| term.invalid("it is not a whole number, nor -1 to clear it")),
    }
}

/// A list and a dump have `1.50G`, so that has to read back.
fn size(text: &str) -> Result<u64> {
    let read = |text: &str| text.parse().map(|size: MiB| size.0);
    let Some((whole, unit)) = text.split_once(".50").or(text.split_once(".5")) else { return read(text) };
    let is_unit = unit.starts_with(|c: char| c.is_ascii_alphabetic());
    if is_unit { Ok(read(&format!("{whole}{unit}"))? + read(&format!("1{unit}"))? / 2) } else { read(text) }
}
