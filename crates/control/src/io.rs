//! What goes into the core and what comes out. The daemon and the simulator both speak only this.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use muster_config::{Config, PartitionConfig};
use muster_model::history::Chronicle;
use muster_model::{BlobId, Bytes, Gid, Identity, Job, JobId, Seconds, Shared, StepKey, Text, Time, Uid};
use muster_plan::schedule::Waiting;
use muster_wire::link::{Brief, Order, Registration, Report, Work};
use muster_wire::query::Query;
use muster_wire::request::{Envelope, Instruction, JobTally, Refusal, Reply};

use crate::event::Event;
use crate::records::{Archived, Checkpoint};
use crate::snapshot::Snapshot;

/// Names one request of a command, or one connection of a node. None is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// The configuration, with the names in it looked up, because the core never waits for a name server.
#[derive(Clone, Debug)]
pub struct Setup {
    pub config: Arc<Config>,
    /// Root, SlurmUser and the user that the controller runs as.
    pub admins: Vec<Uid>,
    /// The groups that partitions name.
    pub groups: HashMap<Text, Gid>,
}

impl Setup {
    pub fn is_in_allowed_groups(&self, who: &Identity, partition: &PartitionConfig) -> bool {
        let is_member =
            |name| self.groups.get(name).is_some_and(|gid| who.gid == *gid || who.groups.contains(gid));
        partition.allow_groups.as_ref().is_none_or(|groups| groups.iter().any(is_member))
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub ticket: Ticket,
    pub caller: Shared<Identity>,
    pub envelope: Envelope,
}

#[derive(Debug)]
pub enum Input {
    Call(Call),
    /// The answer to [`Effect::Recall`]: the last attempt of each retired job of those ids or arrays.
    Recalled(Call, Result<Vec<Job>, Refusal>),
    /// The answer to [`Effect::Reload`]. A signal, not a command, asked for it if there is no ticket.
    Reloaded(Option<Ticket>, Setup),
    /// A command left before its last reply. `on_purpose` is false if a relay in between was lost.
    HungUp {
        ticket: Ticket,
        on_purpose: bool,
    },
    Registered(Ticket, Box<Registration>),
    Reported(Ticket, Report),
    Disconnected(Ticket),
    /// The PrologSlurmctld of this attempt has ended, with the cause if it failed.
    PrologEnded(StepKey, Option<Text>),
}

/// Something for the outside world. None may happen before the batch that holds it is on disk.
pub enum Effect {
    /// The daemon answers this: the core knows of no other controller.
    Leadership(Ticket, muster_wire::request::Leadership),
    Reply(Ticket, Reply),
    Order(Ticket, Order),
    /// An order whose script or tasks are to be filled in from the store.
    Launch(Ticket, Shared<Brief>, Work<BlobId>),
    /// Reply with this stored script.
    Script(Ticket, BlobId),
    /// Work too slow for the core's thread.
    Read(Ticket, Box<Reading>),
    /// Look these ids up in the history and send the call back.
    Recall(Box<Call>, Vec<JobId>),
    /// Add these jobs to the history, but for those at the positions listed, and reply with what became of them.
    Import(Ticket, Vec<Chronicle>, Vec<u32>),
    /// Read slurm.conf again.
    Reload(Ticket),
    Run(Program),
    /// Close a node's connection, which a newer one has replaced.
    Close(Ticket),
    Obey(Instruction),
    /// A line for the admin's log.
    Note(String),
}

pub enum Reading {
    /// Copy the store.
    Backup,
    Query(Snapshot, Shared<Identity>, Box<Query>),
    Statistics {
        snapshot: Snapshot,
        asker: Identity,
        jobs: JobTally,
        reset: bool,
    },
    /// For [`Snapshot::estimate`].
    Estimate(Snapshot, Box<Waiting>, Option<Time>),
}

/// One of the site's own programs. Users' text reaches it only as arguments and variables.
#[derive(Debug)]
pub struct Program {
    /// The key that names it in slurm.conf.
    pub key: &'static str,
    /// Run one after the other, until one fails. Each may be a pattern with `*`.
    pub paths: Vec<PathBuf>,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub timeout: Option<Seconds>,
    /// Answer with [`Input::PrologEnded`].
    pub awaited_by: Option<StepKey>,
    /// A variable, and the text of a temporary file that it is to name.
    pub file: Option<(&'static str, String)>,
}

impl Program {
    pub fn new(key: &'static str, paths: Vec<PathBuf>) -> Self {
        Self {
            key,
            paths,
            arguments: Vec::new(),
            variables: Vec::new(),
            timeout: None,
            awaited_by: None,
            file: None,
        }
    }
}

/// A change to the store besides the journal.
#[derive(Debug)]
pub enum Write {
    Blob(BlobId, Bytes),
    DropBlob(BlobId),
    /// The history is to have it for as long as a job that ended at this time.
    KeepBlob(BlobId, Time),
    Archive(Archived),
    /// One that is over.
    Outage(Box<muster_model::Outage>),
}

/// All that the core has decided since the last batch was taken.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    /// In order: a blob can be dropped and come back.
    pub writes: Vec<Write>,
    /// It includes this batch's events.
    pub checkpoint: Option<Checkpoint>,
    pub effects: Vec<Effect>,
}

impl Batch {
    pub fn changes_store(&self) -> bool {
        !self.events.is_empty() || !self.writes.is_empty() || self.checkpoint.is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_store() && self.effects.is_empty()
    }
}
