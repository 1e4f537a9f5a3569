//! Ending a step: with a grace of KillWait when it is told to, and at once when only leftovers remain.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use muster_model::{StepId, StopCause};
use muster_wire::tasks::ToSrun;

use super::family;
use super::running::Supervisor;

/// How long after the SIGKILL a stalled `srun` may still hold on to a step that the controller has stopped.
const LAST_OUTPUT_PATIENCE: Duration = Duration::from_secs(2);
const LEAST_KILL_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ending {
    phase: Phase,
    /// Set once the controller has stopped the step. Output that `srun` has not taken by then is dropped.
    give_up_at: Option<Instant>,
    srun_is_lost: bool,
    is_stuck: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    /// Every process has been asked to end, and has until then, even if the tasks go first.
    Grace(Instant),
    /// Every process has been killed. One that is still there then is stuck in the kernel.
    Killing(Instant),
}

impl Ending {
    pub fn has_begun(&self) -> bool {
        self.phase != Phase::Running
    }

    pub fn has_given_up(&self) -> bool {
        self.give_up_at.is_some_and(|at| Instant::now() >= at)
    }

    pub fn deadline(&self, has_children: bool) -> Option<Instant> {
        match self.phase {
            Phase::Grace(until) | Phase::Killing(until) if has_children => Some(until),
            _ => self.give_up_at.filter(|_| !self.has_given_up()),
        }
    }
}

impl Supervisor<'_> {
    pub fn signal_all(&self, number: i32) {
        if self.has_children {
            let mut processes = self.processes();
            processes.retain(|&pid| number == libc::SIGCONT || Some(pid) != self.mpi.survivor());
            family::signal(&processes, number);
        }
    }

    pub fn suspend(&self, frozen: bool) {
        match frozen && !self.ending.has_begun() {
            true if self.freeze_group(true) => {}
            true => family::freeze(),
            false => {
                self.freeze_group(false);
                self.signal_all(libc::SIGCONT);
            }
        }
    }

    /// On the controller's order.
    pub fn stop(&mut self, cause: StopCause) {
        if self.ending.give_up_at.is_some() {
            return;
        }
        self.ending.give_up_at = Some(Instant::now() + self.kill_wait() + LAST_OUTPUT_PATIENCE);
        if !self.tasks.is_empty() {
            self.audience.tell_all(&ToSrun::Stopping);
            if self.assignment.position == 0 {
                self.say(&self.obituary(cause));
            }
        }
        self.terminate(libc::SIGTERM);
    }

    pub fn terminate(&mut self, number: i32) {
        if number == libc::SIGKILL {
            self.kill();
        } else if !self.ending.has_begun() {
            self.ending.phase = Phase::Grace(Instant::now() + self.kill_wait());
            let processes = if self.has_children { self.processes() } else { Vec::new() };
            [libc::SIGCONT, number].into_iter().for_each(|number| family::signal(&processes, number));
            self.freeze_group(false);
        }
    }

    pub fn kill(&mut self) {
        if !matches!(self.ending.phase, Phase::Killing(_)) {
            self.ending.phase = self.killing();
        }
        self.signal_all(libc::SIGKILL);
        // Under version 1 a frozen process does not die.
        self.freeze_group(false);
    }

    fn killing(&self) -> Phase {
        let patience = Duration::from_secs(self.assignment.host.config.unkillable_step_timeout.0.into());
        Phase::Killing(Instant::now() + patience.max(LEAST_KILL_PATIENCE))
    }

    pub fn abandon(&mut self) {
        self.ending.give_up_at = Some(Instant::now());
        self.epilogs.disown();
        self.kill();
    }

    /// Output goes on being read, and dropped, so that tasks can finish their work within the grace.
    pub fn lose_srun(&mut self) {
        if std::mem::replace(&mut self.ending.srun_is_lost, true) {
            return;
        }
        if self.assignment.tasks.terminal.is_some() {
            self.inputs.close_all();
            self.outputs.close_all();
        }
        self.terminate(libc::SIGTERM);
    }

    pub fn meet_deadlines(&mut self) {
        match self.ending.phase {
            Phase::Grace(until) if Instant::now() >= until => self.kill(),
            // What is left may be an epilog that hangs, which has not been killed yet.
            Phase::Killing(until) if Instant::now() >= until && !self.epilogs.are_over() => {
                self.ending.phase = self.killing();
                self.epilogs.disown();
                self.kill();
            }
            Phase::Killing(until) if self.has_children && Instant::now() >= until => {
                self.ending.phase = self.killing();
                let is_first_time = !std::mem::replace(&mut self.ending.is_stuck, true);
                self.report_unkillable(is_first_time);
            }
            _ => {}
        }
    }

    /// Called after each death. What a dying process forked is adopted, and so is found by a later call.
    pub fn sweep(&mut self) {
        let tasks_are_over =
            self.tasks.is_empty() && self.epilogs.are_over() && self.assignment.step() != StepId::Extern;
        match self.ending.phase {
            Phase::Running if tasks_are_over => self.kill(),
            Phase::Killing(_) => self.kill(),
            Phase::Running | Phase::Grace(_) => {}
        }
    }

    fn kill_wait(&self) -> Duration {
        Duration::from_secs(self.assignment.host.config.kill_wait.0.into())
    }

    /// Slurm's line, which users and their scripts look for.
    fn obituary(&self, cause: StopCause) -> String {
        let subject = match self.assignment.step() {
            StepId::Batch => format!("JOB {}", self.assignment.job().id),
            _ => format!("STEP {}", self.assignment.brief.key()),
        };
        let reason = match cause {
            StopCause::Cancelled | StopCause::JobEnded => "",
            StopCause::TimeLimit => " DUE TO TIME LIMIT",
            StopCause::NodeFailure => " DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS",
            StopCause::Requeued => " DUE TO JOB REQUEUE",
            StopCause::Preempted => " DUE TO PREEMPTION",
        };
        let now = TimeZone::system().to_datetime(Timestamp::now()).strftime("%Y-%m-%dT%H:%M:%S");
        format!("*** {subject} ON {} CANCELLED AT {now}{reason} ***", self.assignment.host.node().name)
    }
}
