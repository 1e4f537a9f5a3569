//! The `Key=value` syntax that slurm.conf and its companions share.

use std::borrow::Cow;
use std::path::Path;

use crate::Place;
use crate::report::{Outcome, error};

/// A line without its comment, joined with those that continue it.
pub(crate) struct Line {
    pub place: Place,
    text: String,
    /// Where in `text` each further line of the file starts.
    joints: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Pair<'a> {
    pub key: &'a str,
    pub value: Cow<'a, str>,
    pub place: Place,
}

pub(crate) fn lines(file: &Path, text: &str) -> Vec<Line> {
    let whole = Place::whole(file);
    let mut lines: Vec<Line> = Vec::new();
    let mut continued = false;
    for (raw, number) in text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')).zip(1..) {
        let bare = without_comment(raw.trim_start_matches('\u{feff}'));
        let bare = bare.trim_end();
        let text = bare.strip_suffix('\\').unwrap_or(bare);
        match lines.last_mut() {
            Some(line) if continued => {
                line.joints.push(line.text.len());
                line.text.push_str(text);
            }
            _ if bare.is_empty() => {}
            _ => {
                let place = Place { line: number, ..whole.clone() };
                lines.push(Line { place, text: text.into(), joints: Vec::new() });
            }
        }
        continued = text.len() < bare.len();
    }
    lines
}

fn without_comment(line: &str) -> Cow<'_, str> {
    let start = line.match_indices('#').map(|(at, _)| at).find(|&at| !line[..at].ends_with('\\'));
    let bare = &line[..start.unwrap_or(line.len())];
    if bare.contains('#') { bare.replace("\\#", "#").into() } else { bare.into() }
}

impl Pair<'_> {
    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }
}

impl Line {
    /// The file that this line includes, if it is such a line.
    pub fn include(&self) -> Option<Outcome<&str>> {
        let text = self.text.trim();
        let (word, rest) =
            text.split_at(text.find(|c: char| c.is_whitespace() || c == '=').unwrap_or(text.len()));
        word.eq_ignore_ascii_case("include").then(|| {
            self.check_characters()?;
            match rest.trim_start().trim_start_matches('=').trim_start().trim_matches('"') {
                "" => Err(error("name a file")),
                target => Ok(target),
            }
        })
    }

    pub fn pairs(&self) -> Outcome<Vec<Pair<'_>>> {
        self.check_characters()?;
        let mut pairs = Vec::new();
        let mut rest = self.text.trim_start();
        while !rest.is_empty() {
            let (key, after) = split_key(rest).ok_or_else(|| stray(rest))?;
            // In `Features= Weight=2` the first has no value, but `MpiParams= ports=1-9` has one.
            let is_empty = !pairs.is_empty()
                && rest[key.len()..].starts_with('=')
                && after.starts_with(char::is_whitespace)
                && split_key(after.trim_start()).is_some();
            let (value, after) = if is_empty { ("".into(), after) } else { split_value(after.trim_start())? };
            pairs.push(Pair { key, value, place: self.place_of(rest) });
            rest = after.trim_start();
        }
        Ok(pairs)
    }

    fn place_of(&self, rest: &str) -> Place {
        let later = self.joints.partition_point(|&joint| joint <= self.text.len() - rest.len());
        Place { line: self.place.line + later as u32, ..self.place.clone() }
    }

    /// What word processors and other encodings leave behind would end up in a name or a path.
    fn check_characters(&self) -> Outcome {
        let odd = |c: &char| {
            (c.is_control() && !c.is_whitespace())
                || matches!(c, '\u{200b}'..='\u{201f}' | '\u{feff}' | '\u{fffd}')
        };
        match self.text.trim_start_matches(|c| matches!(c, ' '..='~')).chars().find(odd) {
            Some('\u{fffd}') => Err(error("this line is not UTF-8: save the file as UTF-8")),
            Some(c) => {
                Err(error(format!("the character {c:?} has no meaning here: use plain quotes and hyphens")))
            }
            None => Ok(()),
        }
    }
}

fn stray(rest: &str) -> crate::report::Problem {
    let word = rest.split_whitespace().next().unwrap_or(rest);
    error(format!("{word:?} is not Key=value (a value with blanks needs double quotes)"))
}

/// The key, and what follows its `=`.
fn split_key(text: &str) -> Option<(&str, &str)> {
    let (key, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    Some((key, rest.trim_start().strip_prefix('=')?)).filter(|_| !key.is_empty())
}

/// The value without its quotes, and the rest. It ends at a blank, unless a list goes on after that.
fn split_value(text: &str) -> Outcome<(Cow<'_, str>, &str)> {
    let (first, mut rest) = split_word(text)?;
    let mut value = unquoted(first);
    loop {
        let next = rest.trim_start();
        let goes_on = next.starts_with(',') || (value.ends_with(',') && split_key(next).is_none());
        if next.is_empty() || !goes_on {
            return Ok((value, rest));
        }
        let word;
        (word, rest) = split_word(next)?;
        value.to_mut().push_str(&unquoted(word));
    }
}

fn split_word(text: &str) -> Outcome<(&str, &str)> {
    let mut quoted = false;
    let end = text.find(|c: char| {
        quoted ^= c == '"';
        !quoted && c.is_whitespace()
    });
    if quoted {
        Err(error("a double quote is not closed"))
    } else {
        Ok(text.split_at(end.unwrap_or(text.len())))
    }
}

fn unquoted(word: &str) -> Cow<'_, str> {
    let word = word.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(word);
    if word.contains('"') { word.replace('"', "").into() } else { word.into() }
}
