//! Accounts, QOS, limits, usage and priority. It has no clock and does no I/O.
//!
//! The [`Book`] and the [`Usage`] are stored, under the rules for tags that `muster_model` states. The rest is
//! derived: a [`Policy`] gives each job its [`Terms`], a [`Tracker`] adds up what jobs take of each limit, and a
//! [`Ranking`] gives them their priorities.

mod book;
pub mod decay;
mod demand;
mod habits;
mod labels;
mod limits;
pub mod manage;
mod policy;
mod priority;
mod qos;
pub mod responsive;
mod rights;
mod shares;
mod stored;
mod terms;
mod tracker;
mod usage;
mod words;

pub use book::*;
pub use demand::*;
pub use habits::{Habit, Habits, Kind, Lesson, Prediction, Turnover};
pub use labels::{INVALID_ACCOUNT, INVALID_QOS};
pub use limits::*;
pub use policy::Policy;
pub use priority::*;
pub use qos::*;
pub use rights::Rights;
pub use shares::{Share, shares};
pub use stored::{Row, Unsaved};
pub use terms::{Cap, Lapse, Setter, Terms};
pub use tracker::{Direction, GaugeId, Tracker};
pub use usage::*;
pub use words::*;
