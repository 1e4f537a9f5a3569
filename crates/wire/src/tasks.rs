//! What `srun` and the supervisors of its step say to each other.
