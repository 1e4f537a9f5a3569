//! Values that both options and `scontrol update` take. Times of day are in [`super::when`].

use muster_model::values::scaled;
pub use muster_model::values::{count, gpus, gres, items, licenses, number};
use muster_model::{MailType, NodeRange, ParseError, Seconds, Switches, Text, WarningSignal};
use nix::libc;
use nix::sys::signal::Signal;

use super::nearest;

type Result<T> = std::result::Result<T, ParseError>;

const MOST_NICE: i32 = 2_147_483_645;

/// `N` or `MIN-MAX`.
pub fn node_range(text: &str) -> Result<NodeRange> {
    if text.contains([',', ':']) {
        return Err(ParseError(format!(
            "{text:?} is a list of sizes, which is not supported: write MIN-MAX"
        )));
    }
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    if min.is_empty() || max.is_empty() {
        return Err(ParseError(format!("{text:?} is not a number of nodes or a range such as 2-4")));
    }
    match (count(min)?, count(max)?) {
        (min, max) if min <= max => Ok(NodeRange { min, max }),
        (min, max) => Err(ParseError(format!("the range {text} runs backwards: write {max}-{min}"))),
    }
}

pub fn nice(text: &str) -> Result<i32> {
    let value = text.parse().ok().filter(|value| (-MOST_NICE..=MOST_NICE).contains(value));
    value.ok_or_else(|| ParseError(format!("{text:?} is not a whole number within {MOST_NICE} of zero")))
}

/// From 1 up, or `TOP`.
pub fn priority(text: &str) -> Result<u32> {
    const TOP: u32 = muster_accounts::TOP_PRIORITY;
    let value = if text.eq_ignore_ascii_case("top") { Some(TOP) } else { text.parse().ok() };
    value
        .filter(|value| (1..=TOP).contains(value))
        .ok_or_else(|| ParseError(format!("{text:?} is not TOP or a number from 1 to {TOP}")))
}

/// One of `choices`, in any letter case.
pub fn keyword<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T> {
    let words = || choices.iter().map(|&(word, _)| word);
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|&(_, value)| value).ok_or_else(|| match nearest(text, words()) {
        Some(word) => ParseError(format!("{text:?} is not known: did you mean {word}?")),
        None => ParseError(format!("{text:?} is not one of {}", words().collect::<Vec<_>>().join(", "))),
    })
}

pub fn yes_or_no(text: &str) -> Result<bool> {
    keyword(text, &[("yes", true), ("no", false), ("1", true), ("0", false), ("on", true), ("off", false)])
}

pub fn list(text: &str) -> Result<Vec<Text>> {
    Ok(items(text).map(Text::from).collect())
}

/// A number, or a name with or without `SIG`.
pub fn signal(text: &str) -> Result<i32> {
    let upper = text.to_ascii_uppercase();
    let named = || format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper)).parse::<Signal>().ok();
    let numbered = text.parse().ok().filter(|number| (1..=libc::SIGRTMAX()).contains(number));
    let found = numbered.or_else(|| named().map(|signal| signal as i32));
    found.ok_or_else(|| ParseError(format!("{text:?} is not a signal, such as USR1 or 10")))
}

/// `[B:]SIGNAL[@SECONDS]`. `R:`, which lets a job overlap a reservation, is read past.
pub fn warning_signal(text: &str) -> Result<WarningSignal> {
    let (flags, rest) = text.split_once(':').filter(|(flags, _)| !flags.contains('@')).unwrap_or(("", text));
    if !flags.chars().all(|flag| "BbRr".contains(flag)) {
        return Err(ParseError(format!("{text:?} is not [B:]SIGNAL[@SECONDS]")));
    }
    let (name, before) = rest.split_once('@').unwrap_or((rest, "60"));
    let before = Seconds(scaled(before, "", u16::MAX.into())? as u32);
    Ok(WarningSignal { signal: signal(name)?, before, batch_shell: flags.contains(['B', 'b']) })
}

const MAIL_WORDS: &[(&str, &[MailType])] = {
    use MailType::*;
    &[
        ("NONE", &[]),
        ("ALL", &[InvalidDependency, Begin, End, Fail, Requeue, StageOut]),
        ("BEGIN", &[Begin]),
        ("END", &[End]),
        ("FAIL", &[Fail]),
        ("REQUEUE", &[Requeue]),
        ("INVALID_DEPEND", &[InvalidDependency]),
        ("STAGE_OUT", &[StageOut]),
        ("TIME_LIMIT", &[TimeLimit]),
        ("TIME_LIMIT_90", &[TimeLimit90]),
        ("TIME_LIMIT_80", &[TimeLimit80]),
        ("TIME_LIMIT_50", &[TimeLimit50]),
        ("ARRAY_TASKS", &[ArrayTasks]),
    ]
};

/// Sorted, and empty if `NONE` is among them.
pub fn mail_types(text: &str) -> Result<Vec<MailType>> {
    let groups = items(text).map(|word| keyword(word, MAIL_WORDS)).collect::<Result<Vec<_>>>()?;
    let mut types = if groups.iter().any(|group| group.is_empty()) { Vec::new() } else { groups.concat() };
    types.sort_unstable();
    types.dedup();
    Ok(types)
}

/// `COUNT[@TIME]`.
pub fn switches(text: &str) -> Result<Switches> {
    let (most, wait) = text.split_once('@').map_or((text, None), |(most, wait)| (most, Some(wait)));
    Ok(Switches { count: count(most)?, wait: wait.map(str::parse).transpose()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_counts_are_ranges_within_bounds() {
        assert_eq!(node_range("2-1k"), Ok(NodeRange { min: 2, max: 1024 }));
        for text in ["", "0", "-1", "4-2", "1-", "1,3", "4294967297", "1.5", "99999999999999999999k"] {
            assert!(node_range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn signals_go_by_name_or_number() {
        let expected = WarningSignal { signal: libc::SIGUSR1, before: Seconds(60), batch_shell: true };
        for text in ["B:USR1", "B:sigusr1@60", &format!("RB:{}", libc::SIGUSR1)] {
            assert_eq!(warning_signal(text), Ok(expected));
        }
        for text in ["", "0", "X:USR1", "USR1@", "USR1@70000", "USR1@1:00", "USR3"] {
            assert!(warning_signal(text).is_err(), "{text}");
        }
    }

    #[test]
    fn mail_types_add_up_and_a_slip_is_named() {
        assert_eq!(mail_types("end,BEGIN,END"), Ok(vec![MailType::Begin, MailType::End]));
        assert_eq!(mail_types("ALL,NONE"), Ok(vec![]));
        assert!(mail_types("END,REQUE").unwrap_err().0.contains("did you mean REQUEUE?"));
    }
}
