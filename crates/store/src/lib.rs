//! The journal, checkpoints and history.
