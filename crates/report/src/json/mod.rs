//! Rows as JSON, in the schema of Slurm's `--json`.

mod schemas;

use muster_model::Exit;
use muster_wire::query::{Cells, JSON_SCHEMA};
use serde_json::{Value as Json, json};

pub use self::schemas::*;
use crate::Result;
use crate::field::Kind;
use crate::settings::slurm_release;
use crate::table::check_size;
use crate::value::Value;
use crate::view::View;

pub struct Schema {
    /// The name of the list of rows.
    pub key: &'static str,
    /// Each group's members go under its prefix.
    pub groups: &'static [(&'static str, &'static [Member])],
}

/// A path with dots between its names, the field that fills it, and how.
pub type Member = (&'static str, &'static str, As);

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
}

impl Schema {
    fn members(&self) -> impl Iterator<Item = (&'static str, Member)> {
        self.groups.iter().flat_map(|&(prefix, members)| members.iter().map(move |&member| (prefix, member)))
    }

    #[cfg(test)]
    pub fn field_names(&self) -> impl Iterator<Item = &'static str> {
        self.members().map(|(_, (_, name, _))| name)
    }
}

/// Each row is turned into text at once, so that a deep queue is never a tree in memory.
pub fn write<R>(view: View, kind: &Kind<R>, rows: &[R]) -> Result<Cells> {
    let members = kind
        .json
        .members()
        .filter_map(|(prefix, (path, name, how))| Some((prefix, path, kind.named(name)?, how)));
    let members: Vec<_> = members.collect();
    let mut cells = Cells::default();
    cells.display(format_args!("{{\"{}\": [", kind.json.key));
    for (position, row) in rows.iter().enumerate() {
        let mut object = Json::Null;
        for &(prefix, path, field, how) in &members {
            let names = prefix.split_terminator('.').chain(path.split('.'));
            *names.fold(&mut object, |parent, name| &mut parent[name]) = encode((field.get)(row), how);
        }
        cells.text(if position > 0 { "," } else { "" });
        cells.new_line();
        write_ascii(&object, &mut cells);
        check_size(cells.size())?;
    }
    cells.new_line();
    cells.text("]");
    for (key, value) in envelope(view) {
        cells.display(format_args!(", \"{key}\": "));
        write_ascii(&value, &mut cells);
    }
    cells.push("}");
    Ok(cells)
}

/// Escapes in JSON's own way all that [`Cells`] would escape in another.
pub fn write_ascii(value: &Json, cells: &mut Cells) {
    for part in value.to_string().split_inclusive(|c: char| c > '~') {
        let plain = part.trim_end_matches(|c: char| c > '~');
        cells.text(plain);
        part[plain.len()..].encode_utf16().for_each(|unit| cells.display(format_args!("\\u{unit:04x}")));
    }
}

fn envelope(view: View) -> [(&'static str, Json); 4] {
    let version: Vec<&str> = slurm_release().split('.').collect();
    let meta = json!({
        "plugin": { "data_parser": format!("data_parser/{JSON_SCHEMA}") },
        "client": { "user": *view.asker.user, "group": *view.asker.group },
        "slurm": {
            "version": { "major": version[0], "minor": version[1], "micro": version[2] },
            "release": slurm_release(),
            "cluster": *view.config.cluster_name,
        },
    });
    [
        ("last_update", optional(Some(view.now.0), false)),
        ("meta", meta),
        ("errors", json!([])),
        ("warnings", json!([])),
    ]
}

fn encode(value: Value, how: As) -> Json {
    let unlimited = value == Value::Unlimited;
    match how {
        As::Text => value.plain().into(),
        As::Allowed => Some(value.plain()).filter(|list| list != "ALL").unwrap_or_default().into(),
        As::Number => value.number(0).unwrap_or(0).into(),
        As::Flag => value.number(0).is_some_and(|number| number != 0).into(),
        As::Optional => optional(value.number(0), unlimited),
        As::Always => optional(value.number(0).or(Some(0)), false),
        As::Limit => optional(value.number(0), value.number(0).is_none()),
        As::Minutes => optional(value.number(0).map(|seconds| seconds / 60), unlimited),
        As::List(separators) => value.plain().split(separators).filter(|item| !item.is_empty()).collect(),
        As::Names => muster_model::hostlist::expand(&value.plain())
            .iter()
            .flatten()
            .map(|name| name.as_str())
            .collect(),
        As::Part(position) => value.number(position).unwrap_or(0).into(),
        As::OptionalPart(position) => optional(value.number(position), false),
        As::Exit => exit(if let Value::Exit(exit) = value { exit } else { Exit::SUCCESS }),
    }
}

fn optional(number: Option<i64>, infinite: bool) -> Json {
    json!({ "set": number.is_some(), "infinite": infinite, "number": number.unwrap_or(0) })
}

fn exit(exit: Exit) -> Json {
    let (status, code, signal) = match exit {
        Exit::Code(0) => ("SUCCESS", Some(0), None),
        Exit::Code(code) => ("ERROR", Some(code.into()), None),
        Exit::Signal(signal) => ("SIGNALED", None, Some(signal.into())),
    };
    json!({ "status": [status], "return_code": optional(code, false), "signal": { "id": optional(signal, false) } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back_from_the_cells_as_it_was() {
        let value = json!({ "name": "a\n\"\\\x1b\x7f\u{9b}é\u{202e}😀" });
        let mut cells = Cells::default();
        write_ascii(&value, &mut cells);
        cells.end();
        let text = cells.iter().next().unwrap().plain().unwrap();
        assert_eq!(serde_json::from_str::<Json>(text).unwrap(), value);
    }
}
