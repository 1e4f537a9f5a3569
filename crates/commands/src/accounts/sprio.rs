//! `sprio`: what the priorities of waiting jobs are made of.

use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::{JobId, Text};
use muster_wire::accounts::AccountsQuery;
use muster_wire::client::Client;
use muster_wire::query::{Cell, FieldName, Form, JobFilter, Table};

use super::ask;
use crate::cli::{self, Command, Error, Operands, Opt, Result, Value, put, set, values};
use crate::queue::clock::Clock;
use crate::queue::format::{Format, sort_keys};
use crate::queue::table::print_table;
use crate::queue::{NO_FEDERATION, check_clusters, job_list};

#[derive(Default)]
pub struct Options {
    filter: JobFilter,
    format: Option<Format>,
    sort: Option<String>,
    long: bool,
    normalised: bool,
    weights: bool,
    no_header: bool,
    clusters: Vec<Text>,
}

type Row = Opt<Options>;

pub static COMMAND: Command<Options> = Command {
    name: "sprio",
    operand_names: "[JOBS]",
    summary: "Lists the factors in the priorities of waiting jobs.",
    operands: Operands::Anywhere,
    variable_prefix: "SPRIO",
    misuse_status: 1,
    tables: &[&OPTIONS],
};

static OPTIONS: &[Row] = &[
    Row::new("jobs", "only these jobs", |o, v| o.add_jobs(v.text()?)).short('j').may_take("JOBS"),
    Row::new("user", "only these users' jobs", |o, v| {
        set(&mut o.filter.selection.users, v.read(values::list)?)
    })
    .short('u')
    .aliases(&["users"])
    .takes("NAMES"),
    Row::new("partition", "only in these partitions", |o, v| {
        set(&mut o.filter.selection.partitions, v.read(values::list)?)
    })
    .short('p')
    .takes("NAMES"),
    Row::new("format", "columns by letter: %[.][WIDTH]LETTER among any text", |o, v| {
        put(&mut o.format, Format::of_letters(v.text()?)?)
    })
    .short('o')
    .takes("FORMAT")
    .env(&["*_FORMAT"]),
    Row::new("sort", "letters to sort by, with - for descending", |o, v| put(&mut o.sort, v.text()?.into()))
        .short('S')
        .takes("KEYS"),
    Row::new("long", "more columns", |o, _| set(&mut o.long, true)).short('l'),
    Row::new("norm", "the factors without their weights", |o, _| set(&mut o.normalised, true)).short('n'),
    Row::new("weights", "the weights, and no jobs", |o, _| set(&mut o.weights, true)).short('w'),
    Row::new("noheader", "no line of heads", |o, _| set(&mut o.no_header, true)).short('h'),
    Row::new("clusters", "this cluster's name", |o, v| set(&mut o.clusters, v.read(values::list)?))
        .short('M')
        .takes("NAMES")
        .env(&["SLURM_CLUSTERS"]),
    Row::no_effect("federation", NO_FEDERATION).env(&["*_FEDERATION"]),
    Row::no_effect("local", NO_FEDERATION).env(&["*_LOCAL"]),
    Row::no_effect("sibling", NO_FEDERATION).env(&["*_SIBLING"]),
    Row::no_effect("verbose", "there is nothing more to tell").short('v'),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let (mut options, mut client) = (Options::default(), Client::new());
        let operands = COMMAND.parse(&mut options, arguments)?;
        operands.iter().try_for_each(|operand| options.add_jobs(operand.text()?))?;
        let answer = ask(&mut client, AccountsQuery::Weights)?;
        check_clusters(&options.clusters, &answer.cluster)?;
        let cells: Vec<&str> = answer.cells.iter().filter_map(Cell::plain).collect();
        options.show(&mut client, cells.as_chunks().0)?;
        Ok(ExitCode::SUCCESS)
    })
}

impl Options {
    fn add_jobs(&mut self, list: &str) -> Result {
        let jobs = job_list(list)
            .map_err(|(item, cause)| Error::new(format!("Invalid job id: {item}")).because(cause))?;
        self.filter.selection.jobs.extend(jobs);
        Ok(())
    }

    /// `weights` has the letter and the weight of each factor that has one.
    fn show(mut self, client: &mut Client, weights: &[[&str; 2]]) -> Result {
        let format = self.format.take().map_or_else(|| self.usual_format(weights), Ok)?;
        if self.weights {
            // No job has this id, so the answer is the heads alone.
            self.filter.selection.jobs = vec![JobId(0).into()];
        }
        let order = sort_keys(self.sort.as_deref().unwrap_or("i"));
        let table = Table { columns: format.fields(), order, ..Table::default() };
        let mut answer = ask(client, AccountsQuery::Priorities(Box::new(self.filter), Form::Table(table)))?;
        answer.warnings.iter().for_each(|warning| Error::new(warning).report(COMMAND.name));
        let known = format.fitted(&answer.unknown, answer.columns as usize).fields();
        for field in known.iter().filter(|_| self.weights) {
            answer.cells.push(weight_of(field, weights));
        }
        print_table(&answer, &format, !self.no_header, &Clock::new())
    }

    /// As in Slurm, a factor has a column only if it has a weight.
    fn usual_format(&self, weights: &[[&str; 2]]) -> Result<Format> {
        let is_plain = self.normalised && !self.weights;
        let column = |letter: &str, width| match is_plain {
            true => format!(" %{width}{}", letter.to_lowercase()),
            false => format!(" %.{width}{letter}"),
        };
        let has = |letter: &str| weights.iter().any(|[known, _]| *known == letter);
        let columns = [
            (self.long || !self.filter.selection.users.is_empty(), " %.8u".into()),
            (self.long, " %.8o".into()),
            (true, column("Y", 10)),
            (!is_plain, column("S", 10)),
        ];
        let factors = ["A", "B", "F", "J", "P"].map(|letter| (has(letter), column(letter, 10)));
        let last = [
            (self.long && has("Q"), column("n", 10)),
            (has("Q"), column("Q", 10)),
            (has("E"), column("E", 10)),
            (self.long && !is_plain, " %.11N".into()),
            (has("T"), column("T", 20)),
        ];
        let all = columns.into_iter().chain(factors).chain(last);
        let letters: String = all.filter(|(is_shown, _)| *is_shown).map(|(_, text)| text).collect();
        Format::of_letters(&format!("%.15i %9r{letters}"))
    }
}

fn weight_of<'a>(field: &FieldName, weights: &[[&'a str; 2]]) -> &'a str {
    match field {
        FieldName::Letter('i') => "Weights",
        FieldName::Letter('S') => "1",
        FieldName::Letter(letter) => {
            let found = weights.iter().find(|[known, _]| known.starts_with(letter.to_ascii_uppercase()));
            found.map_or("", |[_, weight]| weight)
        }
        _ => "",
    }
}
