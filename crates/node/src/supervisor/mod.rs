//! The process that runs one step on one node, from its launch until its last process is gone.
//!
//! It has one thread, and every signal is blocked. It leads its own session and adopts the step's orphans, so
//! it needs neither the agent nor a cgroup to know what is left.

mod assignment;
mod audience;
mod daemon;
mod enclosure;
mod environment;
pub mod family;
pub mod files;
mod frequency;
mod hooks;
mod input;
mod launch;
mod login;
mod meter;
mod mpi;
mod output;
mod owner;
mod pins;
mod process;
mod running;
mod stopping;
mod task_epilogs;
mod terminal;
mod unkillable;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use muster_model::{Exit, Fault, StepId, StepReport, Uid};
use muster_wire::frame;

use self::assignment::Assignment;
use self::daemon::Daemon;
use self::running::Supervisor;
use crate::host::Host;
use crate::messages::{Launch, News};
use crate::spool::{Lock, Spool};

/// Waits for a launch from `agent`, and sees it through. Returns its user if it has left this process as it was.
pub fn main(mut agent: UnixStream, host: &Host, spool: &Spool, lock: Lock) -> io::Result<Option<Uid>> {
    // With no buffer, so that the orders behind the launch stay in the socket.
    let Some(launch) = frame::read::<Launch>(&mut agent, frame::MOST_BYTES)? else {
        return Ok(None);
    };
    let (record, door) = match spool.claim(launch.brief.key()) {
        Ok(claim) => claim,
        Err(error) => {
            return agent.write_all(&frame::framed(&News::Ended(failure(node_fault(error))))).map(|()| None);
        }
    };
    drop(lock);
    let mut daemon = Daemon::new(agent, door, record)?;
    let assignment = match Assignment::new(host, spool, launch) {
        Ok(assignment) => assignment,
        Err(fault) => return daemon.conclude(&failure(fault)).map(|()| None),
    };
    let has_faulted = Supervisor::new(&assignment, daemon)?.run()?;
    let is_changed = assignment.step() == StepId::Extern
        || host.isolation.private_dirs.is_some()
        || host.isolation.pam.is_some();
    Ok((!has_faulted && !is_changed).then_some(assignment.job().owner.uid))
}

fn failure(fault: Fault) -> StepReport {
    StepReport { exit: Exit::Code(1), fault: Some(fault), ..StepReport::default() }
}

/// The node cannot run steps at present, whoever asks.
fn node_fault(cause: impl Into<anyhow::Error>) -> Fault {
    Fault::Setup(format!("{:#}", cause.into()).into())
}
