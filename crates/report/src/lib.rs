//! Answers to queries, from a snapshot of the controller's state.
//!
//! Each kind of thing has one table of [`field::Field`]s. Columns, sort keys, the records of `scontrol show`,
//! JSON and the help are all drawn from it.

mod accounts;
mod field;
pub mod history;
mod jobs;
mod json;
mod licenses;
mod nodes;
mod order;
mod record;
mod reservations;
mod settings;
mod table;
mod topology;
mod tres;
mod value;
mod view;
mod why;

use muster_control::Snapshot;
use muster_model::Identity;
use muster_wire::query::{Answer, Query};
use muster_wire::request::Refusal;

pub use crate::field::Term;
use crate::view::View;

type Result<T = Answer> = std::result::Result<T, Refusal>;

/// For the manual: each command's lists of fields, with their titles.
pub fn glossaries() -> Vec<(&'static str, &'static str, Vec<Term>)> {
    let [jobs, steps] = jobs::glossaries();
    vec![
        ("sprio", "Fields", accounts::priority_glossary()),
        ("sshare", "Fields", accounts::share_glossary()),
        ("squeue", "Job fields", jobs),
        ("squeue", "Step fields", steps),
        ("sinfo", "Fields", nodes::glossary()),
        ("sacct", "Fields", history::glossary()),
    ]
}

/// Leaves out whatever `PrivateData` and hidden partitions keep from `asker`.
pub fn answer(snapshot: &Snapshot, asker: &Identity, query: &Query) -> Result {
    let view = View::new(snapshot, asker);
    let answer = match query {
        Query::Jobs(filter, form) => jobs::jobs(view, filter, form)?,
        Query::Steps(filter, form) => jobs::steps(view, filter, form)?,
        Query::Groups(filter, form) => nodes::groups(view, filter, form)?,
        Query::Nodes(filter, form) => nodes::nodes(view, filter, form)?,
        Query::Partitions(filter, form) => nodes::partitions(view, filter, form)?,
        Query::Licenses(name, form) => licenses::licenses(view, name.as_deref(), form)?,
        Query::Reservations(name, form) => reservations::reservations(view, name.as_deref(), form)?,
        Query::Topology(name) => topology::topology(view, name.as_deref())?,
        Query::Config => settings::settings(view),
        Query::Why(job) => why::why(view, job)?,
        Query::History(..) | Query::Usage(_) | Query::Outages(_) => {
            return Err(Refusal::new("A snapshot has no history"));
        }
        Query::Accounts(query) => accounts::answer(view, query)?,
        Query::Cluster => Answer::default(),
    };
    Ok(Answer { cluster: view.config.cluster_name.clone(), ..answer })
}
