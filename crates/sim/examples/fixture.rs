//! Writes `NAME.db` and `NAME.txt`: `cargo run --example fixture -- crates/sim/fixtures/format-N`.
//!
//! Make one for each new format. Never make one again once its format has been released.

use std::path::PathBuf;

use muster_sim::fixture;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: fixture NAME")?);
    fixture::write(&name.with_extension("db"))?;
    Ok(std::fs::write(name.with_extension("txt"), fixture::listing(&name.with_extension("db"))?)?)
}
