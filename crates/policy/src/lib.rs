//! Runs a site's `job_submit.lua`, which may change or refuse each submission and each change to a job.
//!
//! The script sees Slurm's names and numbers. It gets plain tables, and what it has changed in them is read back.

mod api;
mod description;
mod records;

use std::cell::RefCell;
use std::mem::discriminant;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::{Function, HookTriggers, IntoLuaMulti, Lua, Value, VmState};
use muster_control::{Snapshot, amend};
use muster_model::{Identity, Job, JobSpec, Seconds, Text, TimeLimit};
use muster_wire::request::{JobAction, JobChange, Refusal, Request, Selection, Submission};

use self::description::{Description, Draft};

const MOST_MEMORY_BYTES: usize = 256 << 20;
/// How many of the script's instructions run between two looks at the clock.
const INSTRUCTIONS_PER_LOOK: u32 = 10_000;

/// A script that has been loaded. Its globals last from one call to the next.
pub struct Script {
    lua: Lua,
    call: Rc<RefCell<Call>>,
    patience: Duration,
}

/// What the functions that the script calls need to know.
struct Call {
    deadline: Instant,
    snapshot: Option<Arc<Snapshot>>,
    /// For the user.
    messages: Vec<Text>,
}

/// Why a request is refused.
enum Veto {
    Returned(i64),
    Failed(mlua::Error),
}

impl From<mlua::Error> for Veto {
    fn from(error: mlua::Error) -> Self {
        Self::Failed(error)
    }
}

/// The refusal for a script that could not give its verdict.
pub fn failure(cause: impl std::fmt::Display) -> Refusal {
    Refusal::because("Unspecified error", format!("this cluster's job_submit.lua failed: {cause}"))
}

impl Script {
    /// Loading it, and each request afterwards, may take as long as `patience`.
    pub fn load(source: &[u8], cluster: &str, patience: Duration) -> Result<Self, String> {
        let call = Call { deadline: Instant::now() + patience, snapshot: None, messages: Vec::new() };
        let script = Self { lua: Lua::new(), call: Rc::new(RefCell::new(call)), patience };
        script.prepare(source, cluster).map_err(|error| cause(&error))?;
        Ok(script)
    }

    fn prepare(&self, source: &[u8], cluster: &str) -> mlua::Result<()> {
        let (call, patience) = (self.call.clone(), self.patience);
        self.lua.set_memory_limit(MOST_MEMORY_BYTES)?;
        self.lua.set_global_hook(
            HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_LOOK),
            move |_, _| {
                let is_late = Instant::now() > call.borrow().deadline;
                if is_late {
                    Err(mlua::Error::runtime(format!("it ran for over {patience:?}")))
                } else {
                    Ok(VmState::Continue)
                }
            },
        )?;
        api::install(&self.lua, &self.call, cluster)?;
        let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
        // Lua skips a first line of `#!` only in a file that it opens itself.
        let source = if source.starts_with(b"#") { [b"--", source].concat() } else { source.to_vec() };
        self.lua.load(source).set_name("@job_submit.lua").exec()?;
        ["slurm_job_submit", "slurm_job_modify"]
            .into_iter()
            .try_for_each(|name| self.function(name).map(drop))
    }

    /// Changes `request` as the script wants it, and returns the script's messages for the user.
    pub fn vet(
        &self,
        request: &mut Request,
        caller: &Identity,
        snapshot: Arc<Snapshot>,
    ) -> Result<Vec<Text>, Refusal> {
        let deadline = Instant::now() + self.patience;
        self.call.replace(Call { deadline, snapshot: Some(snapshot.clone()), messages: Vec::new() });
        let verdict = match request {
            Request::Submit(submission) => self.submit(submission, caller, &snapshot),
            Request::Estimate(spec) => self.estimate(spec, caller, &snapshot),
            Request::ChangeJobs(selection, action) => self.modify(selection, action, caller, &snapshot),
            _ => Ok(()),
        };
        let Call { messages, .. } =
            self.call.replace(Call { deadline, snapshot: None, messages: Vec::new() });
        match verdict {
            Ok(()) => Ok(messages),
            Err(Veto::Returned(code)) => Err(api::refusal(code, &messages)),
            Err(Veto::Failed(error)) => {
                let cause = cause(&error);
                tracing::error!("job_submit.lua failed for {}: {}", caller.user, cause.escape_debug());
                Err(failure(cause))
            }
        }
    }

    fn submit(
        &self,
        submission: &mut Submission,
        caller: &Identity,
        snapshot: &Snapshot,
    ) -> Result<(), Veto> {
        let Submission { spec, hold, script, inheritance, .. } = submission.clone();
        let draft = Draft { spec, hold: hold.then_some(true), script, inheritance };
        let description = Description::new(&self.lua, draft, caller, snapshot)?;
        let partitions = records::partitions(&self.lua, snapshot, caller)?;
        self.run("slurm_job_submit", (description.table(), partitions, caller.uid.0))?;
        let Draft { mut spec, hold, script, inheritance } = description.read_back()?.0;
        let granted = take_privileges(&mut spec, &submission.spec);
        *submission = Submission { spec, hold: hold == Some(true), script, inheritance, granted };
        Ok(())
    }

    fn estimate(&self, spec: &mut JobSpec, caller: &Identity, snapshot: &Snapshot) -> Result<(), Veto> {
        let mut submission = Submission {
            spec: spec.clone(),
            hold: false,
            script: None,
            inheritance: None,
            granted: Vec::new(),
        };
        self.submit(&mut submission, caller, snapshot).map(|()| *spec = submission.spec)
    }

    /// One request makes the same changes to all its jobs, so the script has to agree on them.
    fn modify(
        &self,
        selection: &Selection,
        action: &mut JobAction,
        caller: &Identity,
        snapshot: &Snapshot,
    ) -> Result<(), Veto> {
        let mut agreed = None;
        for job in records::selected(snapshot, selection, caller) {
            let wanted = self.modify_one(job, action, caller, snapshot)?;
            if *agreed.get_or_insert_with(|| wanted.clone()) != wanted {
                return Err(mlua::Error::runtime(
                    "it changes these jobs in different ways, so update them one by one",
                )
                .into());
            }
        }
        if let (JobAction::Update(changes), Some(agreed)) = (action, agreed) {
            *changes = agreed;
        }
        Ok(())
    }

    fn modify_one(
        &self,
        job: &Job,
        action: &JobAction,
        caller: &Identity,
        snapshot: &Snapshot,
    ) -> Result<Vec<JobChange>, Veto> {
        let (hold, mut changes) = match action {
            JobAction::Update(changes) => (None, changes.clone()),
            JobAction::Hold { .. } => (Some(true), Vec::new()),
            _ => (Some(false), Vec::new()),
        };
        let mut spec = JobSpec::default();
        changes.iter().for_each(|change| show_change(&mut spec, change, snapshot.time_limit(job)));
        let description = Description::new(
            &self.lua,
            Draft { spec, hold, script: None, inheritance: None },
            caller,
            snapshot,
        )?;
        let (record, partitions) =
            (records::job(&self.lua, snapshot, job)?, records::partitions(&self.lua, snapshot, caller)?);
        self.run("slurm_job_modify", (description.table(), record, partitions, caller.uid.0))?;
        let (draft, edited) = description.read_back()?;
        for field in edited {
            let (kinds, change) = field.change(&draft.spec)?;
            changes.retain(|given| !kinds.iter().any(|kind| discriminant(kind) == discriminant(given)));
            changes.extend(change);
        }
        Ok(changes)
    }

    fn function(&self, name: &str) -> mlua::Result<Function> {
        let function: Option<Function> = self.lua.globals().get(name)?;
        function.ok_or_else(|| mlua::Error::runtime(format!("it has no function {name}")))
    }

    /// As in Slurm, a function that returns nothing agrees.
    fn run(&self, name: &str, arguments: impl IntoLuaMulti) -> Result<(), Veto> {
        match self.function(name)?.call::<Value>(arguments)? {
            Value::Nil => Ok(()),
            other => match self.lua.coerce_integer(other.clone())? {
                Some(0) => Ok(()),
                Some(code) => Err(Veto::Returned(code)),
                None => {
                    Err(mlua::Error::runtime(format!("{name} returned a {}, not a code", other.type_name()))
                        .into())
                }
            },
        }
    }
}

/// Takes what the script has set and the user might not out of `spec`, since the core checks that as the user's.
fn take_privileges(spec: &mut JobSpec, asked: &JobSpec) -> Vec<JobChange> {
    let mut granted = Vec::new();
    if spec.labels.admin_comment != asked.labels.admin_comment {
        granted.push(JobChange::AdminComment(spec.labels.make_mut().admin_comment.take()));
    }
    granted.extend(spec.priority.take_if(|it| Some(*it) != asked.priority).map(JobChange::Priority));
    granted.extend(spec.site_factor.take_if(|it| Some(*it) != asked.site_factor).map(JobChange::SiteFactor));
    if spec.nice != asked.nice {
        granted.push(JobChange::Nice(std::mem::take(&mut spec.nice)));
    }
    granted
}

/// The script sees what the time limit would become, as Slurm's does.
fn show_change(spec: &mut JobSpec, change: &JobChange, limit: TimeLimit) {
    match change {
        JobChange::TimeLimitBy(seconds) => {
            let shifted = |Seconds(now)| {
                Seconds(i64::from(now).saturating_add(*seconds).clamp(0, u32::MAX.into()) as u32)
            };
            spec.time_limit = Some(limit.finite().map(shifted).map_or(limit, TimeLimit::Finite));
        }
        JobChange::Dependency(dependency) => spec.dependency = dependency.clone(),
        other => amend(spec, other.clone()),
    }
}

/// The error's own words, without the trace of calls.
fn cause(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause: inner, .. } => cause(inner),
        mlua::Error::MemoryError(_) => format!("it used over {} MiB of memory", MOST_MEMORY_BYTES >> 20),
        mlua::Error::RuntimeError(text) | mlua::Error::SyntaxError { message: text, .. } => {
            text.split("\nstack traceback").next().unwrap_or(text).into()
        }
        other => other.to_string(),
    }
}
