//! The daemon around the state machine.
