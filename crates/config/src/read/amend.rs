//! Lays dynamic nodes and changed settings over a configuration, by reading its files' text again with them.
//!
//! Partitions, node sets, gres.conf and the topology then take the new nodes in by the usual rules.

use std::sync::Arc;

use muster_model::{MiB, NodeSettings, Text};

use super::Reader;
use crate::report::error;
use crate::source::Files;
use crate::{Config, Finding, Findings, Hardware, Place};

#[derive(Clone, Debug, Default)]
pub struct Amendments {
    /// NodeName lines.
    pub added: Vec<Text>,
    pub changed: Vec<(Text, NodeSettings)>,
}

impl Amendments {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.changed.is_empty()
    }
}

impl Config {
    pub fn written_memory(&self, node: usize) -> MiB {
        self.promised_memory.get(&node).copied().unwrap_or(self.nodes[node].hardware.real_memory)
    }

    /// It reads no file: an edit that nobody has asked to be read stays unread.
    pub fn amended(&self, amendments: &Amendments) -> Result<Self, Findings> {
        let files: Vec<(&str, &str)> = self.sources.iter().map(|(name, text)| (&**name, &**text)).collect();
        let amended = Reader::read(Files::Given(&files), &self.path, amendments)?;
        Ok(Self { findings: self.findings.clone(), sources: self.sources.clone(), ..amended })
    }

    /// As if slurm.conf ended by including `lines`, from a file beside it that is called `name`.
    pub fn overridden(&self, name: &str, lines: &str) -> Result<Self, Findings> {
        let mut sources = self.sources.to_vec();
        sources.iter_mut().take(1).for_each(|(_, text)| *text += &format!("\n\nInclude {name}\n"));
        sources.push((self.folder().join(name).to_string_lossy().into_owned(), lines.into()));
        let files: Vec<(&str, &str)> = sources.iter().map(|(name, text)| (&**name, &**text)).collect();
        let config = Reader::read(Files::Given(&files), &self.path, &Amendments::default())?;
        Ok(Self { sources: sources.into(), ..config })
    }
}

impl Findings {
    /// The errors alone, and without their places, which mean nothing for a line that no file has.
    pub fn errors(&self) -> String {
        let errors = self.of(crate::Severity::Error).map(|finding: &Finding| finding.message.as_str());
        errors.collect::<Vec<_>>().join("\n")
    }
}

impl Reader<'_> {
    /// The lines come from other hosts, and each must be one NodeName line and no more.
    pub(super) fn added_lines(&mut self) -> Vec<crate::syntax::Line> {
        let (mut lines, place) = (Vec::new(), Place::whole(&self.config.path));
        for text in &self.amendments.added {
            let own = crate::syntax::lines(&place.file, text);
            let is_node = |pairs: Vec<crate::syntax::Pair>| {
                pairs.first().is_some_and(|first| first.is("NodeName")) && !super::is_default(&pairs)
            };
            match &own[..] {
                [line] if line.pairs().map_or(true, is_node) => lines.extend(own),
                _ => self.report.add(&place, error(format!("{text:?} is not one NodeName line"))),
            }
        }
        lines
    }

    pub(super) fn change_nodes(&mut self) {
        for (name, settings) in &self.amendments.changed {
            let Some(index) = self.config.node_index(name) else { continue };
            let node = &mut self.config.nodes[index];
            let old = &*node.hardware;
            let memory = settings.memory.filter(|&real| old.reserved_memory < real && real < old.real_memory);
            self.config.promised_memory.extend(memory.map(|_| (index, old.real_memory)));
            node.hardware = Arc::new(Hardware {
                real_memory: memory.unwrap_or(old.real_memory),
                weight: settings.weight.unwrap_or(old.weight),
                features: settings.features.clone().unwrap_or_else(|| old.features.clone()),
                ..old.clone()
            });
        }
    }
}
