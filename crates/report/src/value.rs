//! What a field holds, and how each command spells it.

use std::borrow::Cow;
use std::fmt::Display;

use muster_model::{Bytes, Exit, JobId, MiB, Seconds, Text, Time, TimeLimit, Uid, hostlist};
use muster_wire::query::{Cell, Cells};

/// Values of one field order as its column is sorted, with what is unlimited or missing last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value<'a> {
    Number(i64),
    /// The least and the most, shown as `8+` if they differ.
    AtLeast(u64, u64),
    /// The least and the most, shown as `8-64` if they differ.
    Between(u64, u64),
    /// Allocated, idle, other and total.
    Counts([u32; 4]),
    Exit(Exit),
    /// One task of an array.
    Task(JobId, u32),
    Text(Cow<'a, str>),
    /// A word and a mark, such as `idle` and `~`.
    Marked(Cow<'a, str>, &'static str),
    /// Who did something, and when.
    Signed(Cow<'a, str>, Time),
    Bracketed(Cow<'a, str>),
    Path(Cow<'a, [u8]>),
    Hosts(Cow<'a, str>),
    /// In a record, each is on a line of its own.
    Lines(Vec<String>),
    Time(Time),
    Span(Seconds),
    Size(MiB),
    Unlimited,
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `squeue`: `5:00`, `UNLIMITED`.
    Queue,
    /// `sinfo`: `5:00`, `infinite`.
    Info,
    /// `scontrol show`: `00:05:00`, `UNLIMITED`.
    Record,
}

impl<'a> Value<'a> {
    pub fn hosts(mut names: impl Iterator<Item = &'a str> + Clone) -> Self {
        match names.clone().nth(1) {
            Some(_) => Self::Hosts(hostlist::compress(names).into()),
            None => Self::Hosts(names.next().unwrap_or_default().into()),
        }
    }

    /// With commas between, or missing if there are none.
    pub fn list(items: impl IntoIterator<Item = impl Display>) -> Self {
        Some(joined(items)).filter(|list| !list.is_empty()).into()
    }

    pub fn yes_or_no(yes: bool) -> Self {
        if yes { "YES" } else { "NO" }.into()
    }

    pub fn limit(most: Option<impl Into<Self>>) -> Self {
        most.map_or(Self::Unlimited, Into::into)
    }

    pub fn or(self, word: &'static str) -> Self {
        if self == Self::Missing { word.into() } else { self }
    }

    /// Its text with nothing escaped, for a format that has escapes of its own. Empty if it is missing.
    pub fn plain(&self) -> String {
        match self {
            Self::Text(text) | Self::Hosts(text) => text.to_string(),
            Self::Path(path) => String::from_utf8_lossy(path).into(),
            other => {
                let mut cells = Cells::default();
                other.write(Style::Record, "", &mut cells);
                cells.end();
                cells.iter().filter_map(Cell::plain).collect()
            }
        }
    }

    /// The number at `position`, among those of a range or of several counts.
    pub fn number(&self, position: usize) -> Option<i64> {
        match *self {
            Self::Number(number) | Self::Time(Time(number)) => Some(number),
            Self::Span(span) => Some(span.0.into()),
            Self::Size(size) => size.0.try_into().ok(),
            Self::AtLeast(least, most) | Self::Between(least, most) => {
                (*[least, most].get(position)?).try_into().ok()
            }
            Self::Counts(counts) => counts.get(position).map(|&count| count.into()),
            _ => None,
        }
    }

    pub fn write(&self, style: Style, absent: &str, cells: &mut Cells) {
        match self {
            &Self::Number(number) if number < 0 => cells.display(number),
            Self::Number(number) => cells.digits(number.unsigned_abs(), 1),
            &Self::Task(array, index) => {
                cells.digits(array.0.into(), 1);
                cells.text("_");
                cells.digits(index.into(), 1);
            }
            Self::Text(text) | Self::Hosts(text) => cells.text(text),
            Self::Marked(word, mark) => [word, *mark].into_iter().for_each(|text| cells.text(text)),
            Self::Signed(name, time) => {
                cells.display(format_args!("[{name}@"));
                cells.time(*time);
                cells.text("]");
            }
            Self::AtLeast(least, most) | Self::Between(least, most) if least == most => {
                cells.digits(*least, 1)
            }
            Self::AtLeast(least, _) => cells.display(format_args!("{least}+")),
            Self::Between(least, most) => cells.display(format_args!("{least}-{most}")),
            Self::Counts([used, idle, other, all]) => {
                cells.display(format_args!("{used}/{idle}/{other}/{all}"))
            }
            Self::Exit(exit) => cells.display(exit),
            Self::Bracketed(text) => ["(", text, ")"].into_iter().for_each(|text| cells.text(text)),
            Self::Path(path) => cells.bytes(path),
            Self::Lines(lines) => cells.text(&lines.join(" ")),
            &Self::Time(time) => cells.time(time),
            Self::Span(span) if style == Style::Record || span.0 >= 86_400 => cells.display(span),
            &Self::Span(span) => write_clock(span, cells),
            &Self::Size(size) => cells.display(Size(size)),
            Self::Unlimited => cells.text(if style == Style::Info { "infinite" } else { "UNLIMITED" }),
            Self::Missing => cells.text(absent),
        }
    }
}

/// `M:SS` or `H:MM:SS`.
fn write_clock(span: Seconds, cells: &mut Cells) {
    let [_, hours, minutes, seconds] = span.parts();
    if hours > 0 {
        cells.digits(hours.into(), 1);
        cells.text(":");
    }
    cells.digits(minutes.into(), if hours > 0 { 2 } else { 1 });
    cells.text(":");
    cells.digits(seconds.into(), 2);
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// As Slurm prints memory: in the largest unit of which it is a whole number or a whole number and a half.
pub struct Size(pub MiB);

impl Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&muster_model::Tres::Memory.spell(self.0.0))
    }
}

macro_rules! from {
    ($($source:ty => |$value:ident| $convert:expr;)*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from($value: $source) -> Self {
                $convert
            }
        }
    )*};
}

from! {
    bool => |flag| Self::Number(flag.into());
    u16 => |number| Self::Number(number.into());
    u32 => |number| Self::Number(number.into());
    i32 => |number| Self::Number(number.into());
    u64 => |number| Self::Number(number.try_into().unwrap_or(i64::MAX));
    usize => |number| (number as u64).into();
    JobId => |id| id.0.into();
    Uid => |id| id.0.into();
    &'a str => |text| Self::Text(text.into());
    &'a Text => |text| text.as_str().into();
    &'a Option<Text> => |text| text.as_ref().into();
    &'a Bytes => |path| Self::Path(Cow::Borrowed(path));
    String => |text| Self::Text(text.into());
    Exit => |exit| Self::Exit(exit);
    Time => |time| Self::Time(time);
    Seconds => |span| Self::Span(span);
    TimeLimit => |limit| Self::limit(limit.finite());
    MiB => |size| Self::Size(size);
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt<'a>(value: impl Into<Value<'a>>, style: Style) -> String {
        let mut cells = Cells::default();
        value.into().write(style, "N/A", &mut cells);
        cells.end();
        cells.iter().next().unwrap().plain().unwrap().into()
    }

    #[test]
    fn spans_have_as_many_parts_as_they_need() {
        for (seconds, text) in [(5, "0:05"), (1800, "30:00"), (5400, "1:30:00"), (93_600, "1-02:00:00")] {
            assert_eq!(spelt(Seconds(seconds), Style::Queue), text);
        }
        assert_eq!(spelt(Seconds(5), Style::Record), "00:00:05");
        assert_eq!(spelt(TimeLimit::Unlimited, Style::Info), "infinite");
        assert_eq!(spelt(None::<Seconds>, Style::Queue), "N/A");
    }

    #[test]
    fn sizes_use_whole_and_half_units() {
        let cases = [(0, "0"), (512, "512M"), (1536, "1.50G"), (16_000, "16000M"), (64_000, "62.50G")];
        for (size, text) in
            cases.into_iter().chain([(512 << 10, "512G"), (1536 << 10, "1.50T"), (1 << 20, "1T")])
        {
            assert_eq!(spelt(MiB(size), Style::Queue), text);
        }
    }
}
