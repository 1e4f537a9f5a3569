//! The commands that look back: at jobs, their steps, and what they used.

pub mod events;
mod sacct;
mod seff;
mod sreport;

use muster_model::{Gid, ParseError, Text};
use muster_wire::query::{Answer, Wanted};
use nix::unistd::Group;

use crate::cli::dashed::{self, Column, Layout, Sheet};
use crate::cli::{Reference, Result, values};
use crate::queue::clock::Clock;

pub const COMMANDS: &[(&str, crate::Main)] =
    &[("sacct", sacct::main), ("sreport", sreport::main), ("seff", seff::main)];

pub fn references() -> Vec<Reference> {
    vec![sacct::COMMAND.reference(), sreport::reference(), seff::COMMAND.reference()]
}

/// Reads `NAME%WIDTH,...`.
fn format(text: &str) -> std::result::Result<Vec<Wanted>, ParseError> {
    let items = text.split([',', ' ']).filter(|item| !item.trim().is_empty());
    items.map(|item| dashed::item(item.trim()).map(|(name, width)| (name.into(), width))).collect()
}

/// Names or numbers.
fn groups(list: &str) -> std::result::Result<Vec<Gid>, ParseError> {
    let gid = |name: &str| name.parse().ok().or_else(|| Some(Group::from_name(name).ok()??.gid.as_raw()));
    values::items(list)
        .map(|name| gid(name).map(Gid).ok_or_else(|| ParseError(format!("there is no group {name}"))))
        .collect()
}

/// An option that is given again adds to its list.
fn add<T>(slot: &mut Vec<T>, items: impl IntoIterator<Item = T>) -> Result {
    slot.extend(items);
    Ok(())
}

fn add_names(slot: &mut Vec<Text>, list: &str) -> Result {
    add(slot, values::items(list).map(Text::from))
}

/// `recast` may give a cell another text, by the head of its column.
fn print_dashed(
    answer: &Answer,
    layout: &Layout,
    mut recast: impl FnMut(&str, &str) -> Option<String>,
) -> Result {
    let (clock, mut cells) = (Clock::new(), answer.cells.iter());
    let columns: Vec<Column> = answer
        .shapes
        .iter()
        .zip(&mut cells)
        .map(|(shape, head)| Column::new(clock.spelt(head), shape.width, shape.content))
        .collect();
    let (mut sheet, mut scratch) = (Sheet::new(layout, &columns), String::new());
    for (column, cell) in columns.iter().cycle().zip(cells) {
        let text = cell.plain().unwrap_or_else(|| {
            scratch.clear();
            clock.spell(cell, &mut scratch);
            &scratch
        });
        sheet.cell(recast(&column.head, text).as_deref().unwrap_or(text))?;
    }
    sheet.finish()
}
