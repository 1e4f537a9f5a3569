//! The `Key=Value` records of `scontrol show`, written from a layout.
//!
//! In a layout, `{Field}` stands for a field's value and `{Field?word}` gives the word for a missing one. What
//! is between `[` and `]` is left out if any of its fields is missing, and what is between `<` and `>` is also
//! left out without `--details`.

use std::borrow::Cow;

use foldhash::HashSet;
use muster_wire::query::Cells;

use crate::Result;
use crate::field::{Field, Kind};
use crate::table::check_size;
use crate::value::{Style, Value};

/// What starts each line after the first, and is one blank with `--oneliner`.
const INDENT: &str = "   ";

struct Section<'a, R> {
    optional: bool,
    /// Each field with the text before it and the word for a missing value.
    slots: Vec<(&'static str, &'a Field<R>, &'static str)>,
    tail: &'static str,
}

struct Writer {
    keys: HashSet<&'static [u8]>,
    one_line: bool,
    cells: Cells,
}

pub fn write<R>(kind: &Kind<R>, rows: &[R], one_line: bool, details: bool) -> Result<Cells> {
    let sections = sections(kind, details);
    let keys = kind.record.split([' ', '[', '<']).filter_map(|word| Some(word.split_once('=')?.0.as_bytes()));
    let mut writer = Writer { keys: keys.collect(), one_line, cells: Cells::default() };
    for row in rows {
        sections.iter().for_each(|section| writer.section(section, row));
        if kind.spaced && !one_line {
            writer.cells.new_line();
        }
        writer.cells.end();
        check_size(writer.cells.size())?;
    }
    Ok(writer.cells)
}

#[cfg(test)]
pub fn field_names(layout: &'static str) -> impl Iterator<Item = &'static str> {
    layout.split('{').skip(1).filter_map(|rest| rest.split(['?', '}']).next())
}

fn sections<'a, R>(kind: &Kind<'a, R>, details: bool) -> Vec<Section<'a, R>> {
    let parts = kind.record.split_inclusive(['[', ']', '<', '>']);
    let section = |part: &'static str| {
        let text = part.trim_end_matches(['[', ']', '<', '>']);
        let (body, tail) = text.split_at(text.rfind('}').map_or(0, |at| at + 1));
        let slots = body.split_terminator('}').filter_map(|slot| {
            let (before, name) = slot.split_once('{')?;
            let field = kind.named(name.split('?').next()?)?;
            Some((before, field, name.split_once('?').map_or(field.absent, |(_, word)| word)))
        });
        Section { optional: part.ends_with([']', '>']), slots: slots.collect(), tail }
    };
    parts.filter(|part| details || !part.ends_with('>')).map(section).collect()
}

impl Writer {
    fn section<R>(&mut self, section: &Section<R>, row: &R) {
        if section.optional && section.slots.iter().any(|(_, field, _)| (field.get)(row) == Value::Missing) {
            return;
        }
        for &(before, field, absent) in &section.slots {
            self.literal(before);
            match (field.get)(row) {
                Value::Lines(lines) => {
                    lines.iter().for_each(|line| self.literal(&format!("\n{INDENT}  {line}")))
                }
                Value::Text(text) => self.cells.bytes(&without_keys(text.as_bytes(), &self.keys)),
                Value::Path(path) => self.cells.bytes(&without_keys(&path, &self.keys)),
                value => value.write(Style::Record, absent, &mut self.cells),
            }
        }
        self.literal(section.tail);
    }

    fn literal(&mut self, text: &str) {
        let mut lines = text.split('\n');
        self.cells.text(lines.next().unwrap_or_default());
        for line in lines {
            if !self.one_line {
                self.cells.new_line();
                self.cells.text(line);
            } else if let Some(rest) = line.strip_prefix(INDENT) {
                // The lines of a licence are indented by one more.
                let rest = if rest.starts_with("  ") { rest } else { rest.trim_start() };
                [" ", rest].into_iter().for_each(|text| self.cells.text(text));
            }
        }
    }
}

/// Spells out the `=` of any word in a user's text that would pass for a key, as in `x JobState=FAILED`.
fn without_keys<'a>(text: &'a [u8], keys: &HashSet<&[u8]>) -> Cow<'a, [u8]> {
    let key_length =
        |word: &[u8]| word.iter().position(|&byte| byte == b'=').filter(|&at| keys.contains(&word[..at]));
    let words = text.split(|&byte| byte == b' ');
    if words.clone().all(|word| key_length(word).is_none()) {
        return text.into();
    }
    let defused = |word: &[u8]| {
        key_length(word).map_or(word.into(), |at| [&word[..at], br"\x3d", &word[at + 1..]].concat())
    };
    words.map(defused).collect::<Vec<_>>().join(&b' ').into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Schema;

    type Row = (&'static str, Option<u32>);

    const KIND: Kind<Row> = Kind {
        noun: "thing",
        tables: &[&[
            Field::extra("Name", "", |row| row.0.into()),
            Field::extra("Size", "", |row| row.1.into()),
        ]],
        style: Style::Record,
        record: "Name={Name}[ Size={Size}]\n   Again={Size?None}<\n   Detail={Name}>",
        spaced: true,
        json: &Schema { key: "", groups: &[] },
    };

    fn written(row: Row, one_line: bool, details: bool) -> String {
        write(&KIND, &[row], one_line, details).unwrap().iter().next().unwrap().plain().unwrap().into()
    }

    #[test]
    fn optional_parts_come_and_go() {
        assert_eq!(written(("a", Some(2)), false, false), "Name=a Size=2\n   Again=2\n");
        assert_eq!(written(("a", None), true, true), "Name=a Again=None Detail=a");
    }

    #[test]
    fn a_value_cannot_forge_a_key_or_a_line() {
        assert_eq!(
            written(("x Size=9 rate=1\n", None), true, false),
            r"Name=x Size\x3d9 rate=1\n Again=None"
        );
    }
}
