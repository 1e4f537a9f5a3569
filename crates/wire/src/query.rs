//! Questions that change nothing, and the tables that answer them.

use minicbor::{Decode, Encode};

use muster_model::Bytes;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Query {
    #[n(0)]
    Config,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Answer {
    #[n(0)]
    pub cells: Bytes,
}
