//! Counts, GRES and licences as people write them, in options and in a site's policy.

use crate::{GresRequest, GresScope, LicenseCount, ParseError, Text};

type Result<T> = std::result::Result<T, ParseError>;

/// Counts of tasks, CPUs and nodes stay within what Slurm's tools read as an `int`.
const MOST_COUNT: u64 = i32::MAX as u64;

/// Digits, which one of the binary `units` may follow.
pub fn scaled(text: &str, units: &str, most: u64) -> Result<u64> {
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

/// The items between commas, less blanks and empty ones.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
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

#[cfg(test)]
mod tests {
    use super::*;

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
}
