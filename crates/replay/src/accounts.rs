//! The accounts that a replay starts with, in the words of `sacctmgr dump`.

use std::collections::{BTreeMap, BTreeSet};

use crate::log::Log;

/// Every account in the log and every user in it has one share, and no limit.
pub fn equal_shares(log: &Log) -> String {
    let mut members = BTreeMap::<String, BTreeSet<&str>>::new();
    let pairs: BTreeSet<_> = log.jobs.iter().map(|job| (job.account.as_deref(), job.user)).collect();
    for (account, user) in pairs {
        members.entry(account.unwrap_or("root").to_lowercase()).or_default().insert(&log.users[user]);
    }
    let mut lines = Vec::new();
    for (account, users) in members {
        lines.extend((account != "root").then(|| format!("Parent - 'root'\nAccount - '{account}'")));
        lines.push(format!("Parent - '{account}'"));
        lines.extend(users.iter().map(|user| format!("User - '{user}'")));
    }
    lines.join("\n")
}
