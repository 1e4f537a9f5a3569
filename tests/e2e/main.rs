//! Tests of the real programs, each on a throwaway cluster on loopback.

pub mod harness;
#[path = "../common/postgres.rs"]
pub mod postgres;

mod accounts;
mod administration;
mod chaos;
mod clients;
mod config;
mod controller;
mod database;
mod durability;
mod founding;
mod history;
mod hosts;
mod import;
mod isolate;
mod mpi;
mod node;
mod place;
mod policy;
mod preemption;
mod queue;
mod replay;
mod requeue;
mod reservations;
mod schedule;
mod submit;
mod tools;
mod up;
