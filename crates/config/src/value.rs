//! How values are spelt in the files and in `scontrol show config`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use muster_model::{IdSet, IndexSet, Memory, MiB, MpiType, Seconds, Text, TimeLimit};

use crate::report::{Outcome, error};
use crate::{LogLevel, NodePath};

/// What Slurm prints for a value that is not set.
pub(crate) const UNSET: &str = "(null)";

/// The most CPUs, cores or devices of one node.
pub(crate) const MOST_CPUS: u32 = 65_535;

pub(crate) trait Value: Sized {
    fn read(text: &str) -> Outcome<Self>;
    fn show(&self) -> Option<String>;
}

macro_rules! values {
    ($($type:ty: $read:expr, |$value:ident| $show:expr;)*) => {$(
        impl Value for $type {
            fn read(text: &str) -> Outcome<Self> {
                $read(text)
            }

            fn show(&self) -> Option<String> {
                let $value = self;
                Some($show.to_string())
            }
        }
    )*};
}

values! {
    u16: |text| number(text, 0..=u16::MAX), |count| count;
    u32: |text| number(text, 0..=u32::MAX), |count| count;
    f64: percent, |percent| format!("{percent:.1}%");
    bool: switch, |on| if *on { "yes" } else { "no" };
    MpiType: |text| Ok(MpiType::from_str(text)?), |kind| kind;
    MiB: |text| Ok(MiB::from_str(text)?), |size| size.0;
    Seconds: |text| u32::read(text).map(Seconds), |span| format!("{} sec", span.0);
    Text: |text| filled(text).map(Text::from), |text| text;
    PathBuf: |text| filled(text).map(PathBuf::from), |path| path.display();
    NodePath: |text| Text::read(text).map(NodePath), |path| path.0;
    Vec<Text>: |text| Ok(items(text).map(Text::from).collect()), |names| list(names);
    Vec<u8>: exit_codes, |codes| list(Some(codes.iter().map(|&code| code.into()).collect::<IndexSet>()).filter(|set| !set.is_empty()));
    LogLevel: log_level, |level| LOG_LEVELS.iter().find(|(_, known)| known == level)?.0;
}

impl<T: Value> Value for Option<T> {
    fn read(text: &str) -> Outcome<Self> {
        if text.is_empty() || text == UNSET { Ok(None) } else { T::read(text).map(Some) }
    }

    fn show(&self) -> Option<String> {
        self.as_ref().map_or(Some(UNSET.into()), T::show)
    }
}

const LOG_LEVELS: [(&str, LogLevel); 10] = [
    ("quiet", LogLevel::Quiet),
    ("error", LogLevel::Error),
    ("fatal", LogLevel::Error),
    ("info", LogLevel::Info),
    ("verbose", LogLevel::Info),
    ("debug", LogLevel::Debug),
    ("debug2", LogLevel::Trace),
    ("debug3", LogLevel::Trace),
    ("debug4", LogLevel::Trace),
    ("debug5", LogLevel::Trace),
];

fn log_level(text: &str) -> Outcome<LogLevel> {
    text.parse::<usize>().map_or_else(|_| one_of(text, &LOG_LEVELS), |rank| Ok(LOG_LEVELS[rank.min(9)].1))
}

pub(crate) fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { UNSET.into() } else { items.join(",") }
}

pub(crate) fn one_of<T: Copy>(text: &str, choices: &[(&str, T)]) -> Outcome<T> {
    let found = choices.iter().find(|(word, _)| text.eq_ignore_ascii_case(word));
    found.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        error(format!("{text:?} is not one of {}", words.join(", ")))
    })
}

fn filled(text: &str) -> Outcome<&str> {
    if text.is_empty() { Err(error("the value is empty")) } else { Ok(text) }
}

pub(crate) fn switch(text: &str) -> Outcome<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "true" | "on" | "up" | "1" => Ok(true),
        "no" | "false" | "off" | "down" | "0" => Ok(false),
        _ => Err(error(format!("{text:?} is neither yes nor no"))),
    }
}

pub(crate) fn number<T: TryFrom<u64> + PartialOrd + Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Outcome<T> {
    let fits = count(text).ok().and_then(|count| T::try_from(count).ok()).filter(|it| range.contains(it));
    fits.ok_or_else(|| {
        error(format!("{text:?} is not a whole number from {} to {}", range.start(), range.end()))
    })
}

/// A whole number, which K, M, G, T or P multiplies by a power of 1024.
pub(crate) fn count(text: &str) -> Outcome<u64> {
    let unit = text.chars().last().and_then(|last| "KMGTP".find(last.to_ascii_uppercase()));
    let (digits, power) = unit.map_or((text, 0), |unit| (&text[..text.len() - 1], unit + 1));
    let count = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(1 << (10 * power)));
    count.filter(|&count| count < 1 << 60).ok_or_else(|| error(format!("{text:?} is not a count")))
}

pub(crate) fn port(text: &str) -> Outcome<u16> {
    number(text, 1..=u16::MAX)
}

pub(crate) fn ports(text: &str) -> Outcome<RangeInclusive<u16>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let low = port(low)?;
    Ok(low..=number(high, low..=u16::MAX)?)
}

fn percent(text: &str) -> Outcome<f64> {
    let value = text.trim_end_matches('%').parse().ok().filter(|value| (0.0..=1e6).contains(value));
    value.ok_or_else(|| error(format!("{text:?} is not a percentage")))
}

pub(crate) fn is_unlimited(text: &str) -> bool {
    ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// `None` for UNLIMITED.
pub(crate) fn limit<T: Value>(text: &str) -> Outcome<Option<T>> {
    if is_unlimited(text) { Ok(None) } else { Value::read(text) }
}

/// `None` for UNLIMITED and for zero.
pub(crate) fn amount<T: Value + Default + PartialEq>(text: &str) -> Outcome<Option<T>> {
    Ok(limit(text)?.filter(|amount| *amount != T::default()))
}

/// A limit in which zero is zero.
pub(crate) fn time_limit(text: &str) -> Outcome<TimeLimit> {
    match text.parse()? {
        TimeLimit::Unlimited if !is_unlimited(text) => Ok(TimeLimit::Finite(Seconds(0))),
        limit => Ok(limit),
    }
}

/// Sets a size that may be per node or per CPU. Zero lifts only a size of the same kind.
pub(crate) fn memory(slot: &mut Option<Memory>, kind: fn(MiB) -> Memory, text: &str) -> Outcome {
    let is_other_kind = |old: &Memory| std::mem::discriminant(old) != std::mem::discriminant(&kind(MiB(0)));
    *slot = amount(text)?.map(kind).or(slot.filter(is_other_kind));
    Ok(())
}

pub(crate) fn ids(text: &str) -> Outcome<IdSet> {
    Ok(indices(text, MOST_CPUS)?.iter().collect())
}

fn exit_codes(text: &str) -> Outcome<Vec<u8>> {
    Ok(indices(text, u8::MAX.into())?.iter().map(|code| code as u8).collect())
}

fn indices(text: &str, highest: u32) -> Outcome<IndexSet> {
    let bare = text.trim_matches(['[', ']']);
    let set = if bare.is_empty() { Some(IndexSet::default()) } else { bare.parse::<IndexSet>().ok() };
    set.filter(|set| set.last() <= Some(highest))
        .ok_or_else(|| error(format!("{text:?} is not a list such as 0-3,8 of numbers up to {highest}")))
}
