//! Host lists such as `n[01-04],gpu7`.

use std::cmp::Ordering;
use std::fmt::Write;

use crate::{ParseError, Text};

/// The most names that one list may stand for.
pub const MOST_NAMES: u64 = 1_000_000;

/// The most bytes in one name. It is the longest path, since lists also name device files.
const LONGEST_NAME: usize = 4096;

/// The most bytes in all the names of one list.
const MOST_BYTES: u64 = 256 * MOST_NAMES;

/// A longer run of digits might not fit 64 bits, and is left as text.
const MOST_DIGITS: usize = 18;

/// The numbers from `first` to `last`, each padded with zeros to `width`.
#[derive(Clone, Copy)]
struct Run {
    first: u64,
    last: u64,
    width: usize,
}

/// One item of a list, such as `r[1-2]n[1,3]-ib`: text before each bracket group, and after the last.
struct Pattern<'a> {
    groups: Vec<(&'a str, Vec<Run>)>,
    suffix: &'a str,
}

/// The names in the order written, repeats included. Commas and white space separate the items.
pub fn expand(list: &str) -> Result<Vec<Text>, ParseError> {
    let patterns = items(list).map(Pattern::parse).collect::<Result<Vec<_>, _>>()?;
    let count = patterns.iter().map(Pattern::len).fold(0, u64::saturating_add);
    if count > MOST_NAMES {
        return Err(ParseError(format!("a host list may hold {MOST_NAMES} names at most")));
    }
    let longest = patterns.iter().map(Pattern::longest_name).max().unwrap_or(0);
    if longest > LONGEST_NAME || count * longest as u64 > MOST_BYTES {
        return Err(ParseError(format!("the names of this host list are too long, at {longest} bytes")));
    }
    let mut names = Vec::with_capacity(count as usize);
    patterns.iter().for_each(|pattern| pattern.spell(0, &mut String::new(), &mut names));
    Ok(names)
}

/// The shortest list that keeps the order and the repeats of `names`, bracketing only their last numbers.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut list = String::new();
    let mut runs: Vec<Run> = Vec::new();
    let mut names = names.into_iter().map(split_number).peekable();
    while let Some((prefix, number)) = names.next() {
        runs.clear();
        runs.extend(number);
        while let Some(last) = runs.last_mut()
            && let Some((_, Some(next))) = names.next_if(|(other, next)| *other == prefix && next.is_some())
        {
            if last.is_followed_by(next) { last.last = next.last } else { runs.push(next) }
        }
        write_item(&mut list, prefix, &runs);
    }
    list
}

/// The order of Slurm's node table: `n2` comes before `n10`, and padded numbers before plain ones.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    let (a, b) = (a.as_bytes(), b.as_bytes());
    let common = a.iter().zip(b).take_while(|(x, y)| x == y).count();
    let start = common - a[..common].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (a, b) = (&a[start..], &b[start..]);
    let number = |name: &[u8]| {
        let length = name.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (length > 0).then(|| (if name[0] == b'0' { 0 } else { length }, length))
    };
    match (number(a), number(b)) {
        (Some((size_a, end_a)), Some((size_b, end_b))) => {
            (size_a, &a[..end_a], &a[end_a..]).cmp(&(size_b, &b[..end_b], &b[end_b..]))
        }
        _ => a.cmp(b),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut bracketed = false;
    list.split(move |c: char| {
        bracketed = c == '[' || (bracketed && c != ']');
        !bracketed && (c == ',' || c.is_whitespace())
    })
    .filter(|item| !item.is_empty())
}

fn split_number(name: &str) -> (&str, Option<Run>) {
    let (prefix, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    match number(digits) {
        Some(first) => (prefix, Some(Run { first, last: first, width: digits.len() })),
        None => (name, None),
    }
}

fn number(digits: &str) -> Option<u64> {
    let plain = digits.len() <= MOST_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| plain)
}

fn write_item(list: &mut String, prefix: &str, runs: &[Run]) {
    if !list.is_empty() {
        list.push(',');
    }
    list.push_str(prefix);
    let bracketed = runs.len() > 1 || runs.iter().any(|run| run.len() > 1);
    for (position, run) in runs.iter().enumerate() {
        if bracketed {
            list.push(if position == 0 { '[' } else { ',' });
        }
        run.write(run.first, list);
        if run.len() > 1 {
            list.push('-');
            run.write(run.last, list);
        }
    }
    if bracketed {
        list.push(']');
    }
}

impl Run {
    fn parse(text: &str) -> Option<Self> {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (number(low.trim())?, number(high.trim())?);
        (first <= last).then_some(Self { first, last, width: low.trim().len() })
    }

    fn len(self) -> u64 {
        self.last - self.first + 1
    }

    fn digits_of(self, number: u64) -> usize {
        self.width.max(number.checked_ilog10().unwrap_or(0) as usize + 1)
    }

    fn is_followed_by(self, next: Self) -> bool {
        next.first == self.last + 1 && next.width == self.digits_of(next.first)
    }

    fn write(self, number: u64, text: &mut String) {
        // Writing to a String cannot fail.
        let _ = write!(text, "{number:00$}", self.width);
    }
}

impl<'a> Pattern<'a> {
    fn parse(item: &'a str) -> Result<Self, ParseError> {
        let unpaired = || ParseError(format!("the brackets in {item:?} do not pair up"));
        let not_a_range = |run| ParseError(format!("{run:?} in {item:?} is not a number or a rising range"));
        let mut pattern = Self { groups: Vec::new(), suffix: item };
        while let Some((prefix, rest)) = pattern.suffix.split_once('[') {
            let (group, suffix) =
                rest.split_once(']').filter(|_| !prefix.contains(']')).ok_or_else(unpaired)?;
            let runs = group.split(',').map(|run| Run::parse(run).ok_or_else(|| not_a_range(run)));
            pattern.groups.push((prefix, runs.collect::<Result<_, _>>()?));
            pattern.suffix = suffix;
        }
        if pattern.groups.len() > 32 {
            return Err(ParseError::new("a name in a host list may have 32 bracket groups at most"));
        }
        if pattern.suffix.contains(']') { Err(unpaired()) } else { Ok(pattern) }
    }

    fn len(&self) -> u64 {
        let choices = |runs: &[Run]| runs.iter().map(|run| run.len()).fold(0, u64::saturating_add);
        self.groups.iter().map(|(_, runs)| choices(runs)).fold(1, u64::saturating_mul)
    }

    fn longest_name(&self) -> usize {
        let widest = |runs: &[Run]| runs.iter().map(|run| run.digits_of(run.last)).max().unwrap_or(0);
        self.groups.iter().map(|(prefix, runs)| prefix.len() + widest(runs)).sum::<usize>()
            + self.suffix.len()
    }

    /// Adds every name that starts with `stem` and goes on from bracket group number `group`.
    fn spell(&self, group: usize, stem: &mut String, names: &mut Vec<Text>) {
        let Some((prefix, runs)) = self.groups.get(group) else {
            stem.push_str(self.suffix);
            return names.push(stem.as_str().into());
        };
        stem.push_str(prefix);
        let length = stem.len();
        for run in runs {
            for number in run.first..=run.last {
                stem.truncate(length);
                run.write(number, stem);
                self.spell(group + 1, stem, names);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_expand_in_the_order_written() {
        let cases = [
            ("", ""),
            ("b, a\nn[2,1] ,a", "b a n2 n1 a"),
            ("n[08-10],m[9-10]", "n08 n09 n10 m9 m10"),
            ("r[1-2]n[1, 3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
            ("10.0.0.[1-2]", "10.0.0.1 10.0.0.2"),
        ];
        for (list, names) in cases {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn nonsense_and_huge_lists_are_refused() {
        let huge = ["n[0-1000000]", "n[1-999999999999999999]m[1-999999999999999999]", "n[1-1000]m[0-1000]"];
        let long = [format!("{}[1-1000000]", "n".repeat(300)), "n[1]".repeat(100_000)];
        let malformed = ["n[", "n]", "n]1[2]", "n[]", "n[2-1]", "n[a]", "n[1,]", "n[+1]", "n[[1]]"];
        for list in malformed.into_iter().chain(huge).chain(long.iter().map(String::as_str)) {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn names_compress_without_reordering() {
        let cases = [
            ("n1", "n1"),
            ("n1 n2 n3 n5 m1 n6", "n[1-3,5],m1,n6"),
            ("n2 n1 n1", "n[2,1,1]"),
            ("n09 n10 n011 n9 n10", "n[09-10,011,9-10]"),
            ("n n1 n2 n a1b a2b", "n,n[1-2],n,a1b,a2b"),
        ];
        for (names, list) in cases {
            assert_eq!(compress(names.split(' ')), list);
        }
    }

    #[test]
    fn numbers_sort_by_size() {
        let names = ["a", "n", "n0", "n01", "n02", "n1", "n1a", "n2", "n10", "n10-2", "n10-11", "na"];
        assert!(names.windows(2).all(|pair| natural_order(pair[0], pair[1]).is_lt()));
    }

    proptest! {
        #[test]
        fn expanding_undoes_compressing(names in vec("(n|r1n|)[0189]{1,3}|n|n1b|n9{19}", 0..30)) {
            let again = expand(&compress(names.iter().map(String::as_str))).unwrap();
            prop_assert!(again.iter().map(Text::as_str).eq(&names));
        }

        #[test]
        fn the_order_is_total(mut names in vec("[n0129-]{0,4}", 0..20)) {
            names.sort_by(|a, b| natural_order(a, b));
            for (position, a) in names.iter().enumerate() {
                for b in &names[position..] {
                    let expected = if a == b { Ordering::Equal } else { Ordering::Less };
                    prop_assert_eq!((natural_order(a, b), natural_order(b, a)), (expected, expected.reverse()));
                }
            }
        }

        #[test]
        fn no_text_panics(list in "[né\\[\\], 019-]{0,12}") {
            if let Ok(names) = expand(&list) {
                prop_assert!(names.iter().all(|name| !name.is_empty() && !name.contains(['[', ']', ',', ' '])));
            }
        }
    }
}
