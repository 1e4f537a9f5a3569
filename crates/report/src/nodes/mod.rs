//! Nodes and partitions.

mod fields;
mod group;
mod partition_fields;
mod row;
mod state;

use muster_config::PartitionConfig;
use muster_model::hostlist;
use muster_wire::query::{Form, NodeFilter};
use muster_wire::request::{Refusal, headline};

use self::row::NodeRow;
use self::state::{Base, NodeState, StateFilter};
use crate::field::{Kind, Term};
use crate::table::{check_list, present};
use crate::value::Style;
use crate::view::View;
use crate::{Result, json};

/// Which nodes and partitions a query is about.
struct Matcher<'a> {
    view: View<'a>,
    filter: &'a NodeFilter,
    /// The indices of the nodes that were named, in the order written.
    named: Option<Vec<usize>>,
    unknown: Vec<muster_model::Text>,
    states: Option<StateFilter>,
}

/// Every row has the fields of both, so that `sinfo` can mix them.
fn kind<'a>(record: &'static str, json: &'static json::Schema) -> Kind<'a, NodeRow<'a>> {
    let tables = const { &[fields::fields(), partition_fields::fields()] };
    Kind { noun: "node", tables, style: Style::Info, record, spaced: true, json }
}

pub fn glossary() -> Vec<Term> {
    kind(fields::RECORD, &json::NODES).glossary()
}

pub fn groups(view: View, filter: &NodeFilter, form: &Form) -> Result {
    view.may_see_partitions().and(view.may_see_nodes())?;
    let kind = kind(fields::RECORD, &json::GROUPS);
    let matcher = Matcher::new(view, filter)?;
    let groups = group::group(&matcher, &kind, form)?;
    let rows: Vec<_> =
        groups.iter().map(|group| NodeRow::new(&view, Some(group.partition), &group.nodes)).collect();
    present(view, &kind, &rows, form)
}

pub fn nodes(view: View, filter: &NodeFilter, form: &Form) -> Result {
    view.may_see_nodes()?;
    let matcher = Matcher::new(view, filter)?;
    let mut nodes = matcher.named.clone().unwrap_or_else(|| matcher.unhidden_nodes());
    nodes.retain(|&node| matcher.matches(node));
    let rows: Vec<_> = nodes.chunks(1).map(|node| NodeRow::new(&view, None, node)).collect();
    let mut answer = present(view, &kind(fields::RECORD, &json::NODES), &rows, form)?;
    let left_out = matcher.named.iter().flatten().filter(|&&node| !matcher.matches(node));
    let missing = matcher.unknown.iter().chain(left_out.map(|&node| &view.config.nodes[node].name));
    answer.warnings.extend(missing.take(1).map(|name| format!("Node {name} not found").into()));
    Ok(answer)
}

pub fn partitions(view: View, filter: &NodeFilter, form: &Form) -> Result {
    view.may_see_partitions()?;
    let matcher = Matcher::new(view, filter)?;
    let rows: Vec<_> =
        matcher.partitions().map(|each| NodeRow::new(&view, Some(each), &each.nodes)).collect();
    let mut kind = kind(partition_fields::RECORD, &json::PARTITIONS);
    if view.may_see_nodes().is_err() {
        kind.tables = &kind.tables[1..];
    }
    present(view, &kind, &rows, form)
}

impl<'a> Matcher<'a> {
    fn new(view: View<'a>, filter: &'a NodeFilter) -> Result<Self> {
        check_list(filter.partitions.len())?;
        let names = filter.nodes.as_deref().map(hostlist::expand).transpose();
        let names = names.map_err(|cause| Refusal::because(headline::INVALID_NODE, cause.0))?;
        Ok(Self {
            view,
            filter,
            named: names
                .as_ref()
                .map(|names| names.iter().filter_map(|name| view.config.node_index(name)).collect()),
            unknown: names.into_iter().flatten().filter(|name| view.config.node(name).is_none()).collect(),
            states: filter.states.as_deref().map(StateFilter::new).transpose()?,
        })
    }

    fn partitions(&self) -> impl Iterator<Item = &'a PartitionConfig> {
        self.view.config.partitions.iter().filter(|partition| match &self.filter.partitions[..] {
            [] => self.filter.all || !self.view.hides(partition),
            wanted => wanted.contains(&partition.name),
        })
    }

    /// All but those that are in hidden partitions alone.
    fn unhidden_nodes(&self) -> Vec<usize> {
        let mut shown = vec![true; self.view.config.nodes.len()];
        self.view
            .config
            .partitions
            .iter()
            .flat_map(|partition| &partition.nodes)
            .for_each(|&node| shown[node] = false);
        self.partitions().flat_map(|partition| &partition.nodes).for_each(|&node| shown[node] = true);
        (0..shown.len()).filter(|&node| shown[node]).collect()
    }

    /// One for each node of the partition that passes, in ascending order.
    fn rows_of(&'a self, partition: &'a PartitionConfig) -> Vec<NodeRow<'a>> {
        let mut positions: Vec<usize> = match &self.named {
            Some(named) => named.iter().filter_map(|node| partition.nodes.binary_search(node).ok()).collect(),
            None => (0..partition.nodes.len()).collect(),
        };
        positions.sort_unstable();
        positions.dedup();
        positions.retain(|&at| self.matches(partition.nodes[at]));
        positions
            .into_iter()
            .map(|at| NodeRow::new(&self.view, Some(partition), &partition.nodes[at..=at]))
            .collect()
    }

    fn matches(&self, node: usize) -> bool {
        let NodeFilter { responding, out_of_service, future, .. } = *self.filter;
        let may_be_future = self.view.snapshot.node(node).record.future;
        if !may_be_future && !out_of_service && responding.is_none() && self.states.is_none() {
            return true;
        }
        let state = NodeState::of(self.view, node);
        (future || state.base != Base::Future)
            && (!out_of_service || state.is_out_of_service())
            && responding.is_none_or(|responding| responding != state.silent)
            && self.states.as_ref().is_none_or(|states| states.passes(state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_are_consistent() {
        kind(fields::RECORD, &json::NODES).assert_consistent();
        kind(fields::RECORD, &json::GROUPS).assert_consistent();
        let partitions = kind(partition_fields::RECORD, &json::PARTITIONS);
        Kind { tables: &partitions.tables[1..], ..partitions }.assert_consistent();
    }
}
