//! Attending a running step: its streams, its signals and its end.

use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use muster_model::{Exit, Fault, JobId, Step, hostlist};
use muster_wire::client::Client;
use muster_wire::request::{Reply, Request};
use muster_wire::tasks::{Greeting, Stream, ToSrun, ToSupervisor, label_lines};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;

use super::doors::Doors;
use super::inbox::{Event, Inbox};
use super::nodes::{LinkId, Nodes};
use super::routes::Ends;
use super::signals::{OnInterrupt, Signals, Wish};
use super::sink::{Sink, Target};
use super::source::Source;
use super::tally::{self, Doom, Rules, Tally};
use super::terminal::{self, Raw};
use crate::cli::{Error, Result, printable};

/// A step that is over sooner than this costs the controller no watcher.
const WATCH_AFTER: Duration = Duration::from_millis(200);
/// Once the controller has said that the step is over, a node that stays silent for this long is gone.
const LAST_SILENCE: Duration = Duration::from_secs(3);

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
    inbox: Inbox,
    sink: Sink,
    source: Source,
    signals: Signals,
    raw: Option<Raw>,
    watch: Watch,
    /// The grace that the nodes give to tasks.
    kill_wait: u32,
    is_ending: bool,
    /// What the step counts as at least, whatever its tasks say.
    least_exit: Exit,
    /// Set to leave at once with this status.
    leaving: Option<Exit>,
    /// Why output was lost.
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
    Link(LinkId),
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
            kill_wait: 0,
            is_ending: false,
            least_exit: Exit::SUCCESS,
            leaving: None,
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
            self.sink.flush()?;
        }
        Ok(self.exit())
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
        self.leaving.unwrap_or(self.tally.worst().max(self.least_exit))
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
            (!interest.is_empty()).then(|| (PollFd::new(channel.as_fd(), interest), Ready::Link(id)))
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
        let Some(first) = watch.into_iter().chain(self.tally.deadline()).min() else {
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
            Ready::Link(id) => {
                let Some((node, messages, is_lost)) = self.nodes.hear(id) else { return Ok(()) };
                messages.into_iter().for_each(|message| self.heed(node, message));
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
            ToSrun::Exited(exits) => self.count(node, &exits),
            ToSrun::Stopping if !std::mem::replace(&mut self.is_ending, true) => {
                let seconds = self.kill_wait.saturating_add(2);
                self.inform(format_args!(
                    "Job step aborted: Waiting up to {seconds} seconds for job step to finish."
                ));
            }
            ToSrun::Done(Some(fault)) => self.suffer(&fault),
            ToSrun::Stopping | ToSrun::InputTaken(_) | ToSrun::Done(None) => {}
        }
    }

    fn greet(&mut self, greeting: &Greeting) {
        let rules = &mut self.tally.rules;
        rules.kill_on_bad_exit = rules.kill_on_bad_exit.or(greeting.kill_on_bad_exit.then_some(true));
        rules.wait = rules.wait.or(Some(Duration::from_secs(greeting.wait_time.0.into())));
        self.kill_wait = greeting.kill_wait.0;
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

    fn count(&mut self, node: usize, exits: &[(u32, Exit)]) {
        exits.iter().for_each(|&(rank, exit)| self.tally.record(rank, exit, Instant::now()));
        // Tasks that were ended because their reader left are no news.
        if self.loss.is_none() {
            let name = self.step.layout.nodes[node].share.node.clone();
            tally::failures(exits).iter().for_each(|line| self.complain(format_args!("{name}: {line}")));
        }
    }

    fn suffer(&mut self, fault: &Fault) {
        match fault {
            Fault::Launch(cause) | Fault::Setup(cause) => {
                self.complain(format_args!("Task launch for {} failed: {cause}", self.step_name()));
            }
            Fault::OutOfMemory(cause) | Fault::Cleanup(cause) => self.complain(cause),
            Fault::Lost => self.complain(format_args!("A supervisor of {} has died", self.step_name())),
        }
        self.least_exit = Exit::Code(1);
        self.end_step(Signal::SIGTERM);
    }

    fn lose(&mut self, node: usize) {
        self.complain(format_args!("Node failure on {}", self.step.layout.nodes[node].share.node.clone()));
        self.least_exit = Exit::Code(1);
        if !self.manner.no_kill {
            self.end_step(Signal::SIGTERM);
        }
    }

    fn give_up_on_nodes(&mut self) {
        let silent =
            hostlist::compress(self.nodes.unfinished().map(|node| &*self.step.layout.nodes[node].share.node));
        if !self.manner.onlooker {
            self.complain(format_args!("{} has ended with no word from {silent}", self.step_name()));
            self.least_exit = Exit::Code(1);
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
            Event::WriteFailed(cause) => self.abort(lost_output(cause)),
            Event::Drained => {}
            Event::StepEnded(fault) => {
                fault
                    .filter(|_| self.least_exit == Exit::SUCCESS && !self.nodes.have_all_called())
                    .inspect(|it| self.suffer(it));
                self.watch = Watch::Over(Instant::now());
            }
        }
    }

    fn abort(&mut self, error: Error) {
        self.leaving = self.manner.onlooker.then_some(Exit::Code(error.status()));
        self.loss.get_or_insert(error);
        self.end_step(Signal::SIGTERM);
    }

    fn grant(&mut self, wish: Wish) {
        match wish {
            Wish::Resize if self.manner.terminal => {
                self.nodes.tell_all(ToSupervisor::Resize(terminal::window()))
            }
            Wish::Resize => {}
            Wish::Forward(signal) => self.nodes.tell_all(ToSupervisor::Signal(signal as i32)),
            Wish::End(signal) | Wish::Leave(signal) if self.manner.onlooker => {
                self.leaving = Some(Exit::Signal(signal as u8));
            }
            Wish::Status => {
                self.inform("interrupt (one more within 1 sec to abort)");
                self.show_states();
            }
            Wish::End(signal) => {
                match signal {
                    Signal::SIGINT => self.inform(format_args!("sending Ctrl-C to {}", self.step_name())),
                    _ => self.inform("forcing job termination"),
                }
                self.end_step(signal);
            }
            Wish::Leave(signal) => {
                self.nodes.tell_all(ToSupervisor::Terminate(Signal::SIGKILL as i32));
                self.leaving = Some(Exit::Signal(signal as u8));
            }
        }
    }

    fn meet_deadlines(&mut self) -> io::Result<()> {
        if matches!(self.watch, Watch::From(at) if Instant::now() >= at) {
            self.watch = Watch::Asked;
            let (request, post) = (Request::AwaitStep(self.job, self.step.id), self.inbox.post.clone());
            std::thread::Builder::new().spawn(move || {
                if let Ok(Reply::StepEnded) = Client::new().follow(request) {
                    post.send(Event::StepEnded(None));
                }
            })?;
        }
        let doom = self.tally.take_doom(Instant::now()).filter(|_| !self.is_ending && !self.manner.onlooker);
        doom.into_iter().for_each(|doom| self.carry_out(doom));
        Ok(())
    }

    fn carry_out(&mut self, doom: Doom) {
        let signal = match doom {
            Doom::Failure(rank, exit) => {
                let part = self.step.layout.nodes.iter().find(|part| part.ranks.contains(&rank));
                let node = part.map(|part| part.share.node.clone()).unwrap_or_default();
                self.complain(format_args!("task {rank} on {node} failed first: {}", tally::describe(exit)));
                Signal::SIGTERM
            }
            Doom::Waited(wait) => {
                self.inform(format_args!("First task exited {}s ago", wait.as_secs()));
                self.show_states();
                Signal::SIGKILL
            }
        };
        self.inform(format_args!("Terminating {}", self.step_name()));
        self.end_step(signal);
    }

    fn end_step(&mut self, signal: Signal) {
        if !self.manner.onlooker {
            self.is_ending = true;
            self.nodes.tell_all(ToSupervisor::Terminate(signal as i32));
        }
    }

    fn show_states(&mut self) {
        let name = self.step_name();
        self.tally.states().iter().for_each(|line| self.inform(format_args!("{name} {line}")));
    }

    fn step_name(&self) -> String {
        format!("StepId={}.{}", self.job, self.step.id)
    }

    fn inform(&mut self, message: impl Display) {
        if !self.manner.quiet {
            self.write_line(format!("{}: {message}", self.manner.command));
        }
    }

    fn complain(&mut self, message: impl Display) {
        self.write_line(format!("{}: error: {message}", self.manner.command));
    }

    /// Through the sink, to keep its place among the tasks' output.
    fn write_line(&mut self, line: impl Display) {
        let ending = if self.raw.is_some() { "\r\n" } else { "\n" };
        self.sink.buffer(Target::Own).extend([&*printable(&line.to_string()), ending].concat().as_bytes());
    }
}

fn lost_output(cause: io::Error) -> Error {
    let error = Error::from(cause);
    if error.is_silent() { error } else { error.or_headline("Unable to write the tasks' output") }
}
