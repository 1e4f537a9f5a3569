//! `sshare`.

use foldhash::HashMap;
use muster_accounts::manage::{PARENT_SHARES, optional};
use muster_accounts::{Limit, Measure, Meter, Reach, Rights, Share, Shares, Usage, Used};
use muster_model::{Text, Tres};
use muster_wire::accounts::ShareFilter;
use muster_wire::query::{Answer, Cells};
use muster_wire::request::Refusal;
use serde_json::{Value as Json, json};

use crate::table::check_list;
use crate::value::joined;
use crate::view::View;
use crate::{Result, Term};

const MOST_COLUMNS: usize = 500;

struct Table<'a> {
    view: View<'a>,
    filter: &'a ShareFilter,
    usage: Usage,
    /// What running jobs have left.
    left: HashMap<Meter, Used>,
    resources: Vec<Tres>,
}

/// The name, the width, the meaning and the cell.
type Column = (&'static str, i32, &'static str, fn(&Table, &Share) -> String);

static COLUMNS: &[Column] = &[
    ("Account", -20, "the account, indented by its depth", |table, row| {
        let is_flat = table.filter.users_only;
        let indent = if is_flat { 0 } else { row.depth.saturating_sub(table.top_depth(row)) };
        format!("{:indent$}{}", "", row.key.account)
    }),
    ("Cluster", 10, "this cluster", |table, _| table.view.config.cluster_name.to_string()),
    ("EffectvUsage", 13, "the usage that its shares are compared with", |_, row| {
        fraction(row.effective_usage)
    }),
    ("FairShare", 10, "the factor in its jobs' priority", |_, row| {
        row.factor.map(fraction).unwrap_or_default()
    }),
    ("GrpTRESMins", 30, "its budgets", |table, row| {
        joined(table.budgets(row).map(|(tres, most)| format!("{tres}={most}")))
    }),
    ("GrpTRESRaw", 30, "the minutes of each resource that it has used", |table, row| {
        table.minutes(table.usage.readings.get(&meter(row)).map(|used| &**used))
    }),
    ("ID", 6, "the association's number", |_, row| row.association.id.to_string()),
    ("LevelFS", 10, "Fair Tree's NormShares / EffectvUsage", |_, row| {
        row.level.map(fraction).unwrap_or_default()
    }),
    ("NormShares", 11, "its part of the shares", |_, row| fraction(row.shares)),
    ("NormUsage", 11, "its part of the cluster's usage", |_, row| below_root(row, fraction(row.usage))),
    ("Partition", 12, "the partition that the association is for", |_, row| text(&row.key.partition).into()),
    ("RawShares", 10, "its shares", |_, row| match row.association.shares {
        Shares::Own(shares) => below_root(row, shares.to_string()),
        Shares::Parent => "parent".into(),
    }),
    ("RawUsage", 11, "billed seconds, faded", |_, row| (row.raw_usage as u64).to_string()),
    ("TRESRunMins", 30, "the minutes of each resource that its running jobs have left", |table, row| {
        table.minutes(table.left.get(&meter(row)))
    }),
    ("User", 10, "the user", |_, row| text(&row.key.user).into()),
];

pub fn glossary() -> Vec<Term> {
    COLUMNS
        .iter()
        .map(|&(name, _, about, _)| Term { name, letter: None, about: Some(about), absent: "" })
        .collect()
}

pub fn shares(view: View, rights: &Rights, filter: &ShareFilter) -> Result {
    check_list(filter.accounts.len() + filter.users.len())?;
    let resources = view.snapshot.policy().resources().into_iter().map(|(tres, _)| tres).collect();
    let table = Table { view, filter, usage: super::usage(view), left: view.snapshot.time_left(), resources };
    let mut rows = muster_accounts::shares(&view.snapshot.book, &table.usage, &view.config.priority);
    rows.retain(|row| table.is_wanted(row, rights));
    if filter.json {
        let list: Json = rows.iter().map(|row| table.json(row)).collect();
        return Ok(super::document(view, "shares", json!({ "shares": list })));
    }
    let (columns, mut cells) = (table.columns()?, Cells::default());
    columns.iter().for_each(|(name, ..)| cells.push(name));
    columns.iter().for_each(|(_, width, ..)| cells.push(width));
    rows.iter().for_each(|row| columns.iter().for_each(|(.., cell)| cells.push(cell(&table, row))));
    Ok(Answer { columns: columns.len() as u32, cells, ..Answer::default() })
}

impl Table<'_> {
    fn is_wanted(&self, row: &Share, rights: &Rights) -> bool {
        let (ShareFilter { accounts, users, all, users_only, .. }, account) = (self.filter, &row.key.account);
        let is_visible = match &row.key.user {
            Some(user) if users.is_empty() && !all => *user == rights.user,
            Some(user) => {
                (*all && users.is_empty() || users.contains(user))
                    && rights.may_see_usage(user, Some(account))
            }
            None => !users_only && rights.may_see_account_usage(account),
        };
        is_visible && (accounts.is_empty() || accounts.iter().any(|name| name.eq_ignore_ascii_case(account)))
    }

    /// The depth of the highest account that is listed above it.
    fn top_depth(&self, row: &Share) -> usize {
        let is_listed =
            |account: &Text| self.filter.accounts.iter().any(|name| name.eq_ignore_ascii_case(account));
        if self.filter.accounts.is_empty() {
            return 0;
        }
        let lineage = self.view.snapshot.book.lineage(row.key);
        (row.depth + 1).saturating_sub(lineage.take_while(|(key, _)| is_listed(&key.account)).count())
    }

    fn columns(&self) -> Result<Vec<Column>> {
        let ShareFilter { format, long, partitions, .. } = self.filter;
        let is_tree = self.view.config.priority.flags.fair_tree();
        let is_usual = |name: &&str| match *name {
            "Partition" => *partitions,
            "LevelFS" => *long && is_tree,
            "NormUsage" | "GrpTRESMins" | "TRESRunMins" => *long,
            _ => true,
        };
        let usual = "Account User Partition RawShares NormShares RawUsage NormUsage EffectvUsage FairShare LevelFS \
                     GrpTRESMins TRESRunMins";
        match format.len() {
            0 => usual.split(' ').filter(is_usual).map(column).collect(),
            1..=MOST_COLUMNS => format.iter().map(|item| column(item)).collect(),
            _ => Err(Refusal::new(format!("A list may have {MOST_COLUMNS} columns"))),
        }
    }

    fn budgets<'r>(&self, row: &Share<'r>) -> impl Iterator<Item = (&'r Tres, u64)> + use<'r> {
        let limits = row
            .association
            .limits
            .iter()
            .filter(|((limit, _), _)| *limit == Limit(Reach::Group, Measure::Minutes));
        limits.filter_map(|((_, tres), &most)| Some((tres.as_ref()?, most)))
    }

    fn minutes(&self, used: Option<&Used>) -> String {
        joined(self.resources.iter().map(|tres| format!("{tres}={}", (seconds(used, tres) / 60.0) as u64)))
    }

    fn json(&self, row: &Share) -> Json {
        let each = |value: &dyn Fn(&Tres) -> Json| -> Json {
            self.resources
                .iter()
                .map(|tres| json!({ "name": tres.to_string(), "value": value(tres) }))
                .collect()
        };
        let parent = muster_accounts::account_above(row.key, row.association);
        json!({
            "id": row.association.id,
            "cluster": *self.view.config.cluster_name,
            "name": **row.key.user.as_ref().unwrap_or(&row.key.account),
            "parent": parent.map_or("", |name| name),
            "partition": text(&row.key.partition),
            "shares_normalized": optional(Some(row.shares)),
            "shares": optional(Some(if let Shares::Own(shares) = row.association.shares { shares } else { PARENT_SHARES })),
            "tres": {
                "run_seconds": each(&|tres| optional(Some(seconds(self.left.get(&meter(row)), tres) as u64))),
                "group_minutes": each(&|tres| optional(self.budgets(row).find(|it| it.0 == tres).map(|it| it.1))),
                "usage": each(&|tres| self.usage.seconds(meter(row), Some(tres)).into()),
            },
            "effective_usage": optional(Some(row.effective_usage)),
            "usage_normalized": optional(Some(row.usage)),
            "usage": row.raw_usage as u64,
            "fairshare": {
                "factor": optional(Some(row.factor.unwrap_or(0.0))),
                "level": optional(Some(row.level.unwrap_or(0.0)).filter(|level| level.is_finite())),
            },
            "type": [if row.key.user.is_some() { "USER" } else { "ASSOCIATION" }],
        })
    }
}

/// `NAME[%WIDTH]`, where the name may be cut short.
fn column(item: &str) -> Result<Column> {
    let (name, width) = muster_accounts::manage::format_item(item).map_err(|cause| Refusal::new(cause.0))?;
    let found = COLUMNS.iter().find(|(known, ..)| muster_accounts::manage::abbreviates(name, known));
    let &(name, usual, about, cell) =
        found.ok_or_else(|| Refusal::new(format!("Invalid field requested: \"{name}\"")))?;
    Ok((name, width.unwrap_or(usual), about, cell))
}

fn meter(row: &Share) -> Meter {
    Meter::Association(row.association.id)
}

fn seconds(used: Option<&Used>, tres: &Tres) -> f64 {
    used.and_then(|used| used.resources.get(tres)).map_or(0.0, |seconds| seconds.0)
}

fn text(name: &Option<Text>) -> &str {
    name.as_deref().unwrap_or_default()
}

fn fraction(value: f64) -> String {
    format!("{value:.6}")
}

fn below_root(row: &Share, cell: String) -> String {
    if row.depth > 0 { cell } else { String::new() }
}
