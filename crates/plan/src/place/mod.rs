//! Where a request fits, given what is free.
//!
//! A [`Shape`] is a request made ready for one partition of a [`Machine`]. [`Shape::place`] finds it
//! [`Amounts`] on named nodes, [`Ledger::allocate`] names the cores and devices, and the [`Ledger`] records
//! who holds them. [`lay_out_step`] divides an allocation among steps.

mod allocate;
mod amounts;
mod appetite;
mod ask;
mod bounds;
mod check;
mod class;
mod constraint;
mod deal;
mod fabric;
mod ledger;
mod locality;
mod machine;
mod node_set;
mod pick;
mod refusal;
mod search;
mod shape;
mod step;
mod step_room;
#[cfg(test)]
mod tests;
mod zones;

pub use amounts::Amounts;
pub use bounds::Totals;
pub use check::check_allocation;
pub use constraint::nodes_with_features;
pub use ledger::{Held, Ledger};
pub use machine::{ClassId, LicenseId, Machine, PartitionId};
pub use node_set::{NodeId, NodeSet};
pub use refusal::Unfit;
pub use search::{Claim, Placement, Wishes};
pub use shape::Shape;
pub use step::{StepUnfit, lay_out_step};
