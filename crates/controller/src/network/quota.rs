//! Keeps one user's commands from using up the daemon's descriptors.

use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use muster_model::Uid;

pub struct Quota {
    open: Mutex<HashMap<Uid, u64>>,
    pub most_each: u64,
}

pub struct Seat<'a>(&'a Quota, Uid);

impl Quota {
    pub fn new(descriptors: u64) -> Self {
        Self { open: Mutex::default(), most_each: descriptors / 4 }
    }

    pub fn seat(&self, user: Uid) -> Option<Seat<'_>> {
        let mut open = self.open();
        let count = open.entry(user).or_default();
        (*count < self.most_each).then(|| {
            *count += 1;
            Seat(self, user)
        })
    }

    /// How many commands are connected.
    pub fn seated(&self) -> u64 {
        self.open().values().sum()
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Uid, u64>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.open().entry(self.1).and_modify(|count| *count -= 1);
    }
}
