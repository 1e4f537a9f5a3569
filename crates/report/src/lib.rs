//! Answers to queries, from a snapshot of the controller's state.
