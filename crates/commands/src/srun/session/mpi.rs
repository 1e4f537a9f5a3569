//! What a session does for the ranks of an MPI program.

use std::time::Instant;

use muster_model::Exit;
use muster_wire::mpi::{MOST_FENCE_BYTES, Reply, Request};
use muster_wire::tasks::ToSupervisor;
use nix::sys::signal::Signal;

use super::Session;

impl Session {
    pub(super) fn heed_mpi(&mut self, node: usize, request: Request) {
        match request {
            Request::Initialized(rank) => self.roll.initialize(rank, Instant::now()),
            Request::Finalized(rank) => self.roll.finalize(rank),
            Request::Abort { rank, code, message } => self.abort_mpi(rank, code, &message),
            Request::Fence { group, nodes, data } => {
                if !self.exchange.arrive(node, group, nodes as usize, &data) && !self.is_ending {
                    let most = MOST_FENCE_BYTES >> 20;
                    self.complain(format_args!("the tasks brought more than {most} MiB to an MPI fence"));
                    self.end_step(Signal::SIGTERM);
                }
            }
            Request::Fetch { rank, node: holder } => self.exchange.fetch(node, holder as usize, rank),
            Request::Supply(rank, data) => self.exchange.supply(node, rank, data),
            Request::Complaint(line) => self.complain(line),
        }
    }

    pub(super) fn deliver_mpi(&mut self) {
        if self.exchange.has_mail() {
            self.nodes.top_up(|node| self.exchange.next_for(node).map(ToSupervisor::Mpi));
        }
    }

    /// When a rank that left without finalizing ends the step.
    pub(super) fn mpi_deadline(&self) -> Option<Instant> {
        let applies = !self.is_ending && self.tally.rules.kill_on_bad_exit != Some(false);
        self.roll.deadline().filter(|_| applies && self.tally.has_running())
    }

    pub(super) fn meet_mpi_deadline(&mut self) {
        if self.mpi_deadline().is_some_and(|at| Instant::now() >= at) {
            self.name_deserter();
            self.inform(format_args!("Terminating {}", self.step_name()));
            self.least_exit = self.least_exit.max(Exit::Code(1));
            self.end_step(Signal::SIGTERM);
        }
    }

    /// Ranks often fail by themselves when one has left, and then their errors hide the cause.
    pub(super) fn explain_mpi_failure(&mut self) {
        if !self.is_ending && self.total_tasks > 1 && self.tally.worst() != Exit::SUCCESS {
            self.name_deserter();
        }
    }

    fn name_deserter(&mut self) {
        let Some((rank, how)) = self.roll.deserter() else { return };
        self.tell_failures();
        self.complain(format_args!("{} failed first: {how}", self.task_name(rank)));
    }

    /// An abort that comes later is an effect of what is ending the step already.
    fn abort_mpi(&mut self, rank: u32, code: i32, message: &str) {
        if self.is_ending {
            return;
        }
        self.name_deserter();
        // Open MPI has nothing else to say when it has printed its own message.
        let message = Some(message.trim()).filter(|text| !["", "N/A"].contains(text));
        let message = message.map(|text| format!(": {text}")).unwrap_or_default();
        self.tell_failures();
        self.complain(format_args!("{} called MPI_Abort with code {code}{message}", self.task_name(rank)));
        // A multiple of 256 must not turn into success.
        let status = (code as u8).max(u8::from(code != 0));
        (self.is_ending, self.abort_exit) = (true, Some(Exit::Code(status)));
        self.nodes.tell_all(ToSupervisor::Mpi(Reply::Abort(status)));
    }
}
