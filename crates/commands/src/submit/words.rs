//! The words of one `#SBATCH` line, and the mending of slips that have only one meaning.

use std::collections::VecDeque;

use crate::cli::{Argument, Command, Error, Info, Result};

const DOUBLE_QUOTES: &[char] = &['"', '“', '”', '„'];
const SINGLE_QUOTES: &[char] = &['\'', '‘', '’'];
/// What word processors and web pages make of `-` and `--`.
const DASHES: &[char] = &['-', '\u{2010}', '\u{2011}', '\u{2012}', '–', '—', '\u{2015}', '−'];

#[derive(Debug, Default)]
pub struct Line {
    pub words: Vec<Word>,
    /// Something was read other than as it was written.
    pub mended: bool,
}

#[derive(Debug, Default)]
pub struct Word {
    pub bytes: Vec<u8>,
    /// It has single quotes or a backslash, by which a user says that it is meant to the letter.
    pub literal: bool,
}

/// A character, or a byte that is not part of one.
type Unit = std::result::Result<char, u8>;

impl Word {
    fn push(&mut self, unit: Unit) {
        match unit {
            Ok(c) => self.bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            Err(byte) => self.bytes.push(byte),
        }
    }

    pub fn lossy(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

impl Line {
    /// Quotes group, a backslash keeps the next character, and `#` starts a comment even within a word.
    pub fn split(text: &[u8]) -> Result<Self> {
        let units = text.utf8_chunks().flat_map(|chunk| {
            chunk.valid().chars().map(Ok).chain(chunk.invalid().iter().map(|&byte| Err(byte)))
        });
        let (mut line, mut rest, mut word) =
            (Self::default(), units.collect::<VecDeque<Unit>>(), None::<Word>);
        while let Some(unit) = rest.pop_front() {
            let at_value = word.as_ref().is_none_or(|word| word.bytes.ends_with(b"="));
            match unit {
                Ok('#') => break,
                Ok('\u{200b}' | '\u{feff}') => {}
                Ok(c) if c.is_whitespace() => line.words.extend(word.take()),
                Ok('\\') => escape(word.get_or_insert_default(), &mut rest),
                // Within a word, a curly quote is an apostrophe.
                Ok(c) if is_quote(c) && (c.is_ascii() || at_value) => {
                    line.quoted(c, word.get_or_insert_default(), &mut rest)?
                }
                _ => word.get_or_insert_default().push(unit),
            }
        }
        line.words.extend(word);
        Ok(line)
    }

    fn quoted(&mut self, opening: char, word: &mut Word, rest: &mut VecDeque<Unit>) -> Result {
        let family = if DOUBLE_QUOTES.contains(&opening) { DOUBLE_QUOTES } else { SINGLE_QUOTES };
        // Between straight quotes, curly ones are text.
        let is_straight = opening.is_ascii() && rest.contains(&Ok(opening));
        let closing = if is_straight { &family[..1] } else { family };
        self.mended |= !is_straight;
        word.literal |= opening == '\'';
        while let Some(unit) = rest.pop_front() {
            match unit {
                Ok(c) if closing.contains(&c) => return Ok(()),
                Ok('\\') => escape(word, rest),
                _ => word.push(unit),
            }
        }
        Err(Error::new(format!("Unmatched `{opening}` in a directive"))
            .because("close the quote on the same line"))
    }

    /// Mends the dashes of each option, and blanks around its `=`. Values stay as they are.
    pub fn mend<S>(&mut self, command: &Command<S>) {
        let mut rest = VecDeque::from(std::mem::take(&mut self.words));
        while let Some(mut word) = rest.pop_front() {
            self.mended |= mend_dashes(&mut word, command);
            let option =
                bare_option(&word.lossy(), command).filter(|option| option.argument != Argument::None);
            let joined = option.is_some() && join_value(&mut word, &mut rest);
            let takes_next = option.is_some_and(|option| matches!(option.argument, Argument::Required(_)))
                && !word.bytes.contains(&b'=');
            self.mended |= joined;
            self.words.push(word);
            self.words.extend(takes_next.then(|| rest.pop_front()).flatten());
        }
    }
}

fn is_quote(c: char) -> bool {
    DOUBLE_QUOTES.contains(&c) || SINGLE_QUOTES.contains(&c)
}

fn escape(word: &mut Word, rest: &mut VecDeque<Unit>) {
    word.literal = true;
    rest.pop_front().into_iter().for_each(|unit| word.push(unit));
}

fn mend_dashes<S>(word: &mut Word, command: &Command<S>) -> bool {
    let text = word.lossy();
    let rest = text.trim_start_matches(DASHES);
    let dashes = &text[..text.len() - rest.len()];
    if dashes.is_ascii() {
        return false;
    }
    // A lone dash can stand for one hyphen or for two.
    let (name, value) = rest.split_once('=').map_or((rest, None), |(name, value)| (name, Some(value)));
    let is_known =
        || command.option_named(name).is_some_and(|option| option.names().any(|known| known == name));
    let is_long =
        dashes.chars().count() > 1 || name.contains('-') || name.len() > 1 && (value.is_some() || is_known());
    let length = dashes.len();
    word.bytes.splice(..length, if is_long { "--" } else { "-" }.bytes());
    true
}

/// The option, if `word` is one that has no value attached.
fn bare_option<S>(word: &str, command: &Command<S>) -> Option<&'static Info> {
    let name = word.strip_suffix('=').unwrap_or(word).strip_prefix('-')?;
    match name.strip_prefix('-') {
        Some(long) => command.option_named(long),
        None => command.option_lettered(name.parse().ok()?),
    }
}

/// Makes one word of `--time = 5`, `--time =5` or `--time= 5`.
fn join_value(word: &mut Word, rest: &mut VecDeque<Word>) -> bool {
    let before = rest.len();
    let mut take = |word: &mut Word, test: fn(&Word) -> bool| {
        if let Some(next) = rest.pop_front_if(|next| test(next)) {
            word.bytes.extend(next.bytes);
            word.literal |= next.literal;
        }
    };
    if !word.bytes.ends_with(b"=") {
        take(word, |next| next.bytes.starts_with(b"="));
    }
    if word.bytes.iter().position(|&byte| byte == b'=') == Some(word.bytes.len() - 1) {
        take(word, |next| !next.lossy().starts_with(DASHES));
    }
    rest.len() < before
}
