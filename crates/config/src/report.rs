//! Collects findings while the files are read.

use foldhash::HashMap;
use muster_model::ParseError;

use crate::{Finding, Findings, Place, Severity};

/// Past this many errors the file is hardly a configuration, and reading stops.
const MOST_ERRORS: usize = 200;

/// A finding that has no place yet.
#[derive(Debug)]
pub(crate) struct Problem(pub Severity, pub String);

pub(crate) type Outcome<T = ()> = Result<T, Problem>;

#[derive(Default)]
pub(crate) struct Report {
    findings: Vec<Finding>,
    errors: usize,
}

pub(crate) fn error(message: impl Into<String>) -> Problem {
    Problem(Severity::Error, message.into())
}

pub(crate) fn warning(message: impl Into<String>) -> Problem {
    Problem(Severity::Warning, message.into())
}

impl From<ParseError> for Problem {
    fn from(cause: ParseError) -> Self {
        error(cause.0)
    }
}

impl Problem {
    pub fn about(self, subject: &str) -> Self {
        Self(self.0, format!("{subject}: {}", self.1))
    }
}

impl Report {
    pub fn add(&mut self, place: &Place, Problem(severity, mut message): Problem) {
        if self.is_full() {
            return;
        }
        self.errors += usize::from(severity == Severity::Error);
        if self.is_full() {
            message += &format!(" (reading stopped after {MOST_ERRORS} errors)");
        }
        self.findings.push(Finding { severity, place: place.clone(), message: shortened(message) });
    }

    /// The value, or `None` with the problem noted.
    pub fn check<T>(&mut self, place: &Place, outcome: Outcome<T>) -> Option<T> {
        outcome.map_err(|problem| self.add(place, problem)).ok()
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    pub fn is_full(&self) -> bool {
        self.errors >= MOST_ERRORS
    }

    /// The gravest first. A remark that fits thousands of node lines stands once, with a count.
    pub fn finish(mut self) -> Findings {
        self.findings.sort();
        self.findings.dedup();
        let mut repeats: HashMap<String, usize> = HashMap::default();
        self.findings.retain(|finding| {
            let seen = repeats.entry(finding.message.clone()).or_default();
            *seen += 1;
            *seen == 1 || finding.severity == Severity::Error
        });
        for finding in self.findings.iter_mut().filter(|finding| finding.severity != Severity::Error) {
            if let count @ 2.. = repeats[&finding.message] {
                finding.message += &format!(" (on {count} lines)");
            }
        }
        Findings(self.findings)
    }
}

/// A message quotes the file, where one value can be megabytes long. Its two ends say what is wrong.
fn shortened(message: String) -> String {
    const END: usize = 200;
    if message.len() <= 3 * END {
        return message;
    }
    let (head, tail) = (message.floor_char_boundary(END), message.floor_char_boundary(message.len() - END));
    format!("{} ... {}", &message[..head], &message[tail..])
}
