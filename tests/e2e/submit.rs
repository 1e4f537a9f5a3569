//! sbatch and salloc.
