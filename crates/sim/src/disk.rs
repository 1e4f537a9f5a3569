//! A store in memory. It keeps encoded bytes, as the real one does, so that a restart really decodes them.

use std::collections::BTreeMap;

use muster_control::{Archived, Batch, Event, Loader, Restored, Write};
use muster_model::{BlobId, Bytes, Job, JobId, Shared, Text};
use muster_wire::frame::{decode, encode};

use crate::mirror::Mirror;
use crate::world::Outcome;

#[derive(Default)]
pub struct Disk {
    pub mirror: Option<Mirror>,
    head: Option<Vec<u8>>,
    jobs: BTreeMap<JobId, Vec<u8>>,
    nodes: BTreeMap<Text, Vec<u8>>,
    accounts: BTreeMap<i64, Vec<u8>>,
    journal: Vec<Vec<u8>>,
    pub blobs: BTreeMap<BlobId, Bytes>,
    /// The last attempt of each retired job.
    pub retired: BTreeMap<JobId, Shared<Job>>,
}

impl Disk {
    /// Only before the first commit.
    pub fn mirror_to_real_store(&mut self) -> Outcome {
        Mirror::new().map(|mirror| self.mirror = Some(mirror))
    }

    pub fn commit(&mut self, batch: &Batch) {
        batch.writes.iter().for_each(|write| self.write(write));
        let Some(checkpoint) = &batch.checkpoint else { return self.journal.push(encode(&batch.events)) };
        self.head = Some(encode(&checkpoint.head));
        for (id, job) in &checkpoint.jobs {
            self.jobs.remove(id);
            self.jobs.extend(job.as_ref().map(|job| (*id, encode(job))));
        }
        for (name, node) in &checkpoint.nodes {
            self.nodes.remove(name);
            self.nodes.extend(node.as_ref().map(|node| (name.clone(), encode(node))));
        }
        for (number, row) in &checkpoint.accounts {
            self.accounts.remove(number);
            self.accounts.extend(row.as_ref().map(|row| (*number, encode(row))));
        }
        self.journal.clear();
    }

    fn write(&mut self, write: &Write) {
        match write {
            Write::Blob(id, bytes) => drop(self.blobs.insert(*id, bytes.clone())),
            Write::DropBlob(id) => drop(self.blobs.remove(id)),
            Write::Archive(Archived::Retired(job)) => drop(self.retired.insert(job.id, job.clone())),
            Write::Outage(_) | Write::Archive(_) | Write::KeepBlob(..) => {}
        }
    }

    pub fn load(&self) -> std::io::Result<Restored> {
        let mut loader = Loader::default();
        if let Some(head) = &self.head {
            loader.head(decode(head)?);
        }
        for job in self.jobs.values() {
            loader.job(decode(job)?);
        }
        for (name, record) in &self.nodes {
            loader.node(name.clone(), decode(record)?);
        }
        for row in self.accounts.values() {
            loader.accounts(decode(row)?);
        }
        for events in &self.journal {
            decode::<Vec<Event>>(events)?.into_iter().for_each(|event| loader.replay(event));
        }
        Ok(loader.finish())
    }

    pub fn recall(&self, ids: &[JobId]) -> Vec<Job> {
        let is_meant = |job: &&Shared<Job>| ids.contains(&job.id) || ids.contains(&job.family());
        self.retired.values().filter(is_meant).map(|job| Job::clone(job)).collect()
    }
}
