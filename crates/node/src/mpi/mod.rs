//! The servers through which the ranks of an MPI program find each other. `supervisor::mpi` runs them.

pub mod pmi;
pub mod pmix;
pub mod world;
