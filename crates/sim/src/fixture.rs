//! A state file as this version writes it, which every later version has to open.

use std::fmt::Write;
use std::path::Path;

use muster_control::History;
use muster_model::JobId;
use muster_store::Store;

use crate::mirror::CLUSTER;
use crate::world::Outcome;

/// Leaves at `path` the state in the middle of a storm: with a checkpoint, a journal and a history.
pub fn write(path: &Path) -> Outcome {
    let copy = |mirror: &crate::mirror::Mirror| {
        std::fs::write(path, mirror.copy()?).map_err(|error| error.to_string())
    };
    crate::chaos::storm_only(2, 3000)?.disk.mirror.iter().try_for_each(copy)
}

/// What the file holds, in words that no change of the code should alter.
pub fn listing(path: &Path) -> Result<String, Box<dyn std::error::Error>> {
    let (folder, mut text) = (tempfile::tempdir()?, String::new());
    std::fs::copy(path, folder.path().join("muster.db"))?;
    let mut store = Store::open(&muster_store::Place::in_folder(folder.path()), CLUSTER)?;
    let restored = store.load()?;
    let records = restored.records();
    let ids: Vec<JobId> = (1..=records.head.last_job.map_or(0, |last| last.0)).map(JobId).collect();
    let retired = store.archive().reader()?.recall(&ids)?;
    let live = records.jobs.values().map(|job| ("queued", &**job));
    for (place, job) in live.chain(retired.iter().map(|job| ("retired", job))) {
        let nodes: Vec<&str> = job.run.iter().flat_map(|run| run.allocation.node_names()).collect();
        let (id, name, uid, state) = (job.id, &job.spec.name, job.owner.uid, job.state().name());
        writeln!(text, "{place} job {id} {name} of {uid}: {state} on {nodes:?} in attempt {}", job.attempt)?;
    }
    for (name, record) in &records.nodes {
        writeln!(text, "node {name}: {}", record.excuse().map_or("in service", |excuse| &excuse.reason))?;
    }
    Ok(text)
}
