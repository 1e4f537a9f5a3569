//! Makes equal parts of different jobs one value in memory.

use std::hash::Hash;

use foldhash::HashSet;
use muster_model::{Identity, Job, Labels, Origin, Resources, Shared, Streams, Text};

#[derive(Default)]
pub struct Interner {
    owners: Pool<Identity>,
    resources: Pool<Resources>,
    origins: Pool<Origin>,
    streams: Pool<Streams>,
    labels: Pool<Labels>,
    partitions: HashSet<Text>,
}

impl Interner {
    pub fn job(&mut self, job: &mut Job) {
        self.owners.intern(&mut job.owner);
        let spec = job.spec.make_mut();
        self.resources.intern(&mut spec.resources);
        self.origins.intern(&mut spec.origin);
        self.streams.intern(&mut spec.streams);
        self.labels.intern(&mut spec.labels);
        for name in &mut spec.partitions {
            match self.partitions.get(name) {
                Some(known) => *name = known.clone(),
                None => drop(self.partitions.insert(name.clone())),
            }
        }
        spec.partitions.shrink_to_fit();
    }
}

struct Pool<T> {
    values: HashSet<Shared<T>>,
    /// Unused values are swept out when the pool has grown to this, which keeps the cost of each constant.
    sweep_at: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), sweep_at: 0 }
    }
}

impl<T: Eq + Hash> Pool<T> {
    fn intern(&mut self, value: &mut Shared<T>) {
        if let Some(known) = self.values.get(value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| !value.is_last_handle());
            self.sweep_at = 2 * self.values.len() + 64;
        }
        self.values.insert(value.clone());
    }
}
