//! The tables of the accounting commands: heads over a row of dashes, or cells between bars.

use std::fmt::Write;

use muster_model::ParseError;
pub use muster_wire::query::Content;

use super::{Opt, Result, print, printable, put, set};

/// As much as a pipe holds.
const FLUSH_AT: usize = 64 << 10;
const WIDEST: u32 = 65_535;

/// What the options say of the table as a whole.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub no_header: bool,
    pub parsable: Option<Parsable>,
    /// Stands in for the bar.
    pub delimiter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parsable {
    /// `-p`: a bar follows each cell.
    Closed,
    /// `-P`: bars stand between cells.
    Open,
}

pub static OPTIONS: &[Opt<Layout>] = &[
    Opt::new("noheader", "no heads", |o: &mut Layout, _| set(&mut o.no_header, true)).short('n'),
    Opt::new("parsable", "a bar after each cell", |o: &mut Layout, _| put(&mut o.parsable, Parsable::Closed))
        .short('p'),
    Opt::new("parsable2", "bars between cells", |o: &mut Layout, _| put(&mut o.parsable, Parsable::Open))
        .short('P'),
];

#[derive(Clone, Debug)]
pub struct Column {
    pub head: String,
    /// Below zero, cells stand to the left. Zero leaves them as they are.
    pub width: i32,
    pub content: Content,
}

/// A table that is being printed.
pub struct Sheet<'a> {
    layout: &'a Layout,
    columns: &'a [Column],
    /// The column of the next cell.
    position: usize,
    out: String,
}

/// Splits `NAME%WIDTH`, an item of a format.
pub fn item(text: &str) -> std::result::Result<(&str, Option<i32>), ParseError> {
    let Some((name, width)) = text.split_once('%') else { return Ok((text, None)) };
    match width.trim().parse::<i32>() {
        Ok(width) if width.unsigned_abs() <= WIDEST => Ok((name.trim(), Some(width))),
        _ => Err(ParseError(format!("{text:?} is not NAME%WIDTH, with a width of up to {WIDEST}"))),
    }
}

impl Column {
    pub fn new(head: impl Into<String>, width: i32, content: Content) -> Self {
        Self { head: head.into(), width, content }
    }

    fn room(&self) -> usize {
        self.width.unsigned_abs() as usize
    }
}

impl<'a> Sheet<'a> {
    pub fn new(layout: &'a Layout, columns: &'a [Column]) -> Self {
        let mut sheet = Self { layout, columns, position: 0, out: String::new() };
        if !layout.no_header {
            sheet.write_heads();
        }
        sheet
    }

    /// Adds the next cell. A row ends with its last column.
    pub fn cell(&mut self, text: &str) -> Result {
        self.write(&printable(text));
        if self.out.len() >= FLUSH_AT {
            print(&self.out)?;
            self.out.clear();
        }
        Ok(())
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result {
        cells.into_iter().try_for_each(|cell| self.cell(cell.as_ref()))
    }

    pub fn finish(self) -> Result {
        print(self.out)
    }

    fn write_heads(&mut self) {
        let (columns, is_padded) = (self.columns, self.layout.parsable.is_none());
        let room =
            |column: &Column| if is_padded && column.width != 0 { column.room() } else { column.head.len() };
        for column in columns {
            self.write(&column.head.chars().take(room(column)).collect::<String>());
        }
        if is_padded {
            columns.iter().for_each(|column| self.write(&"-".repeat(room(column))));
        }
    }

    fn write(&mut self, text: &str) {
        let Some(column) = self.columns.get(self.position) else { return };
        self.position = (self.position + 1) % self.columns.len();
        let delimiter = self.layout.delimiter.as_deref().unwrap_or("|");
        match self.layout.parsable {
            None => pad(text, column, &mut self.out),
            Some(_) if column.content == Content::Text => escape(text, delimiter, &mut self.out),
            Some(_) => self.out.push_str(text),
        }
        match self.layout.parsable {
            None => self.out.push(' '),
            Some(Parsable::Open) if self.position == 0 => {}
            Some(_) => self.out.push_str(delimiter),
        }
        if self.position == 0 {
            self.out.push('\n');
        }
    }
}

fn pad(text: &str, column: &Column, out: &mut String) {
    let room = column.room();
    let length = if text.is_ascii() { text.len() } else { text.chars().count() };
    match (room.checked_sub(length), column.content) {
        (Some(spare), _) => {
            let (before, after) = if column.width < 0 { (0, spare) } else { (spare, 0) };
            out.extend(std::iter::repeat_n(' ', before));
            out.push_str(text);
            out.extend(std::iter::repeat_n(' ', after));
        }
        (None, content) if room == 0 || content == Content::Number => out.push_str(text),
        (None, Content::Time) => out.extend(std::iter::repeat_n('#', room)),
        (None, _) => out.extend(text.chars().take(room - 1).chain(['+'])),
    }
}

/// Spells out every character of the delimiter, since part of one beside a real one would move the cut.
fn escape(text: &str, delimiter: &str, out: &mut String) {
    if !text.contains(|c| delimiter.contains(c)) {
        return out.push_str(text);
    }
    for c in text.chars() {
        if delimiter.contains(c) {
            // Writing to a String cannot fail.
            c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(out, "\\x{byte:02x}"));
        } else {
            out.push(c);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(layout: &Layout, row: [&str; 4]) -> String {
        let columns = [
            Column::new("JobID", -6, Content::Word),
            Column::new("JobName", 4, Content::Text),
            Column::new("N", 1, Content::Number),
            Column::new("End", 3, Content::Time),
        ];
        let mut sheet = Sheet::new(layout, &columns);
        sheet.row(row).unwrap();
        sheet.out
    }

    #[test]
    fn each_kind_of_cell_has_its_way_to_be_too_wide() {
        let table = shown(&Layout::default(), ["7", "ééééé", "128", "2030"]);
        assert_eq!(table, "JobID  JobN N End \n------ ---- - --- \n7      ééé+ 128 ### \n");
    }

    #[test]
    fn no_text_can_forge_a_cell_or_a_row() {
        let open = Layout { parsable: Some(Parsable::Open), ..Layout::default() };
        assert_eq!(shown(&open, ["7", "a|b\nc", "1", ""]), "JobID|JobName|N|End\n7|a\\x7cb\\nc|1|\n");
        let closed =
            Layout { no_header: true, parsable: Some(Parsable::Closed), delimiter: Some("::".into()) };
        assert_eq!(shown(&closed, ["7", "a:", "1", "1:00"]), "7::a\\x3a::1::1:00::\n");
    }

    #[test]
    fn a_width_is_a_bounded_number() {
        assert_eq!([item("State%-20"), item("User")], [Ok(("State", Some(-20))), Ok(("User", None))]);
        assert!(["a%", "a%x", "a%99999"].iter().all(|text| item(text).is_err()));
    }
}
