//! MPI programs, started by srun and by their own launchers.
