//! What `--cpu-freq` asks for.

use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::{ParseError, Text};

/// As Slurm spells them. The kernel's names are the same in small letters.
pub const GOVERNORS: [&str; 6] =
    ["Conservative", "OnDemand", "Performance", "PowerSave", "SchedUtil", USER_SPACE];
/// The governor that keeps a CPU at one speed.
pub const USER_SPACE: &str = "UserSpace";

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct CpuFrequency {
    /// The least and the most. They are the same for one speed.
    #[n(0)]
    pub range: Option<(Speed, Speed)>,
    /// One of [`GOVERNORS`]. Unset, the CPU keeps its own.
    #[n(1)]
    pub governor: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Speed {
    #[n(0)]
    Kilohertz(#[n(0)] u32),
    #[n(1)]
    Low,
    #[n(2)]
    Medium,
    /// The next below the highest, which on many CPUs leaves out the turbo range.
    #[n(3)]
    BelowHigh,
    #[n(4)]
    High,
}

pub fn governor(word: &str) -> Option<&'static str> {
    GOVERNORS.into_iter().find(|known| known.eq_ignore_ascii_case(word))
}

impl FromStr for Speed {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let words =
            [("low", Self::Low), ("medium", Self::Medium), ("highm1", Self::BelowHigh), ("high", Self::High)];
        let named =
            words.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, speed)| speed);
        named.or_else(|| text.parse().ok().map(Self::Kilohertz)).ok_or_else(|| {
            ParseError(format!("{text:?} is not a speed in kHz, low, medium, highm1, high or a governor"))
        })
    }
}

impl FromStr for CpuFrequency {
    type Err = ParseError;

    /// `GOVERNOR`, `SPEED[:UserSpace]` or `LEAST-MOST[:GOVERNOR]`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some(alone) = governor(text) {
            return Ok(Self { range: None, governor: Some(alone.into()) });
        }
        let (speeds, name) = text.split_once(':').map_or((text, None), |(speeds, name)| (speeds, Some(name)));
        let unknown = |name: &str| ParseError(format!("{name:?} is not one of {}", GOVERNORS.join(", ")));
        let chosen = name.map(|name| governor(name).ok_or_else(|| unknown(name))).transpose()?;
        let (range, chosen) = match (speeds.split_once('-'), chosen) {
            (None, None | Some(USER_SPACE)) => ((speeds.parse()?, speeds.parse()?), Some(USER_SPACE)),
            (None, _) | (_, Some(USER_SPACE)) => {
                return Err(ParseError::new(
                    "one speed goes with UserSpace, and a range with any other governor",
                ));
            }
            (Some((least, most)), _) => ((least.parse()?, most.parse()?), chosen),
        };
        match range {
            (Speed::Kilohertz(least), Speed::Kilohertz(most)) if least > most => {
                Err(ParseError(format!("the range {speeds} runs backwards")))
            }
            _ => Ok(Self { range: Some(range), governor: chosen.map(Text::from) }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_speed_implies_the_governor_that_holds_it() {
        let read = |text: &str| text.parse().map(|it: CpuFrequency| (it.range, it.governor));
        assert_eq!(read("HighM1"), Ok((Some((Speed::BelowHigh, Speed::BelowHigh)), Some(USER_SPACE.into()))));
        assert_eq!(read("performance"), Ok((None, Some("Performance".into()))));
        assert_eq!(read("800000-high"), Ok((Some((Speed::Kilohertz(800_000), Speed::High)), None)));
        for text in ["", "fast", "2.4GHz", "9-1", "low:ondemand", "low-high:userspace", "low-high:x"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
