//! Runs job_submit.lua on a thread of its own, and gives that thread up if the script never returns.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use muster_control::{Call, Snapshot};
use muster_model::Text;
use muster_policy::{Script, failure};
use muster_wire::request::{JobAction, Refusal, Reply, Request};

use super::Message;
use crate::effects::Effects;

/// For one request. The script is stopped then, unless it is waiting in `io.popen` or the like.
const PATIENCE: Duration = Duration::from_secs(5);
/// A worker that has not answered by then is waiting so.
const GIVE_UP: Duration = Duration::from_secs(11);
/// With this many workers still waiting, requests are refused at once.
const MOST_STUCK: usize = 16;

type Task = (Call, Snapshot);
type Verdict = Result<(Call, Vec<Text>), Refusal>;

/// Each connection has one request at a time, which bounds the queue.
pub struct Policy(mpsc::Sender<Task>);

struct Worker {
    tasks: mpsc::Sender<Task>,
    verdicts: mpsc::Receiver<Verdict>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Watch {
    worker: Option<Worker>,
    stuck: Vec<JoinHandle<()>>,
}

/// The script as it was last read.
#[derive(Default)]
struct Loaded {
    script: Option<Script>,
    /// The file that was last tried, whether or not it loaded.
    version: Option<(PathBuf, SystemTime, u64)>,
    error: String,
}

impl Policy {
    pub fn spawn(effects: Arc<Effects>) -> io::Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        std::thread::Builder::new().name("policy".into()).spawn(move || {
            let mut watch = Watch::default();
            for task in queue.into_iter().filter(|(call, _)| effects.outlets().is_open(call.ticket)) {
                let ticket = task.0.ticket;
                match watch.judge(task) {
                    Ok((call, messages)) => {
                        if !messages.is_empty() {
                            effects.outlets().reply(ticket, &Reply::Notice(messages));
                        }
                        effects.tell(Message::Vetted(Box::new(call)));
                    }
                    Err(refusal) => effects.outlets().reply(ticket, &Reply::Refused(refusal)),
                }
            }
        })?;
        Ok(Self(tasks))
    }

    /// Whether the script has a say in it.
    pub fn covers(request: &Request) -> bool {
        match request {
            Request::ChangeJobs(_, action) => {
                matches!(**action, JobAction::Update(_) | JobAction::Hold { .. } | JobAction::Release)
            }
            _ => matches!(request, Request::Submit(_) | Request::Estimate(_)),
        }
    }

    /// [`Message::Vetted`] follows, unless the request is refused.
    pub fn vet(&self, call: Call, snapshot: Snapshot) {
        let _ = self.0.send((call, snapshot));
    }
}

impl Watch {
    fn judge(&mut self, task: Task) -> Verdict {
        self.stuck.retain(|thread| !thread.is_finished());
        if self.stuck.len() >= MOST_STUCK {
            return Err(failure(format_args!("{MOST_STUCK} earlier calls have not returned")));
        }
        let worker = self.worker.take().map_or_else(Worker::spawn, Ok).map_err(failure)?;
        let _ = worker.tasks.send(task);
        match worker.verdicts.recv_timeout(GIVE_UP) {
            Ok(verdict) => {
                self.worker = Some(worker);
                verdict
            }
            Err(_) => {
                tracing::error!("job_submit.lua has not returned, and is loaded afresh for the next request");
                self.stuck.push(worker.thread);
                Err(failure("it did not return in time"))
            }
        }
    }
}

impl Worker {
    fn spawn() -> io::Result<Self> {
        let ((tasks, queue), (answers, verdicts)) = (mpsc::channel::<Task>(), mpsc::channel());
        let thread = std::thread::Builder::new().name("job_submit".into()).spawn(move || {
            let mut loaded = Loaded::default();
            for (mut call, snapshot) in queue {
                let messages = loaded
                    .current(&snapshot.config.folder().join("job_submit.lua"), &snapshot.config.cluster_name)
                    .and_then(|script| {
                        script.vet(&mut call.envelope.request, &call.caller, Arc::new(snapshot))
                    });
                let _ = answers.send(messages.map(|messages| (call, messages)));
            }
        })?;
        Ok(Self { tasks, verdicts, thread })
    }
}

impl Loaded {
    /// Reads the file again if it has changed. As in Slurm, a version that does not load leaves the last in force.
    fn current(&mut self, path: &Path, cluster: &str) -> Result<&Script, Refusal> {
        let version = path.metadata().and_then(|file| Ok((path.into(), file.modified()?, file.len()))).ok();
        if version != self.version || self.script.is_none() {
            self.version = version;
            let source = std::fs::read(path).map_err(|cause| format!("{}: {cause}", path.display()));
            match source.and_then(|source| Script::load(&source, cluster, PATIENCE)) {
                Ok(script) => self.script = Some(script),
                Err(cause) => {
                    tracing::error!("cannot load job_submit.lua: {}", cause.escape_debug());
                    self.error = cause;
                }
            }
        }
        self.script.as_ref().ok_or_else(|| failure(&self.error))
    }
}
