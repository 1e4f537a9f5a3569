//! The launches that this node knows of, and the connection to each one's supervisor.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use muster_model::{Exit, Fault, StepId, StepKey, StepReport, StopCause};
use muster_wire::frame;
use muster_wire::link::{Order, Report};
use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{spawn_blocking, spawn_local};

use crate::isolation::cgroups::Cgroups;
use crate::messages::{Instruction, Launch, News};
use crate::spawner::Spawner;
use crate::spool::Spool;
use crate::supervisor::family;

type Handle = Rc<RefCell<Steps>>;

pub struct Steps {
    pub spawner: Spawner,
    pub cgroups: Option<Cgroups>,
    spool: Spool,
    known: BTreeMap<StepKey, State>,
    /// To the controller. What a broken connection drops is in the next registration.
    reports: Option<UnboundedSender<Report>>,
}

enum State {
    /// It waits for the job's `Extern` step, with the orders that have come for it since. Nothing has run.
    Held(Launch, Vec<Order>),
    Running(Running),
    Ended(StepReport),
}

struct Running {
    frames: UnboundedSender<Vec<u8>>,
    /// Of an `Extern` step: the job's other steps may start.
    ready: bool,
    /// Of an `Extern` step: it is to stop once the job's other steps have ended.
    stop: Option<StopCause>,
}

impl Steps {
    /// Finds the launches that earlier agents made.
    pub fn recover(spool: Spool, mut spawner: Spawner) -> io::Result<Handle> {
        spawner.prepare_spare();
        let keys = spool.keys()?;
        let handle = Rc::new(RefCell::new(Self {
            spawner,
            cgroups: None,
            spool,
            known: BTreeMap::new(),
            reports: None,
        }));
        let mut steps = handle.borrow_mut();
        for key in keys {
            let state = match steps.spool.knock(key) {
                Ok(supervisor) => State::Running(attend(&handle, key, supervisor)?),
                Err(_) => State::Ended(steps.spool.report(key)?.unwrap_or_else(|| failed(Fault::Lost))),
            };
            steps.known.insert(key, state);
        }
        drop(steps);
        Ok(handle)
    }

    /// Everything that is known now. What ends from now on goes to `reports`.
    pub fn register(&mut self, reports: UnboundedSender<Report>) -> Vec<(StepKey, Option<StepReport>)> {
        let ready = self
            .known
            .iter()
            .filter(|(_, state)| matches!(state, State::Running(Running { ready: true, .. })));
        let is_open = ready.into_iter().all(|(&key, _)| reports.send(Report::Ready(key)).is_ok());
        self.reports = is_open.then_some(reports);
        self.known.iter().map(|(&key, state)| (key, state.report().cloned())).collect()
    }

    pub fn obey(handle: &Handle, order: Order, controller: IpAddr) {
        let mut steps = handle.borrow_mut();
        let key = match order {
            Order::Launch(brief, work) => {
                let key = brief.key();
                steps.known.entry(key).or_insert(State::Held(Launch { brief, work, controller }, Vec::new()));
                key
            }
            Order::Forget(key) => return steps.forget(key),
            Order::Stop(key, cause) => {
                steps.stop(key, cause);
                key
            }
            Order::Signal(key, ..)
            | Order::Suspend(key, _)
            | Order::Tell(key, _)
            | Order::Attach(key, _)
            | Order::Outcome(key, ..) => {
                return steps.forward(key, order);
            }
            Order::Refused(_) | Order::Heard | Order::Reconfigure | Order::Instruct(_) => return,
        };
        steps.advance(handle, key);
    }

    fn forward(&mut self, key: StepKey, order: Order) {
        match self.known.get_mut(&key) {
            Some(State::Running(running)) => running.send(&Instruction::Obey(order)),
            Some(State::Held(_, orders)) => orders.push(order),
            _ => {}
        }
    }

    fn stop(&mut self, key: StepKey, cause: StopCause) {
        match self.known.get_mut(&key) {
            Some(State::Held(..)) => {
                self.end(
                    key,
                    StepReport { exit: Exit::Signal(libc::SIGTERM as u8), ..StepReport::default() },
                );
            }
            Some(State::Running(running)) if key.step == StepId::Extern => running.stop = Some(cause),
            _ => self.forward(key, Order::Stop(key, cause)),
        }
    }

    /// A launch that still runs is killed and reported like any other, so it is never lost sight of.
    fn forget(&mut self, key: StepKey) {
        if let Some(State::Running(running)) = self.known.get(&key) {
            running.send(&Instruction::Abandon);
        } else if self.known.remove(&key).is_some() {
            self.spool.forget(key);
        }
    }

    /// Does what has become possible for the steps of one job: its `Extern` step starts first and stops last.
    fn advance(&mut self, handle: &Handle, changed: StepKey) {
        let [first, outer, last] = [StepId::Batch, StepId::Extern, StepId::Numbered(u32::MAX)]
            .map(|step| StepKey { step, ..changed });
        if changed != outer {
            self.release(handle, changed, outer);
        } else {
            let keys: Vec<StepKey> = self.known.range(first..=last).map(|(&key, _)| key).collect();
            [outer].into_iter().chain(keys).for_each(|key| self.release(handle, key, outer));
        }
        if let Some(&State::Running(Running { stop: Some(cause), .. })) = self.known.get(&outer)
            && self.known.range(first..=last).all(|(&key, state)| key == outer || state.report().is_some())
        {
            self.forward(outer, Order::Stop(outer, cause));
        }
    }

    fn release(&mut self, handle: &Handle, key: StepKey, outer: StepKey) {
        let Some(State::Held(launch, _)) = self.known.get(&key) else { return };
        match self.known.get(&outer) {
            _ if key == outer || !launch.brief.after_extern => self.start(handle, key),
            Some(State::Running(Running { ready: true, .. })) => self.start(handle, key),
            Some(State::Ended(report)) => {
                let over = || Fault::Launch("the job has already ended on this node".into());
                self.end(key, failed(report.fault.clone().unwrap_or_else(over)));
            }
            _ => {}
        }
    }

    fn start(&mut self, handle: &Handle, key: StepKey) {
        let Some(State::Held(launch, orders)) = self.known.remove(&key) else { return };
        tracing::debug!("launching {key}");
        match self
            .spawner
            .supervisor(launch.brief.grant.job.owner.uid)
            .and_then(|supervisor| attend(handle, key, supervisor))
        {
            Ok(running) => {
                running.send(&launch);
                orders.into_iter().for_each(|order| running.send(&Instruction::Obey(order)));
                self.known.insert(key, State::Running(running));
            }
            Err(error) => self.end(key, failed(Fault::Setup(format!("no supervisor: {error}").into()))),
        }
        let handle = handle.clone();
        spawn_local(async move { handle.borrow_mut().spawner.prepare_spare() });
    }

    fn end(&mut self, key: StepKey, report: StepReport) {
        match &report.fault {
            Some(fault) => tracing::warn!("step {key} failed: {fault:?}"),
            None => tracing::debug!("step {key} ended with {}", report.exit),
        }
        self.reports.take_if(|reports| reports.send(Report::Ended(key, report.clone())).is_err());
        self.known.insert(key, State::Ended(report));
    }
}

impl State {
    fn report(&self) -> Option<&StepReport> {
        match self {
            Self::Ended(report) => Some(report),
            _ => None,
        }
    }
}

impl Running {
    fn send(&self, message: &impl minicbor::Encode<()>) {
        // A supervisor that has gone needs no orders, and its end is on the way.
        let _ = self.frames.send(frame::framed(message));
    }
}

fn failed(fault: Fault) -> StepReport {
    StepReport { exit: Exit::Code(1), fault: Some(fault), ..StepReport::default() }
}

fn attend(handle: &Handle, key: StepKey, supervisor: UnixStream) -> io::Result<Running> {
    supervisor.set_nonblocking(true)?;
    let (frames, outgoing) = unbounded_channel();
    spawn_local(follow(handle.clone(), key, tokio::net::UnixStream::from_std(supervisor)?, outgoing));
    Ok(Running { frames, ready: false, stop: None })
}

async fn follow(
    handle: Handle,
    key: StepKey,
    mut supervisor: tokio::net::UnixStream,
    mut outgoing: UnboundedReceiver<Vec<u8>>,
) {
    let (reader, mut writer) = supervisor.split();
    let speak = async {
        while let Some(bytes) = outgoing.recv().await
            && writer.write_all(&bytes).await.is_ok()
        {}
        std::future::pending().await
    };
    let heard = tokio::select! {
        biased;
        never = speak => never,
        heard = listen(&handle, key, reader) => heard,
    };
    let report = match heard {
        Some(report) => report,
        None => inquest(&handle, key).await,
    };
    let mut steps = handle.borrow_mut();
    steps.end(key, report);
    steps.advance(&handle, key);
}

async fn listen(handle: &Handle, key: StepKey, reader: impl AsyncRead + Unpin) -> Option<StepReport> {
    let mut reader = BufReader::with_capacity(256, reader);
    loop {
        match frame::receive(&mut reader, frame::MOST_REQUEST_BYTES).await.ok()?? {
            News::Ended(report) => return Some(report),
            News::Stuck(cause) => {
                handle
                    .borrow_mut()
                    .reports
                    .take_if(|reports| reports.send(Report::Stuck(key, cause)).is_err());
            }
            News::Ready => {
                let mut steps = handle.borrow_mut();
                if let Some(State::Running(running)) = steps.known.get_mut(&key) {
                    running.ready = true;
                }
                steps.reports.take_if(|reports| reports.send(Report::Ready(key)).is_err());
                steps.advance(handle, key);
            }
        }
    }
}

/// What became of a step whose supervisor hung up without a report.
async fn inquest(handle: &Handle, key: StepKey) -> StepReport {
    let spool = handle.borrow().spool.clone();
    match spool.report(key) {
        Ok(Some(report)) => report,
        Ok(None) => {
            if let Ok((session, _)) = spool.supervisor_of(key) {
                let cgroups = handle.borrow().cgroups.clone();
                let bury = move || {
                    cgroups.into_iter().for_each(|cgroups| cgroups.bury(key));
                    family::kill_session(session);
                };
                let _ = spawn_blocking(bury).await;
            }
            failed(Fault::Lost)
        }
        Err(_) => failed(Fault::Setup("its supervisor did not start; see the node's log".into())),
    }
}
