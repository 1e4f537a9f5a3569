//! `scontrol show`.

use std::io;

use muster_model::{JobRef, JobState, Text, hostlist};
use muster_wire::query::{Answer, Form, JobFilter, NodeFilter, Query};
use muster_wire::request::{Selection, headline};

use super::{COMMAND, Keyword, Session, at_most, daemons, find, too_few};
use crate::cli::{self, Error, Result};
use crate::queue::ask;
use crate::queue::clock::Clock;
use crate::queue::squeue::task_list_bytes;
use crate::queue::table::print_lines;

pub static KINDS: &[Keyword] = &[
    Keyword::new("jobs", 1, "[JOB]: jobs, with those that ended lately", jobs),
    Keyword::new("jobid", 4, "[JOB]: the same as jobs", jobs),
    Keyword::new("steps", 2, "[JOB[.STEP]]: steps that run", steps),
    Keyword::new("nodes", 1, "[NODES]: nodes", nodes),
    Keyword::new("nodename", 5, "[NODES]: the same as nodes", nodes),
    Keyword::new("partitions", 2, "[NAME]: partitions", partitions),
    Keyword::new("partitionname", 10, "[NAME]: the same as partitions", partitions),
    Keyword::new("licenses", 1, "[NAME]: licences", |s, name| {
        let answer = s.fetch(Query::Licenses(first(name), s.form()), "slurm_load_licenses error")?;
        let none = name.is_empty().then_some("No licenses configured in Slurm.");
        s.print(&answer, none.map(|line| (line.into(), 0)))
    }),
    Keyword::new("config", 1, "the settings in force", |s, _| {
        s.print_text(Query::Config, "slurm_load_ctl_conf error")?;
        cli::print("\n").and_then(|()| super::controllers::ping(s, &[]))
    }),
    Keyword::new("topology", 1, "[SWITCH|BLOCK|NODE]: switches or blocks", |s, name| {
        s.print_text(Query::Topology(first(name)), "slurm_load_topo error")
    }),
    Keyword::new("reservations", 1, "[NAME]: advance reservations", reservations),
    Keyword::new("reservationname", 12, "[NAME]: the same as reservations", reservations),
    Keyword::new("hostnames", 5, "[LIST]: a line for each name in a host list", hostnames),
    Keyword::new("hostlist", 5, "NAMES|FILE|-: the names as a host list", |_, names| fold(names, false)),
    Keyword::new("hostlistsorted", 9, "NAMES|FILE|-: the same, sorted", |_, names| fold(names, true)),
    Keyword::new("aliases", 3, "[HOST]: the nodes of that host, or of this one", daemons::aliases),
    Keyword::new(
        "assoc_mgr",
        2,
        "[users=|accounts=|qos=|flags=...]: limits, and what is in use",
        |s, words| {
            let query =
                muster_wire::accounts::AccountsQuery::Levels(words.iter().copied().map(Text::from).collect());
            s.print_text(Query::Accounts(query), "slurm_load_assoc_mgr_info error")
        },
    ),
    Keyword::new("daemons", 1, "which daemons should run on this host", daemons::daemons),
    Keyword::refused("slurmd", "use scontrol show node"),
    Keyword::new("federation", 3, "nothing, since a cluster stands alone", |_, _| Ok(())),
    Keyword::new("frontend", 3, "say that there are no front-end nodes", |s, _| {
        s.missing("No nodes in the system", 0)
    }),
    Keyword::new("burstbuffer", 2, "nothing, since there are none", |_, _| Ok(())),
    Keyword::refused("bbstat", NO_BURST_BUFFERS),
    Keyword::refused("dwstat", NO_BURST_BUFFERS),
];

const NO_BURST_BUFFERS: &str = "there are no burst buffers";

/// `KIND [NAME]` or `KIND=NAME`.
pub fn show(session: &mut Session, words: &[&str]) -> Result {
    let [first, rest @ ..] = words else { return Err(too_few("show")) };
    let (kind, name) = first.split_once('=').map_or((*first, None), |(kind, name)| (kind, Some(name)));
    let names: Vec<&str> = name.into_iter().chain(rest.iter().copied()).collect();
    at_most(if super::abbreviates(kind, "assoc_mgr", 2) { 4 } else { 1 }, "show", &names)?;
    find(KINDS, kind, || format!("invalid entity:{kind} for keyword:show"))?.run(session, &names)
}

impl Session {
    fn form(&self) -> Form {
        if self.notation.is_some() {
            Form::Json
        } else {
            Form::Records { one_line: self.one_line, details: self.details }
        }
    }

    fn fetch(&mut self, query: Query, failing: &str) -> Result<Answer> {
        ask(&mut self.client, query).map_err(|error| error.during(failing).bare())
    }

    /// With no records, Slurm says so on standard output: `none` has its words and the exit status.
    fn print(&self, answer: &Answer, none: Option<(String, u8)>) -> Result {
        if let Some(notation) = self.notation.filter(|_| answer.stencil.is_some()) {
            return notation.print_answer(answer);
        }
        print_lines(answer, &Clock::new())?;
        none.filter(|_| answer.cells.size() == 0).map_or(Ok(()), |(line, status)| self.missing(&line, status))
    }

    fn missing(&self, line: &str, status: u8) -> Result {
        if !self.quiet {
            cli::print(format!("{}\n", cli::printable(line)))?;
        }
        if status == 0 { Ok(()) } else { Err(Error::silent(status)) }
    }

    fn print_text(&mut self, query: Query, failing: &str) -> Result {
        if self.notation.is_some() {
            return Err(Error::new("--json is not supported for this kind"));
        }
        let answer = self.fetch(query, failing)?;
        answer.warnings.iter().for_each(|warning| Error::new(warning).report(COMMAND.name));
        self.print(&answer, None)
    }

    fn job_filter(&self, name: &[&str], failing: &str) -> Result<JobFilter> {
        let invalid = |cause| Error::new(headline::INVALID_JOB).because(cause).during(failing).bare();
        let jobs = name.iter().map(|name| name.parse::<JobRef>().map_err(invalid)).collect::<Result<_>>()?;
        let selection = Selection { jobs, states: JobState::all().collect(), ..Selection::default() };
        Ok(JobFilter { selection, all: self.all, task_list_bytes: task_list_bytes(), ..JobFilter::default() })
    }

    fn node_filter(&self) -> NodeFilter {
        NodeFilter { all: self.all, future: self.future, ..NodeFilter::default() }
    }
}

fn first(names: &[&str]) -> Option<Text> {
    names.first().map(|&name| name.into())
}

fn absent(kind: &str, plural: &str, name: &[&str]) -> Option<(String, u8)> {
    Some(match name.first() {
        Some(name) => (format!("{kind} {name} not found"), 1),
        None => (format!("No {plural} in the system"), 0),
    })
}

fn jobs(session: &mut Session, name: &[&str]) -> Result {
    let filter = JobFilter {
        expand_paths: true,
        retired: true,
        ..session.job_filter(name, "scontrol_print_job error")?
    };
    let answer = session.fetch(Query::Jobs(filter, session.form()), "slurm_load_jobs error")?;
    session.print(&answer, absent("Job", "jobs", name))
}

fn steps(session: &mut Session, name: &[&str]) -> Result {
    let filter = session.job_filter(name, "scontrol_print_step error")?;
    let answer = session.fetch(Query::Steps(filter, session.form()), "slurm_get_job_steps error")?;
    session.print(&answer, absent("Job step", "job steps", name))
}

fn nodes(session: &mut Session, name: &[&str]) -> Result {
    let filter = NodeFilter { nodes: first(name), ..session.node_filter() };
    let answer = session.fetch(Query::Nodes(filter, session.form()), "slurm_load_node error")?;
    session.print(&answer, absent("Node", "nodes", &[]).filter(|_| name.is_empty()))?;
    match answer.warnings.first() {
        Some(not_found) if session.notation.is_none() => session.missing(not_found, 1),
        _ => Ok(()),
    }
}

fn partitions(session: &mut Session, name: &[&str]) -> Result {
    let filter = NodeFilter { partitions: first(name).into_iter().collect(), ..session.node_filter() };
    let answer = session.fetch(Query::Partitions(filter, session.form()), "slurm_load_partitions error")?;
    session.print(&answer, absent("Partition", "partitions", name))
}

fn reservations(session: &mut Session, name: &[&str]) -> Result {
    let answer =
        session.fetch(Query::Reservations(first(name), session.form()), "slurm_load_reservations error")?;
    session.print(&answer, absent("Reservation", "reservations", name))
}

fn hostnames(_: &mut Session, list: &[&str]) -> Result {
    let inherited =
        || ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].iter().find_map(|name| std::env::var(name).ok());
    let Some(list) = list.first().map(|&list| list.to_owned()).or_else(inherited) else {
        return Err(Error::new("host list is empty").because("give one, or run this inside a job"));
    };
    cli::print(expand(&list)?.iter().map(|name| format!("{}\n", cli::printable(name))).collect::<String>())
}

fn fold(names: &[&str], sorted: bool) -> Result {
    let list = match names {
        ["-"] => io::read_to_string(io::stdin())?,
        [path] if path.starts_with('/') => {
            std::fs::read_to_string(path).map_err(|cause| Error::new(format!("{path}: {cause}")))?
        }
        [list] => (*list).to_owned(),
        _ => return Err(too_few("show")),
    };
    let mut names = expand(list.trim_start_matches('\u{feff}'))?;
    if sorted {
        names.sort_by(|a, b| hostlist::natural_order(a, b));
    }
    cli::print(format!("{}\n", cli::printable(&hostlist::compress(names.iter().map(Text::as_str)))))
}

fn expand(list: &str) -> Result<Vec<Text>> {
    hostlist::expand(list)
        .map_err(|cause| Error::new(format!("Invalid hostlist: {list}")).because(cause).bare())
}
