//! One row of an option table.

use std::ffi::OsStr;
use std::str::FromStr;

use muster_model::ParseError;

use super::{Error, Result};

/// Stores an option's value, which is empty for a flag and for an optional value that was left out.
///
/// An error that has no headline of its own gets `Invalid --OPTION specification`.
pub type Handler<T> = fn(&mut T, &OsStr) -> Result;

/// An option that fills in a `T`. It drives the parser, the help and the compatibility page.
pub struct Opt<T> {
    pub(super) info: Info,
    pub(super) handler: Handler<T>,
}

/// All that is known of an option besides its handler.
#[derive(Debug, PartialEq, Eq)]
pub struct Info {
    pub long: &'static str,
    pub aliases: &'static [&'static str],
    pub short: Option<char>,
    pub argument: Argument,
    pub status: Status,
    /// What it does, or why it does not.
    pub help: &'static str,
    variables: &'static [&'static str],
}

/// Each holds the name of the value, for the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    None,
    Required(&'static str),
    /// Only when attached: `-K0` or `--nice=5`.
    Optional(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Implemented,
    /// Accepted with a warning.
    NoEffect,
    /// Not built, and an error that names it.
    Refused,
}

impl<T> Opt<T> {
    /// A flag, until [`Self::takes`] or [`Self::may_take`] gives it a value.
    pub const fn new(long: &'static str, help: &'static str, handler: Handler<T>) -> Self {
        let (argument, status) = (Argument::None, Status::Implemented);
        Self {
            info: Info { long, aliases: &[], short: None, argument, status, help, variables: &[] },
            handler,
        }
    }

    pub const fn no_effect(long: &'static str, reason: &'static str) -> Self {
        let mut option = Self::new(long, reason, |_, _| Ok(()));
        option.info.status = Status::NoEffect;
        option
    }

    pub const fn refused(long: &'static str, reason: &'static str) -> Self {
        let mut option = Self::no_effect(long, reason);
        option.info.status = Status::Refused;
        option
    }

    pub const fn short(mut self, letter: char) -> Self {
        self.info.short = Some(letter);
        self
    }

    pub const fn takes(mut self, value: &'static str) -> Self {
        self.info.argument = Argument::Required(value);
        self
    }

    pub const fn may_take(mut self, value: &'static str) -> Self {
        self.info.argument = Argument::Optional(value);
        self
    }

    pub const fn aliases(mut self, names: &'static [&'static str]) -> Self {
        self.info.aliases = names;
        self
    }

    /// The variables that set it. Of several, the last wins.
    ///
    /// In a table that commands share, `*_QOS` stands for the command's prefix and `_QOS`, and
    /// `srun:SLURM_NTASKS` is read by that command alone.
    pub const fn env(mut self, names: &'static [&'static str]) -> Self {
        self.info.variables = names;
        self
    }
}

impl Info {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.long).chain(self.aliases.iter().copied())
    }

    pub(super) fn variables(&self, command: &str, prefix: &str) -> impl Iterator<Item = String> {
        self.variables.iter().filter_map(move |&entry| match entry.split_once(':') {
            Some((reader, name)) => (reader == command).then(|| name.replace('*', prefix)),
            None => Some(entry.replace('*', prefix)),
        })
    }
}

/// Ways to read the value that a [`Handler`] is given.
pub trait Value {
    fn text(&self) -> Result<&str>;

    /// As one of the model's types.
    fn parsed<T: FromStr<Err = ParseError>>(&self) -> Result<T> {
        self.read(str::parse)
    }

    /// With one of the functions of [`super::values`]. Blanks around the value do not count.
    fn read<T>(&self, parser: impl FnOnce(&str) -> std::result::Result<T, ParseError>) -> Result<T> {
        Ok(parser(self.text()?.trim())?)
    }
}

impl Value for OsStr {
    fn text(&self) -> Result<&str> {
        self.to_str().ok_or_else(|| Error::cause(format!("{self:?} is not UTF-8 text")))
    }
}

/// Lets a handler be one expression: `|o, _| set(&mut o.hold, true)`.
pub fn set<T>(slot: &mut T, value: T) -> Result {
    *slot = value;
    Ok(())
}

/// As [`set`], for an `Option`: `|o, v| put(&mut o.time, v.parsed()?)`.
pub fn put<T>(slot: &mut Option<T>, value: T) -> Result {
    set(slot, Some(value))
}
