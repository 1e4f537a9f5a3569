//! The `SLURM_*` variables that tell a job about itself.
