//! Attending a running step: its streams, its signals and its end.

mod mpi;
mod reactions;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use muster_model::{Exit, JobId, Step, StepId};
use muster_wire::client::Client;
use muster_wire::request::{Reply, Request};
use muster_wire::tasks::{Greeting, Stream, ToSrun, ToSupervisor, label_lines};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::doors::Doors;
use super::inbox::{Event, Inbox};
use super::mpi::{Exchange, Roll};
use super::nodes::{LinkId, Nodes};
use super::routes::Ends;
use super::signals::{OnInterrupt, Signals};
use super::sink::{Sink, Target};
use super::source::Source;
use super::tally::{Rules, Tally};
use super::terminal::Raw;
use crate::cli::{Error, Result};

/// A step that is over sooner than this costs the controller no watcher.
const WATCH_AFTER: Duration = Duration::from_millis(200);
/// Once the controller has said that the step is over, a node that stays silent for this long is gone.
const LAST_SILENCE: Duration = Duration::from_secs(3);
const ONLOOKER_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Manner {
    pub command: &'static str,
    /// It only looks on: nothing that happens to it ends the step.
    pub onlooker: bool,
    pub label: bool,
    /// The only ranks whose output and whose errors are shown.
    pub filters: [Option<u32>; 2],
    pub terminal: bool,
    pub quiet: bool,
    pub no_kill: bool,
    /// Tasks go on when others have run out of memory.
    pub outlives_oom: bool,
    pub kill_on_bad_exit: Option<bool>,
    pub wait: Option<Duration>,
    pub on_interrupt: OnInterrupt,
}

pub struct Session {
    manner: Manner,
    job: JobId,
    step: Step,
    total_tasks: u32,
    doors: Doors,
    nodes: Nodes,
    tally: Tally,
    roll: Roll,
    exchange: Exchange,
    /// The failed ranks of each node that the user has yet to hear of, and when that is due.
    untold: BTreeMap<usize, Vec<(u32, Exit)>>,
    tell_at: Option<Instant>,
    inbox: Inbox,
    sink: Sink,
    source: Source,
    signals: Signals,
    raw: Option<Raw>,
    watch: Watch,
    /// The grace that the nodes give to tasks.
    kill_wait: u32,
    is_ending: bool,
    ran_out_of_memory: bool,
    /// What the step counts as at least, whatever its tasks say.
    least_exit: Exit,
    /// Set by MPI_Abort, whose code is the step's.
    abort_exit: Option<Exit>,
    /// Set to leave at once with this status.
    leaving: Option<Exit>,
    /// When to stop waiting: for a step that a signal has ended, or for the first word to an onlooker.
    patience: Option<Instant>,
    /// Why input or output was lost.
    loss: Option<Error>,
}

/// What the controller has been asked about the step, in case a node never calls or never hangs up.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    From(Instant),
    Asked,
    /// The step is over, and this is when a node was last heard.
    Over(Instant),
}

#[derive(Clone, Copy)]
enum Ready {
    Signals,
    Inbox,
    Door(usize),
    /// With whether its node is known.
    Link(LinkId, bool),
}

impl Manner {
    pub fn of(command: &'static str) -> Self {
        Self {
            command,
            onlooker: false,
            label: false,
            filters: [None; 2],
            terminal: false,
            quiet: false,
            no_kill: false,
            outlives_oom: false,
            kill_on_bad_exit: None,
            wait: None,
            on_interrupt: OnInterrupt::Quit,
        }
    }
}

impl Session {
    pub fn new(job: JobId, step: Step, doors: Doors, ends: Ends, manner: Manner) -> Result<Self> {
        muster_wire::daemon::allow_many_files()?;
        let (inbox, total_tasks) = (Inbox::new()?, step.layout.tasks());
        Ok(Self {
            signals: Signals::catch(manner.on_interrupt)?,
            raw: manner.terminal.then(Raw::enter).transpose()?,
            nodes: Nodes::new(&step),
            tally: Tally::new(
                total_tasks,
                Rules { kill_on_bad_exit: manner.kill_on_bad_exit, wait: manner.wait },
            ),
            sink: Sink::new(ends.output, ends.error, inbox.post.clone())?,
            source: ends.input.map_or(Source::Over, Source::Unread),
            watch: Watch::From(Instant::now() + WATCH_AFTER),
            roll: Roll::default(),
            exchange: Exchange::default(),
            untold: BTreeMap::new(),
            tell_at: None,
            kill_wait: 0,
            is_ending: false,
            ran_out_of_memory: false,
            least_exit: Exit::SUCCESS,
            abort_exit: None,
            leaving: None,
            patience: manner.onlooker.then(|| Instant::now() + ONLOOKER_PATIENCE),
            loss: None,
            manner,
            job,
            step,
            total_tasks,
            doors,
            inbox,
        })
    }

    /// Returns how the step ended, once none of its processes is left.
    pub fn run(&mut self) -> Result<Exit> {
        while !self.nodes.are_all_over() && self.leaving.is_none() {
            if self.nodes.want_input() {
                self.source.request(&self.inbox.post)?;
            }
            let ready = self.wait()?;
            if ready.is_empty() && self.deadline_of_silence().is_some_and(|at| Instant::now() >= at) {
                self.give_up_on_nodes();
                break;
            }
            for each in ready {
                self.serve(each)?;
            }
            self.meet_deadlines()?;
            self.nodes.flush();
            self.deliver_mpi();
            self.sink.flush()?;
        }
        self.tell_failures();
        self.explain_mpi_failure();
        Ok(self.exit())
    }

    pub fn step_id(&self) -> StepId {
        self.step.id
    }

    /// And is over on every node.
    pub fn ran_out_of_memory(&self) -> bool {
        self.ran_out_of_memory && self.leaving.is_none()
    }

    pub fn was_interrupted(&self) -> bool {
        self.signals.have_ended_step()
    }

    /// Waits until the last output is written, and returns the command's exit status.
    pub fn close(mut self) -> Result<ExitCode> {
        let status = self.exit().shell_status();
        self.signals.release();
        if self.leaving.is_none() {
            self.sink.close()?;
        }
        let late = self.inbox.take().into_iter().find_map(|event| match event {
            Event::WriteFailed(error) => Some(lost_output(error)),
            _ => None,
        });
        self.loss.take().or(late).map_or(Ok(status.into()), Err)
    }

    fn exit(&self) -> Exit {
        self.leaving.or(self.abort_exit).unwrap_or(self.tally.worst().max(self.least_exit))
    }

    fn wait(&self) -> io::Result<Vec<Ready>> {
        let readable = |descriptor, ready| (PollFd::new(descriptor, PollFlags::POLLIN), ready);
        let own =
            [readable(self.signals.as_fd(), Ready::Signals), readable(self.inbox.as_fd(), Ready::Inbox)];
        let doors =
            self.doors.descriptors().zip(0..).map(|(door, position)| readable(door, Ready::Door(position)));
        let has_room = !self.sink.is_full();
        let links = self.nodes.links().filter_map(|(id, channel, is_known)| {
            let interest = channel.interest(has_room || !is_known);
            (!interest.is_empty())
                .then(|| (PollFd::new(channel.as_fd(), interest), Ready::Link(id, is_known)))
        });
        let (mut descriptors, meanings): (Vec<_>, Vec<_>) = own.into_iter().chain(doors).chain(links).unzip();
        match poll(&mut descriptors, self.timeout()) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready =
            descriptors.iter().zip(meanings).filter(|(descriptor, _)| descriptor.any() != Some(false));
        Ok(ready.map(|(_, meaning)| meaning).collect())
    }

    fn timeout(&self) -> PollTimeout {
        let watch = if let Watch::From(at) = self.watch { Some(at) } else { self.deadline_of_silence() };
        let Some(first) = [watch, self.tally.deadline(), self.mpi_deadline(), self.tell_at, self.patience]
            .into_iter()
            .flatten()
            .min()
        else {
            return PollTimeout::NONE;
        };
        let millis = first.saturating_duration_since(Instant::now()).as_millis() + 1;
        PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)
    }

    /// Silence means nothing while this end is not listening.
    fn deadline_of_silence(&self) -> Option<Instant> {
        let Watch::Over(heard) = self.watch else { return None };
        (!self.sink.is_full()).then(|| if self.nodes.has_links() { heard + LAST_SILENCE } else { heard })
    }

    fn serve(&mut self, ready: Ready) -> Result {
        match ready {
            Ready::Signals => self.signals.next_wish().into_iter().for_each(|wish| self.grant(wish)),
            Ready::Inbox => self.inbox.take().into_iter().for_each(|event| self.note(event)),
            Ready::Door(door) => self.nodes.admit(&self.doors, door)?,
            Ready::Link(_, true) if self.sink.is_full() => {}
            Ready::Link(id, _) => {
                let Some((node, messages, is_lost)) = self.nodes.hear(id) else { return Ok(()) };
                let is_over = is_lost || matches!(messages.last(), Some(ToSrun::Done(_)));
                messages.into_iter().for_each(|message| self.heed(node, message));
                if is_over {
                    self.exchange.lose(node);
                }
                if is_lost {
                    self.lose(node);
                }
            }
        }
        if let Watch::Over(heard) = &mut self.watch {
            *heard = Instant::now();
        }
        Ok(())
    }

    fn heed(&mut self, node: usize, message: ToSrun) {
        match message {
            ToSrun::Hello(greeting) => self.greet(&greeting),
            ToSrun::Output(rank, stream, text) => self.show(rank, stream, &text),
            ToSrun::Notice(line) => self.write_line(format_args!("slurmstepd: error: {line}")),
            ToSrun::Exited(exits) => self.count(node, exits),
            ToSrun::Mpi(request) => self.heed_mpi(node, request),
            ToSrun::Stopping if !std::mem::replace(&mut self.is_ending, true) => {
                let seconds = self.kill_wait.saturating_add(2);
                self.inform(format_args!(
                    "Job step aborted: Waiting up to {seconds} seconds for job step to finish."
                ));
            }
            ToSrun::Done(Some(fault)) => self.suffer(&fault),
            ToSrun::Stopping | ToSrun::InputTaken(_) | ToSrun::Usage(_) | ToSrun::Done(None) => {}
        }
    }

    fn greet(&mut self, greeting: &Greeting) {
        let rules = &mut self.tally.rules;
        rules.kill_on_bad_exit = rules.kill_on_bad_exit.or(greeting.kill_on_bad_exit.then_some(true));
        rules.wait = rules.wait.or(Some(Duration::from_secs(greeting.wait_time.0.into())));
        self.kill_wait = greeting.kill_wait.0;
        self.patience.take_if(|_| self.manner.onlooker);
    }

    fn show(&mut self, rank: u32, stream: Stream, text: &[u8]) {
        if self.manner.filters[stream as usize].is_some_and(|only| only != rank) {
            return;
        }
        let buffer = self.sink.buffer(if stream == Stream::Output { Target::Output } else { Target::Error });
        if self.manner.label {
            label_lines(buffer, text, rank, self.total_tasks)
        } else {
            buffer.extend(text)
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::Input(Some(chunk)) => {
                self.source.note_chunk();
                self.nodes.feed(chunk);
            }
            Event::Input(None) if self.manner.terminal => {}
            Event::Input(None) => self.nodes.tell_all(ToSupervisor::EndOfInput),
            // The tasks must not take a part of their input for all of it.
            Event::ReadFailed(cause) => {
                self.abort(Error::new("Unable to read the tasks' input").because(cause))
            }
            Event::WriteFailed(cause) => self.lose_output(lost_output(cause)),
            Event::Drained => {}
            Event::StepEnded(fault) => {
                fault
                    .filter(|_| self.least_exit == Exit::SUCCESS && !self.nodes.have_all_called())
                    .inspect(|it| self.suffer(it));
                self.watch = Watch::Over(Instant::now());
            }
        }
    }

    fn meet_deadlines(&mut self) -> io::Result<()> {
        if matches!(self.watch, Watch::From(at) if Instant::now() >= at) {
            self.watch = Watch::Asked;
            let (request, post) = (Request::AwaitStep(self.job, self.step.id), self.inbox.post.clone());
            std::thread::Builder::new().spawn(move || {
                if let Ok(Reply::StepEnded(fault)) = Client::new().follow(request) {
                    post.send(Event::StepEnded(fault));
                }
            })?;
        }
        if self.tell_at.is_some_and(|at| Instant::now() >= at) {
            self.tell_failures();
        }
        if self.patience.is_some_and(|at| Instant::now() >= at) {
            self.lose_patience();
        }
        let doom = self.tally.take_doom(Instant::now()).filter(|_| !self.is_ending && !self.manner.onlooker);
        doom.into_iter().for_each(|doom| self.carry_out(doom));
        self.meet_mpi_deadline();
        Ok(())
    }
}

fn lost_output(cause: io::Error) -> Error {
    let error = Error::from(cause);
    if error.is_silent() { error } else { error.or_headline("Unable to write the tasks' output") }
}
