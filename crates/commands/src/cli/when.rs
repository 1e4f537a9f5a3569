//! Moments as people write them: `now+1hour`, `tomorrow`, `16:00`, `2027-01-02T17:00`.

use jiff::civil::{self, Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use muster_model::{ParseError, Time};

const UNITS: [(&str, i64); 5] =
    [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
const NAMED_HOURS: [(&str, i8); 5] =
    [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];

pub fn now() -> Time {
    Time(Timestamp::now().as_second())
}

/// A time of day with no date is the next such time, and a date with no year the next such date.
pub fn moment(text: &str) -> Result<Time, ParseError> {
    read(text, now(), Lean::Ahead, TimeZone::system).ok_or_else(|| malformed(text, "tomorrow or now+2hours"))
}

/// For the history: a time of day with no date is today's, and a date with no year this year's.
pub fn past(text: &str) -> Result<Time, ParseError> {
    read(text, now(), Lean::Present, TimeZone::system)
        .ok_or_else(|| malformed(text, "yesterday or now-2hours"))
}

fn malformed(text: &str, examples: &str) -> ParseError {
    ParseError(format!("{text:?} is not a date or time: write 16:00, 2030-01-31T16:00, {examples}"))
}

/// What a moment means if its day or year is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lean {
    Ahead,
    Present,
}

/// `2030-01-31T16:00:00`, in the local time zone.
pub fn local(time: Time) -> String {
    let local = Timestamp::from_second(time.0).map(|stamp| TimeZone::system().to_datetime(stamp));
    local.map_or_else(|_| "Unknown".into(), |local| local.strftime("%Y-%m-%dT%H:%M:%S").to_string())
}

/// Finding the time zone takes longer than all else that a command does, so it is asked for only if needed.
fn read(text: &str, now: Time, lean: Lean, zone: impl FnOnce() -> TimeZone) -> Option<Time> {
    let text = text.trim().to_ascii_lowercase();
    let stamp = if let Some(rest) = text.strip_prefix("now") {
        Timestamp::from_second(now.0.checked_add(offset(&rest.replace(' ', ""))?)?)
    } else if let Some(seconds) = text.strip_prefix("uts") {
        Timestamp::from_second(number(seconds)?)
    } else {
        let zone = zone();
        let current = zone.to_datetime(Timestamp::from_second(now.0).ok()?);
        zone.to_timestamp(civil_moment(&text, current, lean)?)
    };
    Some(Time(stamp.ok()?.as_second()))
}

fn offset(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let rest = text.strip_prefix(['+', '-'])?;
    let (count, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let (_, seconds) = UNITS.iter().find(|(name, _)| name.starts_with(unit))?;
    number::<i64>(count)?.checked_mul(sign * seconds)
}

fn civil_moment(text: &str, current: DateTime, lean: Lean) -> Option<DateTime> {
    if let Some(time) = time_of_day(text) {
        let today = current.date().to_datetime(time);
        return if today > current || lean == Lean::Present {
            Some(today)
        } else {
            today.checked_add(1.day()).ok()
        };
    }
    let whole = std::iter::once((text, civil::Time::midnight()));
    let splits = text
        .match_indices(['t', '-', ' '])
        .take(8)
        .filter_map(|(at, _)| Some((&text[..at], time_of_day(text[at + 1..].trim())?)));
    whole.chain(splits).find_map(|(day, time)| on_day(day, time, current, lean))
}

fn on_day(day: &str, time: civil::Time, current: DateTime, lean: Lean) -> Option<DateTime> {
    let at = |year, month: &str, day: &str| {
        Some(Date::new(year, number(month)?, number(day)?).ok()?.to_datetime(time))
    };
    match date_fields(day)[..] {
        ["today"] => Some(current.date().to_datetime(time)),
        ["yesterday"] if matches!(lean, Lean::Present) => {
            Some(current.date().yesterday().ok()?.to_datetime(time))
        }
        ["tomorrow"] => Some(current.date().tomorrow().ok()?.to_datetime(time)),
        [year, month, day] if year.len() == 4 => at(number(year)?, month, day),
        // With dashes, `01-02-03` could be in either order.
        _ if day.contains('-') => None,
        [month, day, year] if year.len() == 2 => at(2000 + number::<i16>(year)?, month, day),
        [month, day, year] if year.len() == 4 => at(number(year)?, month, day),
        [month, day] => (current.year()..current.year() + 9)
            .filter_map(|year| at(year, month, day))
            .find(|&next| next > current || lean == Lean::Present),
        _ => None,
    }
}

fn date_fields(day: &str) -> Vec<&str> {
    if matches!(day.len(), 4 | 6) && number::<u32>(day).is_some() {
        return (0..day.len()).step_by(2).map(|at| &day[at..at + 2]).collect();
    }
    day.split(['-', '/', '.']).collect()
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    if let Some(&(_, hour)) = NAMED_HOURS.iter().find(|(name, _)| *name == text) {
        return Some(civil::time(hour, 0, 0, 0));
    }
    let half =
        [("am", 0), ("pm", 12)].iter().find_map(|&(word, from)| Some((text.strip_suffix(word)?, from)));
    let clock = half.map_or(text, |(clock, _)| clock.trim_end());
    let (hour, minute, second) = match clock.split(':').map(number).collect::<Option<Vec<i8>>>()?[..] {
        [hour] if half.is_some() => (hour, 0, 0),
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some((_, from)) => (1..=12).contains(&hour).then(|| hour % 12 + from)?,
        None => hour,
    };
    civil::Time::new(hour, minute, second, 0).ok()
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2030-03-09T13:30:00 in the zone below, on the day before its clocks go forward.
    const NOW: Time = Time(1_899_311_400);

    fn shown(text: &str) -> Option<String> {
        let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        let time = read(text, NOW, Lean::Ahead, || zone.clone())?;
        Some(zone.to_datetime(Timestamp::from_second(time.0).unwrap()).to_string())
    }

    #[test]
    fn every_spelling_gives_its_moment() {
        let cases = [
            ("now", "2030-03-09T13:30:00"),
            ("now+90", "2030-03-09T13:31:30"),
            ("NOW + 1hour", "2030-03-09T14:30:00"),
            ("now-2days", "2030-03-07T13:30:00"),
            ("16:00", "2030-03-09T16:00:00"),
            ("noon", "2030-03-10T12:00:00"),
            ("12:05 AM", "2030-03-10T00:05:00"),
            ("teatime", "2030-03-09T16:00:00"),
            ("today", "2030-03-09T00:00:00"),
            ("tomorrow", "2030-03-10T00:00:00"),
            ("tomorrowT9:15", "2030-03-10T09:15:00"),
            ("2031-01-02", "2031-01-02T00:00:00"),
            ("2031-01-02T17:00:05", "2031-01-02T17:00:05"),
            ("010231", "2031-01-02T00:00:00"),
            ("01/02-17:00", "2031-01-02T17:00:00"),
            ("12.24.30", "2030-12-24T00:00:00"),
        ];
        for (text, expected) in cases {
            assert_eq!(shown(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn the_history_takes_today_and_this_year() {
        let past = |text| read(text, NOW, Lean::Present, || TimeZone::UTC).unwrap();
        assert_eq!(
            [past("9:00"), past("0102"), past("yesterday")],
            ["2030-03-09T09:00", "2030-01-02", "2030-03-08"].map(past)
        );
    }

    #[test]
    fn nonsense_is_refused() {
        for text in
            ["", "5", "25:00", "13pm", "2031-02-30", "01-02-03", "now+", "now+1month", "now+99999999999weeks"]
        {
            assert_eq!(shown(text), None, "{text}");
        }
    }

    #[test]
    fn relative_times_need_no_time_zone() {
        assert_eq!(
            read("now+1minute", NOW, Lean::Ahead, || panic!("the zone was loaded")),
            Some(Time(NOW.0 + 60))
        );
    }
}
