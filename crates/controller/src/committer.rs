//! The thread that owns the store. It commits a batch, and only then lets its effects out.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use muster_control::{Batch, Effect};
use muster_model::{BlobId, Bytes};
use muster_store::Store;
use muster_wire::link::{Order, Work};
use muster_wire::request::{Refusal, Reply, headline};

use crate::driver::Message;
use crate::effects::Effects;

/// How often a leader on a server shows the standbys that it lives.
const BEAT: Duration = Duration::from_millis(500);

enum Task {
    Commit(Box<Batch>),
    Ask(Box<dyn FnOnce(&mut Store) + Send>),
}

pub struct Committer {
    tasks: mpsc::Sender<Task>,
    thread: JoinHandle<()>,
    /// The store can be taken away, so even effects that change nothing wait until it is known to be ours.
    pub confirms_all: bool,
}

pub fn spawn(store: Store, effects: Arc<Effects>) -> io::Result<Committer> {
    let ((tasks, queue), confirms_all) = (mpsc::channel(), store.is_revocable());
    let thread =
        std::thread::Builder::new().name("committer".into()).spawn(move || work(store, &queue, &effects))?;
    Ok(Committer { tasks, thread, confirms_all })
}

fn work(mut store: Store, queue: &mpsc::Receiver<Task>, effects: &Effects) {
    let mut last_beat = Instant::now();
    loop {
        let patience =
            if store.is_revocable() { BEAT.saturating_sub(last_beat.elapsed()) } else { Duration::MAX };
        match queue.recv_timeout(patience) {
            Ok(Task::Commit(batch)) => effects.tell(Message::Committed(commit(&mut store, *batch, effects))),
            Ok(Task::Ask(question)) => question(&mut store),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
        if store.is_revocable() && last_beat.elapsed() >= BEAT {
            last_beat = Instant::now();
            if let Some(error) = store.beat().err().filter(muster_store::Error::ends_term) {
                effects.tell(Message::Lost(error));
            }
        }
    }
}

impl Committer {
    /// [`Message::Committed`] follows.
    pub fn commit(&self, batch: Batch) {
        let _ = self.tasks.send(Task::Commit(Box::new(batch)));
    }

    /// Does not wait.
    pub fn tell(&self, chore: impl FnOnce(&mut Store) + Send + 'static) {
        let _ = self.tasks.send(Task::Ask(Box::new(chore)));
    }

    /// Waits for the answer.
    pub fn ask<T: Send + 'static>(&self, question: fn(&mut Store) -> T) -> anyhow::Result<T> {
        let (answer, answered) = mpsc::channel();
        self.tell(move |store| drop(answer.send(question(store))));
        Ok(answered.recv()?)
    }

    /// Finishes what it has been given and closes the store.
    pub fn close(self) {
        drop(self.tasks);
        let _ = self.thread.join();
    }
}

fn commit(store: &mut Store, batch: Batch, effects: &Effects) -> Result<(), muster_store::Error> {
    if batch.changes_store() {
        let began = std::time::Instant::now();
        store.commit(&batch)?;
        effects.meters().lock().commits.add(began.elapsed());
    } else if store.is_revocable() {
        store.confirm()?;
    }
    // Every effect is tried, or a command whose change is on disk could be told that it failed.
    let results = batch.effects.into_iter().map(|effect| release(store, effect, effects));
    results.fold(Ok(()), Result::and)
}

fn release(store: &mut Store, effect: Effect, effects: &Effects) -> Result<(), muster_store::Error> {
    match effect {
        Effect::Launch(link, brief, work) => {
            // A step that has ended within its own batch has no blob any more, and needs no launch.
            if let Some(work) = filled(store, work)? {
                effects.outlets().order(link, &Order::Launch(brief, work));
            }
        }
        Effect::Script(ticket, script) => {
            let gone = || Reply::Refused(Refusal::new(headline::INVALID_JOB));
            effects.outlets().reply(ticket, &store.blob(script)?.map_or_else(gone, Reply::Script));
        }
        Effect::Import(ticket, jobs, clashes) => {
            effects.outlets().reply(ticket, &Reply::Imported(store.import(&jobs, clashes)?));
        }
        other => effects.carry_out(other),
    }
    Ok(())
}

fn filled(store: &mut Store, work: Work<BlobId>) -> Result<Option<Work<Bytes>>, muster_store::Error> {
    Ok(match work {
        Work::Script { script, inheritance } => store
            .blob(script)?
            .zip(store.blob(inheritance)?)
            .map(|(script, inheritance)| Work::Script { script, inheritance }),
        Work::Tasks(tasks) => store.blob(tasks)?.map(Work::Tasks),
        Work::Extern => Some(Work::Extern),
    })
}
