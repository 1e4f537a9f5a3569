//! Processes that outlive SIGKILL. Their step stays, and so keeps its resources, until they are gone.

use muster_model::Seconds;
use muster_wire::program;
use nix::unistd::Pid;

use super::running::Supervisor;
use super::{family, hooks};

const MOST_NAMED: usize = 4;
const PROGRAM_TIMEOUT: Seconds = Seconds(60);

impl Supervisor<'_> {
    /// Called after each UnkillableStepTimeout, since the agent or the controller may have missed the last report.
    pub fn report_unkillable(&mut self, is_first_time: bool) {
        let processes: Vec<String> =
            family::descendants().into_iter().take(MOST_NAMED).map(describe).collect();
        let key = self.assignment.brief.key();
        let cause = format!("Kill task failed: {key} has {}", processes.join("; "));
        self.daemon.tell_stuck(cause.as_str().into());
        if !is_first_time {
            return;
        }
        self.say(&cause);
        let config = &self.assignment.host.config;
        let outcome = program::run_words(&config.upkeep.unkillable_program, PROGRAM_TIMEOUT, |command| {
            hooks::unblock_signals(command);
            command.env("SLURM_CONF", &config.path);
            command.env("SLURM_JOB_ID", key.job.to_string()).env("SLURM_STEP_ID", key.step.to_string());
        });
        outcome.unwrap_or_else(|cause| tracing::error!("UnkillableStepProgram: {}", cause.escape_debug()));
    }
}

/// `pid 7 (cp), state D, waiting in nfs_wait_on_request`.
fn describe(pid: Pid) -> String {
    let read = |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let (status, channel) = (read("status"), read("wchan"));
    let field = |key| status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or("?").trim();
    let (name, state) =
        (field("Name:").escape_debug(), field("State:").split(' ').next().unwrap_or_default());
    let cause = match (field("TracerPid:"), channel.as_str()) {
        (tracer, _) if !["0", "?"].contains(&tracer) => format!("waiting for its tracer, pid {tracer}"),
        (_, "" | "0") => "the kernel does not say where".into(),
        (_, function) => format!("waiting in {function}"),
    };
    format!("pid {pid} ({name}), state {state}, {cause}")
}
