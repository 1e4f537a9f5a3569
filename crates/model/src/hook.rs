//! The variables that tell a site's prolog, epilog or mail program which job it runs for.

use std::ffi::OsString;

use crate::{Exit, Job, hostlist};

/// Nothing of the submitter's environment is among them. `context` is the value of `SLURM_SCRIPT_CONTEXT`.
pub fn hook_variables(job: &Job, cluster: &str, context: &str) -> Vec<(OsString, OsString)> {
    let (spec, run) = (&job.spec, job.run.as_deref());
    let all_tasks = spec.array.as_ref().map(|array| &array.tasks);
    let exit = job.end.as_ref().map(|end| end.exit);
    let texts = [
        ("SLURM_CLUSTER_NAME", text(Some(cluster))),
        ("SLURM_SCRIPT_CONTEXT", text(Some(context))),
        ("SLURM_JOB_ID", text(Some(job.id))),
        ("SLURM_JOBID", text(Some(job.id))),
        ("SLURM_JOB_NAME", text(Some(&spec.name))),
        ("SLURM_JOB_UID", text(Some(job.owner.uid))),
        ("SLURM_JOB_GID", text(Some(job.owner.gid))),
        ("SLURM_JOB_USER", text(Some(&job.owner.user))),
        ("SLURM_JOB_GROUP", text(Some(&job.owner.group))),
        ("SLURM_JOB_ACCOUNT", text(spec.labels.account.as_ref())),
        ("SLURM_JOB_QOS", text(spec.labels.qos.as_ref())),
        ("SLURM_JOB_COMMENT", text(spec.labels.comment.as_ref())),
        ("SLURM_WCKEY", text(spec.labels.wckey.as_ref())),
        ("SLURM_JOB_CONSTRAINTS", text(spec.resources.constraint.as_ref())),
        ("SLURM_JOB_RESTART_COUNT", text(Some(job.restarts))),
        ("SLURM_JOB_PARTITION", text(run.map(|run| &run.partition))),
        ("SLURM_JOB_NODELIST", run.map(|run| hostlist::compress(run.allocation.node_names()))),
        ("SLURM_JOB_NUM_NODES", text(run.map(|run| run.allocation.nodes.len()))),
        ("SLURM_JOB_START_TIME", text(run.map(|run| run.started.0))),
        (
            "SLURM_JOB_END_TIME",
            text(job.end.as_ref().map(|end| end.at).or_else(|| run?.end_by()).map(|at| at.0)),
        ),
        ("SLURM_JOB_EXIT_CODE", text(exit.map(wait_status))),
        ("SLURM_JOB_EXIT_CODE2", text(exit)),
        ("SLURM_JOB_DERIVED_EC", text(exit.and(run).map(|run| wait_status(run.derived_exit)))),
        ("SLURM_ARRAY_JOB_ID", text(job.array.as_ref().map(|part| part.array))),
        ("SLURM_ARRAY_TASK_ID", text(job.array_task())),
        ("SLURM_ARRAY_TASK_MIN", text(all_tasks.and_then(|tasks| tasks.first()))),
        ("SLURM_ARRAY_TASK_MAX", text(all_tasks.and_then(|tasks| tasks.last()))),
        ("SLURM_ARRAY_TASK_STEP", text(all_tasks.map(|tasks| tasks.stride()))),
    ];
    let set =
        texts.into_iter().filter_map(|(name, value)| Some((name.into(), value?.replace('\0', "").into())));
    set.chain([("SLURM_JOB_WORK_DIR".into(), spec.origin.work_dir.as_os_str().into())]).collect()
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

/// As `wait(2)` gives it.
fn wait_status(exit: Exit) -> u32 {
    match exit {
        Exit::Code(code) => u32::from(code) << 8,
        Exit::Signal(signal) => signal.into(),
    }
}
