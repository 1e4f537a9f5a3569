//! Accounts, QOS, limits, usage and priority. It has no clock and does no I/O.
//!
//! The [`Book`] and the [`Usage`] are stored, under the rules for tags that `muster_model` states.

mod book;
mod limits;
mod qos;
mod rights;
mod stored;
mod usage;

pub use book::*;
pub use limits::*;
pub use qos::*;
pub use rights::Rights;
pub use stored::{Row, Unsaved};
pub use usage::*;
