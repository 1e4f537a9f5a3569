//! slurm.conf and its companions, read into typed values.
