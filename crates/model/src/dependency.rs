//! What a job waits for before it may be scheduled.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::{JobRef, ParseError, Seconds};

/// The value of `--dependency`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Dependency {
    #[n(0)]
    pub conditions: Vec<Condition>,
    /// One condition is enough (`?`); otherwise all are needed (`,`).
    #[n(1)]
    pub any: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Condition {
    #[n(0)]
    Job(#[n(0)] Milestone, #[n(1)] JobRef),
    /// No earlier job of the same name and user is left.
    #[n(1)]
    Singleton,
}

/// What has to happen to the other job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Milestone {
    /// It started, or was cancelled, this long ago.
    #[n(0)]
    Started(#[n(0)] Seconds),
    #[n(1)]
    Ended,
    #[n(2)]
    Succeeded,
    #[n(3)]
    Failed,
    /// Its task with the same array index succeeded.
    #[n(4)]
    CorrespondingSucceeded,
}

const WORDS: [(&str, Milestone); 6] = [
    ("after", Milestone::Started(Seconds(0))),
    ("afterany", Milestone::Ended),
    ("afterok", Milestone::Succeeded),
    ("afternotok", Milestone::Failed),
    ("aftercorr", Milestone::CorrespondingSucceeded),
    // Muster has no burst buffers, so there is nothing to wait for after the job's end.
    ("afterburstbuffer", Milestone::Ended),
];

impl FromStr for Dependency {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let any = text.contains('?');
        if any && text.contains(',') {
            return Err(ParseError::new("a dependency may use \",\" or \"?\", but not both"));
        }
        let mut conditions = Vec::new();
        // A bare id goes on with the kind before it, as in `afterok:1,2`.
        let mut milestone = Milestone::Ended;
        for clause in text.split([',', '?']).map(str::trim).filter(|clause| !matches!(*clause, "" | "0")) {
            if clause.eq_ignore_ascii_case("singleton") {
                conditions.push(Condition::Singleton);
                continue;
            }
            let mut jobs = clause;
            if !clause.starts_with(|c: char| c.is_ascii_digit()) {
                (milestone, jobs) = split_kind(clause)?;
            }
            for job in jobs.split(':') {
                conditions.push(job_condition(milestone, job)?);
            }
        }
        Ok(Self { conditions, any })
    }
}

fn split_kind(clause: &str) -> Result<(Milestone, &str), ParseError> {
    let (word, jobs) = clause.split_once(':').unwrap_or((clause, ""));
    let known = WORDS.iter().find(|(known, _)| word.eq_ignore_ascii_case(known));
    known.map(|&(_, milestone)| (milestone, jobs)).ok_or_else(|| {
        ParseError(format!("{word:?} is not after, afterany, afterok, afternotok, aftercorr or singleton"))
    })
}

fn job_condition(milestone: Milestone, text: &str) -> Result<Condition, ParseError> {
    // `scontrol show job` prints a state after each id, and people paste it back.
    let text = text.split('(').next().unwrap_or(text);
    let (milestone, job) = match (milestone, text.split_once('+')) {
        (Milestone::Started(_), Some((job, minutes))) => {
            let minutes =
                minutes.parse().map_err(|_| ParseError(format!("{minutes:?} is not a number of minutes")))?;
            (Milestone::Started(Seconds::from_minutes(minutes)), job)
        }
        _ => (milestone, text),
    };
    let job: JobRef = job.parse()?;
    match job.step {
        Some(_) => Err(ParseError(format!("{job} is a step, and a dependency needs a job"))),
        None => Ok(Condition::Job(milestone, job)),
    }
}

impl Milestone {
    pub fn word(self) -> &'static str {
        WORDS.iter().find(|(_, milestone)| *milestone == self).map_or("after", |(word, _)| word)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Singleton => f.write_str("singleton"),
            Self::Job(Milestone::Started(delay), job) if delay.0 > 0 => {
                write!(f, "after:{job}+{}", delay.0 / 60)
            }
            Self::Job(milestone, job) => write!(f, "{}:{job}", milestone.word()),
        }
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions: Vec<String> = self.conditions.iter().map(Condition::to_string).collect();
        f.write_str(&conditions.join(if self.any { "?" } else { "," }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_one_meaning() {
        let cases = [
            ("afterok:1:2", "afterok:1,afterok:2"),
            ("afterok:1,2", "afterok:1,afterok:2"),
            ("7", "afterany:7"),
            ("after:3+10?Singleton", "after:3+10?singleton"),
            ("aftercorr:4_*(unfulfilled)", "aftercorr:4"),
            ("afternotok:4_2", "afternotok:4_2"),
        ];
        for (text, meaning) in cases {
            assert_eq!(text.parse::<Dependency>().unwrap().to_string(), meaning);
        }
        for text in ["afterok", "afterok:", "before:1", "afterok:1,2?3", "afterok:1+5", "afterok:1.0"] {
            assert!(text.parse::<Dependency>().is_err(), "{text}");
        }
    }
}
