//! Rows as JSON, in the schema and the layout of Slurm's `--json`.
//!
//! Most of such a text is the same for every row. That part is sent once, as a [`Stencil`], and each row is only
//! the cells that fill its holes.

pub mod encode;
mod job_schemas;
mod node_schemas;

use muster_wire::query::{Answer, Cells, Stencil, json_envelope};
use serde_json::{Value as Json, json};

pub use self::encode::{As, write_ascii};
pub use self::job_schemas::*;
pub use self::node_schemas::*;
use crate::Result;
use crate::field::{Getter, Kind};
use crate::table::check_size;
use crate::view::View;

/// How deep the members of a row are: in the document, in its list, in the row.
const ROW_DEPTH: usize = 3;

pub struct Schema {
    /// The name of the list of rows.
    pub key: &'static str,
    /// Each group's members go under its prefix.
    pub groups: &'static [(&'static str, &'static [Member])],
}

/// A path with dots between its names, the field that fills it, and how. A constant names no field.
pub type Member = (&'static str, &'static str, As);

impl Schema {
    fn members(&self) -> impl Iterator<Item = (Vec<&'static str>, &'static str, As)> {
        self.groups.iter().flat_map(|&(prefix, members)| {
            members.iter().map(move |&(path, field, how)| {
                (prefix.split_terminator('.').chain(path.split('.')).collect(), field, how)
            })
        })
    }

    #[cfg(test)]
    pub fn field_names(&self) -> impl Iterator<Item = &'static str> {
        self.members().map(|(_, name, _)| name).filter(|name| !name.is_empty())
    }
}

pub fn write<R>(view: View, kind: &Kind<R>, rows: &[R]) -> Result {
    let mut layout = Layout::of(kind);
    let mut cells = Cells::default();
    for row in rows {
        layout.holes.iter().for_each(|&(get, how, depth)| how.fill(&get(row), depth, &mut cells));
        check_size(cells.size())?;
    }
    let (opening, closing) = if rows.is_empty() { ("[", "]") } else { ("[\n", "\n  ]") };
    let stencil = Stencil {
        opening: format!("{{\n  \"{}\": {opening}", kind.json.key),
        pieces: std::mem::take(&mut layout.text).split(encode::HOLE).map(String::from).collect(),
        between: ",\n".into(),
        closing: format!("{closing},{}\n", &ascii(&format!("{:#}", envelope(view, kind.json.key)))[1..]),
    };
    Ok(Answer { cells, stencil: Some(Box::new(stencil)), ..Answer::default() })
}

/// The text of one row, and what fills its holes.
struct Layout<R> {
    text: String,
    holes: Vec<(Getter<R>, As, usize)>,
}

type Leaf<R> = (Vec<&'static str>, Option<Getter<R>>, As);

impl<R> Layout<R> {
    fn of(kind: &Kind<R>) -> Self {
        let leaves =
            kind.json.members().map(|(path, name, how)| (path, kind.named(name).map(|it| it.get), how));
        let leaves = leaves.filter(|(_, get, how)| get.is_some() || matches!(how, As::Fixed(_)));
        let mut layout = Self { text: "  ".repeat(ROW_DEPTH - 1), holes: Vec::new() };
        layout.object(leaves.collect(), 0);
        layout
    }

    /// Members come in the order of their first mention. `level` is how many names of each path are used up.
    fn object(&mut self, mut leaves: Vec<Leaf<R>>, level: usize) {
        let depth = ROW_DEPTH + level;
        self.text.push('{');
        while let Some(&name) = leaves.first().map(|(path, ..)| &path[level]) {
            self.text += &format!("{}\"{name}\": ", line(depth));
            let under: Vec<_> = leaves.extract_if(.., |(path, ..)| path[level] == name).collect();
            match under[..] {
                [(ref path, get, how), ..] if path.len() == level + 1 => {
                    self.text += &how.outline().replace('\n', &line(depth));
                    self.holes.extend(get.map(|get| (get, how, depth)));
                }
                _ => self.object(under, level + 1),
            }
            self.text += if leaves.is_empty() { "" } else { "," };
        }
        self.text += &(line(depth - 1) + "}");
    }
}

fn line(depth: usize) -> String {
    format!("\n{}", "  ".repeat(depth))
}

/// JSON text in which nothing but the line ends could steer a terminal.
pub fn ascii(text: &str) -> String {
    let escaped = |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    text.chars().map(|c| if c > '~' { escaped(c) } else { c.to_string() }).collect()
}

fn envelope(view: View, key: &str) -> Json {
    let mut envelope = json_envelope(&view.asker.user, &view.asker.group, &view.config.cluster_name);
    for stamp in ["last_update"].into_iter().chain((key == JOBS.key).then_some("last_backfill")) {
        envelope[stamp] = json!({ "set": true, "infinite": false, "number": view.now.0 });
    }
    envelope
}
