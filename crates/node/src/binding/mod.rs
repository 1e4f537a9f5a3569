//! Which CPUs, memory and GPUs go to which task.

pub mod cpus;
pub mod gpus;
