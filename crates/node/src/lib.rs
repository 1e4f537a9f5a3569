//! The node agent and the supervisor of each step.
//!
//! `slurmd` forks a spawner before it has any thread, and the spawner forks a supervisor for each step. The
//! agent, which is the rest of `slurmd`, holds nothing that a restart could lose: supervisors outlive it, and
//! keep their own records in the spool.

mod agent;
mod binding;
mod cpus;
mod devices;
mod dynamic;
mod fetch;
mod hardware;
mod host;
mod isolation;
mod messages;
mod mpi;
mod parcel;
mod reserve;
mod sackd;
mod slurmd;
mod spawner;
mod spool;
mod supervisor;
mod task_hooks;

pub use devices::detect::Gpus;
pub use hardware::hardware;

type Main = fn(Vec<std::ffi::OsString>) -> std::process::ExitCode;

pub const COMMANDS: &[(&str, Main)] = &[("slurmd", slurmd::main), ("sackd", sackd::main)];
