//! The ways in which Slurm's schema spells a value.

use muster_model::{Exit, hostlist};
use muster_wire::query::Cells;
use nix::sys::signal::Signal;
use serde_json::Value as Json;

use crate::value::Value;

/// Stands in an outline for one cell.
pub const HOLE: char = '\0';

#[derive(Clone, Copy)]
pub enum As {
    /// Empty if it is missing.
    Text,
    /// Empty too if it is `ALL`.
    Allowed,
    /// Zero if it is missing. Of a range, the lowest.
    Number,
    Flag,
    /// `{"set", "infinite", "number"}`.
    Optional,
    /// The same, with a missing number set to zero.
    Always,
    /// The same, with a missing number infinite.
    Limit,
    /// The same, for a length of time.
    Minutes,
    /// The items between these characters.
    List(&'static [char]),
    /// The names in a host list.
    Names,
    /// One number of a range or of several counts.
    Part(usize),
    OptionalPart(usize),
    Exit,
    /// The field's text is JSON already. If it is missing, `null`.
    Json,
    /// This JSON, for a feature that Muster lacks.
    Fixed(&'static str),
}

pub const EMPTY: As = As::Fixed("\"\"");
pub const NONE: As = As::Fixed("[]");
pub const ZERO: As = As::Fixed("0");
pub const FALSE: As = As::Fixed("false");
pub const SET_TO_ZERO: As = As::Fixed("{\n  \"set\": true,\n  \"infinite\": false,\n  \"number\": 0\n}");
pub const UNSET: As = As::Fixed("{\n  \"set\": false,\n  \"infinite\": false,\n  \"number\": 0\n}");
pub const COMMAS: As = As::List(&[',']);

impl As {
    /// Its text, with a hole for each cell that [`Self::fill`] writes.
    pub(super) fn outline(self) -> String {
        let optional = |set: &str, infinite: &str| {
            format!("{{\n  \"set\": {set},\n  \"infinite\": {infinite},\n  \"number\": \0\n}}")
        };
        match self {
            Self::Text | Self::Allowed => "\"\0\"".into(),
            Self::Always => optional("true", "false"),
            Self::Optional | Self::Limit | Self::Minutes | Self::OptionalPart(_) => optional("\0", "\0"),
            Self::Exit => {
                let number = |indent| optional("\0", "\0").replace('\n', indent);
                let (code, signal) = (number("\n  "), number("\n    "));
                format!(
                    "{{\n  \"status\": [\n    \"\0\"\n  ],\n  \"return_code\": {code},\n  \
                     \"signal\": {{\n    \"id\": {signal},\n    \"name\": \"\0\"\n  }}\n}}"
                )
            }
            Self::Fixed(text) => text.into(),
            _ => HOLE.into(),
        }
    }

    /// `depth` is that of the member, for a value of several lines.
    pub(super) fn fill(self, value: &Value, depth: usize, cells: &mut Cells) {
        let unlimited = matches!(value, Value::Unlimited);
        match self {
            Self::Text => text(value, cells),
            Self::Allowed if value.plain() == "ALL" => cells.end(),
            Self::Allowed => text(value, cells),
            Self::Number | Self::Always => number(value.number(0), cells),
            Self::Part(position) => number(value.number(position), cells),
            Self::Flag => flag(value.number(0).is_some_and(|number| number != 0), cells),
            Self::Optional => optional(value.number(0), unlimited, cells),
            Self::Limit => optional(value.number(0), value.number(0).is_none(), cells),
            Self::Minutes => optional(value.number(0).map(|seconds| seconds / 60), unlimited, cells),
            Self::OptionalPart(position) => optional(value.number(position), false, cells),
            Self::List(separators) => list(value.plain().split(separators), depth, cells),
            Self::Names => {
                list(hostlist::expand(&value.plain()).iter().flatten().map(|it| it.as_str()), depth, cells)
            }
            Self::Exit => exit(if let &Value::Exit(exit) = value { exit } else { Exit::SUCCESS }, cells),
            Self::Json if matches!(value, Value::Missing) => cells.push("null"),
            Self::Json => cells.push(value.plain()),
            Self::Fixed(_) => {}
        }
    }
}

fn text(value: &Value, cells: &mut Cells) {
    match value {
        Value::Missing => {}
        Value::Text(text) | Value::Hosts(text) => string(text, cells),
        other => string(&other.plain(), cells),
    }
    cells.end();
}

/// What stands between the quotes.
fn string(text: &str, cells: &mut Cells) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
        return cells.text(text);
    }
    let quoted = super::ascii(&Json::from(text).to_string());
    cells.text(&quoted[1..quoted.len() - 1]);
}

/// Escapes in JSON's own way all that [`Cells`] would escape in another.
pub fn write_ascii(value: &Json, cells: &mut Cells) {
    cells.text(&super::ascii(&value.to_string()));
}

fn number(number: Option<i64>, cells: &mut Cells) {
    let number = number.unwrap_or(0);
    cells.text(if number < 0 { "-" } else { "" });
    cells.digits(number.unsigned_abs(), 1);
    cells.end();
}

fn flag(on: bool, cells: &mut Cells) {
    cells.text(if on { "true" } else { "false" });
    cells.end();
}

fn optional(value: Option<i64>, infinite: bool, cells: &mut Cells) {
    flag(value.is_some(), cells);
    flag(infinite, cells);
    number(value, cells);
}

fn list<'a>(items: impl Iterator<Item = &'a str>, depth: usize, cells: &mut Cells) {
    let new_line = |depth, cells: &mut Cells| {
        cells.new_line();
        (0..depth).for_each(|_| cells.text("  "));
    };
    let mut is_empty = true;
    for item in items.filter(|item| !item.is_empty()) {
        cells.text(if std::mem::take(&mut is_empty) { "[" } else { "," });
        new_line(depth + 1, cells);
        cells.text("\"");
        string(item, cells);
        cells.text("\"");
    }
    if is_empty {
        cells.text("[")
    } else {
        new_line(depth, cells)
    }
    cells.text("]");
    cells.end();
}

/// The status, the code and the signal.
pub fn exit_parts(exit: Exit) -> (&'static str, Option<i64>, Option<i32>) {
    match exit {
        Exit::Code(0) => ("SUCCESS", Some(0), None),
        Exit::Code(code) => ("ERROR", Some(code.into()), None),
        Exit::Signal(signal) => ("SIGNALED", None, Some(i32::from(signal))),
    }
}

pub fn signal_name(signal: Option<i32>) -> &'static str {
    signal
        .and_then(|number| Signal::try_from(number).ok())
        .map_or("", Signal::as_str)
        .trim_start_matches("SIG")
}

fn exit(exit: Exit, cells: &mut Cells) {
    let (status, code, signal) = exit_parts(exit);
    cells.text(status);
    cells.end();
    optional(code, false, cells);
    optional(signal.map(i64::from), false, cells);
    cells.text(signal_name(signal));
    cells.end();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(how: As, value: Value) -> Json {
        let mut cells = Cells::default();
        how.fill(&value, 0, &mut cells);
        let text =
            cells.iter().fold(how.outline(), |text, cell| text.replacen(HOLE, cell.plain().unwrap(), 1));
        serde_json::from_str(&text).unwrap()
    }

    #[test]
    fn any_text_comes_back_as_it_was() {
        let name = "a\n\0\"\\\x1b\x7f\u{9b}é\u{202e}😀";
        assert_eq!(filled(As::Text, name.into()), name);
        assert_eq!(filled(COMMAS, format!("{name},,b").into()), serde_json::json!([name, "b"]));
    }

    #[test]
    fn each_outline_has_a_hole_for_each_cell() {
        assert_eq!(filled(As::Number, (-3).into()), -3);
        assert_eq!(filled(As::Limit, Value::Missing)["infinite"], true);
        assert_eq!(filled(As::Always, Value::Missing)["set"], true);
        assert_eq!(filled(As::Names, Value::Missing), serde_json::json!([]));
        let signal = &filled(As::Exit, Exit::Signal(9).into())["signal"];
        assert_eq!((&signal["name"], &signal["id"]["number"]), (&"KILL".into(), &9.into()));
    }
}
