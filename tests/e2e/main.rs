//! Tests of the real programs, each on a throwaway cluster on loopback.

pub mod harness;

mod config;
mod controller;
mod durability;
mod founding;
mod isolate;
mod mpi;
mod node;
mod place;
mod queue;
mod schedule;
mod submit;
mod up;
