//! `scontrol create`, `update` and `delete` of a partition.

use muster_model::{Gid, Text};
use muster_wire::request::{PartitionChange, PartitionVerb, Request};

use super::Session;
use super::update::Pair;
use crate::cli::{Error, Result, identity, values};

pub fn change(session: &mut Session, verb: PartitionVerb, name: &str, pairs: &[Pair]) -> Result {
    let failing = match verb {
        PartitionVerb::Create => "Error creating the partition".into(),
        PartitionVerb::Update => "slurm_update error".into(),
        PartitionVerb::Delete => format!("delete_partition PartitionName={name}"),
    };
    let groups = groups(pairs).map_err(|error| error.during(&failing).bare())?;
    let settings = pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    session
        .change(Request::ChangePartition(name.into(), PartitionChange { verb, settings, groups }), &failing)
}

fn groups(pairs: &[Pair]) -> Result<Vec<(Text, Gid)>> {
    let lists = pairs.iter().filter(|(key, _)| key.eq_ignore_ascii_case("AllowGroups"));
    let names =
        lists.flat_map(|(_, list)| values::items(list)).filter(|name| !name.eq_ignore_ascii_case("all"));
    let invalid = |error: Error| error.or_headline("Invalid group id");
    names.map(|name| Ok((name.into(), Gid(identity::group(name).map_err(invalid)?.as_raw())))).collect()
}
