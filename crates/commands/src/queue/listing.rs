//! What `squeue` and `sinfo` share: the options that shape a table, and the loop that prints it.

use std::ffi::OsString;
use std::time::Duration;

use muster_model::Text;
use muster_wire::client::Client;
use muster_wire::query::{Answer, Form, Query, Table};

use super::clock::Clock;
use super::document::Notation;
use super::format::{Format, sort_keys};
use super::table::print_table;
use super::{NO_FEDERATION, ask, check_clusters};
use crate::cli::{self, Command, Error, Opt, Result, Source, Value, put, set, values};

#[derive(Default)]
pub struct Listing {
    pub format: Option<Format>,
    /// Whether `format` came from the command line, not from a variable.
    pub format_typed: bool,
    pub sort: Option<String>,
    pub long: bool,
    pub all: bool,
    pub notation: Option<Notation>,
    no_header: bool,
    plain_sizes: bool,
    glossary: bool,
    every: Option<u32>,
    clusters: Vec<Text>,
}

pub static OPTIONS: &[Opt<Listing>] = &[
    Opt::new("all", "include hidden partitions", |o: &mut Listing, _| set(&mut o.all, true))
        .short('a')
        .env(&["*_ALL"]),
    Opt::new("hide", "leave out hidden partitions, as by default", |o, _| set(&mut o.all, false)),
    Opt::new("Format", "columns by name: NAME[:[.][WIDTH][SUFFIX]],...", |o: &mut Listing, v| {
        put(&mut o.format, Format::of_words(v.text()?)?)
    })
    .short('O')
    .takes("FIELDS")
    .env(&["squeue:*_FORMAT2"]),
    Opt::new("format", "columns by letter: %[.][WIDTH]LETTER among any text", |o: &mut Listing, v| {
        put(&mut o.format, Format::of_letters(v.text()?)?)
    })
    .short('o')
    .takes("FORMAT")
    .env(&["*_FORMAT"]),
    Opt::new("helpformat", "list the fields", |o: &mut Listing, _| set(&mut o.glossary, true))
        .aliases(&["helpFormat"]),
    Opt::new("sort", "fields to sort by, with - for descending", |o: &mut Listing, v| {
        put(&mut o.sort, v.text()?.into())
    })
    .short('S')
    .takes("KEYS")
    .env(&["*_SORT"]),
    Opt::new("long", "more columns", |o: &mut Listing, _| set(&mut o.long, true)).short('l'),
    Opt::new("noheader", "no line of heads", |o: &mut Listing, _| set(&mut o.no_header, true)).short('h'),
    Opt::new("noconvert", "keep sizes in mebibytes", |o, _| set(&mut o.plain_sizes, true)),
    Opt::new("iterate", "repeat until interrupted", |o: &mut Listing, v| {
        put(&mut o.every, v.read(values::count)?)
    })
    .short('i')
    .takes("SECONDS"),
    Opt::new("json", "print JSON in Slurm's schema", |o: &mut Listing, v| {
        Notation::Json.choose(&mut o.notation, v)
    })
    .may_take("SCHEMA"),
    Opt::new("clusters", "this cluster's name, or all", |o: &mut Listing, v| {
        set(&mut o.clusters, v.read(values::list)?)
    })
    .short('M')
    .takes("NAMES")
    .env(&["SLURM_CLUSTERS"]),
    Opt::no_effect("federation", NO_FEDERATION).env(&["*_FEDERATION"]),
    Opt::no_effect("local", NO_FEDERATION).env(&["*_LOCAL"]),
    Opt::no_effect("verbose", "there is nothing more to tell").short('v'),
    Opt::new("yaml", "print the same as YAML", |o: &mut Listing, v| {
        Notation::Yaml.choose(&mut o.notation, v)
    })
    .may_take("SCHEMA"),
];

/// Fills in `options`, and returns the operands.
pub fn parse<S>(
    command: &Command<S>,
    options: &mut S,
    listing: fn(&mut S) -> &mut Listing,
    arguments: Vec<OsString>,
) -> Result<Vec<OsString>> {
    let (settings, operands) = command.settings(arguments)?;
    let typed = |long: &str| {
        settings.iter().any(|setting| setting.option.long == long && setting.source == Source::CommandLine)
    };
    if typed("format") && typed("Format") {
        return Err(Error::new("-O (--Format) is incompatible with -o (--format)"));
    }
    command.apply(options, &settings)?;
    listing(options).format_typed = typed("format") || typed("Format");
    Ok(operands)
}

/// What differs between the commands.
pub struct Subject<'a> {
    pub command: &'static str,
    /// Slurm's words before an error.
    pub failing: &'static str,
    pub format: Format,
    pub default_sort: &'static str,
    pub query: &'a dyn Fn(Form) -> Query,
}

impl Listing {
    pub fn show(&self, subject: &Subject) -> Result {
        let mut client = Client::new();
        let mut fetch = |form| -> Result<Answer> {
            let answer = ask(&mut client, (subject.query)(form));
            let answer = answer.map_err(|error| error.during(subject.failing).bare())?;
            check_clusters(&self.clusters, &answer.cluster)?;
            answer.warnings.iter().for_each(|warning| Error::new(warning).report(subject.command));
            Ok(answer)
        };
        if self.glossary {
            return print_table(
                &fetch(Form::Glossary)?,
                &Format::of_letters("%3a%19b%c")?,
                true,
                &Clock::new(),
            );
        }
        loop {
            if let Some(notation) = self.notation {
                notation.print_answer(&fetch(Form::Json)?)?;
            } else {
                self.print(&fetch(Form::Table(self.table(subject)))?, subject)?;
            }
            let Some(seconds) = self.every else { return Ok(()) };
            cli::print("\n")?;
            std::thread::sleep(Duration::from_secs(seconds.into()));
        }
    }

    fn table(&self, subject: &Subject) -> Table {
        Table {
            columns: subject.format.fields(),
            order: sort_keys(self.sort.as_deref().unwrap_or(subject.default_sort)),
            plain_sizes: self.plain_sizes,
        }
    }

    fn print(&self, answer: &Answer, subject: &Subject) -> Result {
        let clock = Clock::new();
        if !self.no_header && (self.long || self.every.is_some()) {
            cli::print(clock.banner())?;
        }
        if !self.no_header && !self.clusters.is_empty() {
            cli::print(format!("CLUSTER: {}\n", answer.cluster))?;
        }
        print_table(answer, &subject.format, !self.no_header, &clock)
    }
}
