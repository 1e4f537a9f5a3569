//! Names for jobs, steps, users and stored data.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::{IndexSet, ParseError, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct JobId(#[n(0)] pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum StepId {
    #[n(0)]
    Batch,
    /// The job's own presence on a node: it runs the prolog first and the epilog last.
    #[n(1)]
    Extern,
    /// The shell that `salloc` opens on the first node.
    #[n(2)]
    Interactive,
    #[n(3)]
    Numbered(#[n(0)] u32),
}

/// One launch. A node that has seen a key never acts on it a second time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct StepKey {
    #[n(0)]
    pub job: JobId,
    #[n(1)]
    pub attempt: u32,
    #[n(2)]
    pub step: StepId,
}

/// A job as people name it: `12`, `12_3`, `12_[1-4]` or `12.0`.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct JobRef {
    /// Without `tasks`, the id of an array means all of it.
    #[n(0)]
    pub id: JobId,
    #[n(1)]
    pub tasks: Option<IndexSet>,
    #[n(2)]
    pub step: Option<StepId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Uid(#[n(0)] pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Gid(#[n(0)] pub u32);

/// Who is asking, as the kernel reported it for the caller's socket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Identity {
    #[n(0)]
    pub uid: Uid,
    #[n(1)]
    pub gid: Gid,
    #[n(2)]
    pub groups: Vec<Gid>,
    /// The names of `uid` and `gid`, or their numbers where they have none.
    #[n(3)]
    pub user: Text,
    #[n(4)]
    pub group: Text,
}

/// Drawn by a client for each change, so that sending it again cannot make the change twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct RequestId(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

/// The hash under which a script or an environment is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct BlobId(#[cbor(n(0), with = "minicbor::bytes")] pub [u8; 16]);

impl Uid {
    pub const ROOT: Self = Self(0);
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self { id, tasks: None, step: None }
    }
}

impl FromStr for JobId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let id = text.parse().ok().filter(|&id| id > 0 && !text.starts_with('+'));
        id.map(Self).ok_or_else(|| ParseError(format!("{text:?} is not a job id")))
    }
}

impl FromStr for StepId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text {
            "batch" => Ok(Self::Batch),
            "extern" => Ok(Self::Extern),
            "interactive" => Ok(Self::Interactive),
            _ => {
                text.parse().map(Self::Numbered).map_err(|_| ParseError(format!("{text:?} is not a step id")))
            }
        }
    }
}

impl FromStr for JobRef {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step)));
        let (id, tasks) = match job.split_once('_') {
            None => (job, None),
            Some((id, "*")) => (id, None),
            Some((id, tasks)) => {
                let inner = tasks.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(tasks);
                // People paste `12_[1-9%2]` from squeue, throttle and all.
                (id, inner.split('%').next())
            }
        };
        Ok(Self {
            id: id.parse()?,
            tasks: tasks.map(str::parse).transpose()?,
            step: step.map(str::parse).transpose()?,
        })
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Interactive => f.write_str("interactive"),
            Self::Numbered(number) => number.fmt(f),
        }
    }
}

impl fmt::Display for StepKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.step)
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)?;
        match &self.tasks {
            Some(tasks) if tasks.len() == 1 => write!(f, "_{tasks}")?,
            Some(tasks) => write!(f, "_[{tasks}]")?,
            None => {}
        }
        self.step.map_or(Ok(()), |step| write!(f, ".{step}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_references_read_back_as_written() {
        for text in ["12", "12_3", "12_[1-4,9]", "12.0", "12_3.batch"] {
            assert_eq!(text.parse::<JobRef>().unwrap().to_string(), text);
        }
        assert_eq!("12_[1-9%2]".parse::<JobRef>().unwrap().to_string(), "12_[1-9]");
        for text in ["", "0", "+3", "x", "12_", "12.x", "99999999999"] {
            assert!(text.parse::<JobRef>().is_err(), "{text}");
        }
    }
}
