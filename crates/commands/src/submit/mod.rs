//! The commands that ask for a job, and the options that they share with `srun`.

mod attended;
mod child;
mod directives;
mod foreign;
mod inheritance;
mod job_options;
mod options;
mod resource_options;
mod salloc;
mod sbatch;
mod script;
#[cfg(test)]
mod tests;
mod values;
mod wait;
mod words;

use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::{Bytes, Inheritance, JobSpec};
use muster_wire::client::{self, Client};
use muster_wire::frame;
use muster_wire::request::{Reply, Request, Submission, Submitted};

pub use attended::Attended;
pub use directives::Directives;
pub use job_options::{ALLOCATION_OPTIONS, ATTENDED_OPTIONS, JOB_OPTIONS, LAUNCH_OPTIONS};
pub use options::{JobOptions, StepDefaults, resolve_conflicts};
pub use resource_options::RESOURCE_OPTIONS;
pub use sbatch::{SBATCH, Sbatch};
pub use script::Script;
pub use values::Hint;
pub use wait::wait;

use crate::cli::{self, Error, Reference, Result, Setting, when};

pub const COMMANDS: &[(&str, crate::Main)] = &[("sbatch", sbatch::main), ("salloc", salloc::main)];

pub fn references() -> Vec<Reference> {
    vec![sbatch::SBATCH.reference(), salloc::SALLOC.reference()]
}

/// As [`cli::run`], but an error ends the command with the status in `SLURM_EXIT_ERROR`, if there is one.
pub fn run(command: &str, body: impl FnOnce() -> Result<ExitCode>) -> ExitCode {
    cli::run(command, || {
        body().map_err(|error| match status_from("SLURM_EXIT_ERROR") {
            Some(status) if !error.is_silent() => error.with_status(status),
            _ => error,
        })
    })
}

/// `--test-only`: says when and where the job would start.
pub fn estimate(command: &str, spec: JobSpec) -> Result<ExitCode> {
    let reply = client::call(Request::Estimate(Box::new(spec)));
    let Reply::Estimate(estimate) =
        reply.map_err(|error| Error::from(error).during("allocation failure").bare())?
    else {
        return Err(client::Error::Unexpected.into());
    };
    let start = estimate.start.map_or("Unknown".into(), when::local);
    let muster_wire::request::Estimate { job, cpus, nodes, partition, .. } = estimate;
    cli::note(
        command,
        format_args!(
            "Job {job} to start at {start} using {cpus} processors on nodes {nodes} in partition {partition}"
        ),
    );
    Ok(ExitCode::SUCCESS)
}

/// Returns once the job is on disk, having shown the controller's warnings.
fn submit(
    command: &str,
    client: &mut Client,
    options: &JobOptions,
    spec: JobSpec,
    batch: Option<(Bytes, Inheritance)>,
) -> Result<Submitted> {
    let (script, inheritance) =
        batch.map(|(script, inherited)| (script, frame::encode(&inherited).into())).unzip();
    let submission = Submission { spec, hold: options.hold, script, inheritance, granted: Vec::new() };
    let Reply::Submitted(submitted) = client.call(Request::Submit(Box::new(submission)))? else {
        return Err(client::Error::Unexpected.into());
    };
    submitted.warnings.iter().for_each(|warning| cli::warn(command, warning));
    Ok(submitted)
}

/// For `--verbose`: each option, and where it came from.
pub fn show_settings(command: &str, options: &JobOptions, settings: &[Setting]) {
    for setting in settings.iter().filter(|_| options.verbose > 0) {
        cli::note(command, format_args!("{setting} (from {})", setting.source));
    }
}

/// Refuses what would be taken for a script or a program, and is a colon or an option pasted from a document.
pub fn check_first_operand(operands: &[OsString]) -> Result {
    match operands.first() {
        Some(first) if first == ":" => Err(no_heterogeneous_jobs()),
        Some(first) if first.to_string_lossy().starts_with(['–', '—', '−']) => {
            Err(Error::new(format!("unrecognized option {first:?}"))
                .because("type its dashes again, as plain hyphens"))
        }
        _ => Ok(()),
    }
}

fn no_heterogeneous_jobs() -> Error {
    Error::new("Heterogeneous jobs are not supported").because("submit each component as a job of its own")
}

fn status_from(variable: &str) -> Option<u8> {
    std::env::var(variable).ok()?.parse().ok().filter(|&status| status > 0)
}
