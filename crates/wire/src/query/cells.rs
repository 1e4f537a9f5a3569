//! The cells of an answer, packed into one string.
//!
//! Control characters mark where a cell ends and where a time stands. Text can only get in through
//! [`Cells::text`] or [`Cells::bytes`], which spell such characters out, so nothing that a user wrote can pass
//! for a mark, end a line or steer a terminal.

use std::fmt::{self, Write};

use minicbor::{Decode, Encode};
use muster_model::Time;

const END: u8 = 0;
const END_WHOLE: u8 = 1;
/// Stands before and after the decimal seconds of a time.
const TIME: char = '\x02';

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct Cells(#[n(0)] String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell<'a> {
    packed: &'a str,
    timed: bool,
    /// In a column that is aligned to the right it is never cut, as Slurm treats durations and node lists.
    pub whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Time(Time),
}

impl Cells {
    #[inline]
    pub fn text(&mut self, text: &str) {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            self.0.push_str(text);
        } else {
            text.chars().for_each(|c| self.escape(c));
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        for chunk in bytes.utf8_chunks() {
            self.text(chunk.valid());
            chunk.invalid().iter().for_each(|&byte| self.escape_byte(byte));
        }
    }

    /// With leading zeros up to `width` digits. This is several times faster than `write!`.
    pub fn digits(&mut self, number: u64, width: u32) {
        if number >= 10 || width > 1 {
            self.digits(number / 10, width.saturating_sub(1));
        }
        self.0.push(char::from(b'0' + (number % 10) as u8));
    }

    pub fn display(&mut self, value: impl fmt::Display) {
        // Our own `write_str` never fails.
        let _ = write!(self, "{value}");
    }

    pub fn time(&mut self, time: Time) {
        self.0.push(TIME);
        self.digits(time.0.max(0).unsigned_abs(), 1);
        self.0.push(TIME);
    }

    /// Starts another line within the cell.
    pub fn new_line(&mut self) {
        self.0.push('\n');
    }

    #[inline]
    pub fn end(&mut self) {
        self.0.push(END.into());
    }

    /// See [`Cell::whole`].
    pub fn end_whole(&mut self) {
        self.0.push(END_WHOLE.into());
    }

    /// Adds a finished cell.
    pub fn push(&mut self, value: impl fmt::Display) {
        self.display(value);
        self.end();
    }

    pub fn append(&mut self, other: &Self) {
        self.0.push_str(&other.0);
    }

    /// Each part runs from one [`Self::size`] that it had between cells to another.
    pub fn rearranged(&self, parts: impl Iterator<Item = std::ops::Range<usize>>) -> Self {
        let mut text = String::with_capacity(self.0.len());
        text.extend(parts.map(|part| &self.0[part]));
        Self(text)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Cell<'_>> + Clone {
        let mut rest = self.0.as_str();
        std::iter::from_fn(move || {
            let mut timed = false;
            let end = rest.bytes().position(|byte| {
                timed |= byte == TIME as u8;
                byte <= END_WHOLE
            })?;
            let cell = Cell { packed: &rest[..end], timed, whole: rest.as_bytes()[end] == END_WHOLE };
            rest = &rest[end + 1..];
            Some(cell)
        })
    }

    #[cold]
    fn escape(&mut self, c: char) {
        match c {
            '\n' | '\r' | '\t' => self.0.extend(c.escape_default()),
            _ if c.is_ascii_control() => self.escape_byte(c as u8),
            _ if c.is_control() || steers_layout(c) => self.0.extend(c.escape_unicode()),
            _ => self.0.push(c),
        }
    }

    fn escape_byte(&mut self, byte: u8) {
        self.display(format_args!("\\x{byte:02x}"));
    }
}

/// Line and paragraph separators, and the marks that make a terminal show the rest of a line backwards.
fn steers_layout(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl Write for Cells {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.text(text);
        Ok(())
    }
}

impl<'a> Cell<'a> {
    /// `None` if a time stands in it.
    pub fn plain(self) -> Option<&'a str> {
        (!self.timed).then_some(self.packed)
    }

    pub fn pieces(self) -> impl Iterator<Item = Piece<'a>> {
        self.packed.split(TIME).enumerate().map(|(position, piece)| match position % 2 {
            0 => Piece::Text(piece),
            _ => Piece::Time(Time(piece.parse().unwrap_or_default())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_of_a_text_can_pass_for_a_mark() {
        let mut cells = Cells::default();
        cells.bytes(&(0..=255).collect::<Vec<u8>>());
        cells.end();
        cells.push("a\nb\x1b[2J\u{9b}\u{202e}é");
        let texts: Vec<&str> = cells.iter().map(|cell| cell.plain().unwrap()).collect();
        assert!(texts[0].bytes().all(|byte| matches!(byte, b' '..=b'~')));
        assert_eq!(texts[1..], [r"a\nb\x1b[2J\u{9b}\u{202e}é"]);
    }

    #[test]
    fn times_travel_as_numbers() {
        let mut cells = Cells::default();
        cells.digits(7, 2);
        cells.time(Time(1_800_000_000));
        cells.end_whole();
        let cell = cells.iter().next().unwrap();
        assert_eq!((cell.plain(), cell.whole), (None, true));
        assert!(cell.pieces().eq([Piece::Text("07"), Piece::Time(Time(1_800_000_000)), Piece::Text("")]));
    }
}
