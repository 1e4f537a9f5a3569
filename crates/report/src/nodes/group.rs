//! Puts nodes that agree in every column on one line, as `sinfo` does.

use foldhash::HashMap;
use muster_config::PartitionConfig;
use muster_wire::query::Form;

use super::{Matcher, NodeRow};
use crate::Result;
use crate::field::{Field, Kind, Splits};
use crate::table::columns;
use crate::value::Value;

type Fields<'a> = Vec<&'a Field<NodeRow<'a>>>;

pub struct Group<'a> {
    /// The first of its partitions.
    pub partition: &'a PartitionConfig,
    /// Ascending.
    pub nodes: Vec<usize>,
}

/// What tells groups apart in JSON, which has no columns to go by.
const JSON_SPLITS: [&str; 7] =
    ["PartitionName", "StateComplete", "Features", "Gres", "GresUsed", "Reason", "Comment"];

pub fn group<'a>(
    matcher: &'a Matcher<'a>,
    kind: &Kind<'a, NodeRow<'a>>,
    form: &Form,
) -> Result<Vec<Group<'a>>> {
    if matcher.filter.each_node {
        let singly = |partition| {
            matcher
                .rows_of(partition)
                .into_iter()
                .map(move |row| Group { partition, nodes: row.nodes.into() })
        };
        return Ok(matcher.partitions().flat_map(singly).collect());
    }
    let fields = match form {
        Form::Table(table) => columns(kind, table)?.0,
        _ => JSON_SPLITS.iter().filter_map(|name| kind.named(name)).collect(),
    };
    let splitting =
        |wanted: &[Splits]| fields.iter().copied().filter(|field| wanted.contains(&field.splits)).collect();
    let by_node: &[Splits] =
        if matcher.filter.exact { &[Splits::ByNode, Splits::IfExact] } else { &[Splits::ByNode] };
    let names_partitions = fields.iter().any(|field| field.head == "PARTITION");
    let (by_partition, by_node): (Fields, Fields) = (splitting(&[Splits::ByPartition]), splitting(by_node));
    let mut groups = Groups::default();
    let rows: Vec<(&PartitionConfig, Vec<NodeRow>)> =
        matcher.partitions().map(|each| (each, matcher.rows_of(each))).collect();
    for (partition, rows) in &rows {
        if rows.is_empty() && names_partitions {
            groups.list.push(Group { partition, nodes: Vec::new() });
        }
        groups.add(partition, rows, &by_partition, &by_node);
    }
    Ok(groups.finish())
}

#[derive(Default)]
struct Groups<'a, 'v> {
    list: Vec<Group<'a>>,
    /// The position in `list` for the values of the fields that split.
    known: HashMap<Vec<Value<'v>>, usize>,
}

impl<'a, 'v> Groups<'a, 'v> {
    fn add(
        &mut self,
        partition: &'a PartitionConfig,
        rows: &'v [NodeRow<'a>],
        by_partition: &Fields<'a>,
        by_node: &Fields<'a>,
    ) {
        let Some(first) = rows.first() else { return };
        let mut key: Vec<Value> = by_partition.iter().map(|field| (field.get)(first)).collect();
        let mut position = None;
        for row in rows {
            // Neighbours are mostly alike, and comparing with the last is cheaper than hashing.
            let last = &key[by_partition.len()..];
            position.take_if(|_| by_node.iter().zip(last).any(|(field, last)| (field.get)(row) != *last));
            let position = *position.get_or_insert_with(|| {
                key.truncate(by_partition.len());
                key.extend(by_node.iter().map(|field| (field.get)(row)));
                self.position_for(&key, partition)
            });
            self.list[position].nodes.extend(row.nodes);
        }
    }

    fn position_for(&mut self, key: &[Value<'v>], partition: &'a PartitionConfig) -> usize {
        self.known.get(key).copied().unwrap_or_else(|| {
            self.known.insert(key.to_vec(), self.list.len());
            self.list.push(Group { partition, nodes: Vec::new() });
            self.list.len() - 1
        })
    }

    /// A node that came from several partitions counts once.
    fn finish(mut self) -> Vec<Group<'a>> {
        for group in &mut self.list {
            group.nodes.sort_unstable();
            group.nodes.dedup();
        }
        self.list
    }
}
