//! slurm.conf and its companions, read into typed values.

mod accounting;
mod cluster;
mod execution;
mod findings;
mod history;
mod keys;
mod node;
mod partition;
mod preemption;
mod read;
#[cfg(test)]
mod reference;
mod report;
mod scheduling;
mod source;
mod standby;
mod starter;
mod syntax;
mod table;
mod topology;
mod upkeep;
mod value;

pub use accounting::*;
pub use cluster::*;
pub use execution::*;
pub use findings::*;
pub use history::HistoryConfig;
pub use node::*;
pub use partition::*;
pub use preemption::*;
pub use read::Amendments;
pub use scheduling::*;
pub use standby::Standby;
pub use starter::*;
pub use topology::*;
pub use upkeep::*;
