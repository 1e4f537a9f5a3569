//! The reports of `sreport`, and the words that shape them.

use muster_model::history::{HOUR, Period};
use muster_model::{Text, Time, by_prefix};
use muster_wire::query::{AccountLevel, SizeReport, UsageQuery, UsageReport};
use muster_wire::request::Selection;

use super::MINUTES;
use crate::cli::{Entry, Error, Reference, Result, Status, set, values, when};
use crate::history::{add, add_names, format, groups};
use crate::queue::job_list;

const NO_RESERVATIONS: &str = "the history keeps no reservations; sacct -o Reservation shows each job's";
const USUAL_BOUNDS: [u64; 4] = [50, 250, 500, 1000];

pub struct Request {
    pub title: String,
    pub query: UsageQuery,
    pub clusters: Vec<Text>,
}

struct Draft {
    query: UsageQuery,
    from: Option<Time>,
    until: Option<Time>,
    clusters: Vec<Text>,
}

/// The kind, the name, the title, and the report before any key has shaped it.
type Report = (&'static str, &'static str, &'static str, fn() -> UsageReport);

#[rustfmt::skip]
const REPORTS: [Report; 10] = [
    ("cluster", "Utilization", "Cluster Utilization", || UsageReport::Cluster),
    ("cluster", "AccountUtilizationByUser", "Cluster/Account/User Utilization", || UsageReport::Accounts { by_qos: false, indented: false }),
    ("cluster", "AccountUtilizationByQOS", "Cluster/Account/QOS Utilization", || UsageReport::Accounts { by_qos: true, indented: false }),
    ("cluster", "UserUtilizationByAccount", "Cluster/User/Account Utilization", || UsageReport::UsersByAccount),
    ("cluster", "UserUtilizationByWckey", "Cluster/User/WCKey Utilization", || UsageReport::UsersByWckey),
    ("cluster", "WCKeyUtilizationByUser", "Cluster/WCKey/User Utilization", || UsageReport::WckeysByUser),
    ("job", "SizesByAccount", "Job Sizes", || sizes(true, false)),
    ("job", "SizesByAccountAndWckey", "Job Sizes", || sizes(true, true)),
    ("job", "SizesByWckey", "Job Sizes by Wckey", || sizes(false, true)),
    ("user", "TopUsage", "", || UsageReport::TopUsers { count: 10, grouped: false }),
];

/// The name, the meaning, which reports take it, and what it does. A name with `=` needs a value.
type Key = (&'static str, &'static str, fn(&UsageReport) -> bool, fn(&mut Draft, &str) -> Result);

/// A prefix stands for the first that it fits among those of the report.
#[rustfmt::skip]
const KEYS: [Key; 20] = [
    ("Start=", "from this time, to the nearest hour; by default yesterday's start", all, |d, v| set(&mut d.from, Some(when::past(v)?))),
    ("End=", "up to this time; by default yesterday's end", all, |d, v| set(&mut d.until, Some(when::past(v)?))),
    ("Format=", "columns: NAME[%[-]WIDTH],...", all, |d, v| add(&mut d.query.columns, format(v)?)),
    ("Clusters=", "this cluster's name", all, |d, v| add_names(&mut d.clusters, v)),
    ("Accounts=", "only these accounts and those below them", of_parties, |d, v| add_names(&mut d.query.selection.accounts, v)),
    ("All_Clusters", "every cluster, which is this one", all, |d, _| add_names(&mut d.clusters, "all")),
    ("Users=", "only these users", of_parties, |d, v| add_names(&mut d.query.selection.users, v)),
    ("Wckeys=", "only these wckeys", of_parties, |d, v| add_names(&mut d.query.selection.wckeys, v)),
    ("Partitions=", "only these partitions", of_parties, |d, v| add_names(&mut d.query.selection.partitions, v)),
    ("QOS=", "only these QOS", of_parties, |d, v| add_names(&mut d.query.selection.qos, v)),
    ("Tree", "indent each account under its parent", |report| matches!(report, UsageReport::Accounts { .. }), |d, _| d.indent()),
    ("TopCount=", "how many users", is_top, |d, v| d.top(Some(values::count(v)?))),
    ("Group", "one row for all of a user's accounts", is_top, |d, _| d.top(None)),
    ("Grouping=", "the least CPUs of each class of size, or individual", is_sizes, |d, v| bounds(v).and_then(|bounds| d.size(|it| it.bounds = bounds))),
    ("GID=", "only these groups", is_sizes, |d, v| add(&mut d.query.groups, groups(v)?)),
    ("Jobs=", "only these jobs", is_sizes, |d, v| add(&mut d.query.selection.jobs, job_list(v).map_err(|(_, cause)| cause)?)),
    ("Nodes=", "only jobs that ran on these nodes", is_sizes, |d, v| set(&mut d.query.selection.nodes, Some(v.into()))),
    ("PrintJobCount", "count jobs, not their time", is_sizes, |d, _| d.size(|it| it.count_jobs = true)),
    ("FlatView", "a row for each account that ran jobs", is_sizes, |d, _| d.size(|it| it.accounts = it.accounts.and(Some(AccountLevel::Flat)))),
    ("AcctAsParent", "a row for each child of the accounts", is_sizes, |d, _| d.size(as_parent)),
];

/// Adds the reports and their keys to the command's entry in the manual.
pub fn describe(reference: Reference) -> Reference {
    let reports = REPORTS.iter().map(|&(kind, name, title, _)| {
        Entry::new(
            format!("{kind} {name}"),
            Status::Implemented,
            if title.is_empty() { "Top Users" } else { title },
        )
    });
    let refused = Entry::new("reservation Utilization", Status::Refused, NO_RESERVATIONS);
    let keys = KEYS.iter().map(|&(name, about, ..)| Entry::new(name, Status::Implemented, about));
    reference.with("Reports", reports.chain([refused])).with("Keys", keys)
}

pub fn read(kind: &str, words: &[&str]) -> Result<Request> {
    let (name, words) = words.split_first().map_or(("", words), |(name, rest)| (*name, rest));
    let (title, report) = find(kind, name)?;
    let query = UsageQuery {
        report,
        period: Period::ALWAYS,
        selection: Selection::default(),
        groups: Vec::new(),
        columns: Vec::new(),
        tres: Vec::new(),
        measure: MINUTES,
    };
    let mut draft = Draft { query, from: None, until: None, clusters: Vec::new() };
    words.iter().try_for_each(|word| draft.apply(word))?;
    let period = draft.period()?;
    let title = match draft.query.report {
        UsageReport::TopUsers { count, .. } => format!("Top {count} Users"),
        _ => title.into(),
    };
    Ok(Request { title, query: UsageQuery { period, ..draft.query }, clusters: draft.clusters })
}

fn find(kind: &str, name: &str) -> Result<(&'static str, UsageReport)> {
    if kind == "reservation" {
        return Err(Error::new("reservation reports are not supported").because(NO_RESERVATIONS));
    }
    let own: Vec<&Report> = REPORTS.iter().filter(|report| report.0 == kind).collect();
    by_prefix(&own, |report| report.1, name).map(|report| (report.2, report.3())).ok_or_else(|| {
        let names: Vec<&str> = own.iter().map(|report| report.1).collect();
        Error::new(format!("Not valid report {name}"))
            .because(format!("the {kind} reports are {}", names.join(", ")))
    })
}

impl Draft {
    fn apply(&mut self, word: &str) -> Result {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let fits = |key: &&Key| key.2(&self.query.report) && key.0.ends_with('=') == value.is_some();
        let own: Vec<&Key> = KEYS.iter().filter(fits).collect();
        let key = by_prefix(&own, |key| key.0.trim_end_matches('='), name).ok_or_else(|| {
            let names: Vec<&str> =
                KEYS.iter().filter(|key| key.2(&self.query.report)).map(|key| key.0).collect();
            Error::new(format!("Unknown condition: {word}"))
                .because(format!("this report takes {}", names.join(" ")))
        })?;
        key.3(self, value.unwrap_or_default().trim())
            .map_err(|error| error.or_headline(format!("Invalid {word}")))
    }

    /// At least an hour.
    fn period(&self) -> Result<Period> {
        let hour = |time: Time| Time((time.0.max(0) + HOUR / 2) / HOUR * HOUR);
        let from = hour(self.from.map_or_else(|| when::past("yesterday"), Ok)?);
        let until = hour(self.until.map_or_else(|| when::past("today"), Ok)?);
        Ok(Period { from, until: until.max(Time(from.0 + HOUR)) })
    }

    fn indent(&mut self) -> Result {
        if let UsageReport::Accounts { indented, .. } = &mut self.query.report {
            *indented = true;
        }
        Ok(())
    }

    /// Sets how many users there are, or with `None` groups them.
    fn top(&mut self, most: Option<u32>) -> Result {
        if let UsageReport::TopUsers { count, grouped } = &mut self.query.report {
            (*count, *grouped) = (most.unwrap_or(*count), *grouped || most.is_none());
        }
        Ok(())
    }

    fn size(&mut self, change: impl FnOnce(&mut SizeReport)) -> Result {
        if let UsageReport::Sizes(report) = &mut self.query.report {
            change(report);
        }
        Ok(())
    }
}

fn sizes(accounts: bool, wckeys: bool) -> UsageReport {
    let accounts = accounts.then_some(AccountLevel::Named);
    UsageReport::Sizes(SizeReport { accounts, wckeys, bounds: USUAL_BOUNDS.into(), count_jobs: false })
}

fn as_parent(report: &mut SizeReport) {
    if report.accounts == Some(AccountLevel::Named) {
        report.accounts = Some(AccountLevel::Children);
    }
}

fn bounds(text: &str) -> Result<Vec<u64>> {
    if text.eq_ignore_ascii_case("individual") {
        return Ok(Vec::new());
    }
    values::items(text).map(|item| Ok(values::count(item)?.into())).collect()
}

fn all(_: &UsageReport) -> bool {
    true
}

fn of_parties(report: &UsageReport) -> bool {
    *report != UsageReport::Cluster
}

fn is_top(report: &UsageReport) -> bool {
    matches!(report, UsageReport::TopUsers { .. })
}

fn is_sizes(report: &UsageReport) -> bool {
    matches!(report, UsageReport::Sizes(_))
}
