//! `sreport`: who used the cluster, and how much.

mod reports;

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::{ParseError, Text, Time, by_prefix};
use muster_wire::client::Client;
use muster_wire::query::{Measure, PROPER_NAME, Query, UsageQuery, UsageReport};
use nix::unistd::User;

use self::reports::Request;
use super::print_dashed;
use crate::cli::dashed::{self, Layout, Parsable};
use crate::cli::{
    self, Command, Error, Operands, Opt, Part, Reference, Result, Value, put, set, values, when,
};
use crate::queue::{NO_FEDERATION, ask, check_clusters};

/// Each with its words in the title. A prefix stands for the first that it fits.
const MEASURES: [(&str, &str, Measure); 7] = [
    ("Seconds", "Seconds", Measure { unit: Some(1), percent: false }),
    ("Minutes", "Minutes", MINUTES),
    ("Hours", "Hours", Measure { unit: Some(3600), percent: false }),
    ("SecPer", "Seconds/Percentage of Total", Measure { unit: Some(1), percent: true }),
    ("MinPer", "Minutes/Percentage of Total", Measure { unit: Some(60), percent: true }),
    ("HourPer", "Hours/Percentage of Total", Measure { unit: Some(3600), percent: true }),
    ("Percent", "Percentage of Total", Measure { unit: None, percent: true }),
];
const MINUTES: Measure = Measure { unit: Some(60), percent: false };
const NOTHING_MORE: &str = "there is nothing more to tell";

#[derive(Default)]
pub struct Session {
    layout: Layout,
    measure: Option<Measure>,
    tres: Vec<Text>,
    clusters: Vec<Text>,
}

type Row = Opt<Session>;

pub static COMMAND: Command<Session> = Command {
    name: "sreport",
    operand_names: "[cluster|job|user REPORT [KEY=VALUE...]]",
    summary: "Sums up the use of the cluster, by default for yesterday. With no report, it reads commands.\n\n\
        Reports: cluster Utilization, AccountUtilizationByUser, AccountUtilizationByQOS, UserUtilizationByAccount,\n\
        UserUtilizationByWckey or WCKeyUtilizationByUser; job SizesByAccount, SizesByAccountAndWckey or\n\
        SizesByWckey; user TopUsage. Keys: Start, End, Format, Accounts, Users, Wckeys, Partitions and more.",
    operands: Operands::Anywhere,
    variable_prefix: "SREPORT",
    misuse_status: 1,
    tables: &[&OPTIONS, &Part(dashed::OPTIONS, |o: &mut Session| &mut o.layout)],
};

#[rustfmt::skip]
static OPTIONS: &[Row] = &[
    Row::new("time", "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer", |o, v| put(&mut o.measure, v.read(measure)?)).short('t').takes("UNIT"),
    Row::new("tres", "what to report in place of CPUs, or ALL", |o, v| set(&mut o.tres, v.read(values::list)?)).short('T').takes("NAMES").env(&["*_TRES"]),
    Row::new("cluster", "this cluster's name, or all", |o, v| set(&mut o.clusters, v.read(values::list)?)).short('M').takes("NAMES").env(&["*_CLUSTER"]),
    Row::new("all_clusters", "the same as --cluster=all", |o, _| set(&mut o.clusters, vec!["all".into()])).short('a'),
    Row::no_effect("federation", NO_FEDERATION).env(&["*_FEDERATION"]),
    Row::no_effect("local", NO_FEDERATION).env(&["*_LOCAL"]),
    Row::no_effect("quiet", "it prints only reports and errors").short('Q'),
    Row::no_effect("verbose", NOTHING_MORE).short('v'),
];

pub fn reference() -> Reference {
    reports::describe(COMMAND.reference())
}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let mut session = Session::default();
        let operands = COMMAND.parse(&mut session, arguments)?;
        let words: Vec<&str> = operands.iter().map(|word| word.text()).collect::<Result<_>>()?;
        match words[..] {
            [] => cli::converse(COMMAND.name, |words| session.obey(words)),
            _ => session.obey(&words).map(|()| ExitCode::SUCCESS),
        }
    })
}

fn measure(text: &str) -> std::result::Result<Measure, ParseError> {
    let found = by_prefix(&MEASURES, |known| known.0, text).map(|known| known.2);
    found.ok_or_else(|| ParseError(format!("unknown time format {text}")))
}

impl Session {
    fn obey(&mut self, words: &[&str]) -> Result {
        const VERBS: [&str; 14] = [
            "cluster",
            "job",
            "user",
            "reservation",
            "exit",
            "quit",
            "help",
            "nonparsable",
            "parsable",
            "parsable2",
            "quiet",
            "time",
            "verbose",
            "version",
        ];
        let [first, rest @ ..] = words else { return Ok(()) };
        let verb = by_prefix(&VERBS, |verb| verb, first)
            .ok_or_else(|| Error::new(format!("invalid keyword: {first}")))?;
        match (*verb, rest) {
            ("cluster" | "job" | "user" | "reservation", _) => self.report(reports::read(verb, rest)?)?,
            ("time", [unit]) => self.measure = Some(measure(unit)?),
            ("time", _) | (_, [_, ..]) => {
                return Err(Error::new(format!("wrong number of arguments for {verb}")));
            }
            ("exit" | "quit", _) => return Err(Error::silent(0)),
            ("help", _) => cli::print(COMMAND.help())?,
            ("version", _) => cli::print(format!("{}\n", cli::VERSION))?,
            ("nonparsable", _) => self.layout.parsable = None,
            ("parsable", _) => self.layout.parsable = Some(Parsable::Closed),
            ("parsable2", _) => self.layout.parsable = Some(Parsable::Open),
            _ => cli::warn(COMMAND.name, format_args!("{verb} has no effect here: {NOTHING_MORE}")),
        }
        Ok(())
    }

    fn report(&self, request: Request) -> Result {
        let Request { title, query, clusters } = request;
        let query = UsageQuery { tres: self.tres.clone(), measure: self.measure.unwrap_or(MINUTES), ..query };
        let answer = ask(&mut Client::new(), Query::Usage(Box::new(query.clone())))?;
        check_clusters(&[&self.clusters[..], &clusters].concat(), &answer.cluster)?;
        if !self.layout.no_header {
            cli::print(banner(&title, &query))?;
        }
        let mut known: HashMap<String, String> = HashMap::new();
        print_dashed(&answer, &self.layout, |head, login| {
            (head == PROPER_NAME)
                .then(|| known.entry(login.into()).or_insert_with(|| proper_name(login)).clone())
        })
    }
}

fn banner(title: &str, query: &UsageQuery) -> String {
    let (period, rule) = (query.period, "-".repeat(80));
    let [from, last] = [period.from, Time(period.until.0 - 1)].map(when::local);
    let length = match query.report {
        UsageReport::Cluster => String::new(),
        _ => format!(" ({} secs)", period.until.0 - period.from.0),
    };
    let unit = MEASURES.iter().find(|known| known.2 == query.measure).map_or("", |known| known.1);
    let units = match &query.report {
        UsageReport::Sizes(report) if report.count_jobs => "Units are in number of jobs ran".into(),
        UsageReport::Sizes(_) => format!("Time reported in {unit}"),
        _ if query.measure.unit.is_none() => format!("Usage reported in {unit}"),
        _ => format!("Usage reported in {} {unit}", if query.tres.is_empty() { "CPU" } else { "TRES" }),
    };
    format!("{rule}\n{title} {from} - {last}{length}\n{units}\n{rule}\n")
}

fn proper_name(login: &str) -> String {
    let gecos = User::from_name(login).ok().flatten().map(|user| user.gecos.to_string_lossy().into_owned());
    gecos.unwrap_or_default().split(',').next().unwrap_or_default().into()
}
