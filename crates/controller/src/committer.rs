//! The thread that owns the store. It commits a batch, and only then lets its effects out.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use muster_control::{Batch, Effect};
use muster_model::{BlobId, Bytes};
use muster_store::Store;
use muster_wire::link::{Order, Work};
use muster_wire::request::{Refusal, Reply, headline};

use crate::driver::Message;
use crate::effects::Effects;

enum Task {
    Commit(Box<Batch>),
    Ask(Box<dyn FnOnce(&mut Store) + Send>),
}

pub struct Committer {
    tasks: mpsc::Sender<Task>,
    thread: JoinHandle<()>,
}

pub fn spawn(mut store: Store, effects: Arc<Effects>) -> io::Result<Committer> {
    let (tasks, queue) = mpsc::channel();
    let work = move || {
        for task in queue {
            match task {
                Task::Commit(batch) => effects.tell(Message::Committed(commit(&mut store, *batch, &effects))),
                Task::Ask(question) => question(&mut store),
            }
        }
    };
    Ok(Committer { tasks, thread: std::thread::Builder::new().name("committer".into()).spawn(work)? })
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

fn filled(store: &Store, work: Work<BlobId>) -> Result<Option<Work<Bytes>>, muster_store::Error> {
    Ok(match work {
        Work::Script { script, inheritance } => store
            .blob(script)?
            .zip(store.blob(inheritance)?)
            .map(|(script, inheritance)| Work::Script { script, inheritance }),
        Work::Tasks(tasks) => store.blob(tasks)?.map(Work::Tasks),
        Work::Extern => Some(Work::Extern),
    })
}
