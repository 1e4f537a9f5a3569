//! The commands that start and attend steps.

mod doors;
mod hooks;
mod inbox;
mod launch;
mod mpi;
mod multi_prog;
mod nodes;
mod options;
mod routes;
mod sattach;
mod sbcast;
mod session;
mod signals;
mod sink;
mod source;
mod sstat;
mod step;
mod tally;
mod terminal;

pub(crate) use self::sstat::readings;
use crate::cli::Reference;

pub const COMMANDS: &[(&str, crate::Main)] =
    &[("srun", launch::main), ("sattach", sattach::main), ("sbcast", sbcast::main), ("sstat", sstat::main)];

/// `srun` comes first.
pub fn references() -> Vec<Reference> {
    vec![
        options::SRUN.reference(),
        sattach::SATTACH.reference(),
        sbcast::SBCAST.reference(),
        sstat::reference(),
    ]
}
