//! Times as the user wants them: in the local zone, and in the style of `SLURM_TIME_FORMAT`.

use std::cell::LazyCell;
use std::fmt::Write;

use jiff::fmt::strtime::{BrokenDownTime, Config};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use muster_model::Time;
use muster_wire::query::{Cell, Piece};

use crate::cli::when;

const STANDARD: &str = "%Y-%m-%dT%H:%M:%S";

pub struct Clock {
    /// Loading a zone costs more than the rest of a small command, and most print no time.
    zone: LazyCell<TimeZone>,
    style: String,
    now: Time,
}

impl Clock {
    pub fn new() -> Self {
        let style = std::env::var("SLURM_TIME_FORMAT").unwrap_or_default();
        Self { zone: LazyCell::new(TimeZone::system), style, now: when::now() }
    }

    /// Adds the cell's text to `out`.
    pub fn spell(&self, cell: Cell, out: &mut String) {
        for piece in cell.pieces() {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Time(time) => self.write(time, out),
            }
        }
    }

    pub fn spelt(&self, cell: Cell) -> String {
        let mut text = String::new();
        self.spell(cell, &mut text);
        text
    }

    /// The line above a long or repeated listing.
    pub fn banner(&self) -> String {
        self.long(self.now) + "\n"
    }

    pub fn long(&self, time: Time) -> String {
        self.local(time).strftime("%a %b %d %H:%M:%S %Y").to_string()
    }

    fn write(&self, time: Time, out: &mut String) {
        let local = self.local(time);
        let pattern = match self.style.as_str() {
            "relative" => relative_pattern(&local, &self.local(self.now)),
            custom if custom.contains('%') => custom,
            _ => STANDARD,
        };
        let lenient = Config::new().lenient(true);
        if BrokenDownTime::from(&local).format_with_config(&lenient, pattern, &mut *out).is_err() {
            let _ = write!(out, "{}", local.strftime(STANDARD));
        }
    }

    fn local(&self, time: Time) -> ZonedDateTime {
        Timestamp::from_second(time.0).unwrap_or(Timestamp::MAX).to_zoned_datetime(self.zone.clone())
    }
}

fn relative_pattern(time: &ZonedDateTime, now: &ZonedDateTime) -> &'static str {
    match time.date().duration_since(now.date()).as_hours() / 24 {
        0 => "%H:%M:%S",
        -1 => "Ystday %H:%M",
        1 => "Tomorr %H:%M",
        2..=6 => "%a %H:%M",
        -365..=365 => "%-d %b %H:%M",
        _ => "%-d %b %Y",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_style_spells_a_time_its_way() {
        const DAY: i64 = 86_400;
        let now = Time(1_799_171_467);
        let cases = [
            ("", 0, "2027-01-05T17:51:07"),
            ("standard", 0, "2027-01-05T17:51:07"),
            ("%s", 0, "1799171467"),
            ("%a %T", 0, "Tue 17:51:07"),
            ("relative", 0, "17:51:07"),
            ("relative", -DAY, "Ystday 17:51"),
            ("relative", DAY, "Tomorr 17:51"),
            ("relative", 3 * DAY, "Fri 17:51"),
            ("relative", 30 * DAY, "4 Feb 17:51"),
            ("relative", 400 * DAY, "9 Feb 2028"),
        ];
        for (style, later, expected) in cases {
            let clock = Clock { zone: LazyCell::new(|| TimeZone::UTC), style: style.into(), now };
            let mut text = String::new();
            clock.write(Time(now.0 + later), &mut text);
            assert_eq!(text, expected);
        }
    }
}
