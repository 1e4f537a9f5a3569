//! Refuses requests that are malformed or over a limit of size, before any verb relies on their form.

use muster_model::{Condition, Dependency, IndexSet, JobKind, JobRef, JobSpec};
use muster_wire::request::{
    JobAction, JobChange, MOST_ENVIRONMENT_BYTES, MOST_SCRIPT_BYTES, Refusal, Request, Submission,
};

pub const MOST_ARRAY_TASKS: u64 = 10_000_000;
const MOST_CONDITIONS: u64 = 100_000;
const MOST_PARTITIONS: usize = 1000;
const MOST_TOPPED: usize = 100;
const MOST_NAME_BYTES: usize = 1024;
/// All of a job's description but its script and environment, which the controller keeps in memory.
const MOST_SPEC_BYTES: usize = 4 << 20;

pub fn check_form(request: &Request) -> Result<(), Refusal> {
    match request {
        Request::Submit(submission) => check_submission(submission),
        Request::Estimate(spec) => check_spec(spec),
        Request::Await(job)
        | Request::Script(job)
        | Request::Allocation(job)
        | Request::Notify(job, _)
        | Request::AttachStep(job, _) => check_reference(job),
        Request::StartStep(step) => {
            at_most("The step's name", step.name.len(), MOST_NAME_BYTES)?;
            at_most("The step's environment and arguments", step.tasks.len(), MOST_ENVIRONMENT_BYTES)?;
            check_reference(&step.job)
        }
        Request::Top(jobs) if jobs.len() > MOST_TOPPED => {
            Err(Refusal::new(format!("scontrol top may name {MOST_TOPPED} jobs")))
        }
        Request::Top(jobs) => jobs.iter().try_for_each(check_reference),
        Request::Cancel(cancellation) => cancellation.selection.jobs.iter().try_for_each(check_reference),
        Request::ChangeJobs(selection, action) => {
            selection.jobs.iter().try_for_each(check_reference)?;
            let JobAction::Update(changes) = &**action else { return Ok(()) };
            changes.iter().try_for_each(|change| match change {
                JobChange::Dependency(Some(dependency)) => check_dependency(dependency),
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    }
}

fn check_submission(submission: &Submission) -> Result<(), Refusal> {
    if submission.spec.labels.admin_comment.is_some() {
        return Err(Refusal::new("A job cannot be submitted with an AdminComment"));
    }
    match (submission.spec.kind, &submission.script, &submission.inheritance) {
        (JobKind::Batch, Some(script), Some(inheritance)) => {
            at_most("The batch script", script.len(), MOST_SCRIPT_BYTES)?;
            at_most("The environment", inheritance.len(), MOST_ENVIRONMENT_BYTES)?;
        }
        (JobKind::Attended | JobKind::Detached, None, None) if submission.spec.array.is_none() => {}
        _ => return Err(Refusal::new("A batch job needs a script, and only a batch job can be an array")),
    }
    check_spec(&submission.spec)
}

pub fn check_spec(spec: &JobSpec) -> Result<(), Refusal> {
    at_most("The job's name", spec.name.len(), MOST_NAME_BYTES)?;
    at_most("The job's description", muster_wire::frame::encode(spec).len(), MOST_SPEC_BYTES)?;
    if spec.partitions.len() > MOST_PARTITIONS {
        return Err(Refusal::new(format!("A job may name {MOST_PARTITIONS} partitions at most")));
    }
    if let Some(array) = &spec.array {
        check_indices(&array.tasks)?;
        if array.tasks.len() > MOST_ARRAY_TASKS {
            let detail =
                format!("the array has {} tasks, and the limit is {MOST_ARRAY_TASKS}", array.tasks.len());
            return Err(Refusal::because(super::submit::INVALID_ARRAY, detail));
        }
    }
    spec.dependency.as_deref().map_or(Ok(()), check_dependency)
}

fn check_dependency(dependency: &Dependency) -> Result<(), Refusal> {
    let mut count = 0u64;
    for condition in &dependency.conditions {
        if let Condition::Job(_, job) = condition {
            check_reference(job)?;
            count += job.tasks.as_ref().map_or(1, IndexSet::len);
        }
    }
    if count > MOST_CONDITIONS {
        let detail = format!("it names {count} jobs, and the limit is {MOST_CONDITIONS}");
        return Err(Refusal::because(super::depend::DEPENDENCY_PROBLEM, detail));
    }
    Ok(())
}

fn check_reference(job: &JobRef) -> Result<(), Refusal> {
    job.tasks.as_ref().map_or(Ok(()), check_indices)
}

fn check_indices(tasks: &IndexSet) -> Result<(), Refusal> {
    if tasks.is_well_formed() && !tasks.is_empty() {
        Ok(())
    } else {
        Err(Refusal::new(super::submit::INVALID_ARRAY))
    }
}

fn at_most(what: &str, bytes: usize, most: usize) -> Result<(), Refusal> {
    if bytes <= most {
        return Ok(());
    }
    Err(Refusal::because(
        format!("{what} is too large"),
        format!("it has {bytes} bytes, and the limit is {most}"),
    ))
}
