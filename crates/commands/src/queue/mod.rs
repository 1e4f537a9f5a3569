//! The commands that show and change the queue and the machine.

pub(crate) mod clock;
pub(crate) mod document;
pub(crate) mod format;
mod listing;
mod scancel;
mod scontrol;
mod sdiag;
mod sinfo;
pub(crate) mod squeue;
pub(crate) mod table;
mod why;

use muster_model::{JobRef, ParseError, Text};
use muster_wire::client::{self, Client};
use muster_wire::query::{Answer, Query};
use muster_wire::request::{Failure, Reply, Request};

pub use self::format::{Format, sort_keys};
pub use self::why::why;
use crate::cli::{Error, Reference, Result};

pub const COMMANDS: &[(&str, crate::Main)] = &[
    ("squeue", squeue::main),
    ("sinfo", sinfo::main),
    ("scancel", scancel::main),
    ("scontrol", scontrol::main),
    ("sdiag", sdiag::main),
];

/// The reason given for every option that concerns other clusters.
pub(crate) const NO_FEDERATION: &str = "a cluster stands alone";
pub fn references() -> Vec<Reference> {
    vec![
        squeue::COMMAND.reference(),
        sinfo::COMMAND.reference(),
        scancel::COMMAND.reference(),
        scontrol::reference(),
        sdiag::COMMAND.reference(),
    ]
}

pub(crate) fn ask(client: &mut Client, query: Query) -> Result<Answer> {
    match client.call(Request::Query(Box::new(query)))? {
        Reply::Answer(answer) => Ok(answer),
        _ => Err(client::Error::Unexpected.into()),
    }
}

/// Returns what was left unchanged.
fn change(client: &mut Client, request: Request) -> Result<Vec<Failure>> {
    match client.call(request)? {
        Reply::Done(failures) => Ok(failures),
        _ => Err(client::Error::Unexpected.into()),
    }
}

/// `--clusters` may only name this one. A command that changes things checks that first.
pub(crate) fn check_clusters(wanted: &[Text], cluster: &str) -> Result {
    match wanted.iter().find(|name| !name.eq_ignore_ascii_case(cluster) && !name.eq_ignore_ascii_case("all"))
    {
        Some(other) => Err(Error::new(format!(
            "'{other}' can't be reached now, or it is an invalid entry for --cluster"
        ))
        .because(format!("this cluster is {cluster}; set SLURM_CONF to reach another"))),
        None => Ok(()),
    }
}

fn confirm_cluster(client: &mut Client, wanted: &[Text]) -> Result {
    if wanted.is_empty() { Ok(()) } else { check_clusters(wanted, &ask(client, Query::Cluster)?.cluster) }
}

/// Without its domain.
fn this_host() -> Result<Text> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().split('.').next().unwrap_or_default().into())
}

/// Reads `12,13_[1,5] 14.0`. The error has the item that is no job.
pub(crate) fn job_list(text: &str) -> std::result::Result<Vec<JobRef>, (&str, ParseError)> {
    let mut bracketed = false;
    let items = text.split(|c: char| {
        bracketed = c == '[' || bracketed && c != ']';
        !bracketed && (c == ',' || c.is_whitespace())
    });
    items.filter(|item| !item.is_empty()).map(|item| item.parse().map_err(|cause| (item, cause))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_inside_brackets_does_not_end_a_job() {
        let jobs = job_list("12,13_[1,5] 14.0,").unwrap();
        assert_eq!(jobs.iter().map(JobRef::to_string).collect::<Vec<_>>(), ["12", "13_[1,5]", "14.0"]);
        assert_eq!(job_list("12,x").unwrap_err().0, "x");
    }
}
