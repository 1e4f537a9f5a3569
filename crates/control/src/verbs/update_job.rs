//! `scontrol update job`. All the changes to one job are made, or none is.

use muster_model::{ArraySpec, Identity, Job, JobId, JobSpec, Resources, Seconds, TimeLimit};
use muster_wire::request::{JobChange, Refusal, headline};

use super::Past;
use super::depend::all_open;
use super::form::check_spec;
use super::select::Pick;
use super::submit::INVALID_ARRAY;
use crate::admission::{self, TIME_LIMIT_INVALID};
use crate::core::Core;
use crate::event::JobEvent;

impl Core {
    pub(crate) fn update_job(
        &mut self,
        caller: &Identity,
        job: &Job,
        pick: &Pick,
        changes: &[JobChange],
        past: &Past,
    ) -> Result<(), Refusal> {
        let mut spec = JobSpec::clone(&job.spec);
        for change in changes {
            self.check_allowed(caller, job, change)?;
            self.change_spec(job, &mut spec, change, past)?;
        }
        check_spec(&spec)?;
        let new_limit = spec.time_limit.filter(|_| changes.iter().any(is_time_limit));
        if new_limit.is_some_and(|limit| limit > self.time_limit_of(job)) && !self.is_operator(caller) {
            return Err(Refusal::because(
                headline::ACCESS_DENIED,
                "only root, SlurmUser, administrators and operators may raise a time limit",
            ));
        }
        if changes.iter().any(is_label) {
            self.label(caller, &job.owner, &mut spec)?;
        }
        if job.is_pending() && changes.iter().any(bears_on_admission) {
            self.admit(&job.owner, &mut spec, Some(job))?;
        }
        let id = self.isolate(job.id, pick.tasks.as_ref());
        self.respecify(id, spec, changes, past);
        if let Some(limit) = new_limit.filter(|_| job.active_run().is_some()) {
            self.emit_for(id, JobEvent::TimeLimit(limit));
        }
        // A job that changes its name may have been the one that kept others of that name waiting.
        self.free_singleton(job);
        Ok(())
    }

    fn check_allowed(&self, caller: &Identity, job: &Job, change: &JobChange) -> Result<(), Refusal> {
        match change {
            &JobChange::Nice(nice) => self.check_rank(caller, &JobSpec { nice, ..JobSpec::default() }),
            JobChange::Priority(_) | JobChange::SiteFactor(_) => self.require_operator(caller),
            JobChange::AdminComment(_) => self.require_admin(caller),
            JobChange::EndTime(_) if job.active_run().is_none() => Err(Refusal::new("Job is not running")),
            JobChange::ArrayThrottle(_) if job.array.is_none() => {
                Err(Refusal::because(INVALID_ARRAY, "the job is no array"))
            }
            JobChange::Name(_)
            | JobChange::TimeLimit(_)
            | JobChange::TimeLimitBy(_)
            | JobChange::ArrayThrottle(_)
            | JobChange::Requeue(_)
            | JobChange::Comment(_)
            | JobChange::Extra(_)
            | JobChange::EndTime(_)
            | JobChange::MailUser(_)
            | JobChange::MailTypes(_) => Ok(()),
            _ if job.is_pending() => Ok(()),
            _ => Err(Refusal::new("Job is no longer pending execution")),
        }
    }

    fn change_spec(
        &self,
        job: &Job,
        spec: &mut JobSpec,
        change: &JobChange,
        past: &Past,
    ) -> Result<(), Refusal> {
        match change.clone() {
            JobChange::TimeLimitBy(seconds) => {
                spec.time_limit = Some(shifted(self.time_limit_of(job), seconds)?)
            }
            JobChange::EndTime(end) => {
                let began = job.run.as_ref().map_or(self.now, |run| run.started + run.suspended_for);
                spec.time_limit = Some(shifted(TimeLimit::Finite(Seconds(0)), end.0.saturating_sub(began.0))?)
            }
            JobChange::Dependency(dependency) => {
                spec.dependency = self.resolve_dependency(dependency.as_deref(), past)?;
                if spec.dependency.as_ref().is_some_and(|dependency| self.is_circular(job.id, dependency)) {
                    return Err(Refusal::new("Circular job dependency"));
                }
            }
            other => amend(spec, other),
        }
        Ok(())
    }

    fn respecify(&mut self, id: JobId, spec: JobSpec, changes: &[JobChange], past: &Past) {
        let unmet = all_open(&spec);
        self.emit_for(id, JobEvent::Respecified(spec.into()));
        for change in changes {
            match change {
                JobChange::Dependency(_) => self.emit_for(id, JobEvent::Unmet(unmet.clone())),
                JobChange::Priority(_) => self.emit_for(id, JobEvent::Held(None)),
                JobChange::ArrayThrottle(throttle) => self.throttle_array(id, *throttle),
                _ => {}
            }
        }
        self.gate(id);
        if changes.iter().any(|change| matches!(change, JobChange::Dependency(_) | JobChange::Name(_))) {
            self.watch_dependency(id, past);
        }
    }

    /// The throttle that counts is that of the record with the array's id.
    fn throttle_array(&mut self, member: JobId, throttle: Option<u32>) {
        let Some(leader) = self.state.job(member).and_then(|job| self.state.job(job.family())) else {
            return;
        };
        if leader.spec.array.as_ref().is_some_and(|array| array.throttle != throttle) {
            let mut spec = JobSpec::clone(&leader.spec);
            set_throttle(&mut spec, throttle);
            self.emit_for(leader.id, JobEvent::Respecified(spec.into()));
        }
    }

    fn time_limit_of(&self, job: &Job) -> TimeLimit {
        admission::effective_time(self.state.config(), job)
    }
}

/// Makes one of the changes that depend neither on the job as it is nor on other jobs.
pub fn amend(spec: &mut JobSpec, change: JobChange) {
    match change {
        JobChange::Name(name) => spec.name = name,
        JobChange::TimeLimit(limit) => spec.time_limit = Some(limit),
        JobChange::TimeMin(least) => spec.time_min = least,
        JobChange::Partitions(partitions) => spec.partitions = partitions,
        JobChange::Nice(nice) => spec.nice = nice,
        JobChange::Reservation(name) => spec.labels.make_mut().reservation = name,
        JobChange::Priority(priority) => (spec.priority, spec.nice) = (Some(priority), 0),
        JobChange::SiteFactor(factor) => spec.site_factor = Some(factor),
        JobChange::Begin(begin) => spec.begin = begin,
        JobChange::Deadline(deadline) => spec.deadline = deadline,
        JobChange::ArrayThrottle(throttle) => set_throttle(spec, throttle),
        JobChange::Requeue(requeue) => spec.requeue = Some(requeue),
        JobChange::Comment(comment) => spec.labels.make_mut().comment = comment,
        JobChange::AdminComment(comment) => spec.labels.make_mut().admin_comment = comment,
        JobChange::Extra(extra) => spec.labels.make_mut().extra = extra,
        JobChange::Account(account) => spec.labels.make_mut().account = account,
        JobChange::Qos(qos) => spec.labels.make_mut().qos = qos,
        JobChange::Wckey(wckey) => spec.labels.make_mut().wckey = wckey,
        JobChange::MailUser(user) => spec.labels.make_mut().mail_user = user,
        JobChange::MailTypes(types) => spec.labels.make_mut().mail_types = types,
        JobChange::WorkDir(folder) => spec.origin.make_mut().work_dir = folder,
        JobChange::Input(path) => spec.streams.make_mut().input = path,
        JobChange::Output(path) => spec.streams.make_mut().output = path,
        JobChange::Error(path) => spec.streams.make_mut().error = path,
        other => change_resources(spec.resources.make_mut(), other),
    }
}

fn change_resources(resources: &mut Resources, change: JobChange) {
    match change {
        JobChange::Nodes(range) => resources.nodes = Some(range),
        JobChange::Tasks(tasks) => resources.tasks = Some(tasks),
        JobChange::CpusPerTask(cpus) => resources.cpus_per_task = Some(cpus),
        JobChange::Cpus(cpus) => share_out(resources, cpus),
        JobChange::SocketsPerNode(sockets) => resources.sockets_per_node = Some(sockets),
        JobChange::CoresPerSocket(cores) => resources.cores_per_socket = Some(cores),
        JobChange::ThreadsPerCore(threads) => resources.threads_per_core = Some(threads),
        JobChange::SwitchWait(wait) => resources.switches.iter_mut().for_each(|it| it.wait = Some(wait)),
        JobChange::TasksPerNode(tasks) => resources.tasks_per_node = Some(tasks),
        JobChange::MinCpusPerNode(cpus) => resources.min_cpus_per_node = Some(cpus),
        JobChange::Memory(memory) => resources.memory = Some(memory),
        JobChange::TmpDisk(size) => resources.tmp_disk = Some(size),
        JobChange::Sharing(sharing) => resources.sharing = sharing,
        JobChange::Contiguous(contiguous) => resources.contiguous = contiguous,
        JobChange::Constraint(constraint) => resources.constraint = constraint,
        JobChange::Prefer(prefer) => resources.prefer = prefer,
        JobChange::RequiredNodes(nodes) => resources.required_nodes = nodes,
        JobChange::ExcludedNodes(nodes) => resources.excluded_nodes = nodes,
        JobChange::Gres(gres) => resources.gres = gres,
        JobChange::Licenses(licenses) => resources.licenses = licenses,
        JobChange::Switches(switches) => resources.switches = switches,
        _ => {}
    }
}

/// A job has no count of CPUs of its own: each task gets its part, and a task that would get none is dropped.
fn share_out(resources: &mut Resources, cpus: u32) {
    let nodes = resources.nodes.map_or(1, |range| range.min);
    let tasks = resources.tasks.unwrap_or(nodes.saturating_mul(resources.tasks_per_node.unwrap_or(1))).max(1);
    resources.cpus_per_task = Some(cpus.div_ceil(tasks));
    if cpus < tasks {
        resources.tasks = Some(cpus);
    }
}

fn set_throttle(spec: &mut JobSpec, throttle: Option<u32>) {
    spec.array = spec.array.take().map(|array| ArraySpec { tasks: array.tasks.clone(), throttle }.into());
}

fn shifted(limit: TimeLimit, seconds: i64) -> Result<TimeLimit, Refusal> {
    let total = limit.finite().and_then(|limit| u32::try_from(i64::from(limit.0).checked_add(seconds)?).ok());
    let refusal =
        || Refusal::because(TIME_LIMIT_INVALID, format!("{limit} cannot be changed by {seconds} seconds"));
    total.filter(|&total| total > 0).map(|total| TimeLimit::Finite(Seconds(total))).ok_or_else(refusal)
}

fn is_label(change: &JobChange) -> bool {
    matches!(change, JobChange::Account(_) | JobChange::Qos(_) | JobChange::Wckey(_))
}

fn is_time_limit(change: &JobChange) -> bool {
    matches!(change, JobChange::TimeLimit(_) | JobChange::TimeLimitBy(_) | JobChange::EndTime(_))
}

/// A job in a partition that has since been drained can still be renamed.
fn bears_on_admission(change: &JobChange) -> bool {
    use JobChange::{ArrayThrottle, Comment, Dependency, MailTypes, MailUser, Name, Nice, Requeue};
    !matches!(
        change,
        Name(_)
            | Comment(_)
            | JobChange::Priority(_)
            | JobChange::SiteFactor(_)
            | JobChange::AdminComment(_)
            | JobChange::Extra(_)
            | Nice(_)
            | Dependency(_)
            | ArrayThrottle(_)
            | Requeue(_)
            | MailUser(_)
            | MailTypes(_)
    )
}
