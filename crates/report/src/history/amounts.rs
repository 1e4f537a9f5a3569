//! Sizes and times, as `sacct` spells them.

use muster_model::usage::{Figure, Quantity};
use muster_model::{Seconds, Tres, TresCounts};
use muster_wire::query::Units;

const SUFFIXES: [&str; 6] = ["", "K", "M", "G", "T", "P"];
const MEBI: u8 = 2;

/// `amount` is in units of 1024 to the power of `stored`.
fn size(amount: u64, stored: u8, units: Units) -> String {
    let (mut value, mut power) = (amount as f64, stored);
    match units {
        _ if amount == 0 => return "0".into(),
        Units::AsStored => {}
        Units::Power(wanted) => {
            power = wanted.min(SUFFIXES.len() as u8 - 1);
            value *= 1024_f64.powi(i32::from(stored) - i32::from(power));
        }
        Units::Fitting => {
            while value >= 1024.0 && value % 512.0 == 0.0 && usize::from(power) + 1 < SUFFIXES.len() {
                (value, power) = (value / 1024.0, power + 1);
            }
        }
    }
    let suffix = SUFFIXES[usize::from(power)];
    if value.fract() == 0.0 { format!("{}{suffix}", value as u64) } else { format!("{value:.2}{suffix}") }
}

pub fn memory(mebibytes: u64, units: Units) -> String {
    size(mebibytes, MEBI, units)
}

/// An amount within one of the fields of measured use.
pub fn measured(figure: Figure, quantity: Quantity, amount: u64, units: Units) -> String {
    match (figure, quantity) {
        // Slurm has these four in mebibytes, whatever the options say.
        (Figure::One(..), Quantity::Read | Quantity::Written) if amount > 0 => {
            format!("{:.2}M", amount as f64 / f64::from(1 << 20))
        }
        (_, Quantity::Pages) if matches!(units, Units::Power(_)) => amount.to_string(),
        _ => size(amount, 0, units),
    }
}

/// `billing=2,cpu=2,mem=1G,node=1`: unlike the other commands, `sacct` sorts them by name.
pub fn tres(counts: &TresCounts, units: Units) -> String {
    let spelt = |(tres, count): (&Tres, u64)| match tres {
        Tres::Memory => (tres.to_string(), memory(count, units)),
        _ => (tres.to_string(), count.to_string()),
    };
    let mut items: Vec<_> = counts.iter().map(spelt).collect();
    items.sort_unstable();
    items.iter().map(|(name, count)| format!("{name}={count}")).collect::<Vec<_>>().join(",")
}

/// `[D-]HH:MM:SS`, also beyond what [`Seconds`] holds.
pub fn long_span(seconds: u64) -> String {
    let clock = Seconds((seconds % 86_400) as u32);
    match seconds / 86_400 {
        0 => clock.to_string(),
        days => format!("{days}-{clock}"),
    }
}

/// Under an hour, `MM:SS.mmm`.
pub fn cpu_time(micros: u64) -> String {
    match (micros / 1_000_000, micros / 1000 % 1000) {
        (seconds @ ..3600, millis @ 1..) => format!("{:02}:{:02}.{millis:03}", seconds / 60, seconds % 60),
        (seconds, _) => long_span(seconds),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_units_that_were_asked_for() {
        let sizes = |units| [0, 1500, 1536, 3072].map(|size| memory(size, units));
        assert_eq!(sizes(Units::Fitting), ["0", "1500M", "1.50G", "3G"]);
        assert_eq!(sizes(Units::AsStored), ["0", "1500M", "1536M", "3072M"]);
        assert_eq!(sizes(Units::Power(3)), ["0", "1.46G", "1.50G", "3G"]);
        assert_eq!(sizes(Units::Power(1))[3], "3145728K");
    }

    #[test]
    fn cpu_time_has_milliseconds_while_it_is_short() {
        let times = [0, 54_844, 61_000_000, 3_600_500_000, 90_000_000_000].map(cpu_time);
        assert_eq!(times, ["00:00:00", "00:00.054", "00:01:01", "01:00:00", "1-01:00:00"]);
    }
}
