//! Values that both options and `scontrol update` take. Times of day are in [`super::when`].

use muster_model::{
    GresRequest, GresScope, LicenseCount, MailType, NodeRange, ParseError, Seconds, Switches, Text,
    WarningSignal,
};
use nix::libc;
use nix::sys::signal::Signal;

use super::nearest;

type Result<T> = std::result::Result<T, ParseError>;

/// Counts of tasks, CPUs and nodes stay within what Slurm's tools read as an `int`.
const MOST_COUNT: u64 = i32::MAX as u64;
const MOST_NICE: i32 = 2_147_483_645;

/// Digits, which one of the binary `units` may follow.
fn scaled(text: &str, units: &str, most: u64) -> Result<u64> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let is_unit = |letter: char| matches!(unit.strip_prefix(letter), Some("" | "B" | "IB"));
    let power = if unit.is_empty() { Some(0) } else { units.chars().position(is_unit).map(|at| at + 1) };
    let power = power.filter(|_| !digits.is_empty());
    let power = power.ok_or_else(|| ParseError(format!("{text:?} is not a whole number")))?;
    let value = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << (10 * power)));
    value
        .filter(|&value| value <= most)
        .ok_or_else(|| ParseError(format!("{text} is over the limit of {most}")))
}

/// A whole number from zero. `2k` is 2,048.
pub fn number(text: &str) -> Result<u32> {
    scaled(text.strip_prefix('+').unwrap_or(text), "KM", MOST_COUNT).map(|value| value as u32)
}

/// A whole number from one.
pub fn count(text: &str) -> Result<u32> {
    match number(text)? {
        0 => Err(ParseError::new("the count has to be at least 1")),
        count => Ok(count),
    }
}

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

/// The items between commas, less blanks and empty ones.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn list(text: &str) -> Result<Vec<Text>> {
    Ok(items(text).map(Text::from).collect())
}

/// `NAME[:KIND][:COUNT],...`, as for `--gres`. `none` is one request for no GPUs.
pub fn gres(text: &str, per: GresScope) -> Result<Vec<GresRequest>> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(vec![GresRequest { name: "gpu".into(), kind: None, count: 0, per }]);
    }
    items(text).map(|item| gres_item(item, per)).collect()
}

/// `[KIND:]COUNT,...`, as for `--gpus`.
pub fn gpus(text: &str, per: GresScope) -> Result<Vec<GresRequest>> {
    items(text).map(|item| gres_item(&format!("gpu:{item}"), per)).collect()
}

fn gres_item(item: &str, per: GresScope) -> Result<GresRequest> {
    let amount = |text| scaled(text, "KMGTP", i64::MAX as u64);
    let is_name = |name: &str| {
        name.starts_with(char::is_alphanumeric)
            && name.chars().all(|c| c.is_alphanumeric() || "_-.+".contains(c))
    };
    let bare = item.strip_prefix("gres/").or(item.strip_prefix("gres:")).unwrap_or(item);
    let (name, kind, count) = match bare.split([':', '=']).collect::<Vec<_>>()[..] {
        [name] => (name, None, 1),
        // Kinds such as `1g.5gb` and `2080ti` begin with a digit.
        [name, kind] if amount(kind).is_err() && kind.contains(char::is_alphabetic) => (name, Some(kind), 1),
        [name, count] => (name, None, amount(count)?),
        [name, kind, count] => (name, Some(kind), amount(count)?),
        _ => ("", None, 0),
    };
    if !is_name(name) || !kind.is_none_or(is_name) {
        return Err(ParseError(format!("{item:?} is not NAME[:KIND][:COUNT], such as gpu:a100:2")));
    }
    Ok(GresRequest { name: name.into(), kind: kind.map(Text::from), count, per })
}

/// `NAME[:COUNT],...`.
pub fn licenses(text: &str) -> Result<Vec<LicenseCount>> {
    let license = |item: &str| match item.split_once([':', '*', '=']).unwrap_or((item, "1")) {
        ("", _) => Err(ParseError(format!("{item:?} is not NAME[:COUNT]"))),
        (name, amount) => Ok(LicenseCount { name: name.into(), count: number(amount)? }),
    };
    items(text).map(license).collect()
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
    fn gres_tells_a_kind_from_a_count() {
        let read = |text| {
            let item = gres(text, GresScope::Node).unwrap().remove(0);
            format!("{} {} {}", item.name, item.kind.unwrap_or_default(), item.count)
        };
        assert_eq!(
            ["gpu", "gpu:2", "gpu:1g.5gb", "gres/gpu:a100=2", "tmp:2KB", "none"].map(read),
            ["gpu  1", "gpu  2", "gpu 1g.5gb 1", "gpu a100 2", "tmp  2048", "gpu  0"]
        );
        for text in ["gpu:", ":1", "gpu:-1", "gpu:<2>", "gpu:a:b", "a:b:1:2", "gpu:1.5"] {
            assert!(gres(text, GresScope::Node).is_err(), "{text}");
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
