//! `sacctmgr show event`: when each node was out of service, and why.

use std::collections::HashSet;

use muster_control::History;
use muster_model::history::Period;
use muster_model::{Author, Outage, Text, by_prefix, hostlist};
use muster_wire::query::{Answer, Cells, ColumnShape, Content, OutageQuery};
use muster_wire::request::{Refusal, headline};

use super::table::check_columns;
use crate::Result;
use crate::table::{check_list, check_size};
use crate::view::View;

/// The name, the head, the width, and what it shows.
type Field = (&'static str, &'static str, i32, fn(View, &Outage, &mut Cells));

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    ("Cluster", "Cluster", 10, |view, _, out| out.text(&view.config.cluster_name)),
    ("ClusterNodes", "Cluster Nodes", 20, |_, _, _| {}),
    ("Duration", "Duration", 13, |view, it, out| out.display(it.ended.unwrap_or(view.now).since(it.excuse.since))),
    ("End", "TimeEnd", 19, end),
    ("Event", "Event", 7, |_, _, out| out.text("Node")),
    ("EventRaw", "EventRaw", 8, |_, _, out| out.text("2")),
    ("NodeName", "NodeName", -15, |_, it, out| out.text(&it.node)),
    ("Reason", "Reason", 30, |_, it, out| out.text(&it.excuse.reason)),
    ("Start", "TimeStart", 19, |_, it, out| out.time(it.excuse.since)),
    ("State", "State", 6, |_, it, out| out.text(it.state.word())),
    ("TimeEnd", "TimeEnd", 19, end),
    ("TimeStart", "TimeStart", 19, |_, it, out| out.time(it.excuse.since)),
    ("User", "User", 10, |view, it, out| match &it.excuse.by {
        Author::Admin(uid, name) => out.display(format_args!("{name}({uid})")),
        _ => out.text(&view.config.slurm_user),
    }),
];

pub fn table(view: View, query: &OutageQuery, history: &dyn History) -> Result {
    if !view.snapshot.rights(view.asker).may_see_events() {
        return Err(Refusal::because(headline::ACCESS_DENIED, "PrivateData has events"));
    }
    check_columns(query.columns.len())?;
    let (mut fields, mut shapes, mut cells) = (Vec::new(), Vec::new(), Cells::default());
    for (name, width) in &query.columns {
        let known = || FIELDS.iter().map(|field| field.0).collect::<Vec<_>>().join(", ");
        let unknown =
            || Refusal::because(format!("Unknown field '{name}'"), format!("there are {}", known()));
        let &(_, head, usual, write) = by_prefix(FIELDS, |field| field.0, name).ok_or_else(unknown)?;
        shapes.push(ColumnShape { width: width.unwrap_or(usual), content: Content::Text });
        cells.push(head);
        fields.push(write);
    }
    for outage in outages(view, query, history)? {
        for write in &fields {
            write(view, &outage, &mut cells);
            cells.end();
        }
        check_size(cells.size())?;
    }
    Ok(Answer { columns: fields.len() as u32, cells, shapes, ..Answer::default() })
}

/// By their start.
fn outages(view: View, query: &OutageQuery, history: &dyn History) -> Result<Vec<Outage>> {
    check_list(query.states.len() + query.reasons.len() + query.users.len())?;
    let nodes = query.nodes.as_deref().map(hostlist::expand).transpose();
    let nodes = nodes.map_err(|error| Refusal::because(headline::INVALID_NODE, error.0))?;
    let nodes: Option<HashSet<Text>> = nodes.map(HashSet::from_iter);
    let period = Period { from: query.from, until: query.until.unwrap_or(view.now) };
    let is_wanted = |it: &Outage| {
        it.excuse.since <= period.until
            && nodes.as_ref().is_none_or(|nodes| nodes.contains(&it.node))
            && matches(view, query, it)
    };
    let mut found = Vec::new();
    if !query.open {
        // One that has ended since the snapshot is in that too.
        history
            .outages(period, &mut |it| found.extend((is_wanted(&it) && !is_open(view, &it)).then_some(it)))?;
    }
    let records = view.config.nodes.iter().zip(view.snapshot.nodes());
    found.extend(records.flat_map(|(node, status)| status.record.outages(&node.name)).filter(is_wanted));
    found.sort_by_key(|it| it.excuse.since);
    Ok(found)
}

fn is_open(view: View, outage: &Outage) -> bool {
    let record = view.config.node_index(&outage.node).map(|index| &view.snapshot.node(index).record);
    record.is_some_and(|record| record.outages(&outage.node).any(|open| open.is_same(outage)))
}

fn matches(view: View, query: &OutageQuery, outage: &Outage) -> bool {
    let any =
        |list: &[Text], test: &dyn Fn(&str) -> bool| list.is_empty() || list.iter().any(|item| test(item));
    let user = match &outage.excuse.by {
        Author::Admin(_, name) => name,
        _ => &view.config.slurm_user,
    };
    any(&query.states, &|state| state.to_uppercase().starts_with(outage.state.word().trim_end_matches('^')))
        && any(&query.reasons, &|part| outage.excuse.reason.contains(part))
        && any(&query.users, &|name| *name == **user)
}

fn end(_: View, outage: &Outage, out: &mut Cells) {
    match outage.ended {
        Some(at) => out.time(at),
        None => out.text("Unknown"),
    }
}
