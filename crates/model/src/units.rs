//! Time and memory, in the spellings that Slurm's users know.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Mul, Sub};
use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::ParseError;

/// Seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Time(#[n(0)] pub i64);

/// A length of time. It prints as `[D-]HH:MM:SS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Seconds(#[n(0)] pub u32);

/// Every finite limit orders before `Unlimited`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum TimeLimit {
    #[n(0)]
    Finite(#[n(0)] Seconds),
    #[n(1)]
    Unlimited,
}

/// Mebibytes. Sums and products saturate, so no request can overflow them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct MiB(#[n(0)] pub u64);

impl Time {
    /// Zero if `earlier` is later, as it can be after the clock is set back.
    pub fn since(self, earlier: Self) -> Seconds {
        Seconds(self.0.saturating_sub(earlier.0).clamp(0, u32::MAX.into()) as u32)
    }
}

impl Add<Seconds> for Time {
    type Output = Self;
    fn add(self, span: Seconds) -> Self {
        Self(self.0.saturating_add(span.0.into()))
    }
}

impl Sub<Seconds> for Time {
    type Output = Self;
    fn sub(self, span: Seconds) -> Self {
        Self(self.0.saturating_sub(span.0.into()))
    }
}

impl Seconds {
    pub const fn from_minutes(minutes: u32) -> Self {
        Self(minutes.saturating_mul(60))
    }

    /// Days, hours, minutes and seconds.
    pub fn parts(self) -> [u32; 4] {
        [self.0 / 86400, self.0 / 3600 % 24, self.0 / 60 % 60, self.0 % 60]
    }
}

impl FromStr for Seconds {
    type Err = ParseError;

    /// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let malformed =
            || ParseError(format!("{text:?} is not a time: write M, M:S, H:M:S, D-H, D-H:M or D-H:M:S"));
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let fields: Vec<&str> = days.into_iter().chain(clock.split(':')).collect();
        let units: &[u64] = match (days, fields.len()) {
            (None, 1 | 2) => &[60, 1],
            (None, 3) => &[3600, 60, 1],
            (Some(_), ..=4) => &[86400, 3600, 60, 1],
            _ => return Err(malformed()),
        };
        let mut total = 0u64;
        for (field, unit) in fields.iter().zip(units) {
            total = total.saturating_add(digits(field).ok_or_else(malformed)?.saturating_mul(*unit));
        }
        let fits = u32::try_from(total).ok().filter(|&total| total <= LONGEST.0);
        fits.map(Self).ok_or_else(|| ParseError(format!("the time {text:?} is over the limit of {LONGEST}")))
    }
}

/// A century, which leaves room to round up and to add within 32 bits.
const LONGEST: Seconds = Seconds(36_500 * 86_400);

/// A run of decimal digits. One too long for 64 bits saturates, for the caller's range check to refuse.
fn digits(text: &str) -> Option<u64> {
    (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| text.parse().unwrap_or(u64::MAX))
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [days, hours, minutes, seconds] = self.parts();
        if days > 0 {
            write!(f, "{days}-")?;
        }
        write!(f, "{hours:02}:{minutes:02}:{seconds:02}")
    }
}

impl TimeLimit {
    pub fn finite(self) -> Option<Seconds> {
        match self {
            Self::Finite(span) => Some(span),
            Self::Unlimited => None,
        }
    }

    /// When a job that starts at `start` has used the limit up.
    pub fn end(self, start: Time) -> Option<Time> {
        self.finite().map(|span| start + span)
    }
}

impl FromStr for TimeLimit {
    type Err = ParseError;

    /// As in Slurm, a limit is rounded up to whole minutes, and zero means none.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        if ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Ok(Self::Unlimited);
        }
        Ok(match text.parse::<Seconds>()?.0.div_ceil(60) {
            0 => Self::Unlimited,
            minutes => Self::Finite(Seconds::from_minutes(minutes)),
        })
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finite(span) => span.fmt(f),
            Self::Unlimited => f.write_str("UNLIMITED"),
        }
    }
}

impl MiB {
    /// An exbibyte: in bytes it still fits 64 bits.
    const LARGEST: Self = Self(1 << 40);

    pub fn bytes(self) -> u64 {
        self.0.saturating_mul(1 << 20)
    }
}

impl FromStr for MiB {
    type Err = ParseError;

    /// Reads a whole number with an optional unit of K, M, G, T or P, which `B` or `iB` may follow.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let malformed =
            || ParseError(format!("{text:?} is not a size: write a whole number and one of K, M, G or T"));
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let number = digits(number).ok_or_else(malformed)?;
        let size = match unit.to_ascii_uppercase().as_str() {
            "K" | "KB" | "KIB" => number.div_ceil(1024),
            "" | "M" | "MB" | "MIB" => number,
            "G" | "GB" | "GIB" => number.saturating_mul(1 << 10),
            "T" | "TB" | "TIB" => number.saturating_mul(1 << 20),
            "P" | "PB" | "PIB" => number.saturating_mul(1 << 30),
            _ => return Err(malformed()),
        };
        if Self(size) > Self::LARGEST {
            return Err(ParseError(format!("the size {text:?} is over the limit of {}", Self::LARGEST)));
        }
        Ok(Self(size))
    }
}

impl fmt::Display for MiB {
    /// In the largest unit that loses nothing: `500M`, `2G`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0");
        }
        let power = (self.0.trailing_zeros() / 10).min(3);
        write!(f, "{}{}", self.0 >> (10 * power), ['M', 'G', 'T', 'P'][power as usize])
    }
}

impl Add for MiB {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for MiB {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u32> for MiB {
    type Output = Self;
    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times.into()))
    }
}

impl Sum for MiB {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self(0), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_limits_take_every_spelling_and_round_up() {
        let cases = [
            ("5", "00:05:00"),
            ("5:01", "00:06:00"),
            ("36:00:00", "1-12:00:00"),
            ("1-2", "1-02:00:00"),
            ("1-2:3", "1-02:03:00"),
            ("1-2:3:4", "1-02:04:00"),
            ("0", "UNLIMITED"),
            ("Infinite", "UNLIMITED"),
        ];
        for (text, shown) in cases {
            assert_eq!(text.parse::<TimeLimit>().unwrap().to_string(), shown);
        }
        for text in ["", "-5", "1:", "1:2:3:4", "1-2:3:4:5", "1h", "99999999999999999999"] {
            assert!(text.parse::<TimeLimit>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_take_units_and_refuse_nonsense() {
        for (text, shown) in [("500", "500M"), ("2048", "2G"), ("1gb", "1G"), ("1500K", "2M"), ("0", "0")] {
            assert_eq!(text.parse::<MiB>().unwrap().to_string(), shown);
        }
        for text in ["", "abc", "-1", "1.5G", "4 G", "99999999999999999999"] {
            assert!(text.parse::<MiB>().is_err(), "{text}");
        }
    }
}
