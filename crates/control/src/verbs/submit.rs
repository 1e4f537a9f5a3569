//! Takes a new job, or says why it could never run.

use muster_config::EnforcePartLimits;
use muster_model::{
    ArrayPart, BlobId, Bytes, Hold, Identity, Job, JobId, JobSpec, Payload, RequestId, Shared, Text,
    TimeLimit,
};
use muster_plan::schedule::Choice;
use muster_wire::request::{Refusal, Reply, Submission, Submitted, headline};
use smallvec::SmallVec;

use super::Past;
use super::access::check_access;
use super::depend::all_open;
use crate::admission::{self, TIME_LIMIT_INVALID};
use crate::core::{Core, Verdict};
use crate::event::Event;
use crate::io::{Reading, Ticket, Write};
use crate::reservations::named;
use crate::state::blob_id;

pub const INVALID_ARRAY: &str = "Invalid job array specification";

/// The partitions that could run a job, and a warning for each of the others.
pub struct Admitted {
    choices: SmallVec<[Choice; 1]>,
    warnings: Vec<Text>,
}

impl Core {
    pub(crate) fn submit(
        &mut self,
        owner: Shared<Identity>,
        request: RequestId,
        submission: Submission,
        past: &Past,
    ) -> Result<Reply, Refusal> {
        let Submission { mut spec, hold, script, inheritance, granted } = submission;
        let earlier = self.state.index().requests.get(&request).and_then(|&id| self.state.job(id));
        if let Some(job) = earlier {
            self.require_owner(&owner, job)?;
            return Ok(self.submitted(job.id, Vec::new()));
        }
        self.check_room(&spec)?;
        let warning = self.label(&owner, &owner, &mut spec)?;
        let Admitted { mut warnings, .. } = self.admit(&owner, &mut spec, None)?;
        warnings.extend(warning);
        spec.dependency = self.resolve_dependency(spec.dependency.as_deref(), past)?;
        let mut job = self.new_job(owner, request, spec)?;
        granted.into_iter().for_each(|change| super::amend(job.spec.make_mut(), change));
        job.hold = hold.then_some(Hold::User);
        job.eligible = self.may_be_scheduled(&job).then_some(self.now);
        job.payload = script.zip(inheritance).map(|(script, inheritance)| Payload {
            script: self.store_blob(script),
            inheritance: self.store_blob(inheritance),
        });
        self.state.intern(&mut job);
        self.expect_attendant(&job);
        let id = job.id;
        self.emit(Event::Submitted(Box::new(job)));
        self.watch_dependency(id, past);
        Ok(self.submitted(id, warnings))
    }

    /// `--test-only`: the checks of a submission, then a place in the forecast.
    pub(crate) fn estimate(
        &mut self,
        ticket: Ticket,
        owner: Shared<Identity>,
        request: RequestId,
        mut spec: JobSpec,
    ) -> Verdict {
        self.check_room(&spec)?;
        self.label(&owner, &owner, &mut spec)?;
        let Admitted { choices, .. } = self.admit(&owner, &mut spec, None)?;
        let begin = spec.begin.filter(|&begin| begin > self.now);
        let job = self.new_job(owner, request, spec)?;
        let waiting = self.state.waiting(&job, choices);
        self.read(ticket, |snapshot| Reading::Estimate(snapshot, Box::new(waiting), begin))
    }

    /// Fills in the default partition, drops those that the owner may not use, and tries the rest.
    /// `earlier` is the job as it is, if this is a change to it.
    pub(crate) fn admit(
        &mut self,
        owner: &Identity,
        spec: &mut JobSpec,
        earlier: Option<&Job>,
    ) -> Result<Admitted, Refusal> {
        self.check_times(spec)?;
        self.state.reservations().check(owner, spec)?;
        let own = named(spec).find_map(|name| self.state.reservations().find(name)?.1.partition.clone());
        spec.partitions.extend(own.filter(|_| spec.partitions.is_empty()));
        let policy = self.state.config().enforce_part_limits.unwrap_or(EnforcePartLimits::Any);
        let mut refusals = self.keep_permitted_partitions(owner, spec)?;
        let mut choices = SmallVec::new();
        let mut only_waits = false;
        for name in &spec.partitions {
            match self
                .choice(owner, spec, name, earlier)
                .and_then(|plain| self.state.choices(owner, spec, plain))
            {
                Ok(own) => choices.extend(own),
                Err(refusal) => {
                    only_waits |= policy == EnforcePartLimits::No && admission::is_partition_limit(&refusal);
                    refusals.push(refusal);
                }
            }
        }
        if (choices.is_empty() && !only_waits) || (policy == EnforcePartLimits::All && !refusals.is_empty()) {
            return Err(merged(refusals));
        }
        Ok(Admitted {
            choices,
            warnings: refusals.into_iter().filter_map(|refusal| refusal.detail).collect(),
        })
    }

    fn keep_permitted_partitions(
        &self,
        owner: &Identity,
        spec: &mut JobSpec,
    ) -> Result<Vec<Refusal>, Refusal> {
        let config = self.state.config();
        if spec.partitions.is_empty() {
            let none = || Refusal::new("No partition specified or system default partition");
            spec.partitions.push(config.default_partition().ok_or_else(none)?.name.clone());
        }
        let mut refusals = Vec::new();
        for name in std::mem::take(&mut spec.partitions) {
            let name = config.open_alternate(&name).map_or(name, |alternate| alternate.name.clone());
            match check_access(
                self.state.setup(),
                &self.records().book,
                owner,
                spec,
                admission::find_partition(config, &name)?,
            ) {
                Ok(()) if spec.partitions.contains(&name) => {}
                Ok(()) => spec.partitions.push(name),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Ok(refusals)
    }

    fn check_times(&self, spec: &JobSpec) -> Result<(), Refusal> {
        if let Some((least, limit)) = spec.time_min.zip(spec.time_limit)
            && TimeLimit::Finite(least) > limit
        {
            return Err(Refusal::because(
                TIME_LIMIT_INVALID,
                format!("--time-min={least} is more than --time={limit}"),
            ));
        }
        let (start, needed) = (spec.begin.unwrap_or(self.now).max(self.now), admission::least_time(spec));
        match spec.deadline {
            Some(deadline) if deadline < start + needed => {
                let detail =
                    format!("the job needs {needed}, and its deadline leaves {}", deadline.since(start));
                Err(Refusal::because(TIME_LIMIT_INVALID, detail))
            }
            _ => Ok(()),
        }
    }

    fn check_room(&self, spec: &JobSpec) -> Result<(), Refusal> {
        let config = self.state.config();
        let tasks = spec.array.as_ref().map(|array| &array.tasks);
        if let Some((index, size)) = tasks.and_then(|tasks| tasks.last()).zip(config.max_array_size)
            && index >= size
        {
            let detail =
                format!("the array reaches index {index}, and MaxArraySize={size} allows only lower ones");
            return Err(Refusal::because(INVALID_ARRAY, detail));
        }
        let (queued, more) = (self.state.index().unfinished, tasks.map_or(1, |tasks| tasks.len()));
        match config.max_job_count {
            Some(most) if queued + more > most.into() => {
                let detail = format!("{queued} jobs are queued, this adds {more}, and MaxJobCount is {most}");
                Err(Refusal::because("Resource temporarily unavailable", detail))
            }
            _ => Ok(()),
        }
    }

    fn new_job(&self, owner: Shared<Identity>, request: RequestId, spec: JobSpec) -> Result<Job, Refusal> {
        self.check_rank(&owner, &spec)?;
        let id = self.next_id()?;
        let array = spec.array.as_ref().map(|array| ArrayPart { array: id, tasks: array.tasks.clone() });
        Ok(Job { array, unmet: all_open(&spec), ..Job::new(id, owner, spec.into(), request, self.now) })
    }

    /// Ids never start over, and enough are kept back for every task of every array that was accepted.
    fn next_id(&self) -> Result<JobId, Refusal> {
        let id = self.unused_id();
        let promised = self.state.index().unfinished + super::form::MOST_ARRAY_TASKS;
        if u64::from(id.0) + promised >= u32::MAX.into() {
            return Err(Refusal::new("Every job id has been used"));
        }
        Ok(id)
    }

    pub(crate) fn unused_id(&self) -> JobId {
        let next = self.state.records().head.last_job.map_or(1, |last| last.0.saturating_add(1));
        JobId(next.max(self.state.config().first_job_id))
    }

    /// The event that makes use of the blob has to follow.
    pub(crate) fn store_blob(&mut self, bytes: Bytes) -> BlobId {
        let id = blob_id(&bytes);
        if !self.state.has_blob(id) {
            self.batch.writes.push(Write::Blob(id, bytes));
        }
        id
    }

    fn submitted(&self, job: JobId, warnings: Vec<Text>) -> Reply {
        Reply::Submitted(Submitted { job, cluster: self.state.config().cluster_name.clone(), warnings })
    }
}

/// The first partition's headline, and a line of detail for each.
fn merged(refusals: Vec<Refusal>) -> Refusal {
    let details: Vec<&str> = refusals.iter().filter_map(|refusal| refusal.detail.as_deref()).collect();
    let first = refusals.first().map_or(headline::INVALID_PARTITION, |refusal| &refusal.headline);
    Refusal::because(first, details.join("\n"))
}
