//! The controller's state machine.
