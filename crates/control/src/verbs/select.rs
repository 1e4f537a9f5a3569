//! Finds the jobs that a command means, and checks that the caller may touch them.

use foldhash::HashSet;
use muster_model::{Identity, IndexSet, Job, JobId, JobRef, JobState, Shared, StepId, Text, hostlist};
use muster_wire::request::{Failure, Refusal, Reply, Selection, headline};

use super::fate::reference;
use crate::core::Core;
use crate::event::Event;

/// One record, or some of its tasks.
pub struct Pick {
    pub id: JobId,
    pub tasks: Option<IndexSet>,
    pub step: Option<StepId>,
}

struct Filter<'a> {
    selection: &'a Selection,
    nodes: Option<HashSet<Text>>,
}

impl Core {
    /// Does `act` to each selected job, and lists those that it could not be done to.
    pub(crate) fn for_selected(
        &mut self,
        caller: &Identity,
        selection: &Selection,
        mut act: impl FnMut(&mut Self, &Pick) -> Result<(), Refusal>,
    ) -> Result<Reply, Refusal> {
        let filter = Filter::new(selection)?;
        let mut failures = Vec::new();
        if selection.jobs.is_empty() {
            let is_mine = |job: &Job| self.may_manage(caller, job);
            let jobs = self.state.records().jobs.values().filter(|job| job.end.is_none() && is_mine(job));
            let picks =
                jobs.filter(|job| filter.passes(job)).map(|job| Pick { id: job.id, tasks: None, step: None });
            self.act_on(picks.collect(), &mut act, &mut failures);
        }
        for wanted in &selection.jobs {
            match self.pick(caller, wanted, &filter) {
                Ok(picks) => self.act_on(picks, &mut act, &mut failures),
                Err(refusal) => failures.push(Failure { subject: wanted.to_string().into(), refusal }),
            }
        }
        Ok(Reply::Done(failures))
    }

    fn act_on(
        &mut self,
        picks: Vec<Pick>,
        act: &mut impl FnMut(&mut Self, &Pick) -> Result<(), Refusal>,
        failures: &mut Vec<Failure>,
    ) {
        for pick in picks {
            if let Err(refusal) = act(self, &pick) {
                let subject = self.state.job(pick.id).map_or_else(|| pick.id.into(), |job| reference(job));
                failures.push(Failure {
                    subject: JobRef { step: pick.step, ..subject }.to_string().into(),
                    refusal,
                });
            }
        }
    }

    /// Of an array, the finished tasks are meant only if it has no others.
    fn pick(&self, caller: &Identity, wanted: &JobRef, filter: &Filter<'_>) -> Result<Vec<Pick>, Refusal> {
        let mut jobs = self.state.roster().resolve(wanted);
        if !self.may_manage(caller, jobs.first().ok_or_else(|| Refusal::new(headline::INVALID_JOB))?) {
            return Err(Refusal::new(headline::ACCESS_DENIED));
        }
        if jobs.iter().any(|job| job.end.is_none()) {
            jobs.retain(|job| job.end.is_none());
        }
        let pick = |job: &Shared<Job>| Pick { id: job.id, tasks: wanted.tasks.clone(), step: wanted.step };
        Ok(jobs.into_iter().filter(|job| filter.passes(job)).map(pick).collect())
    }

    /// The caller's one job that `wanted` names. An array's id alone means the record with that id.
    pub(crate) fn own_job(&self, caller: &Identity, wanted: &JobRef) -> Result<Shared<Job>, Refusal> {
        let job = match wanted.tasks.as_ref().and_then(IndexSet::first) {
            Some(task) => self.state.roster().task(wanted.id, task),
            None => self.state.job(wanted.id),
        };
        let job = job.ok_or_else(|| Refusal::new(headline::INVALID_JOB))?;
        self.require_owner(caller, job).map(|()| job.clone())
    }

    /// The id of a record that holds just those of `tasks` that this one has, split from it if need be.
    pub(crate) fn isolate(&mut self, id: JobId, tasks: Option<&IndexSet>) -> JobId {
        let part = self.state.job(id).and_then(|job| job.array.as_ref().filter(|_| job.is_pending()));
        let Some((part, tasks)) = part.zip(tasks) else { return id };
        let (tasks, _) = tasks.split_by(&part.tasks);
        if tasks.is_empty() || tasks.len() == part.tasks.len() {
            return id;
        }
        let to = self.unused_id();
        self.emit(Event::Split { from: id, tasks, to });
        to
    }
}

impl<'a> Filter<'a> {
    fn new(selection: &'a Selection) -> Result<Self, Refusal> {
        let nodes = selection.nodes.as_deref().map(hostlist::expand).transpose();
        let nodes = nodes.map_err(|error| Refusal::because(headline::INVALID_NODE, error.0))?;
        Ok(Self { selection, nodes: nodes.map(HashSet::from_iter) })
    }

    fn passes(&self, job: &Job) -> bool {
        let Selection { names, users, partitions, states, accounts, qos, wckeys, reservations, .. } =
            self.selection;
        let has = |wanted: &[Text], value: &Option<Text>| {
            wanted.is_empty() || value.as_ref().is_some_and(|it| wanted.contains(it))
        };
        let labels = &job.spec.labels;
        let state = match job.state() {
            JobState::Configuring => JobState::Running,
            state => state,
        };
        let own_partitions =
            job.run.as_ref().map_or(&job.spec.partitions[..], |run| std::slice::from_ref(&run.partition));
        let own_nodes = || job.run.iter().flat_map(|run| run.allocation.node_names());
        (names.is_empty() || names.contains(&job.spec.name))
            && (users.is_empty()
                || users.iter().any(|user| *user == job.owner.user || user.parse() == Ok(job.owner.uid.0)))
            && (partitions.is_empty() || own_partitions.iter().any(|name| partitions.contains(name)))
            && (states.is_empty() || states.contains(&state))
            && has(accounts, &labels.account)
            && has(qos, &labels.qos)
            && has(wckeys, &labels.wckey)
            && has(reservations, &job.reservation().cloned())
            && self.nodes.as_ref().is_none_or(|nodes| own_nodes().any(|node| nodes.contains(node)))
    }
}
