//! Slurm's commands: options in, tables out.

pub mod accounts;
pub mod cli;
pub mod history;
pub mod import;
pub mod queue;
pub mod srun;
pub mod submit;

use std::ffi::OsString;
use std::process::ExitCode;

/// A command's entry point. It gets the arguments after the command's name.
pub type Main = fn(Vec<OsString>) -> ExitCode;

/// Every command, by the name that it answers to.
pub fn commands() -> impl Iterator<Item = (&'static str, Main)> {
    [submit::COMMANDS, srun::COMMANDS, queue::COMMANDS, history::COMMANDS, accounts::COMMANDS]
        .into_iter()
        .flatten()
        .copied()
}
