//! SrunProlog and SrunEpilog, which run where `srun` does, as its user and with its streams.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_model::{StepId, variables};
use muster_wire::local::Site;
use muster_wire::request::Grant;

use super::options::{NAME, Srun};
use crate::cli::{Error, Result};

pub struct Hooks<'a> {
    prolog: Option<PathBuf>,
    epilog: Option<PathBuf>,
    /// The step's, which are their arguments.
    command: &'a [OsString],
    grant: &'a Grant,
}

impl<'a> Hooks<'a> {
    pub fn choose(site: &Site, srun: &Srun, command: &'a [OsString], grant: &'a Grant) -> Self {
        let choose = |given: &Option<OsString>, key| {
            program(&given.clone().or_else(|| Some(site.setting(key)?.into()))?)
        };
        Self {
            prolog: choose(&srun.prolog, "SrunProlog"),
            epilog: choose(&srun.epilog, "SrunEpilog"),
            command,
            grant,
        }
    }

    pub fn run_prolog(&self) -> Result {
        let ran = self.prolog.as_ref().map_or(Ok(()), |prolog| self.run(prolog, "prolog_srun", None));
        ran.map_err(|cause| Error::new("srun prolog failed. Aborting step.").because(cause))
    }

    /// Its failure does not change how the step has ended.
    pub fn run_epilog(&self, step: StepId) {
        if let Some(Err(cause)) =
            self.epilog.as_ref().map(|epilog| self.run(epilog, "epilog_srun", Some(step)))
        {
            Error::new("srun epilog failed").because(cause).report(NAME);
        }
    }

    fn run(&self, program: &Path, context: &str, step: Option<StepId>) -> std::result::Result<(), String> {
        let mut command = Command::new(program);
        let of_job = variables::job_variables(&self.grant.job, &self.grant.cluster);
        command.envs(of_job.iter().map(|(name, value)| (name, value.as_os_str())));
        command.envs(
            step.iter()
                .flat_map(|step| ["SLURM_STEP_ID", "SLURM_STEPID"].map(|name| (name, step.to_string()))),
        );
        match command.args(self.command).env("SLURM_SCRIPT_CONTEXT", context).stdin(Stdio::null()).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("{}: {status}", program.display())),
            Err(cause) => Err(format!("{}: {cause}", program.display())),
        }
    }
}

/// A file in this folder is found wherever the tasks work. Any other name is looked for on PATH.
pub fn program(name: &OsStr) -> Option<PathBuf> {
    let here = std::path::absolute(name).ok().filter(|path| path.is_file());
    (!name.is_empty() && !name.eq_ignore_ascii_case("none")).then(|| here.unwrap_or_else(|| name.into()))
}
