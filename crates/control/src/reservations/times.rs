//! When a reservation holds. One that recurs keeps to the controller's wall clock, across changes of summer time too.

use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use muster_model::{Reservation, ReservationFlag, Seconds, Time};

const HOUR: Seconds = Seconds(3600);
const DAY: Seconds = Seconds(24 * HOUR.0);
const WEEK: Seconds = Seconds(7 * DAY.0);

/// Its starts and ends, from the present or next one on.
pub fn of(reservation: &Reservation) -> impl Iterator<Item = (Time, Time)> + use<> {
    let (period, duration) = (reservation.periods().next(), reservation.duration);
    let zone = period.map_or(TimeZone::UTC, |_| TimeZone::system());
    starts(reservation.start, period, zone).map(move |start| (start, start + duration))
}

fn starts(first: Time, period: Option<ReservationFlag>, zone: TimeZone) -> impl Iterator<Item = Time> {
    use ReservationFlag::{Hourly, Weekend, Weekly};
    let origin = Timestamp::from_second(first.0).ok().map(|it| zone.to_datetime(it));
    let nth = move |count: i64| {
        let Some(period) = period.filter(|&period| period != Hourly) else {
            return Some(first + Seconds(count as u32 * HOUR.0));
        };
        let day = origin?.checked_add(count.days()).ok()?;
        let is_weekend = matches!(day.weekday(), Weekday::Saturday | Weekday::Sunday);
        let is_due = match period {
            Weekly => count % 7 == 0,
            ReservationFlag::Weekday => !is_weekend,
            Weekend => is_weekend,
            _ => true,
        };
        is_due.then(|| zone.to_timestamp(day).ok()).flatten().map(|start| Time(start.as_second()))
    };
    [first].into_iter().chain((1..period.map_or(1, |_| MOST_TIMES)).filter_map(nth))
}

/// Enough hours to reach any start that is allowed.
const MOST_TIMES: i64 = 200_000;

/// How long one of this period may last.
pub fn longest(period: ReservationFlag) -> Seconds {
    match period {
        ReservationFlag::Hourly => HOUR,
        ReservationFlag::Weekly => WEEK,
        _ => DAY,
    }
}

/// Whether they ever hold at the same time. Every pattern has shown itself within two weeks of the later start.
pub fn meet(one: &Reservation, other: &Reservation) -> bool {
    let horizon = one.start.max(other.start) + WEEK + WEEK;
    let mut others = of(other).take_while(|&(start, _)| start < horizon).peekable();
    of(one).take_while(|&(start, _)| start < horizon).any(|(start, end)| {
        while others.next_if(|&(_, theirs)| theirs <= start).is_some() {}
        others.peek().is_some_and(|&(theirs, _)| theirs < end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_four(start: &str, period: ReservationFlag) -> Vec<String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let first = Time(start.parse::<Timestamp>().unwrap().as_second());
        let local = |time: Time| zone.to_datetime(Timestamp::from_second(time.0).unwrap());
        let starts = starts(first, Some(period), zone.clone()).take(4);
        starts.map(|start| local(start).strftime("%a %H").to_string()).collect()
    }

    #[test]
    fn it_recurs_at_the_same_hour_across_the_start_of_summer_time() {
        let friday = "2027-03-26T09:00+01:00";
        assert_eq!(first_four(friday, ReservationFlag::Daily), ["Fri 09", "Sat 09", "Sun 09", "Mon 09"]);
        assert_eq!(first_four(friday, ReservationFlag::Weekday), ["Fri 09", "Mon 09", "Tue 09", "Wed 09"]);
        assert_eq!(first_four(friday, ReservationFlag::Weekend), ["Fri 09", "Sat 09", "Sun 09", "Sat 09"]);
        assert_eq!(first_four(friday, ReservationFlag::Weekly), ["Fri 09"; 4]);
        assert_eq!(first_four(friday, ReservationFlag::Hourly), ["Fri 09", "Fri 10", "Fri 11", "Fri 12"]);
    }
}
