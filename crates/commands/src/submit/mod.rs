//! The commands that ask for a job, and the options that they share with `srun`.

pub const COMMANDS: &[(&str, crate::Main)] = &[];
