//! The spellings of `sacct`, read back.

use std::sync::LazyLock;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use muster_model::{Exit, JobState, ParseError, Time, Tres, TresCounts, Uid};

type Result<T> = std::result::Result<T, ParseError>;

fn not(text: &str, kind: &str) -> ParseError {
    ParseError(format!("{text:?} is not {kind}"))
}

pub fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| not(text, "a whole number that fits"))
}

/// Seconds since 1970, or a local time. `None` for one that is unknown.
pub fn time(text: &str) -> Result<Option<Time>> {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    if ["Unknown", "None"].contains(&text) {
        return Ok(None);
    }
    let local = || Some(ZONE.to_timestamp(text.parse::<DateTime>().ok()?).ok()?.as_second());
    let seconds = text.parse().ok().or_else(local).and_then(|seconds: i64| u32::try_from(seconds).ok());
    seconds
        .map(|seconds| Some(Time(seconds.into())))
        .ok_or_else(|| not(text, "a time; set SLURM_TIME_FORMAT=%s for sacct"))
}

/// `[D-][HH:]MM:SS[.mmm]`.
pub fn micros(text: &str) -> Result<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let (days, clock) = whole.split_once('-').unwrap_or(("0", whole));
    let parts = clock.rsplit(':').zip([1, 60, 3600]).chain([(days, 86_400)]);
    let seconds =
        parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit)).sum::<Option<u64>>();
    let fraction = format!("{fraction:0<6}").get(..6).and_then(|digits| digits.parse::<u64>().ok());
    let micros = seconds
        .zip(fraction)
        .map(|(seconds, fraction)| seconds.saturating_mul(1_000_000).saturating_add(fraction));
    micros.filter(|_| clock.split(':').count() <= 3).ok_or_else(|| not(text, "a length of time"))
}

/// `1696K` or `1.50G`, in units of 1024 to the power of `stored`, which a bare number is in too.
pub fn size(text: &str, stored: i32) -> Result<u64> {
    let unit = text.chars().last().and_then(|last| "KMGTP".find(last));
    let (digits, power) = unit.map_or((text, stored), |unit| (&text[..text.len() - 1], unit as i32 + 1));
    let amount = digits.parse::<f64>().ok().filter(|amount| (0.0..1e19).contains(amount));
    amount
        .map(|amount| (amount * 1024_f64.powi(power - stored)).round() as u64)
        .ok_or_else(|| not(text, "a size"))
}

/// The value of `name` in `a=1,b=2`.
pub fn item<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',').find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
}

/// Kinds that cannot be allocated, such as energy, are left out.
pub fn tres(list: &str) -> Result<TresCounts> {
    let mut counts = TresCounts::default();
    for item in list.split(',') {
        let (name, amount) = item.rsplit_once('=').ok_or_else(|| not(item, "NAME=COUNT"))?;
        if let Ok(tres) = name.parse::<Tres>() {
            let stored = if tres == Tres::Memory { 2 } else { 0 };
            counts.add(tres, size(amount, stored)?);
        }
    }
    Ok(counts)
}

/// `CODE:SIGNAL`.
pub fn exit(text: &str) -> Result<Exit> {
    let (code, signal) = text.split_once(':').ok_or_else(|| not(text, "CODE:SIGNAL"))?;
    Ok(match (number(code)?, number(signal)?) {
        (code, 0) => Exit::Code(code),
        (_, signal) => Exit::Signal(signal),
    })
}

/// With whoever cancelled it. What a job was before it was resized counts as an earlier attempt.
pub fn state(text: &str) -> Result<(JobState, Uid)> {
    let (word, by) = text.split_once(" by ").map_or((text, None), |(word, by)| (word, Some(by)));
    let state = JobState::named(word).or((word == "RESIZING").then_some(JobState::Requeued));
    let by = by.map(number).transpose()?.map_or(Uid::UNKNOWN, Uid);
    Ok((state.ok_or_else(|| not(text, "a state that a job has here"))?, by))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_and_nonsense_is_not() {
        assert_eq!(
            ["00:00.054", "01:02:03", "1-00:00:01"].map(micros),
            [Ok(54_000), Ok(3_723_000_000), Ok(86_401_000_000)]
        );
        assert_eq!([size("1.50G", 2), size("500", 2), size("2K", 0)], [Ok(1536), Ok(500), Ok(2048)]);
        assert_eq!(
            tres("billing=2,cpu=2,energy=9,gres/gpu:a100=1,mem=1G").unwrap().to_string(),
            "cpu=2,mem=1G,billing=2,gres/gpu:a100=1"
        );
        assert_eq!(state("CANCELLED by 7"), Ok((JobState::Cancelled, Uid(7))));
        assert!(["x", "1:2:3:4", "1.é", "-"].iter().all(|text| micros(text).is_err()));
        assert!(["", "-1K", "NaN", "1é"].iter().all(|text| size(text, 0).is_err()));
        assert!(["-5", "yesterday", "9999-01-01T00:00:00"].iter().all(|text| time(text).is_err()));
    }
}
