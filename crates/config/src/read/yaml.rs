//! topology.yaml: several named topologies, of which each partition may pick one.

use std::sync::Arc;

use muster_model::Text;
use yaml_rust2::parser::{Event, Parser};

use super::{Reader, Record};
use crate::report::{Problem, error};
use crate::syntax::Pair;
use crate::value::switch;
use crate::{Place, Topology};

const DEEPEST_NESTING: usize = 16;

/// A YAML value with its line, which the library's own tree does not keep.
struct Item {
    place: Place,
    content: Content,
}

enum Content {
    Scalar(String),
    List(Vec<Item>),
    /// Keys and values in turn.
    Map(Vec<Item>),
}

type Parsed<T> = Result<T, (Place, Problem)>;

impl Reader<'_> {
    pub(super) fn read_topology_yaml(&mut self, file: &Place, text: &str) {
        self.config.topology = Arc::default();
        let mut parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
        let outcome = next_item(&mut parser, file, 0).and_then(|root| match root {
            Some(root) => self.read_topologies(root.list()?),
            None => Ok(()),
        });
        if let Err((place, problem)) = outcome {
            self.report.add(&place, problem);
        }
    }

    fn read_topologies(&mut self, entries: &[Item]) -> Parsed<()> {
        let mut defaults = Vec::new();
        for entry in entries {
            defaults.push(self.read_named_topology(entry)?);
        }
        if let Some((_, topology)) =
            self.config.topologies.get(defaults.iter().position(|&is| is).unwrap_or(0))
        {
            self.config.topology = topology.clone();
        }
        Ok(())
    }

    /// Whether it is marked as the cluster's default.
    fn read_named_topology(&mut self, entry: &Item) -> Parsed<bool> {
        let (mut name, mut is_default, mut kinds) = (Text::default(), false, Vec::new());
        for (key, value) in entry.fields()? {
            match key.to_ascii_lowercase().as_str() {
                "topology" => name = value.scalar()?.into(),
                "cluster_default" => is_default = value.switch()?,
                "flat" => kinds.extend(value.switch()?.then_some(Topology::Flat)),
                "tree" => kinds.push(self.tree(&value.records("switches")?)),
                "block" => kinds.push(self.blocks(&value.records("blocks")?)),
                _ => {
                    return value
                        .fault(format!("{key:?} is not topology, cluster_default, flat, tree or block"));
                }
            }
        }
        if name.is_empty() || self.config.topologies.iter().any(|(other, _)| *other == name) {
            return entry.fault("each entry needs a name of its own, as \"topology: NAME\"");
        }
        let Ok([topology]) = <[Topology; 1]>::try_from(kinds) else {
            return entry.fault("a topology needs exactly one of flat, tree and block");
        };
        self.config.topologies.push((name, Arc::new(topology)));
        Ok(is_default)
    }
}

/// `None` at the end of a list, a map or the text.
fn next_item(parser: &mut Parser<std::str::Chars>, file: &Place, depth: usize) -> Parsed<Option<Item>> {
    let at = |line: usize| Place { line: line as u32, ..file.clone() };
    loop {
        let (event, mark) =
            parser.next_token().map_err(|cause| (at(cause.marker().line()), error(cause.info())))?;
        let place = at(mark.line());
        if depth > DEEPEST_NESTING {
            return Err((place, error(format!("the limit is {DEEPEST_NESTING} levels of nesting"))));
        }
        let mut inner =
            || std::iter::from_fn(|| next_item(parser, file, depth + 1).transpose()).collect::<Parsed<_>>();
        let content = match event {
            Event::Nothing | Event::StreamStart | Event::DocumentStart => continue,
            Event::Scalar(text, ..) => Content::Scalar(text),
            Event::SequenceStart(..) => Content::List(inner()?),
            Event::MappingStart(..) => Content::Map(inner()?),
            Event::Alias(_) => return Err((place, error("aliases are not read: write the value out"))),
            Event::SequenceEnd | Event::MappingEnd | Event::DocumentEnd | Event::StreamEnd => {
                return Ok(None);
            }
        };
        return Ok(Some(Item { place, content }));
    }
}

impl Item {
    fn fault<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err((self.place.clone(), error(message)))
    }

    fn scalar(&self) -> Parsed<&str> {
        match &self.content {
            Content::Scalar(text) if !text.contains(char::is_control) => Ok(text),
            _ => self.fault("expected a plain value"),
        }
    }

    fn switch(&self) -> Parsed<bool> {
        switch(self.scalar()?).map_err(|problem| (self.place.clone(), problem))
    }

    fn list(&self) -> Parsed<&[Item]> {
        match &self.content {
            Content::List(items) => Ok(items),
            Content::Scalar(text) if text.is_empty() => Ok(&[]),
            _ => self.fault("expected a list"),
        }
    }

    fn fields(&self) -> Parsed<Vec<(&str, &Item)>> {
        match &self.content {
            Content::Map(items) if !items.is_empty() => {
                items.as_chunks().0.iter().map(|[key, value]| Ok((key.scalar()?, value))).collect()
            }
            _ => self.fault("expected \"key: value\""),
        }
    }

    /// A tree or a set of blocks, as the lines that topology.conf would have for it.
    fn records(&self, list_key: &str) -> Parsed<Vec<Record<'_>>> {
        let mut records = Vec::new();
        for (key, value) in self.fields()? {
            if key.eq_ignore_ascii_case(list_key) {
                for member in value.list()? {
                    records.push(
                        member
                            .fields()?
                            .into_iter()
                            .map(|(key, value)| value.pair(key))
                            .collect::<Parsed<_>>()?,
                    );
                }
            } else {
                records.push(vec![value.pair(key)?]);
            }
        }
        Ok(records)
    }

    fn pair<'a>(&'a self, key: &'a str) -> Parsed<Pair<'a>> {
        let value = match &self.content {
            Content::List(items) => {
                items.iter().map(Item::scalar).collect::<Parsed<Vec<_>>>()?.join(",").into()
            }
            _ => self.scalar()?.into(),
        };
        Ok(Pair { key, value, place: self.place.clone() })
    }
}
