//! Joins the counts of `Gres=` with the device files of gres.conf.

use std::sync::Arc;

use foldhash::HashMap;
use muster_model::{IdSet, Text, hostlist};

use super::Reader;
use crate::keys::companions::{GRES, GresLine};
use crate::report::{Outcome, Problem, error, warning};
use crate::{GresConfig, Hardware, InitialState, Place, Severity, table};

/// A kind of node, with the lines of gres.conf that hold on it.
struct Kind<'a> {
    hardware: &'a Hardware,
    lines: Vec<&'a (GresLine, Place)>,
}

/// A device that a node has, and the line that gave its file.
struct Device<'a> {
    file: &'a Text,
    line: &'a GresLine,
    declared: &'a GresConfig,
}

/// Fewer device files than `Gres=` promises.
struct Shortfall<'a> {
    name: &'a Text,
    place: &'a Place,
    remedy: Remedy,
}

#[derive(PartialEq, Eq)]
enum Remedy {
    Detect,
    /// A line without NodeName may be from one node's own copy of gres.conf, and wrong for the others.
    OwnCopy,
    /// Jobs could not be confined to devices that have no file.
    Drain,
}

impl Reader<'_> {
    pub(super) fn read_gres(&mut self) {
        let lines = self.gres_lines();
        let mut own: Vec<Vec<usize>> = vec![Vec::new(); self.config.nodes.len()];
        for (number, (line, place)) in lines.iter().enumerate() {
            let nodes = self.known_nodes(&line.nodes, place);
            self.note_undeclared(line, &nodes, place);
            nodes.into_iter().for_each(|node| own[node].push(number));
        }
        let mut alike: HashMap<_, Vec<usize>> = HashMap::default();
        for (index, node) in
            self.config.nodes.iter().enumerate().filter(|(_, node)| !node.hardware.gres.is_empty())
        {
            alike.entry((Arc::as_ptr(&node.hardware), &own[index])).or_default().push(index);
        }
        let mut groups: Vec<Vec<usize>> = alike.into_values().collect();
        groups.sort_unstable();
        for nodes in groups {
            let common = lines.iter().filter(|(line, _)| line.nodes.is_empty());
            self.equip(&nodes, common.chain(own[nodes[0]].iter().map(|&number| &lines[number])).collect());
        }
    }

    fn gres_lines(&mut self) -> Vec<(GresLine, Place)> {
        let lines = self.companion("gres.conf");
        let records = self.records(&lines);
        let read = |record: &super::Record| {
            let mut line = GresLine::default();
            table::apply(GRES, &mut line, record, &mut self.report);
            self.report.check(&record[0].place, line.check());
            (line, record[0].place.clone())
        };
        records.iter().map(read).collect()
    }

    /// Gives their devices to nodes that have the same hardware and the same lines.
    fn equip(&mut self, nodes: &[usize], lines: Vec<&(GresLine, Place)>) {
        let old = self.config.nodes[nodes[0]].hardware.clone();
        let kind = Kind { hardware: &old, lines };
        let mut gres = Vec::new();
        for name in kind.names() {
            if !self.config.gres_types.contains(name) {
                self.config.gres_types.push(name.clone());
            }
            let devices = kind.devices(name).map_err(|shortfall| self.note_shortfall(nodes, &shortfall));
            match devices.unwrap_or_default().as_slice() {
                [] => gres.extend(kind.counted(name)),
                devices => gres.extend(kind.grouped(devices)),
            }
        }
        if gres != old.gres {
            let new = Arc::new(Hardware { gres, ..Hardware::clone(&old) });
            nodes.iter().for_each(|&node| self.config.nodes[node].hardware = new.clone());
        }
    }

    fn note_undeclared(&mut self, line: &GresLine, nodes: &[usize], place: &Place) {
        let Some(name) = &line.name else { return };
        let lacks =
            |&node: &usize| self.config.nodes[node].hardware.gres.iter().all(|gres| gres.name != *name);
        let lacking = match line.nodes.is_empty() && (0..self.config.nodes.len()).all(|node| lacks(&node)) {
            true => "any node".into(),
            false => self.config.node_list(nodes.iter().copied().filter(lacks)),
        };
        if !lacking.is_empty() {
            self.report
                .add(place, Problem(Severity::NoEffect, format!("{name} is not in the Gres= of {lacking}")));
        }
    }

    fn note_shortfall(&mut self, nodes: &[usize], Shortfall { name, place, remedy }: &Shortfall) {
        let list = self.config.node_list(nodes.iter().copied());
        let result = match remedy {
            Remedy::Detect => "AutoDetect has to find them",
            Remedy::OwnCopy => "each needs a gres.conf of its own",
            Remedy::Drain => "each starts drained",
        };
        self.report.add(
            place,
            warning(format!("Gres= gives {list} {name} devices that have no File here, so {result}")),
        );
        for &node in nodes.iter().filter(|_| *remedy == Remedy::Drain) {
            let node = &mut self.config.nodes[node];
            if node.state == InitialState::Unknown {
                node.state = InitialState::Drain;
                node.reason = Some(format!("gres.conf has too few {name} files").into());
            }
        }
    }
}

pub(super) fn is_slice_of_gpu(name: &str) -> bool {
    matches!(name, "mps" | "shard")
}

impl GresLine {
    /// Whether its count is of slices of a GPU, and its file that GPU's.
    fn is_shared(&self) -> bool {
        self.name.as_deref().is_some_and(is_slice_of_gpu)
    }

    fn check(&self) -> Outcome {
        let files = self.files.len() as u64;
        match self.count {
            _ if self.name.is_none() && (self.autodetect.is_none() || files > 0) => {
                Err(error("Name is not set"))
            }
            _ if self.is_shared() => Ok(()),
            Some(count) if files > 0 && count != files => {
                Err(error(format!("Count is {count}, but File names {files}")))
            }
            _ if files == 0 && self.cores.is_some() => {
                Err(Problem(Severity::NoEffect, "Cores: it needs File".into()))
            }
            _ => Ok(()),
        }
    }
}

impl<'a> Kind<'a> {
    fn names(&self) -> Vec<&'a Text> {
        let mut names = Vec::new();
        for declared in &self.hardware.gres {
            if !names.contains(&&declared.name) {
                names.push(&declared.name);
            }
        }
        names
    }

    fn declared(&self, name: &Text) -> impl Iterator<Item = &'a GresConfig> {
        self.hardware.gres.iter().filter(move |declared| declared.name == *name)
    }

    /// A line for the node overrides one for all.
    fn autodetect(&self, name: &str) -> Option<Text> {
        let method = self.lines.iter().rev().find_map(|(line, _)| line.autodetect);
        method.filter(|&method| method != "off" && name == "gpu").map(Text::from)
    }

    fn remedy(&self, name: &str, line: &GresLine) -> Remedy {
        match self.autodetect(name) {
            Some(_) => Remedy::Detect,
            None if line.nodes.is_empty() => Remedy::OwnCopy,
            None => Remedy::Drain,
        }
    }

    fn counted(&self, name: &Text) -> impl Iterator<Item = GresConfig> {
        self.declared(name).map(|declared| self.described(declared))
    }

    /// With what gres.conf says of all devices of its name.
    fn described(&self, declared: &GresConfig) -> GresConfig {
        let mut lines =
            self.lines.iter().rev().filter(|(line, _)| line.name.as_ref() == Some(&declared.name));
        let makes = lines.find_map(|(line, _)| line.makes);
        GresConfig { autodetect: self.autodetect(&declared.name), makes, ..declared.clone() }
    }

    /// In the order of their files, which is how drivers number them. Empty if no line has a file.
    fn devices(&self, name: &'a Text) -> Result<Vec<Device<'a>>, Shortfall<'a>> {
        let has_files = |line: &GresLine| !line.files.is_empty() && !line.count_only && !line.is_shared();
        let lines = self.lines.iter().filter(|(line, _)| line.name.as_ref() == Some(name) && has_files(line));
        let Some((last, place)) = lines.clone().next_back() else { return Ok(Vec::new()) };
        let mut free: Vec<_> =
            lines.flat_map(|(line, _)| line.files.iter().map(move |file| (file, line))).collect();
        free.sort_by(|a, b| hostlist::natural_order(a.0, b.0));
        free.dedup_by_key(|(file, _)| *file);
        let mut devices = Vec::new();
        for declared in self.declared(name) {
            let fits = |line: &GresLine| match (&line.kind, &declared.kind) {
                (Some(given), Some(wanted)) => given.eq_ignore_ascii_case(wanted),
                _ => true,
            };
            let wanted = devices.len() as u64 + declared.count;
            let taken = free.extract_if(.., |(_, line)| fits(line)).take(declared.count as usize);
            devices.extend(taken.map(|(file, line)| Device { file, line, declared }));
            if (devices.len() as u64) < wanted {
                return Err(Shortfall { name, place, remedy: self.remedy(name, last) });
            }
        }
        devices.sort_by(|a, b| hostlist::natural_order(a.file, b.file));
        Ok(devices)
    }

    fn grouped(&self, devices: &[Device]) -> Vec<GresConfig> {
        let all_cores: IdSet = (0..self.hardware.cores()).collect();
        let alike = |a: &Device, b: &Device| {
            (a.declared, &a.line.kind, &a.line.cores) == (b.declared, &b.line.kind, &b.line.cores)
        };
        let entry = |group: &[Device]| {
            let Device { line, declared, .. } = group[0];
            GresConfig {
                kind: declared.kind.clone().or(line.kind.clone()),
                count: group.len() as u64,
                files: group.iter().map(|device| device.file.as_str().into()).collect(),
                cores: line
                    .cores
                    .as_ref()
                    .map(|near| near.intersection(&all_cores))
                    .filter(|near| !near.is_empty()),
                ..self.described(declared)
            }
        };
        devices.chunk_by(alike).map(entry).collect()
    }
}
