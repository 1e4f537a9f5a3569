//! How usage fades, and when it starts from nothing again.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use muster_config::{PriorityConfig, ResetPeriod};
use muster_model::Time;

/// The part of the usage at `from` that is left at `to`.
pub fn kept(config: &PriorityConfig, from: Time, to: Time, zone: impl FnOnce() -> TimeZone) -> f64 {
    if !matches!(config.reset_period, ResetPeriod::Never | ResetPeriod::Now) {
        let zone = zone();
        if period_start(config.reset_period, from, &zone) < period_start(config.reset_period, to, &zone) {
            return 0.0;
        }
    }
    match config.half_life.0 {
        0 => 1.0,
        half_life => (-f64::from(to.since(from).0) / f64::from(half_life)).exp2(),
    }
}

/// The zone whose midnights begin the periods.
pub fn local_zone() -> TimeZone {
    TimeZone::system()
}

fn period_start(period: ResetPeriod, at: Time, zone: &TimeZone) -> Option<Date> {
    let day = zone.to_datetime(Timestamp::from_second(at.0).ok()?).date();
    match period {
        ResetPeriod::Never | ResetPeriod::Now => None,
        ResetPeriod::Daily => Some(day),
        ResetPeriod::Weekly => day.checked_sub(day.weekday().to_sunday_zero_offset().days()).ok(),
        ResetPeriod::Monthly => Some(day.first_of_month()),
        ResetPeriod::Quarterly => Date::new(day.year(), (day.month() - 1) / 3 * 3 + 1, 1).ok(),
        ResetPeriod::Yearly => Some(day.first_of_year()),
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Seconds;

    use super::*;

    fn kept_between(reset_period: ResetPeriod, half_life: u32, from: &str, to: &str) -> f64 {
        let time = |text: &str| Time(format!("{text}:00:00Z").parse::<Timestamp>().unwrap().as_second());
        let config = PriorityConfig { reset_period, half_life: Seconds(half_life), ..Default::default() };
        kept(&config, time(from), time(to), || TimeZone::fixed(jiff::tz::offset(2)))
    }

    #[test]
    fn usage_halves_in_each_half_life() {
        assert_eq!(kept_between(ResetPeriod::Never, 3600, "2026-01-01T00", "2026-01-01T02"), 0.25);
        assert_eq!(kept_between(ResetPeriod::Never, 0, "2026-01-01T00", "2027-01-01T00"), 1.0);
    }

    #[test]
    fn a_period_begins_at_local_midnight() {
        let cases = [
            (ResetPeriod::Daily, "2026-03-09T22", "2026-03-10T21", "2026-03-10T22"),
            (ResetPeriod::Weekly, "2026-03-07T22", "2026-03-14T21", "2026-03-14T22"),
            (ResetPeriod::Monthly, "2026-02-28T22", "2026-03-31T21", "2026-03-31T22"),
            (ResetPeriod::Quarterly, "2026-03-31T22", "2026-06-30T21", "2026-06-30T22"),
            (ResetPeriod::Yearly, "2025-12-31T22", "2026-12-31T21", "2026-12-31T22"),
        ];
        for (period, first, last, next) in cases {
            assert_eq!([last, next].map(|to| kept_between(period, 0, first, to)), [1.0, 0.0], "{period:?}");
        }
    }
}
