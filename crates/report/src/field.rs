//! One thing that can be said of a job, a step, a node, a partition or a licence.

use muster_wire::query::FieldName;

use crate::json::Schema;
use crate::value::{Style, Value};

pub type Getter<R> = for<'r> fn(&'r R) -> Value<'r>;

pub struct Field<R> {
    /// For `--Format`, `--sort` and the layouts of records and JSON, in any letter case.
    pub name: &'static str,
    pub alias: Option<&'static str>,
    pub letter: Option<char>,
    pub head: &'static str,
    pub about: &'static str,
    pub get: Getter<R>,
    /// What it is sorted by.
    pub rank: Getter<R>,
    /// The word for a missing value.
    pub absent: &'static str,
    pub splits: Splits,
}

/// Whether `sinfo` puts nodes on separate lines if they differ in a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Splits {
    /// It is a sum or a list.
    Never,
    ByPartition,
    ByNode,
    /// With `--exact`. Otherwise it shows a range.
    IfExact,
}

/// The fields of one kind of row, and how `scontrol show` lays them out.
pub struct Kind<'a, R> {
    /// As Slurm's errors call it.
    pub noun: &'static str,
    pub tables: &'a [&'a [Field<R>]],
    pub style: Style,
    /// See [`crate::record`].
    pub record: &'static str,
    /// Whether an empty line follows each record.
    pub spaced: bool,
    pub json: &'static Schema,
}

/// What the help and the manual say of a field.
pub struct Term {
    pub name: &'static str,
    pub letter: Option<char>,
    /// `None` for a field of a feature that Muster lacks.
    pub about: Option<&'static str>,
    /// What is printed if it has no value.
    pub absent: &'static str,
}

impl<R> Field<R> {
    pub const fn new(name: &'static str, head: &'static str, about: &'static str, get: Getter<R>) -> Self {
        let (alias, letter, splits) = (None, None, Splits::Never);
        Self { name, alias, letter, head, about, get, rank: get, absent: "(null)", splits }
    }

    /// One that Slurm has only in `scontrol show`, and so has no head for.
    pub const fn extra(name: &'static str, about: &'static str, get: Getter<R>) -> Self {
        Self::new(name, name, about, get)
    }

    /// One for a feature that Muster lacks. It holds what Slurm prints when that feature is not in use.
    pub const fn unused(name: &'static str, head: &'static str, word: &'static str) -> Self {
        Self::new(name, head, "", |_| Value::Missing).or(word)
    }

    pub const fn letter(self, letter: char) -> Self {
        Self { letter: Some(letter), ..self }
    }

    pub const fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub const fn or(self, absent: &'static str) -> Self {
        Self { absent, ..self }
    }

    pub const fn sorted_by(self, rank: Getter<R>) -> Self {
        Self { rank, ..self }
    }

    pub const fn splits(self, splits: Splits) -> Self {
        Self { splits, ..self }
    }

    fn is_named(&self, word: &str) -> bool {
        self.name.eq_ignore_ascii_case(word)
            || self.alias.is_some_and(|alias| alias.eq_ignore_ascii_case(word))
    }
}

impl<'a, R> Kind<'a, R> {
    pub fn fields(&self) -> impl Iterator<Item = &'a Field<R>> + use<'a, R> {
        self.tables.iter().copied().flatten()
    }

    pub fn named(&self, word: &str) -> Option<&'a Field<R>> {
        self.fields().find(|field| field.is_named(word))
    }

    /// Several only for `%all`, which has the small letters first.
    pub fn find(&self, name: &FieldName) -> Vec<&'a Field<R>> {
        let lettered = |letter| self.fields().find(|field| field.letter == Some(letter));
        match name {
            FieldName::Word(word) => self.named(word).into_iter().collect(),
            &FieldName::Letter(letter) => lettered(letter).into_iter().collect(),
            FieldName::All => ('a'..='z').chain('A'..='Z').filter_map(lettered).collect(),
        }
    }

    /// In the order of the names.
    pub fn glossary(&self) -> Vec<Term> {
        let term = |&Field { name, letter, about, absent, .. }: &Field<R>| Term {
            name,
            letter,
            about: Some(about).filter(|about| !about.is_empty()),
            absent,
        };
        let mut terms: Vec<Term> = self.fields().map(term).collect();
        terms.sort_by_key(|term| term.name.to_ascii_lowercase());
        terms
    }

    /// Checks what the compiler cannot: that names are unique, and that the layouts use no others.
    #[cfg(test)]
    pub fn assert_consistent(&self) {
        for field in self.fields() {
            let names = [Some(field.name), field.alias]
                .into_iter()
                .flatten()
                .map(|name| FieldName::Word(name.into()));
            for name in names.chain(field.letter.map(FieldName::Letter)) {
                assert!(std::ptr::eq(self.find(&name)[0], field), "{name:?} is taken");
            }
        }
        for name in crate::record::field_names(self.record).chain(self.json.field_names()) {
            assert!(self.named(name).is_some(), "{} has no field {name}", self.noun);
        }
    }
}
