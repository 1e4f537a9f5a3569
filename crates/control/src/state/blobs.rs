//! Counts the users of each stored script and environment, so that it is written once and dropped with the last.

use foldhash::HashMap;
use muster_config::Config;
use muster_model::{BlobId, Job};

use crate::io::Write;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blobs(HashMap<BlobId, u32>);

impl Blobs {
    pub fn contains(&self, id: BlobId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn retain(&mut self, ids: impl IntoIterator<Item = BlobId>) {
        ids.into_iter().for_each(|id| *self.0.entry(id).or_default() += 1);
    }

    /// Whether that was its last user.
    pub fn release(&mut self, id: BlobId) -> bool {
        let Some(users) = self.0.get_mut(&id) else { return false };
        *users -= 1;
        *users == 0 && self.0.remove(&id).is_some()
    }
}

pub fn blob_id(bytes: &[u8]) -> BlobId {
    let mut id = [0; 16];
    id.copy_from_slice(&blake3::hash(bytes).as_bytes()[..16]);
    BlobId(id)
}

pub fn used_by(job: &Job) -> impl Iterator<Item = BlobId> {
    let payload = job.payload.into_iter().flat_map(|payload| [payload.script, payload.inheritance]);
    payload.chain(job.steps().iter().filter_map(|step| step.tasks))
}

/// What `AccountingStoreFlags` has the history keep of a job that is retired.
pub fn kept(config: &Config, job: &Job) -> impl Iterator<Item = Write> {
    let (history, ended) = (&config.history, job.end.as_ref().map_or(job.submitted, |end| end.at));
    let parts = job
        .payload
        .map(|it| [(it.script, history.store_scripts), (it.inheritance, history.store_environments)]);
    parts.into_iter().flatten().filter(|&(_, is_kept)| is_kept).map(move |(id, _)| Write::KeepBlob(id, ended))
}
