//! Reads what Slurm's commands print with `--parsable` or `--parsable2`.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, Read};

use muster_model::{ParseError, Text};

/// Slurm prints a line break in a cell as it is, so a row may have this many lines.
const MOST_LINES: usize = 10_000;
const MOST_ROW_BYTES: usize = 4 << 20;

pub struct Rows<R> {
    input: R,
    delimiter: String,
    /// By their heads, in small letters.
    columns: HashMap<String, usize>,
    width: usize,
    /// Lines that have been read and not used, the first of which has the number `line`.
    ahead: VecDeque<String>,
    line: usize,
    pub bytes_read: u64,
}

pub struct Row<'a> {
    pub line: usize,
    columns: &'a HashMap<String, usize>,
    cells: Vec<&'a str>,
}

/// What follows the first head. `None` if this is no line of heads.
pub fn delimiter(heads: &str) -> Option<&str> {
    let rest = heads.trim_start_matches(|c: char| c.is_ascii_alphanumeric());
    let delimiter = &rest[..rest.find(|c: char| c.is_ascii_alphanumeric())?];
    Some(delimiter).filter(|delimiter| rest.len() < heads.len() && !delimiter.contains(' '))
}

/// Without its ending. Bytes that are no UTF-8 are replaced.
pub fn read_line(input: &mut impl BufRead) -> io::Result<Option<(String, usize)>> {
    let mut bytes = Vec::new();
    let mut length = input.by_ref().take(MOST_ROW_BYTES as u64).read_until(b'\n', &mut bytes)?;
    if length == MOST_ROW_BYTES && bytes.last() != Some(&b'\n') {
        // What is left has too few cells, and is reported as that.
        length += input.skip_until(b'\n')?;
        bytes = b"?".into();
    }
    let line = String::from_utf8_lossy(&bytes);
    Ok((length > 0).then(|| (line.trim_end_matches(['\n', '\r']).into(), length)))
}

impl<R: BufRead> Rows<R> {
    /// `heads` was line number `line` of `input`.
    pub fn new(heads: &str, delimiter: &str, line: usize, input: R) -> Self {
        let names = heads.split(delimiter).map(|head| head.trim().to_ascii_lowercase());
        let (width, columns) = (names.clone().count(), names.zip(0..).collect());
        let (delimiter, ahead) = (delimiter.into(), VecDeque::new());
        Self { input, delimiter, columns, width, ahead, line: line + 1, bytes_read: 0 }
    }

    /// Gives the next row to `visit`, or the number of a line that is none. Returns whether there was any.
    pub fn next(&mut self, visit: impl FnOnce(Result<Row, (usize, ParseError)>)) -> io::Result<bool> {
        while self.peek(0)?.is_some_and(|line| line.trim().is_empty()) {
            self.ahead.pop_front();
            self.line += 1;
        }
        let (line, (count, cells)) = (self.line, self.measure()?);
        if count == 0 {
            return Ok(false);
        }
        let text = self.ahead.drain(..if cells == self.width { count } else { 1 }).collect::<Vec<_>>();
        self.line += text.len();
        let text = text.join("\n");
        let cells: Vec<&str> = text.split(&self.delimiter).collect();
        visit(if cells.len() == self.width {
            Ok(Row { line, columns: &self.columns, cells })
        } else {
            Err((
                line,
                ParseError(format!("it has {} cells, and the heads have {}", cells.len(), self.width)),
            ))
        });
        Ok(true)
    }

    /// How many lines it takes to have a row's worth of cells, and how many cells they have.
    fn measure(&mut self) -> io::Result<(usize, usize)> {
        let (mut count, mut cells, mut bytes) = (0, 1, 0);
        while (cells < self.width || count == 0) && count < MOST_LINES && bytes < MOST_ROW_BYTES {
            self.peek(count)?;
            let Some(line) = self.ahead.get(count) else { break };
            let more = line.matches(&self.delimiter).count();
            // A whole row follows one that was cut short.
            if count > 0 && more + 1 == self.width {
                break;
            }
            (count, cells, bytes) = (count + 1, cells + more, bytes + line.len());
        }
        Ok((count, cells))
    }

    fn peek(&mut self, position: usize) -> io::Result<Option<&String>> {
        if position == self.ahead.len()
            && let Some((line, length)) = read_line(&mut self.input)?
        {
            self.ahead.push_back(line);
            self.bytes_read += length as u64;
        }
        Ok(self.ahead.get(position))
    }
}

impl<'a> Row<'a> {
    /// Empty if there is no such column. `head` is in small letters.
    pub fn get(&self, head: &str) -> &'a str {
        self.columns.get(head).map_or("", |&position| self.cells[position])
    }

    pub fn text(&self, head: &str) -> Option<Text> {
        Some(self.get(head)).filter(|text| !text.is_empty()).map(Text::from)
    }

    /// `None` for an empty cell.
    pub fn read<T>(
        &self,
        head: &str,
        parse: impl FnOnce(&str) -> Result<T, ParseError>,
    ) -> Result<Option<T>, ParseError> {
        let cell = Some(self.get(head).trim()).filter(|text| !text.is_empty());
        cell.map(parse).transpose().map_err(|cause| ParseError(format!("{head}: {cause}")))
    }

    pub fn need<T>(
        &self,
        head: &str,
        parse: impl FnOnce(&str) -> Result<T, ParseError>,
    ) -> Result<T, ParseError> {
        self.read(head, parse)?.ok_or_else(|| ParseError(format!("{head} is missing")))
    }

    /// Each head, in small letters, with its cell, in the order of the columns.
    pub fn cells(&self) -> Vec<(&'a str, &'a str)> {
        let mut all: Vec<_> =
            self.columns.iter().map(|(head, &position)| (position, head.as_str())).collect();
        all.sort_unstable();
        all.into_iter().map(|(position, head)| (head, self.cells[position])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_may_span_lines_and_a_bad_line_spoils_no_other() {
        let body = "1|a|x\r\n\n2|two\nlines|y\n3|short\n4|d|z\n5|a|b|c\n6|f|";
        let (mut rows, mut seen) = (Rows::new("Id|Name|End", "|", 1, body.as_bytes()), Vec::new());
        let mut note = |row: Result<Row, (usize, ParseError)>| {
            seen.push(row.map_or_else(
                |(line, _)| format!("{line}!"),
                |row| format!("{} {}", row.line, row.get("name")),
            ))
        };
        while rows.next(&mut note).unwrap() {}
        assert_eq!(seen, ["2 a", "4 two\nlines", "6!", "7 d", "8!", "9 f"]);
    }

    #[test]
    fn the_delimiter_is_taken_from_the_heads() {
        let found = ["A|B", "A::B::", "A\x1fB", "A  B", "# a|b", "A"].map(delimiter);
        assert_eq!(found, [Some("|"), Some("::"), Some("\x1f"), None, None, None]);
    }
}
