//! Ids, host lists, resources, requests and units: the vocabulary that every other crate shares.
//!
//! Types that derive `Encode` are stored and sent. Their `#[n(..)]` tags are a format: never renumber or
//! reuse one, and make a field that is added later an `Option` or `#[cbor(default)]`.

mod allocation;
mod array;
pub mod binding;
mod dependency;
pub mod frequency;
pub mod history;
pub mod hook;
pub mod hostlist;
mod id_set;
mod ids;
mod job;
mod mpi;
mod node;
mod request;
mod reservation;
mod spec;
mod step;
mod text;
mod tres;
mod units;
pub mod usage;
pub mod values;
pub mod variables;

pub use allocation::*;
pub use array::*;
pub use dependency::*;
pub use id_set::*;
pub use ids::*;
pub use job::*;
pub use mpi::*;
pub use node::*;
pub use request::*;
pub use reservation::*;
pub use spec::*;
pub use step::*;
pub use text::*;
pub use tres::*;
pub use units::*;
pub use usage::Usage;

/// Why a value that a person wrote cannot be read. Callers add where it stood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub String);

impl ParseError {
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }
}
