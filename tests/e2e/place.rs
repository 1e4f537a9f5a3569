//! Where jobs and tasks land.
