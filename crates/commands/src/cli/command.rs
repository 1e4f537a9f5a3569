//! A command as a list of option tables, and the settings that are read against it.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::rc::Rc;

use super::{Argument, Error, Info, Opt, Result, Status, print, warn};

/// The syntax of one command, whose options fill in an `S`.
pub struct Command<S: 'static> {
    pub name: &'static str,
    /// What follows the options in the usage line.
    pub operand_names: &'static str,
    pub summary: &'static str,
    pub operands: Operands,
    /// What `*` stands for in the names of variables, such as `SBATCH`.
    pub variable_prefix: &'static str,
    /// The exit status for a bad option.
    pub misuse_status: u8,
    /// An option hides any later one with the same long name, and takes a short letter from it.
    /// `--help` (with `-h`), `--usage` and `--version` (with `-V`) come last.
    pub tables: &'static [&'static dyn Table<S>],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    /// The first operand starts a command line of its own.
    EndOptions,
    /// Options may follow operands, as in `scancel 12 --signal USR1`.
    Anywhere,
}

/// Options that fill in an `S`: a `&[Opt<S>]`, or a [`Part`].
pub trait Table<S>: Sync {
    fn info(&self, row: usize) -> Option<&'static Info>;
    fn handle(&self, row: usize, state: &mut S, value: &OsStr) -> Result;
}

/// A table for one part of a command's state, and the way to that part.
pub struct Part<S, T: 'static>(pub &'static [Opt<T>], pub fn(&mut S) -> &mut T);

/// One use of an option, which has been recognised and not yet applied.
#[derive(Clone, Debug)]
pub struct Setting {
    pub option: &'static Info,
    pub value: OsString,
    pub source: Source,
    pub(super) row: Row,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A line of a script.
    Directive(Rc<str>, usize),
    Variable(String),
    CommandLine,
}

/// A table's position, and a position in it. The built-in options are in a table past the last.
pub(super) type Row = (usize, usize);

static BUILT_IN: &[Opt<()>] = &[
    Opt::new("help", "show this help", |_, _| Ok(())).short('h'),
    Opt::new("usage", "list the options in brief", |_, _| Ok(())),
    Opt::new("version", "show the version of Slurm that this stands in for", |_, _| Ok(())).short('V'),
];

impl<S> Table<S> for &'static [Opt<S>] {
    fn info(&self, row: usize) -> Option<&'static Info> {
        Some(&self.get(row)?.info)
    }

    fn handle(&self, row: usize, state: &mut S, value: &OsStr) -> Result {
        (self[row].handler)(state, value)
    }
}

impl<S, T> Table<S> for Part<S, T> {
    fn info(&self, row: usize) -> Option<&'static Info> {
        self.0.info(row)
    }

    fn handle(&self, row: usize, state: &mut S, value: &OsStr) -> Result {
        self.0.handle(row, self.1(state), value)
    }
}

impl<S> Command<S> {
    /// Applies the environment and then the command line, and returns the operands.
    pub fn parse(&self, state: &mut S, arguments: Vec<OsString>) -> Result<Vec<OsString>> {
        let (settings, operands) = self.settings(arguments)?;
        self.apply(state, &settings)?;
        Ok(operands)
    }

    /// The settings of the environment and then of the command line, and the operands.
    ///
    /// `--help` and its relatives are answered here, and end the command with a silent error of status 0.
    pub fn settings(&self, arguments: Vec<OsString>) -> Result<(Vec<Setting>, Vec<OsString>)> {
        let (given, operands) = self.read_words(arguments, &Source::CommandLine)?;
        if let Some(question) = given.iter().find(|setting| setting.row.0 == self.tables.len()) {
            print(self.answer(question.option.long))?;
            return Err(Error::silent(0));
        }
        let mut settings = self.read_variables(|name| std::env::var_os(name));
        settings.extend(given);
        Ok((settings, operands))
    }

    pub fn read_variables(&self, lookup: impl Fn(&str) -> Option<OsString>) -> Vec<Setting> {
        let mut settings = Vec::new();
        for (row, option) in self.rows() {
            for name in option.variables(self.name, self.variable_prefix) {
                let Some(value) = lookup(&name).and_then(|value| variable_value(option, value)) else {
                    continue;
                };
                if self.is_visible(row, option) {
                    settings.push(Setting { option, value, source: Source::Variable(name), row });
                }
            }
        }
        settings
    }

    /// Runs the handlers in order, so that a later setting overrides an earlier one.
    pub fn apply(&self, state: &mut S, settings: &[Setting]) -> Result {
        let mut warned = Vec::new();
        for setting in settings {
            let Info { long, help, status, .. } = *setting.option;
            if status == Status::NoEffect && !warned.contains(&long) {
                warned.push(long);
                warn(self.name, format_args!("--{long} has no effect here: {help}"));
            }
            self.apply_one(state, setting).map_err(|error| self.misuse(error, &setting.source))?;
        }
        Ok(())
    }

    fn apply_one(&self, state: &mut S, setting: &Setting) -> Result {
        let Info { long, help, status, .. } = *setting.option;
        match self.tables.get(setting.row.0) {
            None => Err(Error::new(format!("--{long} is only for the command line"))),
            Some(_) if status == Status::Refused => {
                Err(Error::new(format!("--{long} is not supported")).because(help))
            }
            Some(table) => table
                .handle(setting.row.1, state, &setting.value)
                .map_err(|error| if error.is_silent() { error } else { invalid(error, long) }),
        }
    }

    /// Gives an error the place of the mistake and the exit status for a bad option.
    pub fn misuse(&self, error: Error, source: &Source) -> Error {
        match source {
            _ if error.is_silent() => error,
            Source::CommandLine => error.or_status(self.misuse_status),
            _ => error.or_status(self.misuse_status).at(source),
        }
    }

    /// Every option that is not hidden by another.
    pub(super) fn options(&self) -> impl Iterator<Item = (Row, &'static Info)> {
        self.rows().filter(|&(row, option)| self.is_visible(row, option))
    }

    pub(super) fn is_visible(&self, row: Row, option: &Info) -> bool {
        self.rows().find(|(_, first)| first.long == option.long).is_some_and(|(first, _)| first == row)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = (Row, &'static Info)> {
        let listed = self.tables.iter().enumerate().flat_map(|(position, table)| {
            (0..).map_while(move |row| Some(((position, row), table.info(row)?)))
        });
        let past = self.tables.len();
        listed.chain(BUILT_IN.iter().enumerate().map(move |(row, option)| ((past, row), &option.info)))
    }
}

fn invalid(error: Error, long: &str) -> Error {
    error.or_headline(format_args!("Invalid --{long} specification"))
}

/// A flag is set by an empty variable, `yes` or a number other than zero. An empty value sets nothing.
fn variable_value(option: &Info, value: OsString) -> Option<OsString> {
    let is_on = |text: &str| {
        text.is_empty() || text.eq_ignore_ascii_case("yes") || text.parse::<i64>().is_ok_and(|n| n != 0)
    };
    match option.argument {
        Argument::None => value.to_str().is_some_and(is_on).then(OsString::new),
        Argument::Required(_) => (!value.is_empty()).then_some(value),
        Argument::Optional(_) => Some(value),
    }
}

impl Source {
    /// The command line overrides the environment, which overrides the script.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Directive(..) => 0,
            Self::Variable(_) => 1,
            Self::CommandLine => 2,
        }
    }
}

impl fmt::Display for Setting {
    /// As it could be written in a script.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (long, value) = (self.option.long, self.value.to_string_lossy());
        match self.option.argument {
            Argument::None | Argument::Optional(_) if value.is_empty() => write!(f, "--{long}"),
            _ if value.contains([' ', '#', '"', '\'']) => write!(f, "--{long}={value:?}"),
            _ => write!(f, "--{long}={value}"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directive(file, line) => write!(f, "{file}:{line}"),
            Self::Variable(name) => write!(f, "${name}"),
            Self::CommandLine => f.write_str("the command line"),
        }
    }
}
