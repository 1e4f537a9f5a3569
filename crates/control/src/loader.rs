//! Rebuilds the records from a checkpoint and the journal that follows it.

use muster_model::{Job, NodeRecord, Text};

use crate::event::Event;
use crate::records::{Dirty, Head, Records};
use crate::state::Interner;

#[derive(Default)]
pub struct Loader(Restored);

/// What a [`crate::Core`] starts from. The default is a cluster with no past.
#[derive(Default)]
pub struct Restored {
    pub(crate) records: Records,
    pub(crate) dirty: Dirty,
    pub(crate) interner: Interner,
}

impl Loader {
    pub fn head(&mut self, head: Head) {
        self.0.records.head = head;
    }

    pub fn job(&mut self, mut job: Job) {
        self.0.interner.job(&mut job);
        self.0.records.jobs.insert(job.id, job.into());
    }

    pub fn node(&mut self, name: Text, record: NodeRecord) {
        self.0.records.nodes.insert(name, record);
    }

    pub fn accounts(&mut self, row: muster_accounts::Row) {
        row.restore(&mut self.0.records.book, &mut self.0.records.usage);
    }

    /// What the event archives is in the history already: both were written in one commit.
    pub fn replay(&mut self, mut event: Event) {
        if let Event::Submitted(job) = &mut event {
            self.0.interner.job(job);
        }
        self.0.dirty.note(&event, &self.0.records);
        self.0.records.apply(&event);
    }

    /// The leader has stored all that has been replayed so far.
    pub fn note_checkpoint(&mut self) {
        self.0.dirty = Dirty::default();
    }

    pub fn finish(self) -> Restored {
        self.0
    }
}

impl Restored {
    pub fn records(&self) -> &Records {
        &self.records
    }
}
