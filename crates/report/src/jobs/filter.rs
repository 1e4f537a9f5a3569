//! Which jobs a query is about.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;
use muster_config::NodeConfig;
use muster_model::{IndexSet, Job, JobId, JobRef, Text, hostlist};
use muster_wire::query::JobFilter;
use muster_wire::request::{Refusal, Selection, headline};

use super::{JobRow, Scope, Tasks};
use crate::Result;
use crate::table::{check_list, too_large};
use crate::view::View;

/// Only `--array` can make more rows than there are records.
const MOST_ROWS: u64 = 5_000_000;

struct Matcher<'a> {
    view: View<'a>,
    filter: &'a JobFilter,
    nodes: Option<HashSet<&'a str>>,
    /// The partitions whose jobs are left out.
    hidden: Vec<&'a Text>,
}

/// In the order of their ids, or as `squeue` lists jobs that tie: the newer first, and an array's tasks ascending.
pub fn rows<'a>(scope: &'a Scope<'a>, newest_first: bool) -> Result<Vec<JobRow<'a>>> {
    let matcher = Matcher::new(scope.view, scope.filter)?;
    let (mut rows, mut ties) = (Vec::new(), Vec::new());
    let mut add = |job: &'a Job, tasks| {
        if matcher.matches(job) {
            unfold(JobRow { scope, job, tasks, partition: None }, &mut rows)?;
            // Now, while the record is in the cache.
            let tie = |row: &JobRow| (Reverse(job.family()), row.task().unwrap_or(u32::MAX));
            ties.extend(rows[ties.len()..].iter().map(tie).zip(ties.len()..));
        }
        Ok::<_, Refusal>(())
    };
    match &scope.filter.selection.jobs[..] {
        [] => scope.view.jobs().try_for_each(|job| add(job, Tasks::All))?,
        names => named(scope.view, names)?.into_values().try_for_each(|(job, tasks)| add(job, tasks))?,
    }
    if newest_first {
        ties.sort();
        return Ok(ties.into_iter().map(|(_, position)| rows[position].clone()).collect());
    }
    Ok(rows)
}

/// As in Slurm, an unknown job is an error only if it is the only one named.
fn named<'a>(view: View<'a>, names: &[JobRef]) -> Result<BTreeMap<JobId, (&'a Job, Tasks)>> {
    let is_malformed = |name: &JobRef| name.tasks.as_ref().is_some_and(|tasks| !tasks.is_well_formed());
    if names.iter().any(is_malformed) || matches!(names, [only] if view.resolve(&only.id.into()).is_empty()) {
        return Err(Refusal::new(headline::INVALID_JOB));
    }
    // For each record, the tasks that no name has picked so far.
    let mut unpicked: BTreeMap<JobId, (&Job, IndexSet)> = BTreeMap::new();
    for name in names {
        for job in view.resolve(name) {
            let all = || job.array.as_ref().map(|part| part.tasks.clone()).unwrap_or_default();
            let (_, rest) = unpicked.entry(job.id).or_insert_with(|| (job, all()));
            *rest = name.tasks.as_ref().map(|tasks| rest.split_by(tasks).1).unwrap_or_default();
        }
    }
    let picked = |job: &Job, rest: IndexSet| match job.array.as_ref().filter(|_| !rest.is_empty()) {
        Some(part) => Tasks::of(part.tasks.split_by(&rest).1),
        None => Tasks::All,
    };
    Ok(unpicked.into_iter().map(|(id, (job, rest))| (id, (job, picked(job, rest)))).collect())
}

/// Adds the row, or one for each of its tasks and partitions if the query says so.
fn unfold<'a>(row: JobRow<'a>, rows: &mut Vec<JobRow<'a>>) -> Result<()> {
    let JobRow { scope, job, .. } = row;
    if scope.filter.each_partition && row.partition.is_none() && job.is_pending() {
        let mut wanted =
            job.spec.partitions.iter().filter(|name| lets(&scope.filter.selection.partitions, name));
        return wanted.try_for_each(|name| unfold(JobRow { partition: Some(name), ..row.clone() }, rows));
    }
    match row.task_set().filter(|_| scope.filter.each_task) {
        Some(tasks) if rows.len() as u64 + tasks.len() > MOST_ROWS => {
            return Err(too_large(format!("--array lists {MOST_ROWS} tasks at most")));
        }
        Some(tasks) => rows.extend(tasks.iter().map(|index| JobRow { tasks: Tasks::One(index), ..row })),
        None => rows.push(row),
    }
    Ok(())
}

/// An empty list lets everything through.
fn lets(list: &[Text], name: &str) -> bool {
    list.is_empty() || list.iter().any(|wanted| wanted.eq_ignore_ascii_case(name))
}

impl<'a> Matcher<'a> {
    fn new(view: View<'a>, filter: &'a JobFilter) -> Result<Self> {
        check_lists(filter)?;
        let selection = &filter.selection;
        let shows_all = filter.all || !selection.jobs.is_empty() || !selection.partitions.is_empty();
        let hidden = view.config.partitions.iter().filter(|partition| !shows_all && view.hides(partition));
        let nodes = selection.nodes.as_ref().map(|list| node_names(view, list)).transpose()?;
        Ok(Self { view, filter, nodes, hidden: hidden.map(|partition| &partition.name).collect() })
    }

    fn matches(&self, job: &Job) -> bool {
        let selection = &self.filter.selection;
        let label = |list: &[Text], pick: fn(&Job) -> &Option<Text>| {
            list.is_empty() || pick(job).as_ref().is_some_and(|name| lets(list, name))
        };
        (selection.names.is_empty() || lets(&selection.names, &job.spec.name))
            && if selection.states.is_empty() {
                !job.is_finished()
            } else {
                selection.states.contains(&job.state())
            }
            && self.has_owner(job)
            && self.has_partition(job)
            && label(&selection.accounts, |job| &job.spec.labels.account)
            && label(&selection.qos, |job| &job.spec.labels.qos)
            && label(&selection.wckeys, |job| &job.spec.labels.wckey)
            && (selection.reservations.is_empty()
                || job.reservation().is_some_and(|name| lets(&selection.reservations, name)))
            && self.has_license(job)
            && self.has_node(job)
    }

    fn has_owner(&self, job: &Job) -> bool {
        let (users, owner) = (&self.filter.selection.users, &job.owner);
        self.filter.mine.is_none_or(|mine| mine == self.view.owns(job))
            && (users.is_empty()
                || users.iter().any(|user| *user == owner.user || user.parse() == Ok(owner.uid.0)))
    }

    /// Nobody's own jobs are hidden from them, or their tools would take those for finished.
    fn has_partition(&self, job: &Job) -> bool {
        let wanted = &self.filter.selection.partitions;
        let is_shown =
            |name: &Text| lets(wanted, name) && (!self.hidden.contains(&name) || self.view.owns(job));
        wanted.is_empty() && self.hidden.is_empty() || super::row::partitions(job).iter().any(is_shown)
    }

    fn has_license(&self, job: &Job) -> bool {
        let wanted = &self.filter.licenses;
        wanted.is_empty() || job.spec.resources.licenses.iter().any(|license| lets(wanted, &license.name))
    }

    fn has_node(&self, job: &Job) -> bool {
        self.nodes.as_ref().is_none_or(|wanted| super::row::nodes(job).any(|node| wanted.contains(node)))
    }
}

/// A name may be a node's own, or that of its host.
fn node_names<'a>(view: View<'a>, list: &str) -> Result<HashSet<&'a str>> {
    let invalid = |cause: String| Refusal::because(headline::INVALID_NODE, cause);
    let names: HashSet<Text> =
        hostlist::expand(list).map_err(|cause| invalid(cause.0))?.into_iter().collect();
    let is_named = |node: &&NodeConfig| names.contains(&node.name) || names.contains(&node.hostname);
    let nodes = view.config.nodes.iter().filter(is_named);
    let known: HashSet<&Text> = nodes.clone().flat_map(|node| [&node.name, &node.hostname]).collect();
    match names.iter().filter(|name| !known.contains(name)).min() {
        Some(name) => Err(invalid(format!("there is no node {name}"))),
        None => Ok(nodes.map(|node| node.name.as_str()).collect()),
    }
}

fn check_lists(filter: &JobFilter) -> Result<()> {
    let Selection { names, users, partitions, accounts, qos, wckeys, reservations, states, .. } =
        &filter.selection;
    let lists = [names, users, partitions, accounts, qos, wckeys, reservations, &filter.licenses];
    lists.iter().try_for_each(|list| check_list(list.len())).and(check_list(states.len()))
}
