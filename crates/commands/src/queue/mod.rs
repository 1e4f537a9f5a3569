//! The commands that show and change the queue and the machine.

pub const COMMANDS: &[(&str, crate::Main)] = &[];
