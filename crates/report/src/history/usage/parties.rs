//! Use by account, user and wckey.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use muster_model::Text;
use muster_model::history::Use;

use super::Ledger;
use super::sheet::Column::*;
use super::sheet::{Cell, Column, Sheet};
use crate::Result;
use crate::history::line::qos;

const INDENTED_WIDTH: i32 = -20;

/// Writes the rows of one report, one for each TRES of each party.
struct Rows<'a> {
    sheet: Sheet<'a>,
    ledger: &'a Ledger<'a>,
    /// For each TRES that was asked for.
    reported: Vec<u64>,
}

impl<'a> Rows<'a> {
    fn new(ledger: &'a Ledger<'a>, usual: &[Column]) -> Result<Self> {
        let reported = ledger.tres.iter().map(|tres| ledger.reported(tres)).collect();
        Ok(Self { sheet: Sheet::new(ledger, usual)?, ledger, reported })
    }

    fn add(&mut self, user: Option<&str>, labels: &[(Column, &str)], used: &Use) {
        let names =
            user.into_iter().flat_map(|user| [(Login, user), (Proper, user)]).chain(labels.iter().copied());
        for (tres, &reported) in self.ledger.tres.iter().zip(&self.reported) {
            let labels = names.clone().map(|(column, text)| (column, Cell::Text(text.into())));
            self.sheet.row(tres, labels.chain([(Used, Cell::Time(used.seconds.get(tres), reported))]));
        }
    }
}

impl Ledger<'_> {
    /// The most first, and equals in the order of their keys.
    fn ranked<K>(&self, sums: BTreeMap<K, Use>) -> Vec<(K, Use)> {
        let mut ranked: Vec<_> = sums.into_iter().collect();
        ranked.sort_by_key(|(_, used)| Reverse(self.tres.first().map(|tres| used.seconds.get(tres))));
        ranked
    }
}

/// Each account has the sum of all below it. With users named, only their own rows are shown.
pub fn accounts(ledger: &Ledger, by_qos: bool, indented: bool) -> Result {
    let rights = ledger.view.snapshot.rights(ledger.view.asker);
    let has_totals = by_qos || ledger.query.selection.users.is_empty();
    // By the path of the account, then by user or QOS.
    let mut sums: BTreeMap<(Vec<Text>, Option<&str>), Use> = BTreeMap::new();
    for (party, used) in ledger.uses() {
        let path = ledger.path(party);
        let Some(top) = ledger.named_on(&path) else { continue };
        let totalled =
            (top..path.len()).filter(|&end| has_totals && rights.may_see_account_usage(&path[end]));
        for end in totalled {
            sums.entry((path[top..=end].to_vec(), by_qos.then(|| qos(&party.qos)))).or_default().add(used);
        }
        if !by_qos {
            sums.entry((path[top..].to_vec(), Some(&party.user))).or_default().add(used);
        }
    }
    let usual: &[Column] = if by_qos { &[Qos] } else { &[Login, Proper] };
    let mut rows = Rows::new(ledger, &[&[Cluster, Account], usual, &[TresName, Used, Energy]].concat())?;
    if indented {
        rows.sheet.resize(Account, INDENTED_WIDTH);
    }
    for ((path, within), used) in &sums {
        let (user, qos) = if by_qos { (None, *within) } else { (*within, None) };
        let depth = if indented { path.len() - 1 + usize::from(user.is_some()) } else { 0 };
        let account = format!("{:depth$}{}", "", path.last().map_or("", |name| name));
        rows.add(user, &[(Account, &account), (Qos, qos.unwrap_or_default())], used);
    }
    rows.sheet.finish()
}

pub fn users(ledger: &Ledger, most: usize, grouped: bool) -> Result {
    let mut by_account: BTreeMap<(&str, Text), Use> = BTreeMap::new();
    for (party, used) in ledger.uses() {
        let path = ledger.path(party);
        if let Some(account) = ledger.named_on(&path).and(path.last()) {
            by_account.entry((&party.user, account.clone())).or_default().add(used);
        }
    }
    let mut ranked = ledger.ranked(by_account);
    if grouped {
        let mut by_user: BTreeMap<&str, (Vec<Text>, Use)> = BTreeMap::new();
        for ((user, account), used) in ranked {
            let (accounts, sum) = by_user.entry(user).or_default();
            accounts.push(account);
            sum.add(&used);
        }
        let joined =
            by_user.into_iter().map(|(user, (accounts, sum))| ((user, accounts.join(", ").into()), sum));
        ranked = ledger.ranked(joined.collect());
    }
    let mut rows = Rows::new(ledger, &[Cluster, Login, Proper, Account, TresName, Used, Energy])?;
    ranked
        .iter()
        .take(most)
        .for_each(|((user, account), used)| rows.add(Some(user), &[(Account, account)], used));
    rows.sheet.finish()
}

/// Users by their use, or else each wckey with its sum and then its users.
pub fn wckeys(ledger: &Ledger, by_wckey: bool) -> Result {
    let mut sums: BTreeMap<(&str, Option<&str>), Use> = BTreeMap::new();
    for (party, used) in ledger.uses().filter(|(party, _)| ledger.named_on(&ledger.path(party)).is_some()) {
        let wckey = party.wckey.as_deref().unwrap_or_default();
        for user in [Some(&*party.user)].into_iter().chain(by_wckey.then_some(None)) {
            sums.entry((wckey, user)).or_default().add(used);
        }
    }
    let (usual, sums) = match by_wckey {
        true => ([Cluster, Wckey, Login, Proper, TresName, Used], sums.into_iter().collect()),
        false => ([Cluster, Login, Proper, Wckey, TresName, Used], ledger.ranked(sums)),
    };
    let mut rows = Rows::new(ledger, &usual)?;
    sums.iter().for_each(|((wckey, user), used)| rows.add(*user, &[(Wckey, wckey)], used));
    rows.sheet.finish()
}
