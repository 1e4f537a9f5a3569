//! Takes the store when no other controller has it.
//!
//! A SQLite database belongs to whoever holds its file lock. On PostgreSQL it belongs to the one session that holds
//! an advisory lock, and that same session does all the writing: ending it both frees the lock and fences its owner.

use std::time::{Duration, Instant};

use muster_control::Restored;

use crate::journal::Replica;
use crate::sql::{Database, values};
use crate::{Cause, Error, Place, Store, schema};

/// How long a leader may go without writing before it is taken for frozen or cut off.
const MOST_SILENCE: Duration = Duration::from_secs(3);

const HOLDER: &str = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND classid = 0 AND objid::bigint = ?";

pub struct Contender {
    place: Place,
    cluster: String,
    follower: Option<Follower>,
}

/// A session that keeps up with the leader's journal.
struct Follower {
    database: Database,
    lock: u32,
    replica: Option<Replica>,
    /// The leader's session and its count of writes, and since when they have been so.
    pulse: (Option<(i64, Option<i64>)>, Instant),
}

impl Contender {
    pub fn new(place: Place, cluster: &str) -> Self {
        Self { place, cluster: cluster.into(), follower: None }
    }

    /// One try. `None` while another controller has the store, or unless this one `may_lead`.
    pub fn contend(&mut self, may_lead: bool) -> Result<Option<(Store, Restored)>, Error> {
        let taken = match &self.place {
            Place::File(_) if !may_lead => Ok(None),
            Place::File(_) => self.take_file(),
            Place::Server(_) => self.take_server(may_lead),
        };
        taken.map_err(|cause| self.place.error(cause))
    }

    /// For before a `fork`.
    pub fn disconnect(&mut self) {
        self.follower = None;
    }

    fn take_file(&self) -> Result<Option<(Store, Restored)>, Cause> {
        match self.place.claim(&self.cluster, Duration::ZERO) {
            Ok(database) => self.begin_term(Replica::load(&database)?, database).map(Some),
            Err(Cause::InUse) => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// An error drops the session, and with it any lock.
    fn take_server(&mut self, may_lead: bool) -> Result<Option<(Store, Restored)>, Cause> {
        let mut follower = match self.follower.take() {
            Some(follower) => follower,
            None => Follower::new(self.place.connect(&self.cluster)?, schema::lock_key(&self.cluster)),
        };
        follower.keep_up()?;
        if may_lead && schema::try_lock(&follower.database, follower.lock)? {
            schema::prepare(&follower.database, &self.cluster)?;
            let replica = Replica::renew(follower.replica, &follower.database)?;
            return self.begin_term(replica, follower.database).map(Some);
        }
        if may_lead {
            follower.evict_if_silent()?;
        }
        self.follower = Some(follower);
        Ok(None)
    }

    fn begin_term(&self, replica: Replica, database: Database) -> Result<(Store, Restored), Cause> {
        Ok((Store::over(database, &self.place, &self.cluster, true)?, replica.finish()))
    }
}

impl Follower {
    fn new(database: Database, lock: u32) -> Self {
        Self { database, lock, replica: None, pulse: (None, Instant::now()) }
    }

    /// A store that is new or of an older format is left for whoever gets the lock.
    fn keep_up(&mut self) -> Result<(), Cause> {
        if self.replica.is_some() || schema::is_current(&self.database)? {
            self.replica = Some(Replica::renew(self.replica.take(), &self.database)?);
        }
        Ok(())
    }

    fn evict_if_silent(&mut self) -> Result<(), Cause> {
        let holder = self.database.one(HOLDER, values![self.lock], |row| row.integer(0))?;
        let beats = match schema::format(&self.database)? {
            0 => None,
            _ => self.database.one("SELECT beats FROM leader", &[], |row| row.integer(0))?,
        };
        let pulse = holder.map(|holder| (holder, beats));
        if pulse != self.pulse.0 {
            self.pulse = (pulse, Instant::now());
        } else if let Some(holder) = holder.filter(|_| self.pulse.1.elapsed() >= MOST_SILENCE) {
            self.database.run("SELECT pg_terminate_backend(?::int)", values![holder])?;
        }
        Ok(())
    }
}
