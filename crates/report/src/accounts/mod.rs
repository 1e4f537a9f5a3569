//! Answers for `sacctmgr`, `sshare`, `sprio` and `scontrol show assoc_mgr`.

mod levels;
mod priorities;
mod shares;

use muster_accounts::{Usage, UsageChange, decay, manage};
use muster_model::Real;
use muster_wire::accounts::AccountsQuery;
use muster_wire::query::{Answer, Cells, Stencil, json_envelope};
use serde_json::Value as Json;

pub use self::priorities::glossary as priority_glossary;
pub use self::shares::glossary as share_glossary;
use crate::Result;
use crate::view::View;

pub fn answer(view: View, query: &AccountsQuery) -> Result {
    let (policy, rights) = (view.snapshot.policy(), view.snapshot.rights(view.asker));
    match query {
        AccountsQuery::List { words, json: false } => manage::list(policy, &usage(view), &rights, words),
        AccountsQuery::List { words, json: true } => manage::list_json(policy, &usage(view), &rights, words)
            .map(|(name, list)| document(view, name, list)),
        AccountsQuery::Dump => manage::dump(policy, &view.snapshot.usage, &rights).map(lines),
        AccountsQuery::Shares(filter) => shares::shares(view, &rights, filter),
        AccountsQuery::Priorities(filter, form) => priorities::priorities(view, filter, form),
        AccountsQuery::Weights => Ok(priorities::weights(view)),
        AccountsQuery::Levels(words) => levels::levels(view, &rights, words).map(lines),
    }
}

/// Usage is left alone while the queue is empty, so it may have some fading to catch up on.
fn usage(view: View) -> Usage {
    let (mut usage, config) = (view.snapshot.usage.clone(), &view.config.priority);
    if view.now >= usage.settled + config.calc_period {
        let kept = Real(decay::kept(config, usage.settled, view.now, decay::local_zone));
        usage.apply(&UsageChange::Settled {
            at: usage.settled,
            kept,
            spared: view.snapshot.book.lasting_meters(),
        });
    }
    usage
}

fn document(view: View, name: &str, content: Json) -> Answer {
    let mut document = json_envelope(&view.asker.user, &view.asker.group, &view.config.cluster_name);
    document[name] = content;
    let opening = crate::json::ascii(&format!("{document:#}\n"));
    let stencil =
        Stencil { opening, pieces: vec![String::new()], between: String::new(), closing: String::new() };
    Answer { stencil: Some(Box::new(stencil)), ..Answer::default() }
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Answer {
    let mut cells = Cells::default();
    lines.into_iter().for_each(|line| cells.push(line.as_ref()));
    Answer { cells, ..Answer::default() }
}
