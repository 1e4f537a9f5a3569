//! What reading the configuration turned up, each item with its file and line.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The files cannot be used.
    Error,
    /// A restriction that Muster cannot honour. The files load, and the daemons refuse to start.
    Refused,
    /// It works as written, and will probably hurt.
    Warning,
    /// A feature that Muster lacks.
    Missing,
    NoEffect,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<Path>,
    /// From 1. Zero stands for the file as a whole.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub severity: Severity,
    pub place: Place,
    pub message: String,
}

/// It prints one finding a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter()
    }

    pub fn of(&self, severity: Severity) -> impl Iterator<Item = &Finding> {
        self.iter().filter(move |finding| finding.severity == severity)
    }

    /// Fails with the restrictions that would be passed over. A daemon must not start, or reload, on those.
    pub fn allow_start(&self) -> Result<(), Self> {
        let refused: Vec<Finding> = self.of(Severity::Refused).cloned().collect();
        if refused.is_empty() { Ok(()) } else { Err(Self(refused)) }
    }
}

impl Severity {
    pub fn word(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Refused => "refused",
            Self::Warning => "warning",
            Self::Missing => "missing",
            Self::NoEffect => "no effect",
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if self.line > 0 { write!(f, ":{}", self.line) } else { Ok(()) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.place, self.severity.word(), self.message)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Findings {}
