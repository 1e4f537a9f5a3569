//! Reads the history on threads of its own, and keeps it in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_control::{Call, Core, History, Input, Snapshot, Ticket};
use muster_model::{Identity, JobId, Seconds, Shared};
use muster_report::history::{self, Reach};
use muster_store::{Archive, Cutoffs, Store};
use muster_wire::query::Query;
use muster_wire::request::{Refusal, Reply};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::committer::Committer;
use crate::network::Hub;

/// How many queries of each reach are answered at once. The rest wait their turn.
const MOST_AT_ONCE: usize = 6;
/// How closely `sreport` knows when a node went down or came back.
const UPKEEP_EVERY: Duration = Duration::from_secs(10);
/// Between two slices of a purge, so that most commits find the committer free.
const PURGE_PAUSE: Duration = Duration::from_millis(20);

/// A long search holds up neither a question about one job, nor `squeue`, nor a job that depends on an old one.
pub struct Historians {
    archive: Archive,
    hub: Arc<Hub>,
    runtime: Handle,
    lookups: Arc<Semaphore>,
    searches: Arc<Semaphore>,
    recalls: Arc<Semaphore>,
    backups: Arc<Semaphore>,
}

impl Historians {
    pub fn new(archive: Archive, hub: Arc<Hub>, runtime: Handle) -> Self {
        let [lookups, searches, recalls] = [(); 3].map(|()| Arc::new(Semaphore::new(MOST_AT_ONCE)));
        Self { archive, hub, runtime, lookups, searches, recalls, backups: Arc::new(Semaphore::new(1)) }
    }

    pub fn answer(
        &self,
        reach: Reach,
        ticket: Ticket,
        snapshot: Snapshot,
        asker: Shared<Identity>,
        query: Box<Query>,
    ) {
        let turns = if reach == Reach::Named { &self.lookups } else { &self.searches };
        self.in_turn(turns, move |archive, hub| {
            if hub.outlets.is_open(ticket) {
                let reply = surviving(|| history::answer(snapshot, &asker, &query, &archive.reader()?));
                hub.outlets.reply(ticket, &reply.unwrap_or_else(Reply::Refused));
            }
        });
    }

    pub fn back_up(&self, ticket: Ticket) {
        self.in_turn(&self.backups, move |archive, hub| {
            let reply = match archive.copy() {
                Ok(path) => Reply::Copied(std::path::absolute(&path).unwrap_or(path).as_os_str().into()),
                Err(error) => Reply::Refused(Refusal::because("Unable to copy the state", error.to_string())),
            };
            hub.outlets.reply(ticket, &reply);
        });
    }

    pub fn recall(&self, call: Call, ids: Vec<JobId>) {
        self.in_turn(&self.recalls, move |archive, hub| {
            hub.input(Input::Recalled(call, surviving(|| archive.reader()?.recall(&ids))));
        });
    }

    fn in_turn(&self, turns: &Arc<Semaphore>, work: impl FnOnce(&Archive, &Hub) + Send + 'static) {
        let (turns, archive, hub) = (turns.clone(), self.archive.clone(), self.hub.clone());
        self.runtime.spawn(async move {
            let turn = turns.acquire_owned().await;
            tokio::task::spawn_blocking(move || {
                work(&archive, &hub);
                drop(turn);
            });
        });
    }
}

fn surviving<T>(work: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    let failed = |_| Err(Refusal::because("Unspecified error", "the controller failed to read the history"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(failed)
}

/// Notes what the machine has, and purges. The driver gives it a turn whenever it wakes.
pub struct Upkeep {
    next_round: Instant,
    /// When the last slice was handed to the committer, and what it left.
    purge: Option<(Instant, Cutoffs, Arc<Progress>)>,
}

#[derive(Default)]
struct Progress {
    is_slice_done: AtomicBool,
    is_all_done: AtomicBool,
}

impl Upkeep {
    pub fn new() -> Self {
        Self { next_round: Instant::now(), purge: None }
    }

    /// How long the driver may sleep.
    pub fn patience(&self) -> Duration {
        if self.purge.is_some() { PURGE_PAUSE } else { Duration::MAX }
    }

    pub fn turn(&mut self, core: &mut Core, committer: &Committer) {
        let now = Instant::now();
        if now >= self.next_round {
            self.next_round = now + UPKEEP_EVERY;
            return self.begin_round(core.snapshot(), committer);
        }
        match &self.purge {
            Some((.., progress)) if progress.is_all_done.load(Ordering::Acquire) => self.purge = None,
            Some((began, cutoffs, progress))
                if progress.is_slice_done.load(Ordering::Acquire) && now >= *began + PURGE_PAUSE =>
            {
                self.purge_slice(*cutoffs, committer)
            }
            _ => {}
        }
    }

    fn begin_round(&mut self, snapshot: Snapshot, committer: &Committer) {
        let (config, now) = (&snapshot.config.history, snapshot.now);
        let cutoff = |kept: Option<Seconds>| kept.map(|kept| now - kept);
        let cutoffs = Cutoffs {
            jobs: cutoff(config.keep_jobs),
            steps: cutoff(config.keep_steps),
            events: cutoff(config.keep_events),
            usage: cutoff(config.keep_usage),
        };
        self.purge = None;
        if cutoffs != Cutoffs::default() {
            self.purge_slice(cutoffs, committer);
        }
        committer.tell(move |store| _ = logged(store.note_capacity(now, &history::capacity(&snapshot))));
    }

    fn purge_slice(&mut self, cutoffs: Cutoffs, committer: &Committer) {
        let progress = Arc::new(Progress::default());
        self.purge = Some((Instant::now(), cutoffs, progress.clone()));
        committer.tell(move |store: &mut Store| {
            let has_more = logged(store.purge(cutoffs)).unwrap_or(false);
            progress.is_all_done.store(!has_more, Ordering::Release);
            progress.is_slice_done.store(has_more, Ordering::Release);
        });
    }
}

/// The next round tries again.
fn logged<T>(result: Result<T, muster_store::Error>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!("cannot keep the history in order: {error}")).ok()
}
