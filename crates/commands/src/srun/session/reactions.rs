//! What a session does, and tells the user, when something fails or a signal comes.

use std::fmt::Display;
use std::time::{Duration, Instant};

use muster_model::{Exit, Fault, hostlist};
use muster_wire::tasks::ToSupervisor;
use nix::sys::signal::Signal;

use super::Session;
use crate::cli::{Error, printable};
use crate::srun::signals::Wish;
use crate::srun::sink::Target;
use crate::srun::tally::{self, Doom};
use crate::srun::terminal;

const GATHERING: Duration = Duration::from_millis(100);

impl Session {
    /// Failures are told a little late, so that those of one cause share a line.
    pub(super) fn count(&mut self, node: usize, exits: Vec<(u32, Exit)>) {
        for (rank, exit) in exits {
            self.tally.record(rank, exit, Instant::now());
            self.roll.record_exit(rank, exit, Instant::now());
            if exit != Exit::SUCCESS && self.abort_exit.is_none() {
                self.untold.entry(node).or_default().push((rank, exit));
                self.tell_at.get_or_insert(Instant::now() + GATHERING);
            }
        }
    }

    pub(super) fn tell_failures(&mut self) {
        self.tell_at = None;
        for (node, exits) in std::mem::take(&mut self.untold) {
            // Tasks that were ended because their reader left are no news.
            if self.loss.is_none() {
                let name = self.step.layout.nodes[node].share.node.clone();
                tally::failures(&exits).iter().for_each(|line| self.complain(format_args!("{name}: {line}")));
            }
        }
    }

    pub(super) fn suffer(&mut self, fault: &Fault) {
        match fault {
            Fault::Launch(cause) | Fault::Setup(cause) => {
                self.complain(format_args!("Task launch for {} failed: {cause}", self.step_name()));
            }
            // The node has given the figures in the step's error stream.
            Fault::OutOfMemory(_) => {
                self.ran_out_of_memory = true;
                self.complain(format_args!("{}: Out Of Memory", self.step_name()));
            }
            Fault::Cleanup(cause) => self.complain(cause),
            Fault::Lost => self.complain(format_args!("A supervisor of {} has died", self.step_name())),
        }
        self.least_exit = Exit::Code(1);
        if !(self.manner.outlives_oom && matches!(fault, Fault::OutOfMemory(_))) {
            self.end_step(Signal::SIGTERM);
        }
    }

    pub(super) fn lose(&mut self, node: usize) {
        self.complain(format_args!("Node failure on {}", self.step.layout.nodes[node].share.node.clone()));
        self.least_exit = Exit::Code(1);
        if !self.manner.no_kill {
            self.end_step(Signal::SIGTERM);
        }
    }

    pub(super) fn give_up_on_nodes(&mut self) {
        let silent =
            hostlist::compress(self.nodes.unfinished().map(|node| &*self.step.layout.nodes[node].share.node));
        if !self.manner.onlooker {
            self.complain(format_args!("{} has ended with no word from {silent}", self.step_name()));
            self.least_exit = Exit::Code(1);
        }
    }

    /// A reader that has left ends the step, as SIGPIPE would. A full disk must not cost a long run its life.
    pub(super) fn lose_output(&mut self, error: Error) {
        if error.is_silent() {
            return self.abort(error);
        }
        error.to_string().lines().for_each(|line| self.complain(line));
        self.least_exit = Exit::Code(1);
    }

    pub(super) fn lose_patience(&mut self) {
        if self.manner.onlooker {
            return self.abort(Error::new(format!("No node of {} has answered", self.step_name())));
        }
        self.grant(Wish::Leave(Signal::SIGTERM));
    }

    pub(super) fn abort(&mut self, error: Error) {
        self.leaving = self.manner.onlooker.then_some(Exit::Code(error.status()));
        self.loss.get_or_insert(error);
        self.end_step(Signal::SIGTERM);
    }

    pub(super) fn grant(&mut self, wish: Wish) {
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
                let grace = Duration::from_secs(self.kill_wait.into()) + super::LAST_SILENCE;
                self.patience.get_or_insert(Instant::now() + grace);
            }
            Wish::Leave(signal) => {
                self.nodes.tell_all(ToSupervisor::Terminate(Signal::SIGKILL as i32));
                self.leaving = Some(Exit::Signal(signal as u8));
            }
        }
    }

    pub(super) fn carry_out(&mut self, doom: Doom) {
        self.tell_failures();
        let signal = match doom {
            Doom::Failure(rank, exit) => {
                self.complain(format_args!(
                    "{} failed first: {}",
                    self.task_name(rank),
                    tally::describe(exit)
                ));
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

    pub(super) fn end_step(&mut self, signal: Signal) {
        if !self.manner.onlooker {
            self.is_ending = true;
            self.nodes.tell_all(ToSupervisor::Terminate(signal as i32));
        }
    }

    pub(super) fn show_states(&mut self) {
        let name = self.step_name();
        self.tally.states().iter().for_each(|line| self.inform(format_args!("{name} {line}")));
    }

    pub(super) fn task_name(&self, rank: u32) -> String {
        format!("task {rank} on {}", self.step.layout.node_of(rank).unwrap_or_default())
    }

    pub(super) fn step_name(&self) -> String {
        format!("StepId={}.{}", self.job, self.step.id)
    }

    pub(super) fn inform(&mut self, message: impl Display) {
        if !self.manner.quiet {
            self.write_line(format!("{}: {message}", self.manner.command));
        }
    }

    pub(super) fn complain(&mut self, message: impl Display) {
        self.write_line(format!("{}: error: {message}", self.manner.command));
    }

    /// Through the sink, to keep its place among the tasks' output.
    pub(super) fn write_line(&mut self, line: impl Display) {
        let ending = if self.raw.is_some() { "\r\n" } else { "\n" };
        self.sink.buffer(Target::Own).extend([&*printable(&line.to_string()), ending].concat().as_bytes());
    }
}
