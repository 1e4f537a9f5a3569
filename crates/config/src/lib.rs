//! slurm.conf and its companions, read into typed values.

mod cluster;
mod execution;
mod findings;
mod node;
mod partition;
mod scheduling;
mod topology;

pub use cluster::*;
pub use execution::*;
pub use findings::*;
pub use node::*;
pub use partition::*;
pub use scheduling::*;
pub use topology::*;
