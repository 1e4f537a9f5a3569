//! The reports of `sreport`, from the stored sums and the jobs that are still in memory.

mod cluster;
mod parties;
mod sheet;
mod sizes;

use foldhash::HashMap;
use muster_control::{History, Sums};
use muster_model::history::{Entry, HOUR, Hours, Party, Period, Use};
use muster_model::{Text, Time, Tres};
use muster_wire::query::{HistoryFilter, UsageQuery, UsageReport};
use muster_wire::request::{Refusal, Selection};

pub use self::cluster::capacity;
use super::line::qos;
use super::select::{Selector, check_lists, lets, lets_user};
use crate::Result;
use crate::table::check_list;
use crate::view::View;

const ROOT: &str = "root";

/// What every report is made from.
struct Ledger<'a> {
    view: View<'a>,
    query: &'a UsageQuery,
    /// As far as it has passed.
    period: Period,
    sums: Sums,
    /// Those that were asked for.
    tres: Vec<Tres>,
}

pub fn report(view: View, query: &UsageQuery, history: &dyn History) -> Result {
    let ledger = Ledger::gather(view, query, history)?;
    match &query.report {
        UsageReport::Cluster => cluster::utilisation(&ledger),
        &UsageReport::Accounts { by_qos, indented } => parties::accounts(&ledger, by_qos, indented),
        UsageReport::UsersByAccount => parties::users(&ledger, usize::MAX, false),
        &UsageReport::TopUsers { count, grouped } => parties::users(&ledger, count as usize, grouped),
        UsageReport::UsersByWckey => parties::wckeys(&ledger, false),
        UsageReport::WckeysByUser => parties::wckeys(&ledger, true),
        UsageReport::Sizes(report) => sizes::sizes(&ledger, report),
    }
}

/// Every kind that the cluster has.
pub fn known_tres(view: View) -> Vec<Tres> {
    capacity(view.snapshot).all.iter().map(|(tres, _)| tres.clone()).collect()
}

impl<'a> Ledger<'a> {
    fn gather(view: View<'a>, query: &'a UsageQuery, history: &dyn History) -> Result<Self> {
        check_lists(&query.selection)?;
        [query.groups.len(), query.tres.len()].into_iter().try_for_each(check_list)?;
        let Period { from, until } = query.period;
        if [from, until].iter().any(|time| time.0 < 0 || time.0 % HOUR != 0) || from >= until {
            return Err(Refusal::new("A report is about a period of whole hours"));
        }
        let has_run = |job: &&muster_model::Job| job.run.as_ref().is_some_and(|run| run.started < until);
        let is_current = |job: &&muster_model::Job| job.end.as_ref().is_none_or(|end| end.at >= from);
        let current = || view.snapshot.jobs().filter(is_current);
        // A job that waits will not be stored within the moment that this takes.
        let storable = current().filter(|job| has_run(job) || job.end.is_some());
        let sums =
            history.sums(query.period, &storable.map(|job| (job.id, job.attempt)).collect::<Vec<_>>())?;
        let period = Period { from, until: until.min(view.now).max(from) };
        let mut ledger = Self { view, query, period, sums, tres: wanted_tres(view, &query.tres)? };
        ledger.add_live(current().filter_map(|job| view.snapshot.record(job.id)).cloned().map(Entry::of));
        if !query.selection.jobs.is_empty() || query.selection.nodes.is_some() {
            ledger.sums.uses = ledger.job_by_job(history)?;
        }
        Ok(ledger)
    }

    fn add_live(&mut self, entries: impl Iterator<Item = Entry>) {
        let (mut allocated, mut waiting, now) = (Hours::default(), Hours::default(), self.view.now);
        for entry in entries.filter(|entry| !self.sums.counted.contains(&entry.id())) {
            if let Some(wait) = entry.waiting(now) {
                waiting
                    .add(wait.within(self.period), entry.requested_cpus().saturating_mul(entry.job.copies()));
            }
            if let Some((running, cpus)) = add_run(&mut self.sums.uses, &entry, self.query.period, now) {
                allocated.add(running.within(self.period), cpus);
            }
        }
        for (hour, amount) in allocated.sums() {
            let load = self.sums.loads.entry(hour).or_default();
            load.allocated = load.allocated.saturating_add(amount);
        }
        for (hour, amount) in waiting.sums() {
            let load = self.sums.loads.entry(hour).or_default();
            load.waiting = load.waiting.saturating_add(amount);
        }
    }

    /// The sums know nothing of single jobs or nodes.
    fn job_by_job(&self, history: &dyn History) -> Result<HashMap<Party, Use>> {
        let Selection { jobs, nodes, .. } = self.query.selection.clone();
        let filter = HistoryFilter {
            selection: Selection { jobs, nodes, ..Selection::default() },
            from: Some(self.query.period.from),
            until: Some(Time(self.query.period.until.0 - 1)),
            all_users: true,
            ..HistoryFilter::default()
        };
        let mut uses = HashMap::default();
        Selector::new(self.view, &filter, history)?.each(false, &mut |chronicle, _| {
            add_run(&mut uses, &chronicle.entry, self.query.period, self.view.now);
            Ok(())
        })?;
        Ok(uses)
    }

    /// Those that the asker wants and may see, accounts apart: each report has its own way with those.
    fn uses(&self) -> impl Iterator<Item = (&Party, &Use)> {
        let (UsageQuery { selection, groups, .. }, rights) =
            (self.query, self.view.snapshot.rights(self.view.asker));
        self.sums.uses.iter().filter(move |(party, used)| {
            used.jobs() > 0
                && rights.may_see_usage(&party.user, party.account.as_ref())
                && lets_user(&selection.users, &party.user, party.uid)
                && lets(&selection.partitions, Some(&party.partition))
                && lets(&selection.wckeys, party.wckey.as_deref())
                && lets(&selection.qos, Some(qos(&party.qos)))
                && (groups.is_empty() || groups.contains(&party.gid))
        })
    }

    /// From the root down to the party's account. An account that is not registered hangs from the root.
    fn path(&self, party: &Party) -> Vec<Text> {
        let account = Text::from(party.account.as_deref().unwrap_or(ROOT).to_lowercase());
        let key = muster_accounts::AssociationKey::of_account(&account);
        let mut path: Vec<Text> =
            self.view.snapshot.book.lineage(&key).map(|(key, _)| key.account.clone()).collect();
        if path.is_empty() {
            path.extend([account, ROOT.into()]);
            path.dedup();
        }
        path.reverse();
        path
    }

    /// Where on `path` the topmost of the accounts that were named is.
    fn named_on(&self, path: &[Text]) -> Option<usize> {
        path.iter().position(|account| lets(&self.query.selection.accounts, Some(account)))
    }
}

/// Returns when it ran, and its CPUs.
fn add_run(
    uses: &mut HashMap<Party, Use>,
    entry: &Entry,
    period: Period,
    now: Time,
) -> Option<(Period, u64)> {
    let (running, allocated) = (entry.running(now)?, entry.allocated());
    uses.entry(Party::of(entry, &allocated)?).or_default().add_run(period, running, &allocated);
    Some((running, allocated.get(&Tres::Cpu)))
}

fn wanted_tres(view: View, names: &[Text]) -> Result<Vec<Tres>> {
    match names {
        [] => Ok(vec![Tres::Cpu]),
        _ if names.iter().any(|name| name.eq_ignore_ascii_case("all")) => Ok(known_tres(view)),
        _ => {
            let read = names.iter().map(|name| name.parse::<Tres>());
            read.collect::<std::result::Result<_, _>>()
                .map_err(|cause| Refusal::because("No valid TRES given", cause.0))
        }
    }
}
