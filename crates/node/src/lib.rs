//! The node agent and the supervisor of each step.

type Main = fn(Vec<std::ffi::OsString>) -> std::process::ExitCode;

pub const COMMANDS: &[(&str, Main)] = &[];
