//! The values of `--format`, `--Format` and `--sort`.

use muster_wire::query::{FieldName, SortKey};

use crate::cli::{Error, Result};

/// The width of a `--Format` column that gives none.
const WORD_WIDTH: usize = 20;
const MOST_WIDTH: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub prefix: String,
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub field: FieldName,
    /// Zero is as wide as each cell.
    pub width: usize,
    /// `width` grows to that of the widest cell.
    pub stretches: bool,
    pub right: bool,
    pub suffix: String,
    /// What is printed in its place if there is no such field.
    literal: String,
}

impl Format {
    /// `%[.][WIDTH]LETTER`, among any other text.
    pub fn of_letters(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("%all") {
            return Ok(Self::all());
        }
        let mut parts = text.split('%');
        let mut format = Self { prefix: parts.next().unwrap_or_default().into(), columns: Vec::new() };
        for part in parts.filter(|part| !part.is_empty()) {
            let (right, width, rest) = placement(part)?;
            let mut rest = rest.chars();
            match rest.next() {
                Some(letter) => format.columns.push(Column {
                    literal: format!("%{part}"),
                    ..Column::new(FieldName::Letter(letter), width, right, rest.as_str())
                }),
                None => format.append(&format!("%{part}")),
            }
        }
        Ok(format)
    }

    /// `NAME[:[.][WIDTH][SUFFIX]]`, with commas between.
    pub fn of_words(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Self::all());
        }
        let columns = text.split(',').filter(|item| !item.trim().is_empty()).map(|item| {
            let (name, (right, width, suffix)) = match item.split_once(':') {
                Some((name, rest)) => (name, placement(rest)?),
                None => (item, (false, WORD_WIDTH, "")),
            };
            Ok(Column::new(FieldName::Word(name.trim().into()), width, right, suffix))
        });
        Ok(Self { prefix: String::new(), columns: columns.collect::<Result<_>>()? })
    }

    fn all() -> Self {
        Self { prefix: String::new(), columns: vec![Column::new(FieldName::All, 0, false, "")] }
    }

    pub fn fields(&self) -> Vec<FieldName> {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// Lets the columns with these letters grow to fit.
    pub fn stretching(mut self, letters: &str) -> Self {
        for column in &mut self.columns {
            column.stretches = matches!(column.field, FieldName::Letter(letter) if letters.contains(letter));
        }
        self
    }

    /// The format for the `count` columns that came back, given the positions that named no field.
    pub fn fitted(&self, unknown: &[u32], count: usize) -> Self {
        if *self == Self::all() {
            let column = |n| Column::new(FieldName::All, 0, false, if n < count { "|" } else { "" });
            return Self { prefix: String::new(), columns: (1..=count).map(column).collect() };
        }
        let mut fitted = Self { prefix: self.prefix.clone(), columns: Vec::new() };
        for (column, position) in self.columns.iter().zip(0..) {
            if unknown.contains(&position) {
                fitted.append(&column.literal);
            } else {
                fitted.columns.push(column.clone());
            }
        }
        fitted
    }

    /// Whether a `|` in a cell would pass for the end of a column.
    pub fn has_bars(&self) -> bool {
        self.prefix.contains('|') || self.columns.iter().any(|column| column.suffix.contains('|'))
    }

    fn append(&mut self, text: &str) {
        self.columns.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix).push_str(text);
    }
}

impl Column {
    fn new(field: FieldName, width: usize, right: bool, suffix: &str) -> Self {
        let literal = suffix.into();
        Self { field, width, stretches: false, right, suffix: suffix.into(), literal }
    }
}

/// Reads `[.][WIDTH]`, and returns what follows too.
fn placement(text: &str) -> Result<(bool, usize, &str)> {
    let rest = text.strip_prefix('.');
    let (right, rest) = (rest.is_some(), rest.unwrap_or(text));
    let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let width = if digits.is_empty() { Some(0) } else { digits.parse().ok() };
    match width.filter(|&width| width <= MOST_WIDTH) {
        Some(width) => Ok((right, width, rest)),
        None => Err(Error::new("Invalid format specification")
            .because(format!("the width {digits} is over the limit of {MOST_WIDTH}"))),
    }
}

/// `[+|-]KEY,...`, where a key is a field's letter or name. `#P` is the order of partitions in slurm.conf.
pub fn sort_keys(text: &str) -> Vec<SortKey> {
    let key = |item: &str| {
        let name = item.trim_start_matches(['+', '-', '%']);
        let field = name.parse().map_or_else(|_| FieldName::Word(name.into()), FieldName::Letter);
        SortKey { field, descending: item.starts_with('-') }
    };
    crate::cli::values::items(text).map(key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(format: &Format) -> Vec<(usize, bool, &str)> {
        format.columns.iter().map(|column| (column.width, column.right, column.suffix.as_str())).collect()
    }

    #[test]
    fn letters_take_a_width_a_side_and_any_text() {
        let format = Format::of_letters("id %.18i %9P|%j%").unwrap();
        assert_eq!(format.prefix, "id ");
        assert_eq!(outline(&format), [(18, true, " "), (9, false, "|"), (0, false, "")]);
        assert!(Format::of_letters("%99999999999999999999999i").is_err());
    }

    #[test]
    fn words_are_twenty_wide_unless_they_have_a_colon() {
        let format = Format::of_words("jobid,name:.5|,state:,qos:x").unwrap();
        assert_eq!(outline(&format), [(20, false, ""), (5, true, "|"), (0, false, ""), (0, false, "x")]);
    }

    #[test]
    fn an_unknown_letter_is_printed_as_it_was_written() {
        let format = Format::of_letters("%i %-10j %t").unwrap().fitted(&[1], 2);
        assert_eq!(outline(&format), [(0, false, " %-10j "), (0, false, "")]);
    }
}
