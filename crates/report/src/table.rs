//! Turns rows into an answer of the form that was asked for.

use muster_wire::query::{Answer, Cells, FieldName, Form, SortKey, Table};
use muster_wire::request::Refusal;

use crate::field::{Field, Kind};
use crate::order::{self, Key};
use crate::value::{Style, Value};
use crate::view::View;
use crate::{Result, json, record};

const MOST_COLUMNS: usize = 500;
const MOST_SORT_KEYS: usize = 50;
const MOST_LISTED: usize = 10_000;
const MOST_BYTES: usize = 512 << 20;

pub fn present<R>(view: View, kind: &Kind<R>, rows: &[R], form: &Form) -> Result {
    let cells = match form {
        Form::Table(table) => return tabulate(kind, rows, table),
        Form::Glossary => return Ok(glossary(kind)),
        &Form::Records { one_line, details } => record::write(kind, rows, one_line, details)?,
        Form::Json => return json::write(view, kind, rows),
    };
    Ok(Answer { cells, ..Answer::default() })
}

pub fn too_large(detail: String) -> Refusal {
    Refusal::because("The answer would be too large", detail)
}

/// For a list in a filter, which every job or node is compared with.
pub fn check_list(length: usize) -> Result<()> {
    if length > MOST_LISTED {
        return Err(Refusal::because(
            "The request is too large",
            format!("a filter may list {MOST_LISTED} items"),
        ));
    }
    Ok(())
}

/// To be called for each row, since a query can ask for any number of long cells.
pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MOST_BYTES {
        return Err(too_large(format!(
            "the limit is {} MiB; ask for fewer rows or columns",
            MOST_BYTES >> 20
        )));
    }
    Ok(())
}

/// The fields of the columns, and a start on the answer that says which names are unknown.
pub fn columns<'a, R>(kind: &Kind<'a, R>, table: &Table) -> Result<(Vec<&'a Field<R>>, Answer)> {
    if table.columns.len() > MOST_COLUMNS || table.order.len() > MOST_SORT_KEYS {
        return Err(too_large(format!(
            "the limits are {MOST_COLUMNS} columns and {MOST_SORT_KEYS} sort keys"
        )));
    }
    let (mut fields, mut answer) = (Vec::new(), Answer::default());
    for (name, position) in table.columns.iter().zip(0..) {
        let found = kind.find(name);
        if found.is_empty() {
            answer.unknown.push(position);
            answer
                .warnings
                .push(format!("Invalid {} format specification: {}", kind.noun, written(name)).into());
        }
        fields.extend(found);
    }
    answer.columns = fields.len() as u32;
    Ok((fields, answer))
}

fn tabulate<R>(kind: &Kind<R>, rows: &[R], table: &Table) -> Result {
    let (fields, mut answer) = columns(kind, table)?;
    let mut keys = Vec::new();
    for SortKey { field, descending } in &table.order {
        match kind.find(field).first() {
            Some(field) => keys.push(Key::new(field.rank, *descending)),
            None => answer.warnings.push(format!("Invalid sort specification: {}", written(field)).into()),
        }
    }
    let writer = Writer { fields, style: kind.style, plain_sizes: table.plain_sizes };
    answer.cells = writer.write(rows, keys)?;
    Ok(answer)
}

struct Writer<'a, R> {
    fields: Vec<&'a Field<R>>,
    style: Style,
    plain_sizes: bool,
}

impl<R> Writer<'_, R> {
    /// The rows are written as they come, and their text is then put in order.
    fn write<'r>(&self, rows: &'r [R], mut keys: Vec<Key<'r, R>>) -> Result<Cells> {
        let mut cells = Cells::default();
        write_heads(&self.fields, &mut cells);
        let mut bounds = vec![cells.size()];
        for row in rows {
            keys.iter_mut().for_each(|key| key.note(row));
            self.fields.iter().for_each(|field| self.write_cell(field, row, &mut cells));
            if self.fields.is_empty() {
                cells.end();
            }
            check_size(cells.size())?;
            bounds.push(cells.size());
        }
        let order = order::sorted(&keys, rows.len());
        if order.is_sorted() {
            return Ok(cells);
        }
        let rows = order.into_iter().map(|row| bounds[row as usize]..bounds[row as usize + 1]);
        Ok(cells.rearranged(std::iter::once(0..bounds[0]).chain(rows)))
    }

    fn write_cell(&self, field: &Field<R>, row: &R, cells: &mut Cells) {
        let value = (field.get)(row);
        match value {
            Value::Size(size) if self.plain_sizes && size.0 > 0 => cells.display(format_args!("{}M", size.0)),
            _ => value.write(self.style, field.absent, cells),
        }
        match value {
            Value::Span(_) | Value::Unlimited | Value::Hosts(_) if self.style == Style::Queue => {
                cells.end_whole()
            }
            _ => cells.end(),
        }
    }
}

fn write_heads<R>(fields: &[&Field<R>], cells: &mut Cells) {
    for field in fields {
        cells.text(field.head);
        let lists_nodes =
            field.head.starts_with("NODELIST") || ["SCHEDNODES", "HOSTNAMES"].contains(&field.head);
        if lists_nodes { cells.end_whole() } else { cells.end() }
    }
    if fields.is_empty() {
        cells.end();
    }
}

fn glossary<R>(kind: &Kind<R>) -> Answer {
    let mut cells = Cells::default();
    ["-o", "-O", "MEANING"].into_iter().for_each(|head| cells.push(head));
    for term in kind.glossary() {
        cells.push(term.letter.map(|letter| format!("%{letter}")).unwrap_or_default());
        cells.push(term.name);
        cells.push(term.about.unwrap_or("not in use here"));
    }
    Answer { columns: 3, cells, ..Answer::default() }
}

fn written(name: &FieldName) -> String {
    match name {
        FieldName::Letter(letter) => letter.to_string(),
        FieldName::Word(word) => word.to_string(),
        FieldName::All => "all".into(),
    }
}
