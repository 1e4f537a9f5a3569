//! The supervisor's event loop.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::{Rc, Weak};
use std::time::Instant;

use muster_model::{Exit, Fault, Job, StepId, StepReport};
use muster_wire::frame;
use muster_wire::link::{Order, Reach};
use muster_wire::tasks::{Callback, Reading, ToSrun, ToSupervisor};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::assignment::Assignment;
use super::audience::{Audience, SRUN, Seat};
use super::daemon::Daemon;
use super::enclosure::Enclosure;
use super::input::Inputs;
use super::meter::Meter;
use super::mpi::{Caller, Mpi};
use super::output::Outputs;
use super::stopping::Ending;
use super::task_epilogs::TaskEpilogs;
use super::{family, process, terminal};
use crate::isolation::clocks::Clocks;
use crate::messages::Instruction;

pub struct Supervisor<'a> {
    pub assignment: &'a Assignment<'a>,
    pub daemon: Daemon,
    pub audience: Audience,
    pub inputs: Inputs,
    pub outputs: Outputs<'a>,
    /// The file that takes the first task's errors, if one does.
    pub log: Option<Rc<File>>,
    /// The master of `--pty`.
    pub terminal: Weak<File>,
    /// The rank of each task that has not exited.
    pub tasks: HashMap<Pid, u32>,
    /// Whether any process at all is left, as of the last SIGCHLD.
    pub has_children: bool,
    pub ending: Ending,
    pub mpi: Mpi,
    pub report: StepReport,
    pub enclosure: Enclosure,
    pub clocks: Clocks,
    pub epilogs: TaskEpilogs,
    /// Of an extern step: the job with its exit status, once the controller has sent that.
    pub ended_job: Option<Job>,
    meter: Meter,
    children: SignalFd,
}

/// What a descriptor that is ready stands for.
#[derive(Clone, Copy)]
pub enum Source {
    Children,
    Agent,
    Door,
    Listener(Seat),
    Input,
    Output(usize),
    Mpi(Caller),
    MemoryBell,
}

/// The descriptors of one round. They are served in the order in which they were added.
#[derive(Default)]
pub struct Watches<'a> {
    descriptors: Vec<PollFd<'a>>,
    sources: Vec<Source>,
}

impl<'a> Watches<'a> {
    pub fn add(&mut self, descriptor: BorrowedFd<'a>, events: PollFlags, source: Source) {
        self.descriptors.push(PollFd::new(descriptor, events));
        self.sources.push(source);
    }

    fn wait(mut self, deadline: Option<Instant>) -> io::Result<Vec<Source>> {
        match poll(&mut self.descriptors, time_until(deadline)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready = self
            .descriptors
            .iter()
            .zip(self.sources)
            .filter(|(descriptor, _)| descriptor.any() != Some(false));
        Ok(ready.map(|(_, source)| source).collect())
    }
}

impl<'a> Supervisor<'a> {
    pub fn new(assignment: &'a Assignment<'a>, daemon: Daemon) -> io::Result<Self> {
        Ok(Self {
            assignment,
            daemon,
            audience: Audience::default(),
            inputs: Inputs::default(),
            outputs: Outputs::new(assignment),
            log: None,
            terminal: Weak::new(),
            tasks: HashMap::new(),
            has_children: false,
            ending: Ending::default(),
            mpi: Mpi::default(),
            report: StepReport::default(),
            enclosure: Enclosure::default(),
            clocks: Clocks::default(),
            epilogs: TaskEpilogs::default(),
            ended_job: None,
            meter: Meter::new(assignment.host.config.launch.sample_every),
            children: child_signals()?,
        })
    }

    /// Returns whether the step had a fault.
    pub fn run(mut self) -> io::Result<bool> {
        if let Err(fault) = self.launch() {
            self.fail(fault);
        }
        while !self.settle() {
            let deadlines = [
                self.ending.deadline(self.has_children),
                self.mpi.deadline(),
                self.enclosure.deadline(),
                self.meter.deadline().filter(|_| !self.tasks.is_empty()),
            ];
            for source in self.watches().wait(deadlines.into_iter().flatten().min())? {
                self.serve(source)?;
            }
        }
        self.conclude_mpi();
        self.conclude_memory();
        self.clocks = Clocks::default();
        self.enclosure.close_session();
        if self.assignment.step() == StepId::Extern {
            self.clear_node();
        }
        self.report.usage = self.meter.usage();
        // The agent hears first, so that the step's CPUs are free by the time `srun` has returned.
        let concluded = self.daemon.conclude(&self.report).map(|()| self.report.fault.is_some());
        self.audience.tell_all(&ToSrun::Done(self.report.fault.take()));
        if !self.ending.has_given_up() {
            self.audience.take_leave();
        }
        concluded
    }

    pub fn add_task(&mut self, pid: Pid, rank: u32) {
        self.tasks.insert(pid, rank);
        self.has_children = true;
    }

    /// The step cannot go on. `srun` learns the cause from the report.
    pub fn fail(&mut self, fault: Fault) {
        if let (Some(_), Fault::Launch(cause)) = (&self.log, &fault) {
            self.say(&cause.clone());
        }
        self.report.exit = self.report.exit.max(Exit::Code(1));
        self.report.fault.get_or_insert(fault);
        self.kill();
        self.reap();
    }

    /// Puts a line in the step's error stream.
    pub fn say(&mut self, line: &str) {
        let Some(log) = &self.log else { return self.audience.tell_all(&ToSrun::Notice(line.into())) };
        // A log that is a full pipe, or cannot be written, must not keep the step from being stopped.
        if poll(&mut [PollFd::new(log.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1) {
            let line = format!("slurmstepd: error: {line}\n");
            let _ = self.assignment.owner.act(|| (&**log).write_all(line.as_bytes()));
        }
    }

    /// Does whatever needs no waiting, and returns whether the step is over.
    fn settle(&mut self) -> bool {
        self.inputs.advance(&mut self.audience);
        self.audience.flush();
        if self.assignment.tasks.callback.is_some() && !self.audience.has_srun() {
            self.lose_srun();
        }
        self.meet_deadlines();
        if !self.tasks.is_empty() {
            self.meter.sample_if_due(&self.tasks);
        }
        if self.enclosure.deadline().is_some() {
            self.check_memory();
        }
        self.settle_mpi();
        if self.has_children || (self.assignment.step() == StepId::Extern && !self.ending.has_begun()) {
            return false;
        }
        while !self.outputs.is_empty() && !self.audience.is_full() {
            self.outputs.drain(&mut self.audience);
            self.audience.flush();
        }
        self.ending.has_given_up() || (self.outputs.is_empty() && self.audience.backlog() == 0)
    }

    /// Output comes before exits, so that a task's last words reach `srun` before the news of its end.
    fn watches(&self) -> Watches<'_> {
        let mut watches = Watches::default();
        if !self.audience.is_full() {
            self.outputs.watch(&mut watches);
            self.mpi.watch(&mut watches);
        }
        self.daemon.watch(&mut watches);
        self.audience.watch(&mut watches);
        self.inputs.watch(&mut watches);
        self.enclosure.watch(&mut watches);
        watches.add(self.children.as_fd(), PollFlags::POLLIN, Source::Children);
        watches
    }

    fn serve(&mut self, source: Source) -> io::Result<()> {
        match source {
            Source::Children => {
                self.children.read_signal()?;
                self.reap();
            }
            Source::Agent => self.daemon.instructions().into_iter().for_each(|each| self.follow(each)),
            Source::Mpi(caller) => self.serve_mpi(caller),
            Source::MemoryBell => self.enclosure.answer_bell(),
            Source::Door => self.daemon.admit(),
            Source::Listener(seat) => {
                self.audience.hear(seat).into_iter().for_each(|each| self.heed(seat, each))
            }
            Source::Output(position) if !self.audience.is_full() => {
                self.outputs.pump(position, &mut self.audience);
            }
            Source::Output(_) | Source::Input => {}
        }
        Ok(())
    }

    fn reap(&mut self) {
        let mut exits = Vec::new();
        self.has_children = loop {
            let io_before = self.meter.io_so_far();
            let (pid, exit, used) = match process::reap() {
                Ok(Some(death)) => death,
                other => break other.is_ok(),
            };
            let rank = self.tasks.remove(&pid);
            self.meter.note_death(rank, &used, io_before);
            exits.extend(rank.map(|rank| (rank, exit)));
            self.follow_with_epilog(pid, exit);
        };
        self.check_memory();
        for &(rank, exit) in &exits {
            self.report.exit = self.report.exit.max(exit);
            self.inputs.remove(rank);
        }
        if !exits.is_empty() {
            self.audience.tell_all(&ToSrun::Exited(exits));
        }
        self.sweep();
    }

    fn follow(&mut self, instruction: Instruction) {
        let Instruction::Obey(order) = instruction else { return self.abandon() };
        match order {
            Order::Signal(_, number, Reach::Leaders) => {
                family::signal(&Vec::from_iter(self.tasks.keys().copied()), number)
            }
            Order::Signal(_, number, Reach::All) => self.signal_all(number),
            Order::Stop(_, cause) => self.stop(cause),
            Order::Suspend(_, frozen) => self.suspend(frozen),
            Order::Tell(_, line) => self.say(&line),
            Order::Outcome(_, end, derived_exit) => {
                let mut job = Job { end: Some(end), ..self.assignment.job().clone() };
                job.run.iter_mut().for_each(|run| run.derived_exit = derived_exit);
                self.ended_job = Some(job);
            }
            Order::Attach(key, callback) => {
                let called = frame::decode(&callback).and_then(|callback| self.attach(&callback));
                called.unwrap_or_else(|error| tracing::info!("sattach to {key} failed: {error}"));
            }
            Order::Refused(_)
            | Order::Launch(..)
            | Order::Forget(_)
            | Order::Heard
            | Order::Reconfigure
            | Order::Instruct(_) => {}
        }
    }

    fn attach(&mut self, callback: &Callback) -> io::Result<()> {
        let seat = self.audience.call_onlooker(callback, self.assignment)?;
        if callback.wants_usage {
            let pids = self.meter.sample(&self.tasks).into_iter().map(Pid::as_raw).collect();
            let (step, node) = (self.assignment.step(), self.assignment.host.node().name.clone());
            self.audience
                .tell(seat, &ToSrun::Usage(Reading { step, node, usage: self.meter.usage(), pids }.into()));
        }
        Ok(())
    }

    fn heed(&mut self, seat: Seat, message: ToSupervisor) {
        match message {
            ToSupervisor::Input(chunk) => self.inputs.push(seat, Some(chunk)),
            ToSupervisor::EndOfInput if seat == SRUN => self.inputs.push(seat, None),
            ToSupervisor::EndOfInput => {}
            ToSupervisor::Signal(number) => self.signal_all(number),
            ToSupervisor::Terminate(number) => self.terminate(number),
            ToSupervisor::Mpi(reply) if seat == SRUN => self.heed_mpi(reply),
            ToSupervisor::Mpi(_) => {}
            ToSupervisor::Resize(window) => {
                // A terminal that has been closed has no size to change.
                let _ = self.terminal.upgrade().map(|master| terminal::resize(&master, window));
            }
        }
    }
}

pub fn child_signals() -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Rounded up, so that the deadline has passed when `poll` returns.
pub fn time_until(deadline: Option<Instant>) -> PollTimeout {
    let Some(deadline) = deadline else { return PollTimeout::NONE };
    let millis = deadline.saturating_duration_since(Instant::now()).as_millis() + 1;
    PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)
}
