//! A table of keys says how each is read and shown, and what Muster does about it.

use std::cmp::Reverse;

use crate::report::{Outcome, Problem, Report, error, warning};
use crate::syntax::Pair;
use crate::{Place, Severity};

/// Keys are applied in the table's order, whatever the file's, so a later row may build on an earlier one.
pub(crate) type Table<T> = &'static [Key<T>];

/// One row, which fills in a `T`.
pub(crate) struct Key<T: 'static> {
    /// Blanks separate keys that share this row. `|` separates the spellings of one, the preferred first.
    /// In the name of a plugin, `kind/` may be left out.
    names: &'static str,
    pub rule: Rule<T>,
    show: Option<fn(&T) -> Option<String>>,
    repeats: bool,
}

pub(crate) enum Rule<T: 'static> {
    Set(fn(&mut T, &str) -> Outcome),
    /// The value is a list of words, each a key of its own with a value or without.
    Words {
        table: Table<T>,
        style: Style,
    },
    Unused {
        severity: Severity,
        why: &'static str,
        fine_if_off: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Closed,
    /// Slurm passes over words that it does not know, so a working site may have some.
    Open,
}

/// Where each key that was applied stood.
#[derive(Default)]
pub(crate) struct Written(Vec<(&'static str, Place)>);

/// A pair, and the key that it names.
struct Match<'a> {
    row: usize,
    name: &'static str,
    spelling: usize,
    pair: &'a Pair<'a>,
}

/// A row for a key whose value is one field, read and shown as its type is.
macro_rules! field {
    ($names:literal, $($path:ident).+) => {
        $crate::table::field!($names, $($path).+, $crate::value::Value::read)
    };
    ($names:literal, $($path:ident).+, $read:expr) => {
        $crate::table::set!($names, $($path).+, $read).shown(|it| $crate::value::Value::show(&it.$($path).+))
    };
}

/// A row that sets one field with the given reader, and shows nothing.
macro_rules! set {
    ($names:literal, $($path:ident).+) => {
        $crate::table::set!($names, $($path).+, $crate::value::Value::read)
    };
    ($names:literal, $($path:ident).+, $read:expr) => {
        K::with($names, |it, text| $read(text).map(|value| it.$($path).+ = value))
    };
}

/// A row for a word that turns one field on.
macro_rules! flag {
    ($names:literal, $($path:ident).+) => {
        $crate::table::set!($names, $($path).+).shown(|it| it.$($path).+.then(String::new))
    };
}

/// A row for a word that gives one field a certain value.
macro_rules! choice {
    ($names:literal, $($path:ident).+, $value:expr) => {
        $crate::table::set!($names, $($path).+, |_| Ok($value))
            .shown(|it| (it.$($path).+ == $value).then(String::new))
    };
}

pub(crate) use {choice, field, flag, set};

impl<T> Key<T> {
    const fn new(names: &'static str, rule: Rule<T>) -> Self {
        Self { names, rule, show: None, repeats: false }
    }

    pub const fn with(names: &'static str, set: fn(&mut T, &str) -> Outcome) -> Self {
        Self::new(names, Rule::Set(set))
    }

    /// It asks for what Muster does anyway.
    pub const fn given(names: &'static str) -> Self {
        Self::with(names, |_, _| Ok(()))
    }

    pub const fn words(names: &'static str, style: Style, table: Table<T>) -> Self {
        Self::new(names, Rule::Words { table, style })
    }

    pub const fn no_effect(names: &'static str, why: &'static str) -> Self {
        Self::new(names, Rule::Unused { severity: Severity::NoEffect, why, fine_if_off: false })
    }

    /// It belongs to a feature that Muster lacks. A value that turns the feature off is no finding.
    pub const fn missing(names: &'static str, why: &'static str) -> Self {
        Self::new(names, Rule::Unused { severity: Severity::Missing, why, fine_if_off: true })
    }

    /// Like `missing`, for a key whose zero means something.
    pub const fn missing_at_any_value(names: &'static str, why: &'static str) -> Self {
        Self::new(names, Rule::Unused { severity: Severity::Missing, why, fine_if_off: false })
    }

    /// It restricts access or isolates jobs, and Muster cannot honour it.
    pub const fn refused(names: &'static str, why: &'static str) -> Self {
        Self::new(names, Rule::Unused { severity: Severity::Refused, why, fine_if_off: true })
    }

    pub const fn shown(mut self, show: fn(&T) -> Option<String>) -> Self {
        self.show = Some(show);
        self
    }

    /// Each time that it is written counts, not only the last.
    pub const fn repeating(mut self) -> Self {
        self.repeats = true;
        self
    }

    /// The spellings of each key of this row.
    pub fn spellings(&self) -> impl Iterator<Item = impl Iterator<Item = &'static str> + use<T>> + use<T> {
        self.names.split_ascii_whitespace().map(|spellings| spellings.split('|'))
    }

    pub fn name(&self) -> &'static str {
        self.names.split([' ', '|']).next().unwrap_or(self.names)
    }

    /// The value in effect, or `None` if the key is not shown.
    pub fn value(&self, target: &T) -> Option<String> {
        match (&self.rule, self.show) {
            (_, Some(show)) => show(target),
            (Rule::Words { table, .. }, None) => Some(words_in_effect(table, target)),
            _ => None,
        }
    }

    fn apply(&self, name: &str, target: &mut T, pair: &Pair, report: &mut Report) {
        let outcome = match self.rule {
            Rule::Set(set) => set(target, pair.value.trim()),
            Rule::Unused { fine_if_off: true, .. } if is_off(&pair.value) => Ok(()),
            Rule::Unused { severity, why, .. } => Err(Problem(severity, why.into())),
            Rule::Words { table, style } => return apply_words(table, style, name, target, pair, report),
        };
        report.check(&pair.place, outcome.map_err(|problem| problem.about(name)));
    }
}

impl Written {
    pub fn place(&self, name: &str) -> Option<&Place> {
        self.0.iter().find(|(written, _)| *written == name).map(|(_, place)| place)
    }
}

pub(crate) fn apply<T>(table: Table<T>, target: &mut T, pairs: &[Pair], report: &mut Report) -> Written {
    let mut matches = Vec::with_capacity(pairs.len());
    for pair in pairs {
        match find(table, pair.key) {
            Some((row, name, spelling)) => matches.push(Match { row, name, spelling, pair }),
            None if report.is_full() => break,
            None => report.add(&pair.place, error(unknown(table, "key", pair.key))),
        }
    }
    matches.sort_by_key(|found| (found.row, found.name, Reverse(found.spelling)));
    let mut written = Written::default();
    for (position, found) in matches.iter().enumerate() {
        let key = &table[found.row];
        match matches.get(position + 1).filter(|next| next.name == found.name && !key.repeats) {
            Some(next) if next.pair.value.eq_ignore_ascii_case(&found.pair.value) => {}
            Some(next) => report.add(&found.pair.place, overridden(found.pair, next.pair)),
            None => {
                key.apply(found.name, target, found.pair, report);
                written.0.push((found.name, found.pair.place.clone()));
            }
        }
    }
    written
}

fn overridden(loser: &Pair, winner: &Pair) -> Problem {
    let place = if loser.place == winner.place { String::new() } else { format!(" at {}", winner.place) };
    warning(format!("{}={} is overridden by {}={}{place}", loser.key, loser.value, winner.key, winner.value))
}

fn apply_words<T>(
    table: Table<T>,
    style: Style,
    name: &str,
    target: &mut T,
    list: &Pair,
    report: &mut Report,
) {
    for item in crate::value::items(&list.value) {
        let (word, value) = item.split_once('=').unwrap_or((item, "yes"));
        let pair = Pair { key: word, value: value.into(), place: list.place.clone() };
        match find(table, word) {
            Some((row, word, _)) => table[row].apply(&format!("{name}={word}"), target, &pair, report),
            None if report.is_full() => return,
            None => {
                let severity = if style == Style::Open { Severity::Warning } else { Severity::Error };
                report.add(&list.place, Problem(severity, unknown(table, "word", word)).about(name));
            }
        }
    }
}

/// The row, the preferred name, and which of the spellings `word` is.
fn find<T>(table: Table<T>, word: &str) -> Option<(usize, &'static str, usize)> {
    let is_word = |spelling: &str| {
        spelling.eq_ignore_ascii_case(word)
            || spelling.split_once('/').is_some_and(|(_, plugin)| plugin.eq_ignore_ascii_case(word))
    };
    // Ten thousand node lines come through here, and most of their keys have a row to themselves.
    if let Some(row) = table.iter().position(|key| key.names.eq_ignore_ascii_case(word))
        && table[row].name().len() == word.len()
    {
        return Some((row, table[row].names, 0));
    }
    table.iter().enumerate().find_map(|(row, key)| {
        key.names.split_ascii_whitespace().find_map(|spellings| {
            let spelling = spellings.split('|').position(is_word)?;
            Some((row, spellings.split('|').next()?, spelling))
        })
    })
}

fn unknown<T>(table: Table<T>, kind: &str, word: &str) -> String {
    let typed = word[..word.floor_char_boundary(64)].to_lowercase();
    let names = table.iter().flat_map(Key::spellings).flatten();
    let nearest = names.min_by_key(|name| strsim::osa_distance(&typed, &name.to_lowercase()));
    format!("unknown {kind} {word:?}; the nearest is {}", nearest.unwrap_or("none"))
}

fn is_off(value: &str) -> bool {
    let value = value
        .split_once('/')
        .filter(|(kind, _)| !kind.is_empty() && !kind.contains(','))
        .map_or(value, |(_, name)| name);
    ["", "0", "no", "none", "off", "false"].iter().any(|off| value.eq_ignore_ascii_case(off))
}

fn words_in_effect<T>(table: Table<T>, target: &T) -> String {
    let word = |key: &Key<T>| match key.value(target)?.as_str() {
        "" => Some(key.name().to_string()),
        value => Some(format!("{}={value}", key.name())),
    };
    crate::value::list(table.iter().filter_map(word))
}
