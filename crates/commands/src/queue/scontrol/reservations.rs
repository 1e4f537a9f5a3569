//! `scontrol create`, `update` and `delete` of a reservation.

use muster_model::{
    Enrolled, LicenseCount, ReservationChange as Change, ReservationFlag as Flag, ReservationVerb, Seconds,
    Sign, Text, TimeLimit,
};
use muster_wire::request::{Reply, Request};

use super::update::{FAILING, Pair};
use super::{Session, abbreviates, suggesting};
use crate::cli::{self, Entry, Error, Result, Status, identity, values, when};

/// `Duration=UNLIMITED`, as in Slurm.
const YEAR: Seconds = Seconds(365 * 86_400);
const USUAL_PURGE: Seconds = Seconds(300);

struct Key {
    name: &'static str,
    least: usize,
    /// What it does, or why it does not.
    help: &'static str,
    read: Option<Reader>,
    takes_sign: bool,
}

type Reader = fn(Sign, &str) -> Result<Vec<Change>>;

static KEYS: &[Key] = &[
    Key::new("StartTime", 2, "when it begins", |_, text| Ok(vec![Change::Start(when::moment(text)?)])),
    Key::new("EndTime", 1, "when it ends", |_, text| Ok(vec![Change::End(when::moment(text)?)])),
    Key::signed("Duration", 1, "how long it lasts; UNLIMITED is a year", |sign, text| {
        Ok(vec![Change::Duration(sign, duration(text)?)])
    }),
    Key::signed("Nodes", 4, "a host list, or ALL", nodes),
    Key::new("NodeCnt", 5, "how many nodes to choose", |_, text| {
        Ok(vec![Change::NodeCount(node_count(text)?)])
    }),
    Key::new("CoreCnt", 5, "how many cores in all", |_, text| {
        Ok(vec![Change::CoreCount(values::number(text)?)])
    }),
    Key::new("Licenses", 1, "NAME[:COUNT],...", |_, text| {
        Ok(vec![Change::Licenses(values::licenses(text)?)])
    }),
    Key::new("TRES", 4, "cpu=, node= and license/NAME=", |_, text| tres(text)),
    Key::signed("Users", 1, "who may use it or, each with a -, who may not", |sign, text| {
        let uid = |name: &str| identity::user(name).map(|user| Some(user.uid.as_raw()));
        roll(sign, text, Change::Users, uid).map_err(|error| error.or_headline("Invalid user id"))
    }),
    Key::signed("Groups", 1, "the groups that may use it", |sign, text| {
        let gid = |name: &str| identity::group(name).map(|gid| Some(gid.as_raw()));
        roll(sign, text, Change::Groups, gid).map_err(|error| error.or_headline("Invalid group id"))
    }),
    Key::signed("Accounts", 1, "the same for accounts, with those below them", |sign, text| {
        roll(sign, &text.to_lowercase(), Change::Accounts, |_| Ok(None))
    }),
    Key::new("PartitionName", 1, "where to choose nodes", |_, text| {
        Ok(vec![Change::Partition(filled(text))])
    }),
    Key::new("Features", 2, "what chosen nodes must have", |_, text| {
        Ok(vec![Change::Features(filled(text))])
    }),
    Key::signed("Flags", 2, "FLAG,...", |sign, text| {
        values::items(text).map(|word| flag(sign, word)).collect()
    }),
    Key::new("Skip", 2, "go on to its next time", |_, _| Ok(vec![Change::Skip])),
    Key::refused("MaxStartDelay", "no job may run into a reservation; preempt jobs instead"),
    Key::refused("TRESPerNode", "devices cannot be reserved; reserve their nodes"),
    Key::refused("BurstBuffer", "there are no burst buffers"),
    Key::refused("Watts", "power is not scheduled"),
];

const FLAGS: &[(&str, Flag)] = &[
    ("MAINTENANCE", Flag::Maint),
    ("MAGNETIC", Flag::Magnetic),
    ("FLEX", Flag::Flex),
    ("OVERLAP", Flag::Overlap),
    ("IGNORE_JOBS", Flag::IgnoreJobs),
    ("HOURLY", Flag::Hourly),
    ("DAILY", Flag::Daily),
    ("WEEKLY", Flag::Weekly),
    ("WEEKDAY", Flag::Weekday),
    ("WEEKEND", Flag::Weekend),
    ("ANY_NODES", Flag::AnyNodes),
    ("LICENSE_ONLY", Flag::AnyNodes),
    ("STATIC_ALLOC", Flag::Static),
    ("PART_NODES", Flag::PartNodes),
    ("REPLACE_DOWN", Flag::ReplaceDown),
    ("NO_HOLD_JOBS_AFTER_END", Flag::NoHoldJobsAfter),
    ("USER_DELETE", Flag::UserDelete),
];

impl Key {
    const fn new(name: &'static str, least: usize, help: &'static str, read: Reader) -> Self {
        Self { name, least, help, read: Some(read), takes_sign: false }
    }

    const fn signed(name: &'static str, least: usize, help: &'static str, read: Reader) -> Self {
        Self { takes_sign: true, ..Self::new(name, least, help, read) }
    }

    const fn refused(name: &'static str, reason: &'static str) -> Self {
        Self { name, least: 5, help: reason, read: None, takes_sign: false }
    }
}

pub fn entries() -> impl Iterator<Item = Entry> {
    let status = |key: &Key| if key.read.is_some() { Status::Implemented } else { Status::Refused };
    KEYS.iter().map(move |key| Entry::new(key.name, status(key), key.help))
}

pub fn is_kind(word: &str) -> bool {
    abbreviates(word, "ReservationName", 3) || word.eq_ignore_ascii_case("reservations")
}

/// Whether the words of `create` or `update` are about a reservation, and not about a job's.
pub fn is_meant(words: &[&str]) -> bool {
    let mut keys = words.iter().map(|word| word.split_once('=').map_or(*word, |(key, _)| key));
    let is_job = |key| abbreviates(key, "JobId", 3) || abbreviates(key, "JobName", 4);
    keys.clone().any(is_kind) && !keys.any(is_job)
}

/// Its name and the other pairs. The word `reservation` may stand alone, or before the name.
fn named<'a>(words: &[&'a str]) -> (Option<Text>, Vec<Pair<'a>>) {
    let mut pairs: Vec<Pair> = words.iter().map(|word| word.split_once('=').unwrap_or((word, ""))).collect();
    if let [kind, name, ..] = words[..]
        && is_kind(kind)
        && !name.contains('=')
    {
        pairs.splice(..2, [(kind, name)]);
    }
    let names = pairs.extract_if(.., |(key, _)| is_kind(key) || key.eq_ignore_ascii_case("name"));
    (names.filter_map(|(_, name)| filled(name)).last(), pairs)
}

pub fn create(session: &mut Session, words: &[&str]) -> Result {
    let (name, pairs) = named(words);
    let changes = changes(&pairs, "Error creating the reservation")?;
    let lacks = |test: fn(&Change) -> bool| !changes.iter().any(test);
    let missing = match () {
        () if lacks(|it| matches!(it, Change::Start(_))) => "A start time must be given.",
        () if lacks(|it| matches!(it, Change::End(_) | Change::Duration(..))) => {
            "An end time or duration must be given."
        }
        () if lacks(|it| matches!(it, Change::Users(..) | Change::Groups(..) | Change::Accounts(..))) => {
            "Either Users/Groups and/or Accounts must be specified."
        }
        () => return send_creation(session, ReservationVerb::Create(name, changes)),
    };
    Err(Error::new(format!("{missing}  No reservation created.")))
}

fn send_creation(session: &mut Session, verb: ReservationVerb) -> Result {
    let failed = |error: Error| error.during("Error creating the reservation").bare();
    match session
        .client
        .call(Request::ChangeReservation(verb.into()))
        .map_err(|error| failed(error.into()))?
    {
        Reply::Created(name) => cli::print(format!("Reservation created: {}\n", cli::printable(&name))),
        _ => Err(failed(Error::new("the controller gave an unexpected reply"))),
    }
}

pub fn update(session: &mut Session, words: &[&str]) -> Result {
    let (name, pairs) = named(words);
    let name = name.ok_or_else(|| Error::new("Reservation name must be given.  No reservation update."))?;
    let verb = ReservationVerb::Update(name, changes(super::update::changes(&pairs)?, FAILING)?);
    session.change(Request::ChangeReservation(verb.into()), FAILING)?;
    cli::print("Reservation updated.\n")
}

pub fn delete(session: &mut Session, words: &[&str]) -> Result {
    let (Some(name), []) = (named(words).0, &named(words).1[..]) else {
        return Err(Error::new("Invalid deletion entity").because("give ReservationName= alone").bare());
    };
    let failing = format!("delete_reservation {}", words.join(" "));
    session.change(Request::ChangeReservation(ReservationVerb::Delete(name).into()), &failing)
}

fn changes(pairs: &[Pair], failing: &str) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for &(word, value) in pairs {
        let (sign, word) = match word.split_at_checked(word.len().saturating_sub(1)) {
            Some((word, "+")) => (Sign::Add, word),
            Some((word, "-")) => (Sign::Remove, word),
            _ => (Sign::Set, word),
        };
        let word = if word.eq_ignore_ascii_case("NodeCount") || word.eq_ignore_ascii_case("CoreCount") {
            &word[..5]
        } else {
            word
        };
        let found = KEYS
            .iter()
            .find(|key| abbreviates(word, key.name, key.least) && (key.takes_sign || sign == Sign::Set));
        let unknown = || Error::new(format!("Unknown parameter {word}={value}."));
        let key = found.ok_or_else(|| suggesting(unknown(), word, KEYS.iter().map(|key| key.name)))?;
        let read =
            key.read.ok_or_else(|| Error::new(format!("{} is not supported", key.name)).because(key.help))?;
        let invalid =
            |error: Error| error.or_headline(format!("Invalid {}", key.name)).during(failing).bare();
        changes.extend(read(sign, value.trim()).map_err(invalid)?);
    }
    Ok(changes)
}

fn filled(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}

/// In whole minutes, as every time limit is.
fn duration(text: &str) -> Result<Seconds> {
    match text.parse::<TimeLimit>()? {
        TimeLimit::Finite(span) => Ok(span),
        TimeLimit::Unlimited if text.starts_with('0') => Ok(Seconds(0)),
        TimeLimit::Unlimited => Ok(YEAR),
    }
}

fn node_count(text: &str) -> Result<u32> {
    values::items(text).try_fold(0, |sum: u32, count| Ok(sum.saturating_add(values::count(count)?)))
}

fn signed(item: &str, usual: Sign) -> (Sign, &str) {
    let with = |mark, sign| item.strip_prefix(mark).map(|rest| (sign, rest));
    with('+', Sign::Add).or_else(|| with('-', Sign::Remove)).unwrap_or((usual, item))
}

/// `+n1,-n[2-4]` adds and removes at once.
fn nodes(sign: Sign, text: &str) -> Result<Vec<Change>> {
    let cuts = text.match_indices(",+").chain(text.match_indices(",-")).map(|(at, _)| at + 1);
    let mut cuts: Vec<usize> = cuts.chain([0, text.len() + 1]).collect();
    cuts.sort_unstable();
    let pieces = cuts.windows(2).map(|pair| signed(&text[pair[0]..pair[1] - 1], sign));
    Ok(pieces.map(|(sign, list)| Change::Nodes(sign, list.into())).collect())
}

fn roll(
    sign: Sign,
    text: &str,
    change: fn(Sign, Vec<Enrolled>) -> Change,
    look_up: impl Fn(&str) -> Result<Option<u32>>,
) -> Result<Vec<Change>> {
    let items: Vec<(Sign, &str)> = values::items(text).map(|item| signed(item, sign)).collect();
    if items.iter().any(|item| item.0 == Sign::Set) && items.iter().any(|item| item.0 != Sign::Set) {
        return Err(Error::cause("either all names have a sign or none has"));
    }
    let group = |items: &[(Sign, &str)]| {
        let members = items.iter().map(|&(_, name)| Ok(Enrolled { name: name.into(), id: look_up(name)? }));
        Ok(change(items[0].0, members.collect::<Result<_>>()?))
    };
    match items[..] {
        [] => Ok(vec![change(sign, Vec::new())]),
        _ => items.chunk_by(|one, other| one.0 == other.0).map(group).collect(),
    }
}

fn flag(sign: Sign, word: &str) -> Result<Change> {
    let (sign, word) = signed(word, sign);
    let (word, span) = word.split_once('=').map_or((word, None), |(word, span)| (word, Some(span)));
    if abbreviates(word, "PURGE_COMP", 2) {
        let span = span.map_or(Ok(USUAL_PURGE), duration)?;
        return Ok(Change::PurgeAfter((sign != Sign::Remove).then_some(span)));
    }
    if ["REPLACE", "TIME_FLOAT", "FIRST_CORES"].iter().any(|name| word.eq_ignore_ascii_case(name)) {
        return Err(Error::cause(format!("{} is not supported", word.to_uppercase())));
    }
    let found = FLAGS.iter().find(|(name, _)| abbreviates(word, name, 3) && span.is_none());
    let unknown =
        || suggesting(Error::cause(format!("there is no flag {word:?}")), word, FLAGS.iter().map(|it| it.0));
    found.map(|&(_, flag)| Change::Flag(flag, sign != Sign::Remove)).ok_or_else(unknown)
}

fn tres(text: &str) -> Result<Vec<Change>> {
    let (mut changes, mut licenses) = (Vec::new(), Vec::new());
    for item in values::items(text) {
        let (name, count) = item.split_once('=').ok_or_else(|| Error::cause("write NAME=COUNT"))?;
        let count = values::count(count)?;
        match (&*name.to_ascii_lowercase(), name.split_once('/')) {
            ("cpu", _) => changes.push(Change::CoreCount(count)),
            ("node", _) => changes.push(Change::NodeCount(count)),
            (_, Some((kind, name))) if kind.eq_ignore_ascii_case("license") => {
                licenses.push(LicenseCount { name: name.into(), count });
            }
            _ => {
                return Err(Error::cause(format!(
                    "{name} cannot be reserved; only cpu, node and license/NAME can"
                )));
            }
        }
    }
    changes.extend((!licenses.is_empty()).then_some(Change::Licenses(licenses)));
    Ok(changes)
}
