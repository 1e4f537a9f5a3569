//! The table of `sacct`.

use muster_model::by_prefix;
use muster_wire::query::{Answer, Cells, ColumnShape, Units, Wanted};
use muster_wire::request::Refusal;

use super::Search;
use super::fields::{self, Field};
use crate::Result;
use crate::table::too_large;
use crate::value::Style;

const MOST_COLUMNS: usize = 500;

pub fn table(search: Search, wanted: &[Wanted], units: Units) -> Result {
    let columns = columns(wanted)?;
    let with_steps = !search.filter.allocations || columns.iter().any(Field::sums_steps);
    let mut cells = Cells::default();
    columns.iter().for_each(|field| cells.push(field.name));
    let pieces = search.written(with_steps, units, |line, cells: &mut Cells| {
        for line in line.with_steps() {
            for field in &columns {
                field.value(&line).write(Style::Record, "", cells);
                cells.end();
            }
            crate::table::check_size(cells.size())?;
        }
        Ok(())
    })?;
    pieces.for_each(|piece| cells.append(&piece));
    let shapes = columns.iter().map(|field| field.shape).collect();
    Ok(Answer { columns: columns.len() as u32, cells, shapes, ..Answer::default() })
}

pub fn names() -> Answer {
    let mut cells = Cells::default();
    fields::ALL.iter().for_each(|field| cells.push(field.name));
    Answer { cells, ..Answer::default() }
}

pub fn check_columns(count: usize) -> Result<()> {
    if count > MOST_COLUMNS { Err(too_large(format!("the limit is {MOST_COLUMNS} columns"))) } else { Ok(()) }
}

fn columns(wanted: &[Wanted]) -> Result<Vec<Field>> {
    let mut columns = Vec::new();
    for (name, width) in wanted {
        let found = match by_prefix(&fields::ALL, |field| field.name, name) {
            _ if name.eq_ignore_ascii_case("all") => &fields::ALL[..],
            Some(field) => std::slice::from_ref(field),
            None => {
                let headline = format!("Invalid field requested: \"{name}\"");
                return Err(Refusal::because(headline, "sacct --helpformat lists the fields"));
            }
        };
        let sized = |field: &Field| {
            let mut field = *field;
            field.shape = ColumnShape { width: width.unwrap_or(field.shape.width), ..field.shape };
            field
        };
        columns.extend(found.iter().map(sized));
        check_columns(columns.len())?;
    }
    Ok(columns)
}
