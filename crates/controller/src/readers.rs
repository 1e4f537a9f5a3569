//! The threads that answer queries from snapshots, so that no query delays a submission or a start.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use muster_control::{Reading, Ticket};
use muster_wire::request::{Refusal, Reply, Statistics};

use crate::network::Hub;
use crate::turns::Turns;

/// Two at least, so that one slow forecast holds up nobody else.
const THREADS: std::ops::RangeInclusive<usize> = 2..=8;

type Task = (Ticket, Box<Reading>);

/// Each connection has one request at a time, which bounds the queue.
pub struct Readers(Arc<Turns<Option<Task>>>);

impl Drop for Readers {
    /// Each thread ends at the first `None` that it takes.
    fn drop(&mut self) {
        (0..*THREADS.end()).for_each(|_| self.0.push(muster_model::Uid::ROOT, None));
    }
}

impl Readers {
    pub fn spawn(hub: &Arc<Hub>) -> io::Result<Self> {
        let queue = Arc::new(Turns::new());
        let cores = std::thread::available_parallelism()?.get();
        for _ in 0..(cores / 2).clamp(*THREADS.start(), *THREADS.end()) {
            let (queue, hub) = (queue.clone(), hub.clone());
            std::thread::Builder::new().name("reader".into()).spawn(move || work(&queue, &hub))?;
        }
        Ok(Self(queue))
    }

    pub fn read(&self, ticket: Ticket, reading: Box<Reading>) {
        let user = match &*reading {
            Reading::Query(_, asker, _) => asker.uid,
            Reading::Statistics { asker, .. } => asker.uid,
            Reading::Estimate(_, waiting, _) => waiting.owner,
            Reading::Backup => muster_model::Uid::ROOT,
        };
        self.0.push(user, Some((ticket, reading)));
    }
}

fn work(queue: &Turns<Option<Task>>, hub: &Hub) {
    for (ticket, reading) in
        std::iter::from_fn(|| queue.take()).filter(|(ticket, _)| hub.outlets.is_open(*ticket))
    {
        let failed =
            |_| Reply::Refused(Refusal::because("Unspecified error", "the controller failed to answer"));
        hub.outlets
            .reply(ticket, &catch_unwind(AssertUnwindSafe(|| answer(*reading, hub))).unwrap_or_else(failed));
    }
}

fn answer(reading: Reading, hub: &Hub) -> Reply {
    match reading {
        Reading::Backup => unreachable!("the historians take it"),
        Reading::Query(snapshot, asker, query) => {
            muster_report::answer(&snapshot, &asker, &query).map_or_else(Reply::Refused, Reply::Answer)
        }
        Reading::Statistics { snapshot, asker, jobs, reset } => {
            if reset {
                hub.meters.reset(snapshot.now);
            }
            let statistics = hub.meters.read(&snapshot, &asker, jobs);
            Reply::Statistics(Box::new(Statistics { open_requests: hub.quota.seated(), ..statistics }))
        }
        Reading::Estimate(snapshot, waiting, begin) => Reply::Estimate(snapshot.estimate(*waiting, begin)),
    }
}
