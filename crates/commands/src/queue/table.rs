//! Pads the cells of an answer and prints them.

use muster_wire::query::{Answer, Cell};

use super::clock::Clock;
use super::document::Notation;
use super::format::{Column, Format};
use crate::cli::{Result, print};

/// As much as a pipe holds.
pub const FLUSH_AT: usize = 64 << 10;
const BLANKS: &str = "                                ";

pub fn print_table(answer: &Answer, format: &Format, header: bool, clock: &Clock) -> Result {
    write_table(answer, format, header, clock, |text| print(text))
}

/// One line or more for each cell.
pub fn print_lines(answer: &Answer, clock: &Clock) -> Result {
    if answer.stencil.is_some() {
        return Notation::Json.print_answer(answer);
    }
    let mut out = String::new();
    for cell in answer.cells.iter() {
        clock.spell(cell, &mut out);
        out.push('\n');
        if out.len() >= FLUSH_AT {
            print(&out)?;
            out.clear();
        }
    }
    print(out)
}

fn write_table(
    answer: &Answer,
    format: &Format,
    header: bool,
    clock: &Clock,
    mut flush: impl FnMut(&str) -> Result,
) -> Result {
    let mut format = format.fitted(&answer.unknown, answer.columns as usize);
    stretch(&mut format, answer);
    let bars = format.has_bars();
    // A row of no columns is sent as one empty cell.
    let mut cells = answer.cells.iter().skip(if header { 0 } else { format.columns.len().max(1) });
    let (mut out, mut scratch) = (String::new(), String::new());
    while let Some(first) = cells.next() {
        out.push_str(&format.prefix);
        for (column, cell) in format.columns.iter().zip(std::iter::once(first).chain(&mut cells)) {
            pad(text_of(cell, bars, clock, &mut scratch), cell.whole, column, &mut out);
            out.push_str(&column.suffix);
        }
        out.push('\n');
        if out.len() >= FLUSH_AT {
            flush(&out)?;
            out.clear();
        }
    }
    flush(&out)
}

fn stretch(format: &mut Format, answer: &Answer) {
    let count = format.columns.len();
    for (position, column) in format.columns.iter_mut().enumerate().filter(|(_, column)| column.stretches) {
        let cells = answer.cells.iter().skip(position).step_by(count).filter_map(Cell::plain);
        column.width = cells.map(|text| text.chars().count()).fold(column.width, usize::max);
    }
}

fn text_of<'a>(cell: Cell<'a>, bars: bool, clock: &Clock, scratch: &'a mut String) -> &'a str {
    match cell.plain() {
        Some(text) if bars && text.contains('|') => *scratch = text.replace('|', r"\x7c"),
        Some(text) => return text,
        None => {
            scratch.clear();
            clock.spell(cell, scratch);
        }
    }
    scratch
}

fn pad(text: &str, whole: bool, column: &Column, out: &mut String) {
    if column.width == 0 {
        return out.push_str(text);
    }
    let length = if text.is_ascii() { text.len() } else { text.chars().count() };
    match column.width.checked_sub(length) {
        Some(spare) if column.right => {
            blanks(spare, out);
            out.push_str(text);
        }
        Some(spare) => {
            out.push_str(text);
            blanks(spare, out);
        }
        None if whole && column.right => out.push_str(text),
        None => out.extend(text.chars().take(column.width)),
    }
}

fn blanks(count: usize, out: &mut String) {
    (0..count / BLANKS.len()).for_each(|_| out.push_str(BLANKS));
    out.push_str(&BLANKS[..count % BLANKS.len()]);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cell that ends in `!` is sent as one that must stay whole.
    fn shown(format: Format, header: bool, cells: &[&str]) -> String {
        let mut answer = Answer { columns: format.columns.len() as u32, ..Answer::default() };
        for cell in cells {
            answer.cells.text(cell.trim_end_matches('!'));
            if cell.ends_with('!') { answer.cells.end_whole() } else { answer.cells.end() }
        }
        let mut text = String::new();
        let keep = |part: &str| {
            text.push_str(part);
            Ok(())
        };
        write_table(&answer, &format, header, &Clock::new(), keep).unwrap();
        text
    }

    fn letters(format: &str) -> Format {
        Format::of_letters(format).unwrap()
    }

    #[test]
    fn cells_are_padded_and_cut_by_characters() {
        let cells = ["NAME", "TIME", "ST", "ééééé", "1-02:00:00!", "R"];
        assert_eq!(shown(letters("%.3j %.6M %3t."), true, &cells), "NAM   TIME ST .\nééé 1-02:00:00 R  .\n");
        assert_eq!(shown(letters("%j %6M %t"), false, &cells), "ééééé 1-02:0 R\n");
    }

    #[test]
    fn a_bar_in_a_cell_cannot_forge_a_column() {
        assert_eq!(shown(letters("%j|%i"), false, &["", "", "a|b", "7"]), "a\\x7cb|7\n");
        assert_eq!(shown(letters("%j %i"), false, &["", "", "a|b", "7"]), "a|b 7\n");
    }

    #[test]
    fn a_stretching_column_fits_its_widest_cell() {
        let format = letters("%2P %a").stretching("P");
        assert_eq!(shown(format, false, &["P", "A", "long", "up", "x", "down"]), "long up\nx    down\n");
    }

    #[test]
    fn a_format_of_no_fields_is_printed_once_a_row() {
        assert_eq!(shown(letters("job"), false, &["", "", ""]), "job\njob\n");
    }
}
