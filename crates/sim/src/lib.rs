//! The real core under a seeded clock, network and disk, watched by checkers that share no code with it.
//!
//! [`run`] plays one seed: a random machine, random work and random faults, and then calm, in which every job that
//! can run has to end. A [`World`] can also be scripted.

mod chaos;
mod checks;
mod disk;
pub mod fixture;
mod mirror;
mod node;
mod reserved;
mod site;
mod workload;
mod world;

pub use chaos::{Tally, run};
pub use node::Node;
pub use workload::sample_request;
pub use world::{World, submission};

/// What a checker found.
pub type Finding = String;
