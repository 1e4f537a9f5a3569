//! Which attempts a query of the history is about, and where to find them.

use foldhash::{HashMap, HashSet};
use muster_control::History;
use muster_model::history::{Chronicle, Entry, Period, StepEntry};
use muster_model::{IndexSet, Job, JobId, JobRef, JobState, Text, Time, Tres, Uid, hostlist};
use muster_wire::query::HistoryFilter;
use muster_wire::request::{Refusal, Selection, headline};

use super::line::{qos, reason, state};
use crate::Result;
use crate::jobs::{Tasks, partitions};
use crate::table::check_list;
use crate::view::View;

pub struct Selector<'a> {
    view: View<'a>,
    pub filter: &'a HistoryFilter,
    history: &'a dyn History,
    /// Both its ends are part of it.
    pub period: Period,
    /// `None` is everybody. Otherwise the uids that the wanted users have in the history.
    owners: Option<Vec<Uid>>,
    names: HashMap<JobId, Vec<&'a JobRef>>,
    nodes: Option<HashSet<Text>>,
}

/// An empty list lets everything through.
pub fn lets(list: &[Text], name: Option<&str>) -> bool {
    list.is_empty() || name.is_some_and(|name| list.iter().any(|wanted| wanted.eq_ignore_ascii_case(name)))
}

/// By name or by number.
pub fn lets_user(users: &[Text], name: &str, uid: Uid) -> bool {
    users.is_empty() || users.iter().any(|user| **user == *name || user.parse() == Ok(uid.0))
}

pub fn check_lists(selection: &Selection) -> Result<()> {
    let Selection { names, users, partitions, accounts, qos, wckeys, states, .. } = selection;
    [names, users, partitions, accounts, qos, wckeys].iter().try_for_each(|list| check_list(list.len()))?;
    check_list(states.len())
}

impl<'a> Selector<'a> {
    pub fn new(view: View<'a>, filter: &'a HistoryFilter, history: &'a dyn History) -> Result<Self> {
        let selection = &filter.selection;
        check_lists(selection)?;
        let lengths =
            [filter.groups.len(), filter.associations.len(), filter.constraints.len(), filter.reasons.len()];
        lengths.into_iter().try_for_each(check_list)?;
        let mut names: HashMap<_, Vec<_>> = HashMap::default();
        for name in &selection.jobs {
            if name.tasks.as_ref().is_some_and(|tasks| !tasks.is_well_formed()) {
                return Err(Refusal::new(headline::INVALID_JOB));
            }
            names.entry(name.id).or_default().push(name);
        }
        // Nodes that have left slurm.conf still have a history.
        let nodes = selection.nodes.as_deref().map(hostlist::expand).transpose();
        let nodes = nodes.map_err(|cause| Refusal::because(headline::INVALID_NODE, cause.0))?;
        let from = filter.from.unwrap_or(if names.is_empty() { view.now } else { Time(0) });
        let period = Period { from, until: filter.until.unwrap_or(view.now) };
        let owners = owners(view, filter, history)?;
        Ok(Self { view, filter, history, period, owners, names, nodes: nodes.map(HashSet::from_iter) })
    }

    /// Gives each attempt that matches, once, with the tasks of it that are wanted.
    pub fn each(
        &self,
        with_steps: bool,
        visit: &mut dyn FnMut(Chronicle, Tasks) -> Result<()>,
    ) -> Result<()> {
        let snapshot = self.view.snapshot;
        let mut live = |job: &Job| {
            let Some(entry) = snapshot.record(job.id).cloned().map(Entry::of) else { return Ok(()) };
            let Some(tasks) = self.wanted(&entry) else { return Ok(()) };
            let steps = if with_steps && job.run.is_some() { self.live_steps(&entry)? } else { Vec::new() };
            visit(Chronicle { entry, steps }, tasks)
        };
        let wanted = self.covering_names();
        let mut seen = HashSet::default();
        match &wanted[..] {
            [] => snapshot.jobs().filter(|job| self.has_owner(job)).try_for_each(&mut live)?,
            _ => {
                let found = wanted.iter().flat_map(|name| snapshot.resolve(name));
                found.filter(|job| seen.insert((job.id, job.attempt))).try_for_each(&mut live)?
            }
        }
        let mut stored = |chronicle: Chronicle| {
            let (id, attempt) = chronicle.entry.id();
            // It may have been stored since the snapshot was taken.
            let is_live = snapshot.job(id).is_some_and(|job| job.attempt <= attempt);
            let is_new = !is_live && (wanted.is_empty() || seen.insert((id, attempt)));
            is_new
                .then(|| self.wanted(&chronicle.entry))
                .flatten()
                .map_or(Ok(()), |tasks| visit(chronicle, tasks))
        };
        if wanted.is_empty() {
            return self.history.during(self.period, self.owners.as_deref(), with_steps, &mut stored);
        }
        wanted.iter().try_for_each(|name| self.history.named(name, with_steps, &mut stored))
    }

    /// One for each id, so that naming many tasks of an array costs one search.
    fn covering_names(&self) -> Vec<JobRef> {
        let cover = |(&id, names): (&JobId, &Vec<&JobRef>)| match names[..] {
            [only] => JobRef { step: None, ..only.clone() },
            _ => id.into(),
        };
        self.names.iter().map(cover).collect()
    }

    fn live_steps(&self, entry: &Entry) -> Result<Vec<StepEntry>> {
        let mut steps = self.history.steps(entry.id())?;
        steps.extend(entry.job.steps().iter().map(|step| StepEntry::of(step, None)));
        // Of a step that has ended since the snapshot, the stored one comes first and stays.
        steps.sort_by_key(|step| step.id);
        steps.dedup_by_key(|step| step.id);
        Ok(steps)
    }

    /// Those that are about this record, whatever step they name.
    fn names_of(&self, job: &Job) -> impl Iterator<Item = &'a JobRef> + Clone {
        let family = Some(job.family()).filter(|&family| family != job.id);
        let own = self.names.get(&job.id).into_iter().flatten();
        let own = own.filter(move |name| family.is_none() || name.tasks.is_none());
        let holds = move |tasks: &IndexSet| match job.array_task() {
            Some(task) => tasks.contains(task),
            None => job.array.as_ref().is_some_and(|part| !part.tasks.split_by(tasks).0.is_empty()),
        };
        let all = own.chain(family.and_then(|family| self.names.get(&family)).into_iter().flatten());
        all.copied().filter(move |name| name.tasks.as_ref().is_none_or(holds))
    }

    /// Whether the job's own line, or that of one of its steps, is wanted.
    pub fn shows(&self, job: &Job, step: Option<&StepEntry>) -> bool {
        let is_named = |name: &JobRef| name.step.is_none() || name.step == step.map(|step| step.id);
        let is_on_nodes = |step: &StepEntry| {
            let nodes = || hostlist::expand(&step.nodes).unwrap_or_default();
            self.nodes.as_ref().is_none_or(|wanted| nodes().iter().any(|node| wanted.contains(node)))
        };
        let is_in_period =
            |step: &StepEntry| !self.filter.truncate || self.overlaps(step.started, step.ended);
        (self.names.is_empty() || self.names_of(job).any(is_named))
            && step.is_none_or(|step| !self.filter.allocations && is_on_nodes(step) && is_in_period(step))
    }

    fn wanted(&self, entry: &Entry) -> Option<Tasks> {
        let job = &*entry.job;
        let matches = self.view.may_see(job)
            && self.has_owner(job)
            && self.has_labels(entry)
            && self.is_in_period(entry)
            && self.has_size(entry);
        matches.then(|| self.tasks(job))?
    }

    fn tasks(&self, job: &Job) -> Option<Tasks> {
        let mut names = self.names_of(job).peekable();
        if !self.names.is_empty() {
            names.peek()?;
        }
        let Some(part) = job.array.as_ref().filter(|_| !self.names.is_empty()) else {
            return Some(Tasks::All);
        };
        let rest =
            names.try_fold(part.tasks.clone(), |rest, name| Some(rest.split_by(name.tasks.as_ref()?).1));
        Some(rest.map_or(Tasks::All, |rest| Tasks::of(part.tasks.split_by(&rest).1)))
    }

    fn has_owner(&self, job: &Job) -> bool {
        let (users, owner) = (&self.filter.selection.users, &job.owner);
        let is_wanted = match &self.owners {
            Some(own) if users.is_empty() => own.contains(&owner.uid),
            _ => lets_user(users, &owner.user, owner.uid),
        };
        is_wanted && (self.filter.groups.is_empty() || self.filter.groups.contains(&owner.gid))
    }

    fn has_labels(&self, entry: &Entry) -> bool {
        let HistoryFilter { selection, associations, constraints, reasons, .. } = self.filter;
        let (job, labels) = (&entry.job, &entry.job.spec.labels);
        let asked = job.spec.resources.constraint.as_deref().unwrap_or_default();
        let features = || asked.split(|c| "&|,[]()*".contains(c));
        let association = || super::line::association(self.view, job);
        lets(&selection.names, Some(&job.spec.name))
            && lets(&selection.accounts, labels.account.as_deref())
            && lets(&selection.qos, Some(qos(&labels.qos)))
            && lets(&selection.wckeys, labels.wckey.as_deref())
            && partitions(job).iter().any(|partition| lets(&selection.partitions, Some(partition)))
            && (associations.is_empty() || association().is_some_and(|id| associations.contains(&id)))
            && constraints.iter().all(|wanted| features().any(|feature| feature == &**wanted))
            && (reasons.is_empty() || lets(reasons, Some(&reason(self.view, entry))))
    }

    fn has_size(&self, entry: &Entry) -> bool {
        let has = |range: Option<(u32, u32)>, tres| {
            range.is_none_or(|(least, most)| {
                (least.into()..=most.into()).contains(&entry.allocated().get(&tres))
            })
        };
        let limit = || entry.job.run.as_ref().map(|run| run.time_limit).or(entry.job.spec.time_limit);
        let shares = entry.job.run.as_ref().map_or(&[][..], |run| &run.allocation.nodes);
        has(self.filter.node_count, Tres::Node)
            && has(self.filter.cpu_count, Tres::Cpu)
            && self
                .filter
                .time_limit
                .is_none_or(|(least, most)| limit().is_some_and(|it| least <= it && it <= most))
            && self
                .nodes
                .as_ref()
                .is_none_or(|wanted| shares.iter().any(|share| wanted.contains(&share.node)))
    }

    fn is_in_period(&self, entry: &Entry) -> bool {
        let HistoryFilter { selection, from, until, .. } = self.filter;
        if selection.states.is_empty() {
            let named = (!self.names.is_empty()).then_some(entry.job.submitted);
            // A job that is named is there at once, even if this host's clock has been set back.
            return named.is_some() && from.is_none() && until.is_none()
                || named.or(entry.eligible()).is_some_and(|since| self.overlaps(since, entry.ended()));
        }
        selection.states.iter().any(|&wanted| self.was(entry, wanted))
    }

    /// Whether it was in this state at some time of the period.
    fn was(&self, entry: &Entry, wanted: JobState) -> bool {
        let is_present = self.filter.from.is_none() && self.names.is_empty();
        let lasts = |since: Option<Time>, until: Option<Time>| {
            since.is_some_and(|since| self.overlaps(since, until)) && (until.is_none() || !is_present)
        };
        let run = entry.job.run.as_deref();
        match wanted {
            JobState::Pending => lasts(entry.eligible(), entry.started().or(entry.ended())),
            JobState::Running => lasts(entry.started(), entry.ended()),
            JobState::Suspended if run.is_some_and(|run| run.suspended_for.0 > 0) && !is_present => {
                lasts(entry.started(), entry.ended())
            }
            JobState::Suspended => lasts(run.and_then(|run| run.suspended_since), entry.ended()),
            _ => {
                state(&entry.job) == wanted && entry.ended().is_some_and(|end| self.overlaps(end, Some(end)))
            }
        }
    }

    fn overlaps(&self, since: Time, until: Option<Time>) -> bool {
        since <= self.period.until && until.is_none_or(|until| until >= self.period.from)
    }
}

fn owners(view: View, filter: &HistoryFilter, history: &dyn History) -> Result<Option<Vec<Uid>>> {
    let Selection { users, jobs, .. } = &filter.selection;
    if users.is_empty() {
        let is_about_all = filter.all_users || !jobs.is_empty() || !filter.groups.is_empty();
        return Ok((!is_about_all && view.asker.uid != Uid::ROOT).then(|| vec![view.asker.uid]));
    }
    let mut uids: Vec<Uid> = users.iter().filter_map(|user| user.parse().ok().map(Uid)).collect();
    for user in users {
        uids.extend(history.uids(user)?);
    }
    uids.sort_unstable();
    uids.dedup();
    Ok(Some(uids))
}
