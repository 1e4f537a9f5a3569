//! What every command shares: option tables, help, errors and values.

mod command;
#[cfg(test)]
mod compatibility;
mod converse;
pub mod dashed;
mod error;
mod help;
pub mod identity;
mod option;
mod parser;
pub mod values;
pub mod when;

pub use command::{Command, Operands, Part, Setting, Source, Table};
pub use converse::converse;
pub use error::{Error, Result, note, print, printable, run, warn};
pub use help::{Entry, Reference};
pub use muster_wire::SLURM_VERSION as VERSION;
pub use option::{Argument, Handler, Info, Opt, Status, Value, put, set};

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_TYPED: usize = 64;
    let typed = typed.chars().take(LONGEST_TYPED).collect::<String>().to_lowercase();
    let distance = |candidate: &str| strsim::osa_distance(&typed, &candidate.to_lowercase());
    let best = candidates.into_iter().min_by_key(|candidate| distance(candidate))?;
    (distance(best) <= typed.len().div_ceil(3)).then_some(best)
}
