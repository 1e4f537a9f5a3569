//! Answers to queries, from a snapshot of the controller's state.

use muster_control::Snapshot;
use muster_model::Identity;
use muster_wire::query::{Answer, Query};
use muster_wire::request::Refusal;

pub fn answer(_: &Snapshot, _: &Identity, _: &Query) -> Result<Answer, Refusal> {
    Err(Refusal::new("This controller answers no queries"))
}
