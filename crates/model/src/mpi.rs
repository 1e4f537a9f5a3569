//! The ways in which the ranks of an MPI program can find each other.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::ParseError;

/// A value of `--mpi` or MpiDefault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum MpiType {
    #[n(0)]
    None,
    /// PMI-1 as well: the client chooses.
    #[n(1)]
    Pmi2,
    #[n(2)]
    Pmix,
}

impl FromStr for MpiType {
    type Err = ParseError;

    /// Slurm has a plugin for each version of libpmix. Here they all mean the one that is installed.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        match text.to_lowercase().trim_start_matches("mpi/") {
            "none" | "openmpi" => Ok(Self::None),
            "pmi2" => Ok(Self::Pmi2),
            "pmix" | "pmix_v2" | "pmix_v3" | "pmix_v4" | "pmix_v5" | "pmix_v6" => Ok(Self::Pmix),
            _ => Err(ParseError::new("the MPI types are none, pmi2 and pmix")),
        }
    }
}

impl fmt::Display for MpiType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::None => "none",
            Self::Pmi2 => "pmi2",
            Self::Pmix => "pmix",
        })
    }
}
