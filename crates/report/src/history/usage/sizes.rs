//! Use by the size of the jobs.

use std::collections::{BTreeMap, BTreeSet};

use muster_model::history::Party;
use muster_wire::query::{AccountLevel, SizeReport};
use muster_wire::request::Refusal;

use super::Ledger;
use super::sheet::{Cell, Column, Heading, Sheet, percent};
use crate::Result;
use crate::history::table::check_columns;

const CLASS_WIDTH: i32 = 13;

pub fn sizes(ledger: &Ledger, report: &SizeReport) -> Result {
    let [tres] = &ledger.tres[..] else { return Err(Refusal::new("A report of job sizes takes one TRES")) };
    let parties: Vec<_> = ledger
        .uses()
        .filter_map(|(party, used)| Some((label(ledger, report, party)?, party, used)))
        .collect();
    let (floors, heads) = classes(&report.bounds, parties.iter().map(|(_, party, _)| party.cpus).collect());
    check_columns(floors.len())?;
    let mut rows: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for (label, party, used) in parties {
        let class = floors.partition_point(|&floor| floor <= party.cpus).saturating_sub(1);
        let sum = &mut rows.entry(label).or_insert_with(|| vec![0; floors.len()])[class];
        *sum = sum.saturating_add(if report.count_jobs { used.jobs() } else { used.seconds.get(tres) });
    }
    let total = |sums: &[u64]| sums.iter().copied().fold(0, u64::saturating_add);
    let all = rows.values().map(|sums| total(sums)).fold(0, u64::saturating_add);
    let (mut sheet, key) = sheet(ledger, report, heads)?;
    for (label, sums) in rows {
        let amount =
            |sum: u64| if report.count_jobs { Cell::Text(sum.to_string()) } else { Cell::Time(sum, all) };
        let amounts = sums.iter().copied().chain([total(&sums)]).map(amount);
        let extras = amounts.chain([Cell::Text(percent(total(&sums), all))]).enumerate();
        sheet.row(tres, extras.map(|(at, cell)| (Column::Extra(at), cell)).chain([(key, Cell::Text(label))]));
    }
    sheet.finish()
}

/// With the column that has each row's label.
fn sheet<'a>(ledger: &'a Ledger<'a>, report: &SizeReport, heads: Vec<String>) -> Result<(Sheet<'a>, Column)> {
    let key = if report.accounts.is_some() { Column::Account } else { Column::Wckey };
    let mut sheet = Sheet::new(ledger, &[Column::Cluster, key])?;
    sheet.resize(key, if report.accounts.is_some() && report.wckeys { -20 } else { 9 });
    let wckeys = sheet.headings.iter_mut().filter(|heading| heading.column == Column::Wckey);
    wckeys.for_each(|heading| heading.head = "Wckey".into());
    let classes = heads.into_iter().map(|head| (head, CLASS_WIDTH));
    let extras = classes.chain([("Total Count".into(), 11), ("% of cluster".into(), 12)]).enumerate();
    let heading =
        |(at, (head, width))| Heading { column: Column::Extra(at), head, width: Some(width), is_fixed: true };
    sheet.headings.extend(extras.map(heading));
    Ok((sheet, key))
}

/// `None` for a party that has no row.
fn label(ledger: &Ledger, report: &SizeReport, party: &Party) -> Option<String> {
    let path = ledger.path(party);
    let named = ledger.named_on(&path)?;
    let account = match report.accounts {
        Some(AccountLevel::Named) => Some(&path[named]),
        Some(AccountLevel::Children) => Some(path.get(named + 1)?),
        Some(AccountLevel::Flat) => path.last(),
        None => None,
    };
    let wckey = report.wckeys.then(|| party.wckey.as_deref().unwrap_or_default());
    Some(account.map(|name| name.as_str()).into_iter().chain(wckey).collect::<Vec<_>>().join(":"))
}

/// The least CPUs of each class, and its head.
fn classes(bounds: &[u64], seen: BTreeSet<u64>) -> (Vec<u64>, Vec<String>) {
    if bounds.is_empty() {
        return seen.into_iter().map(|cpus| (cpus, format!("{cpus} CPUs"))).unzip();
    }
    let floors = Vec::from_iter(bounds.iter().copied().chain([0]).collect::<BTreeSet<u64>>());
    let head = |(at, floor): (usize, &u64)| match floors.get(at + 1) {
        Some(next) => format!("{floor}-{} CPUs", next - 1),
        None => format!(">= {floor} CPUs"),
    };
    let heads = floors.iter().enumerate().map(head).collect();
    (floors, heads)
}
