//! The commands that start and attend steps.

pub const COMMANDS: &[(&str, crate::Main)] = &[];
