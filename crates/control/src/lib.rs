//! The controller's state machine. It has no clock and does no I/O.
//!
//! [`Core::handle`] gives an input to its verb. A verb decides and emits [`Event`]s; applying an event is the
//! only way that the stored state changes. Events and effects collect in a [`Batch`], and whoever drives the
//! core has to commit the events before carrying out the effects.

mod admission;
mod core;
mod event;
mod history;
mod io;
mod limits;
mod loader;
mod pecking;
mod reason;
mod records;
pub mod reservations;
mod roster;
mod snapshot;
mod standings;
mod state;
mod timers;
mod usher;
mod verbs;

pub use self::core::{Core, Pace};
pub use event::{Event, JobEvent};
pub use history::{History, Sums, Visit};
pub use io::*;
pub use loader::{Loader, Restored};
pub use reason::Reason;
pub use records::{Archived, Checkpoint, FinishedStep, Head, Records};
pub use snapshot::Snapshot;
pub use verbs::amend;
