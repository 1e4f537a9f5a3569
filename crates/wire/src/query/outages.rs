//! The question of `sacctmgr show event`.

use minicbor::{Decode, Encode};
use muster_model::{Text, Time};

use super::Wanted;

/// An event has to match each list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct OutageQuery {
    #[n(0)]
    pub from: Time,
    /// `None` is the present.
    #[n(1)]
    pub until: Option<Time>,
    /// A host list.
    #[n(2)]
    pub nodes: Option<Text>,
    #[n(3)]
    pub states: Vec<Text>,
    /// Parts of the reason.
    #[n(4)]
    pub reasons: Vec<Text>,
    #[n(5)]
    pub users: Vec<Text>,
    /// Only those that are not over.
    #[n(6)]
    pub open: bool,
    #[n(7)]
    pub columns: Vec<Wanted>,
}
