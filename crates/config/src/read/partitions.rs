//! PartitionName lines, and changes to a partition while the cluster runs.

use muster_model::{ParseError, Text};

use super::{Reader, Record, advice, is_default};
use crate::keys::partition::KEYS;
use crate::report::{Outcome, Report, error, warning};
use crate::syntax::Pair;
use crate::{Config, PartitionConfig, Place, table};

impl Reader<'_> {
    pub(super) fn read_partitions(&mut self, records: &[Record]) {
        let mut defaults = PartitionConfig::default();
        for record in records {
            let mut partition = defaults.clone();
            let written = table::apply(KEYS, &mut partition, record, &mut self.report);
            advice::rival_keys(&written, &mut self.report);
            if is_default(record) {
                defaults = partition;
            } else {
                self.add_partition(partition, &record[0].place);
            }
        }
    }

    fn add_partition(&mut self, mut partition: PartitionConfig, place: &Place) {
        let subject = format!("partition {}", partition.name);
        let mut problems = Vec::from_iter(self.config.complete(&mut partition).err());
        if let Err(problem) = check_default_time(&partition) {
            partition.default_time = None;
            problems.push(warning(problem.1 + ", which jobs get instead"));
        }
        if self.config.partition(&partition.name).is_some() {
            problems.push(warning("this line replaces an earlier one"));
        } else if let Some(earlier) = self.config.default_partition().filter(|_| partition.default) {
            problems.push(warning(format!("it replaces {} as the default", earlier.name)));
        }
        problems.into_iter().for_each(|problem| self.report.add(place, problem.about(&subject)));
        self.report.check(place, advice::on_default_memory(&self.config, &partition));
        self.config.put_partition(partition);
    }
}

impl Config {
    /// Applies the settings of `scontrol update partition`: all of them, or on any fault none.
    pub fn update_partition(&mut self, name: &str, changes: &[(Text, Text)]) -> Result<(), ParseError> {
        let partition =
            self.partition(name).ok_or_else(|| ParseError(format!("there is no partition {name:?}")))?;
        self.settle_partition(name, partition.clone(), changes)
    }

    /// The same for `scontrol create partition`, which starts from the built-in defaults.
    pub fn create_partition(&mut self, name: &str, settings: &[(Text, Text)]) -> Result<(), ParseError> {
        let named = [("PartitionName".into(), name.into())];
        self.settle_partition(name, PartitionConfig::default(), &[&named, settings].concat())
    }

    /// Where the jobs of a partition that takes none go instead, along a chain of `Alternate`s.
    pub fn open_alternate(&self, name: &str) -> Option<&PartitionConfig> {
        let next = |closed: &&PartitionConfig| self.partition(closed.alternate.as_ref()?);
        let chain = std::iter::successors(self.partition(name), next);
        chain.take(self.partitions.len()).find(|partition| partition.state.takes_jobs())
    }

    fn settle_partition(
        &mut self,
        name: &str,
        mut partition: PartitionConfig,
        changes: &[(Text, Text)],
    ) -> Result<(), ParseError> {
        let place = Place::whole(&self.path);
        let mut report = Report::default();
        for (key, value) in changes {
            let change = self.spell_out(&partition, key, value, &place);
            if let Some(pair) = report.check(&place, change) {
                table::apply(KEYS, &mut partition, &[pair], &mut report);
            }
        }
        partition.name = name.into();
        report.check(&place, self.complete(&mut partition).and_then(|()| check_default_time(&partition)));
        match report.finish().0.into_iter().next() {
            Some(finding) => Err(ParseError(finding.message)),
            None => {
                self.put_partition(partition);
                Ok(())
            }
        }
    }

    /// Turns `Nodes+=LIST` and `Nodes-=LIST`, or `Nodes=+LIST` and `Nodes=-LIST`, into the list that results.
    fn spell_out<'a>(
        &self,
        partition: &PartitionConfig,
        key: &'a str,
        value: &'a str,
        place: &Place,
    ) -> Outcome<Pair<'a>> {
        let mut pair = Pair { key, value: value.into(), place: place.clone() };
        let (bare_key, list) = (key.trim_end_matches(['+', '-']), value.trim_start_matches(['+', '-']));
        if !bare_key.eq_ignore_ascii_case("Nodes") || (bare_key, list) == (key, value) {
            return Ok(pair);
        }
        pair.key = bare_key;
        pair.value = if key.ends_with('+') || value.starts_with('+') {
            format!("{},{list}", partition.nodes_text).into()
        } else {
            let (old, gone) = (self.resolve(&partition.nodes_text)?, self.resolve(list)?);
            self.node_list(old.into_iter().filter(|node| gone.binary_search(node).is_err())).into()
        };
        Ok(pair)
    }

    /// Looks up the nodes and the topology that a partition names.
    fn complete(&self, partition: &mut PartitionConfig) -> Outcome {
        partition.nodes = self.resolve(&partition.nodes_text)?;
        partition.nodes_text = self.node_list(partition.nodes.iter().copied()).into();
        if let Some(own) = &mut partition.topology {
            let found = self.topologies.iter().find(|(name, _)| *name == own.0);
            *own = found.ok_or_else(|| error(format!("topology.yaml has no topology {:?}", own.0)))?.clone();
        }
        match partition.max_nodes {
            Some(most) if most > 0 && most < partition.min_nodes => Err(error("MinNodes is above MaxNodes")),
            _ => Ok(()),
        }
    }

    fn put_partition(&mut self, partition: PartitionConfig) {
        if partition.default {
            self.partitions.iter_mut().for_each(|other| other.default = false);
        }
        match self.partition_index(&partition.name) {
            Some(index) => self.partitions[index] = partition,
            None => self.partitions.push(partition),
        }
    }
}

fn check_default_time(partition: &PartitionConfig) -> Outcome {
    match partition.default_time {
        Some(time) if time > partition.max_time => {
            Err(error(format!("DefaultTime={time} is above MaxTime={}", partition.max_time)))
        }
        _ => Ok(()),
    }
}
