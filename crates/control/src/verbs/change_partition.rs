//! `scontrol create`, `update` and `delete` of a partition.

use std::sync::Arc;

use muster_model::{Identity, Job, ParseError, Text};
use muster_wire::request::{PartitionChange, PartitionVerb, Refusal, Reply};

use crate::admission::find_partition;
use crate::core::Core;
use crate::event::Event;
use crate::io::Setup;

impl Core {
    pub(crate) fn change_partition(
        &mut self,
        caller: &Identity,
        name: Text,
        mut change: PartitionChange,
    ) -> Result<Reply, Refusal> {
        self.require_admin(caller)?;
        match (change.verb, find_partition(self.state.config(), &name)) {
            (PartitionVerb::Create, Ok(_)) => {
                let detail = format!("partition {name} exists: change it with scontrol update");
                return Err(Refusal::because("Invalid partition name specified", detail));
            }
            (PartitionVerb::Update | PartitionVerb::Delete, Err(refusal)) => return Err(refusal),
            (PartitionVerb::Delete, Ok(_)) => self.check_unused(&name)?,
            _ => {}
        }
        let mut tried = self.state.setup().clone();
        let invalid = |error: ParseError| Refusal::because("Invalid partition setting", error.0);
        tried.change_partition(&name, &change).map_err(invalid)?;
        // Only the last value of a key is stored, so `Nodes+=` has to become the list that it results in.
        for (key, value) in change.settings.iter_mut().filter(|(key, _)| is_nodes(key)) {
            let nodes = tried.config.partition(&name).map(|partition| partition.nodes_text.clone());
            (*key, *value) = ("Nodes".into(), nodes.unwrap_or_default());
        }
        self.emit(Event::Partition(name, change));
        Ok(Reply::Done(Vec::new()))
    }

    fn check_unused(&self, name: &Text) -> Result<(), Refusal> {
        let uses_it = |job: &Job| match &job.run {
            Some(run) => run.partition == *name,
            None => job.spec.partitions.contains(name),
        };
        match self.state.records().jobs.values().find(|job| !job.is_finished() && uses_it(job)) {
            Some(job) => Err(Refusal::because("Partition is in use", format!("job {} is in it", job.id))),
            None => Ok(()),
        }
    }
}

fn is_nodes(key: &str) -> bool {
    key.trim_end_matches(['+', '-']).eq_ignore_ascii_case("Nodes")
}

impl Setup {
    pub(crate) fn change_partition(
        &mut self,
        name: &str,
        change: &PartitionChange,
    ) -> Result<(), ParseError> {
        self.groups.extend(change.groups.iter().cloned());
        let config = Arc::make_mut(&mut self.config);
        match change.verb {
            PartitionVerb::Update => config.update_partition(name, &change.settings)?,
            PartitionVerb::Create => config.create_partition(name, &change.settings)?,
            PartitionVerb::Delete => config.partitions.retain(|partition| *partition.name != *name),
        }
        Ok(())
    }
}
