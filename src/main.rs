//! Muster's one program, which acts on the name that it is called by.

mod backup;
mod check;
mod cli;
mod init;
mod link;
mod migrate;
mod up;

use std::path::Path;
use std::process::ExitCode;

use muster_commands::Main;

fn main() -> ExitCode {
    let mut args = std::env::args_os();
    let called = args.next().unwrap_or_default();
    let name = Path::new(&called).file_name().unwrap_or_default();
    match programs().find(|(known, _)| name == *known) {
        Some((_, main)) => main(args.collect()),
        None => cli::main(),
    }
}

/// Every name besides `muster` itself.
fn programs() -> impl Iterator<Item = (&'static str, Main)> {
    let controller = ("slurmctld", muster_controller::main as Main);
    muster_commands::commands().chain(muster_node::COMMANDS.iter().copied()).chain([controller])
}
