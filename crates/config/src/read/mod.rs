//! Reads slurm.conf and its companions into a [`Config`].

mod advice;
mod amend;
mod companions;
mod gres;
mod hardware;
mod nodes;
mod partitions;
mod topology;
mod yaml;

use std::io::ErrorKind;
use std::path::Path;

use muster_model::{Text, hostlist};

pub use self::amend::Amendments;
use crate::report::{Problem, Report, error, warning};
use crate::source::Files;
use crate::syntax::{Line, Pair};
use crate::table::{self, Written};
use crate::{Config, ControllerHost, Findings, Place, Severity, keys};

/// The pairs of one line. Never empty.
type Record<'a> = Vec<Pair<'a>>;

/// The lines of slurm.conf by kind, each kind in the order written.
#[derive(Default)]
struct Sections<'a> {
    cluster: Vec<Pair<'a>>,
    nodes: Vec<Record<'a>>,
    down_nodes: Vec<Record<'a>>,
    node_sets: Vec<Record<'a>>,
    partitions: Vec<Record<'a>>,
    front_ends: Vec<Record<'a>>,
}

struct Reader<'a> {
    files: Files<'a>,
    amendments: &'a Amendments,
    config: Config,
    report: Report,
    /// Of the keys that apply to the whole cluster.
    written: Written,
}

impl Config {
    /// Reads slurm.conf and the files beside it. It contacts no host and looks up no name.
    ///
    /// A daemon also has to ask [`Findings::allow_start`] of `findings`.
    pub fn load(path: &Path) -> Result<Self, Findings> {
        let seen = Default::default();
        let config = Reader::read(Files::Disk(&seen), path, &Amendments::default())?;
        Ok(Self { sources: seen.into_inner().into(), ..config })
    }

    /// The same without a disk. `companions` has the name and text of each other file.
    pub fn from_text(slurm_conf: &str, companions: &[(&str, &str)]) -> Result<Self, Findings> {
        let files = [&[("slurm.conf", slurm_conf)], companions].concat();
        let config = Reader::read(Files::Given(&files), Path::new("slurm.conf"), &Amendments::default())?;
        Ok(Self { sources: files.iter().map(|&(name, text)| (name.into(), text.into())).collect(), ..config })
    }
}

impl<'a> Sections<'a> {
    fn add(&mut self, mut pairs: Record<'a>) {
        // Once a line has named a node or a partition, the rest of it is about that.
        for start in 0..pairs.len() {
            let kinds = [
                ("NodeName", &mut self.nodes),
                ("PartitionName", &mut self.partitions),
                ("NodeSet", &mut self.node_sets),
                ("DownNodes", &mut self.down_nodes),
                ("FrontendName", &mut self.front_ends),
            ];
            if let Some((_, section)) = kinds.into_iter().find(|(key, _)| pairs[start].is(key)) {
                section.push(pairs.split_off(start));
                break;
            }
        }
        self.cluster.append(&mut pairs);
    }
}

impl Reader<'_> {
    fn read(files: Files, path: &Path, amendments: &Amendments) -> Result<Config, Findings> {
        let config = Config { path: path.into(), ..Config::default() };
        let mut reader =
            Reader { files, amendments, config, report: Report::default(), written: Written::default() };
        match files.read(path) {
            Ok(text) => reader.read_all(path, &text),
            Err(cause) => reader.report.add(&Place::whole(path), error(format!("cannot read it: {cause}"))),
        }
        if reader.report.has_errors() {
            return Err(reader.report.finish());
        }
        Ok(Config { findings: reader.report.finish(), ..reader.config })
    }

    fn read_all(&mut self, path: &Path, text: &str) {
        let mut lines = self.files.lines(path, text, None, &mut self.report);
        lines.extend(self.added_lines());
        let mut sections = Sections::default();
        self.records(&lines).into_iter().for_each(|record| sections.add(record));
        self.read_cluster(sections.cluster);
        self.read_nodes(&sections.nodes);
        self.change_nodes();
        sections.down_nodes.iter().for_each(|record| self.read_down_nodes(record));
        sections.node_sets.iter().for_each(|record| self.read_node_set(record));
        sections.front_ends.iter().for_each(|record| self.read_front_end(record));
        self.read_gres();
        self.read_topology();
        self.read_partitions(&sections.partitions);
        self.resolve_power_exclusions();
        self.read_companions();
        self.advise();
    }

    fn read_cluster(&mut self, mut pairs: Vec<Pair>) {
        if pairs.iter().any(|pair| pair.is("SlurmctldHost")) {
            for old in pairs.extract_if(.., |pair| pair.is("ControlMachine") || pair.is("ControlAddr")) {
                self.report.add(&old.place, warning(format!("{} is overridden by SlurmctldHost", old.key)));
            }
        }
        self.written = table::apply(keys::cluster::KEYS, &mut self.config, &pairs, &mut self.report);
        advice::rival_keys(&self.written, &mut self.report);
        let flags = &mut self.config.hooks.prolog_flags;
        flags.contain |= flags.run_in_job;
        flags.alloc |= flags.contain;
        self.config.add_old_backup();
        if self.config.has_standbys() && self.config.standby.database.is_none() {
            let reliance = "the controllers share StateSaveLocation, which is safe only if its file locks hold across \
                hosts, and a frozen leader is not replaced; `muster migrate` moves the state to PostgreSQL";
            self.note("StateSaveLocation", warning(reliance));
        }
        if self.config.controllers.is_empty() {
            if matches!(self.files, Files::Disk(_)) {
                self.note("SlurmctldHost", error("SlurmctldHost is not set: name the controller's host"));
            }
            self.config
                .controllers
                .push(ControllerHost { host: "localhost".into(), address: "localhost".into() });
        }
    }

    fn read_front_end(&mut self, record: &[Pair]) {
        let restricts =
            |pair: &Pair| ["allow", "deny"].iter().any(|word| pair.key.to_lowercase().starts_with(word));
        let severity = if record.iter().any(restricts) { Severity::Refused } else { Severity::NoEffect };
        let why = "FrontendName: Muster has no front-end nodes, and each node runs its own daemon";
        self.report.add(&record[0].place, Problem(severity, why.into()));
    }

    fn records<'l>(&mut self, lines: &'l [Line]) -> Vec<Record<'l>> {
        let records = lines.iter().filter_map(|line| self.report.check(&line.place, line.pairs()));
        records.filter(|record| !record.is_empty()).collect()
    }

    /// The text of a file beside slurm.conf, if there is one.
    fn companion_text(&mut self, name: &str) -> Option<(Place, String)> {
        let place = Place::whole(&self.config.folder().join(name));
        match self.files.read(&place.file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            text => {
                let text = text.map_err(|cause| error(format!("cannot read it: {cause}")));
                self.report.check(&place, text).map(|text| (place, text))
            }
        }
    }

    fn companion(&mut self, name: &str) -> Vec<Line> {
        let Some((place, text)) = self.companion_text(name) else { return Vec::new() };
        self.files.lines(&place.file, &text, Some(&self.config.cluster_name), &mut self.report)
    }

    /// The ascending indices of the nodes that a companion file names. It may name others that are gone.
    fn known_nodes(&mut self, names: &[Text], place: &Place) -> Vec<usize> {
        let unknown = names.iter().map(Text::as_str).filter(|name| self.config.node_index(name).is_none());
        let unknown = hostlist::compress(unknown);
        if !unknown.is_empty() {
            self.report
                .add(place, warning(format!("no NodeName line has {unknown}, so that is passed over")));
        }
        ascending(names.iter().filter_map(|name| self.config.node_index(name)).collect())
    }

    /// Adds a finding at one of the cluster's keys, or on the file as a whole if the key is not there.
    fn note(&mut self, key: &str, problem: Problem) {
        let whole = Place::whole(&self.config.path);
        self.report.add(self.written.place(key).unwrap_or(&whole), problem);
    }
}

fn ascending(mut indices: Vec<usize>) -> Vec<usize> {
    indices.sort_unstable();
    indices.dedup();
    indices
}

fn is_default(record: &[Pair]) -> bool {
    record[0].value.eq_ignore_ascii_case("DEFAULT")
}
