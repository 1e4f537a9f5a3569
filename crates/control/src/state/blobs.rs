//! Counts the users of each stored script and environment, so that it is written once and dropped with the last.

use foldhash::HashMap;
use muster_model::{BlobId, Job};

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
