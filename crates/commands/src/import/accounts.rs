//! Accounts, users and QOS, through the requests of `sacctmgr`.

use std::io::BufRead;

use muster_model::Text;
use muster_wire::accounts::{AccountsChange, AccountsVerb};
use muster_wire::client::{self, Client};
use muster_wire::request::{Refusal, Reply, Request};

use super::rows::Rows;
use super::{NAME, Tally};
use crate::cli::{self, Error, Result};

/// Each costs another pass over the file.
const MOST_BAD_LINES: u64 = 1000;
/// What `sacctmgr show qos` has in a column that nobody has set.
const UNSET: [(&str, &str); 4] =
    [("priority", "0"), ("gracetime", "00:00:00"), ("preemptmode", "cluster"), ("usagefactor", "1.000000")];

/// The inner error is the controller's word on this one change.
pub fn change(
    client: &mut Client,
    verb: AccountsVerb,
    words: &[&str],
) -> Result<std::result::Result<(), Refusal>> {
    let words = words.iter().copied().map(Text::from).collect();
    match client.call(Request::ChangeAccounts(AccountsChange { verb, words, commit: true }.into())) {
        Ok(Reply::Accounts(receipt)) => receipt.warnings.iter().for_each(|warning| cli::warn(NAME, warning)),
        Ok(_) => {}
        Err(client::Error::Refused(refusal)) => return Ok(Err(refusal)),
        Err(other) => return Err(other.into()),
    }
    Ok(Ok(()))
}

pub fn spelt(refusal: &Refusal) -> String {
    refusal.detail.as_deref().unwrap_or(&refusal.headline).trim().into()
}

/// All of them are made before any is set, since one may preempt another. A load, unlike `add`, takes one that exists.
pub fn qos(mut rows: Rows<impl BufRead>, tally: &mut Tally) -> Result {
    let (mut client, mut all) = (Client::new(), Vec::new());
    while rows.next(|row| match row {
        Ok(row) => {
            let is_set = |cell: &(&str, &str)| !cell.1.is_empty() && !UNSET.contains(cell);
            let cells =
                row.cells().into_iter().filter(is_set).filter(|(head, _)| !["name", "id"].contains(head));
            let settings: Vec<String> = cells.map(|(head, value)| format!("{head}={value}")).collect();
            all.push((row.line, row.get("name").to_owned(), settings));
        }
        Err((line, cause)) => tally.reject(line, cause),
    })? {}
    for (line, name, settings) in &mut all {
        let made =
            change(&mut client, AccountsVerb::Load(format!("Parent - 'root'\nQOS - '{name}'").into()), &[])?;
        tally.added += u64::from(made.is_ok());
        if let Err(refusal) = made {
            tally.reject(*line, spelt(&refusal));
            settings.clear();
        }
    }
    for (line, name, settings) in &all {
        for setting in settings {
            let set =
                change(&mut client, AccountsVerb::Modify, &["qos", &format!("name={name}"), "set", setting])?;
            set.unwrap_or_else(|refusal| tally.reject(*line, format_args!("{setting}: {}", spelt(&refusal))));
        }
    }
    Ok(())
}

/// The controller takes a file whole or not at all, so each line that it refuses is taken out.
pub fn dump(text: &str, tally: &mut Tally) -> Result {
    let (mut client, mut lines) = (Client::new(), text.lines().map(str::trim).collect::<Vec<_>>());
    let is_content = |line: &str| !line.is_empty() && !line.starts_with('#');
    let is_parent = |line: &str| line.get(..6).is_some_and(|title| title.eq_ignore_ascii_case("parent"));
    while let Err(refusal) = change(&mut client, AccountsVerb::Load(lines.join("\n").into()), &[])? {
        let number =
            refusal.headline.strip_prefix("Problem with line(").and_then(|rest| rest.strip_suffix(')'));
        let at = number.and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let Some(at) = at.filter(|&at| at < lines.len() && tally.rejected < MOST_BAD_LINES) else {
            return Err(Error::from(refusal));
        };
        tally.reject(at + 1, spelt(&refusal));
        // What follows a parent that is not taken would land under the one before.
        if is_parent(std::mem::take(&mut lines[at])) {
            for (line, number) in
                lines[at + 1..].iter_mut().zip(at + 2..).take_while(|(line, _)| !is_parent(line))
            {
                if is_content(std::mem::take(line)) {
                    tally.reject(number, "its parent was not taken");
                }
            }
        }
    }
    tally.added = lines.into_iter().filter(|line| is_content(line) && !is_parent(line)).count() as u64;
    Ok(())
}
