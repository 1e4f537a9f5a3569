//! The words of one `sacctmgr` command, after its verb.

use muster_model::{ParseError, Text};

use super::keys::{Entity, Key, SWITCHES, Switch, Word, abbreviates};

const MOST_WORDS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Statement {
    pub entity: Entity,
    /// Those that follow `where`, or come before `set`.
    pub conditions: Vec<Term>,
    pub settings: Vec<Term>,
    pub switches: Vec<Switch>,
    pub warnings: Vec<Text>,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub key: Key,
    pub name: &'static str,
    pub sign: Sign,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Is,
    Plus,
    Minus,
}

impl Statement {
    /// In a list, some bare words are switches.
    pub fn read(words: &[Text], is_list: bool) -> Result<Self, ParseError> {
        if words.len() > MOST_WORDS {
            return Err(ParseError(format!("a command may have {MOST_WORDS} words; use sacctmgr load")));
        }
        let first = words.first().map_or("", |word| word);
        let entity =
            Entity::named(first).ok_or_else(|| ParseError(format!("No valid entity in {first:?}")))?;
        let mut statement = Self::empty(entity);
        let mut is_setting = false;
        for word in rejoined(&words[1..]) {
            let is_switch = |&&(_, name, least, _): &&(_, &str, usize, _)| {
                word.len() >= least && abbreviates(&word, name)
            };
            match (word.to_lowercase().as_str(), SWITCHES.iter().find(is_switch).filter(|_| is_list)) {
                ("where", _) => is_setting = false,
                ("set", _) => is_setting = true,
                (_, Some((Switch::NoEffect, name, _, why))) => statement.warn(name, why),
                (_, Some(&(switch, ..))) => statement.switches.push(switch),
                _ => statement.take(&word, is_setting)?,
            }
        }
        Ok(statement)
    }

    pub fn empty(entity: Entity) -> Self {
        Self {
            entity,
            conditions: Vec::new(),
            settings: Vec::new(),
            switches: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// `Key=Value`, or a name.
    pub fn take(&mut self, word: &str, is_setting: bool) -> Result<(), ParseError> {
        let (typed, value) = match word.split_once('=') {
            None if is_setting => {
                return Err(ParseError(format!("Unknown option: {word} (write Key=Value)")));
            }
            split => split.unwrap_or(("Name", word)),
        };
        let sign =
            [('+', Sign::Plus), ('-', Sign::Minus)].into_iter().find(|&(mark, _)| typed.ends_with(mark));
        let Word { key, names, about, .. } = self.entity.word(typed.trim_end_matches(['+', '-']).trim())?;
        let (sign, value) = (sign.map_or(Sign::Is, |(_, sign)| sign), unquoted(value.trim()).to_string());
        let name =
            if let Key::Limit(limit, None) = key { limit.name(self.entity == Entity::Qos) } else { names[0] };
        let term = Term { key, name, sign, value };
        match term.key {
            _ if term.value.contains(char::is_control) => {
                return Err(term.invalid("it has a control character"));
            }
            Key::NoEffect | Key::Refused if term.is_cleared() => {}
            Key::NoEffect => self.warn(term.name, about),
            Key::Refused => return Err(ParseError(format!("{} is not supported: {about}", term.name))),
            Key::Qos | Key::Flags | Key::Preempt | Key::Wckey if is_setting => self.settings.push(term),
            Key::Qos | Key::Flags | Key::Preempt | Key::Wckey => self.conditions.push(term),
            _ if sign != Sign::Is => return Err(term.invalid("only lists take += and -=")),
            _ if is_setting => self.settings.push(term),
            _ => self.conditions.push(term),
        }
        Ok(())
    }

    pub fn has(&self, switch: Switch) -> bool {
        self.switches.contains(&switch)
    }

    /// Removes the conditions with this key, and returns their items.
    pub fn extract(&mut self, key: &Key) -> Vec<String> {
        let terms: Vec<Term> = self.conditions.extract_if(.., |term| term.key == *key).collect();
        terms.iter().flat_map(Term::items).map(String::from).collect()
    }

    fn warn(&mut self, name: &str, why: &str) {
        self.warnings.push(format!("{name} has no effect here: {why}").into());
    }
}

impl Term {
    pub fn items(&self) -> impl Iterator<Item = &str> + Clone {
        self.value.split(',').map(|item| unquoted(item.trim())).filter(|item| !item.is_empty())
    }

    /// Slurm's ways to take a setting back.
    pub fn is_cleared(&self) -> bool {
        ["", "-1", "unlimited", "infinite"].iter().any(|word| self.value.eq_ignore_ascii_case(word))
    }

    pub fn invalid(&self, why: impl std::fmt::Display) -> ParseError {
        ParseError(format!("Invalid value for {} ({}): {why}", self.name, self.value.escape_debug()))
    }
}

impl std::fmt::Display for Term {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}={}", self.name, ["", "+", "-"][self.sign as usize], self.value)
    }
}

pub fn unquoted(text: &str) -> &str {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// Undoes the splits at stray blanks: `format=a, b` and `name = x`.
fn rejoined(words: &[Text]) -> Vec<String> {
    let (mut joined, mut is_open) = (Vec::<String>::new(), false);
    for word in words.iter().map(|word| word.trim()) {
        match joined.last_mut().filter(|_| is_open || word.starts_with([',', '='])) {
            Some(last) => last.push_str(word),
            None => joined.push(word.into()),
        }
        is_open = word == "=" || word.ends_with(',');
    }
    joined
}
