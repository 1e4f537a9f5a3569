//! `srun`'s part in running an MPI program.

mod exchange;
mod roll;

pub use exchange::Exchange;
pub use roll::Roll;

/// What `--mpi=list` prints. Build scripts look in it for the names.
pub const TYPES: &str = "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix\n";
