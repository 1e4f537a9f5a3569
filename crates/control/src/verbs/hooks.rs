//! The site's programs that run on the controller's host around a job: its prolog, its epilog and mail.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use foldhash::HashSet;
use muster_model::hook::hook_variables;
use muster_model::{Hold, Job, JobId, MailType, Outcome, Seconds, StepId, StepKey, Text, Time};

use super::end::Conclusion;
use super::fate::{Past, reference};
use crate::core::{Core, Pace};
use crate::event::JobEvent;
use crate::io::{Effect, Program};

const USUAL_MAIL_PROGRAM: &str = "/usr/bin/mail";
const MAIL_TIMEOUT: Seconds = Seconds(120);

#[derive(Default)]
pub struct Reminders {
    /// Mail at a share of the time limit, for one attempt.
    due: BTreeSet<(Time, StepKey, MailType)>,
    prologs_running: HashSet<StepKey>,
}

impl Core {
    /// False if the site has none. A restart of the controller runs it again.
    pub(crate) fn start_prolog(&mut self, job: &Job) -> bool {
        let hooks = &self.state.config().hooks;
        let key = job.key(StepId::Extern);
        if hooks.prolog_slurmctld.is_empty() {
            return false;
        }
        let program = Program {
            timeout: hooks.prolog_timeout,
            awaited_by: Some(key),
            ..self.job_program("PrologSlurmctld", &hooks.prolog_slurmctld, job, "prolog_slurmctld")
        };
        if self.reminders.prologs_running.insert(key) {
            self.effect(Effect::Run(program));
        }
        true
    }

    /// A batch job gets one more try, and is then held: tries follow each other at once.
    pub(crate) fn prolog_ended(&mut self, key: StepKey, failure: Option<Text>) {
        self.reminders.prologs_running.remove(&key);
        let is_waiting =
            |job: &Job| job.attempt == key.attempt && job.active_run().is_some_and(|run| run.configuring);
        let Some(job) = self.job(key.job).filter(|job| is_waiting(job)) else { return };
        let Some(cause) = failure else { return self.finish_configuring(job.id) };
        let (note, requeue) =
            (Text::from(format!("PrologSlurmctld failed: {cause}")), self.may_requeue(&job));
        if requeue && job.attempt > job.restarts {
            self.emit_for(job.id, JobEvent::Held(Some(Hold::Fault(note.clone()))));
        }
        self.end_job(job.id, Conclusion::failure(note).requeued_if(requeue));
    }

    pub(crate) fn run_epilog(&mut self, job: &Job) {
        let hooks = &self.state.config().hooks;
        if job.run.is_some() && !hooks.epilog_slurmctld.is_empty() {
            let program =
                self.job_program("EpilogSlurmctld", &hooks.epilog_slurmctld, job, "epilog_slurmctld");
            self.effect(Effect::Run(Program { timeout: hooks.epilog_timeout, ..program }));
        }
    }

    fn job_program(&self, key: &'static str, paths: &[PathBuf], job: &Job, context: &str) -> Program {
        let variables = hook_variables(job, &self.state.config().cluster_name, context);
        Program { variables, ..Program::new(key, paths.to_vec()) }
    }

    pub(crate) fn set_reminders(&mut self, job: &Job) {
        let Some((run, limit)) = job.active_run().and_then(|run| Some((run, run.time_limit.finite()?)))
        else {
            return;
        };
        for (kind, percent) in
            [(MailType::TimeLimit50, 50), (MailType::TimeLimit80, 80), (MailType::TimeLimit90, 90)]
        {
            let at = run.started + Seconds((u64::from(limit.0) * percent / 100) as u32);
            if at > self.now && job.spec.labels.mail_types.contains(&kind) {
                self.reminders.due.insert((at, job.key(StepId::Extern), kind));
            }
        }
    }

    pub(crate) fn remind(&mut self) -> Pace {
        while let Some(&(at, key, kind)) = self.reminders.due.first().filter(|&&(at, ..)| at <= self.now) {
            self.reminders.due.remove(&(at, key, kind));
            if let Some(job) = self.job(key.job).filter(|job| job.attempt == key.attempt && job.end.is_none())
            {
                self.mail(&job, kind);
            }
        }
        Pace::Idle(self.reminders.due.first().map(|&(at, ..)| at))
    }

    /// One mail for an end, of the most telling kind that was asked for.
    pub(crate) fn mail_end(&mut self, job: &Job, outcome: Outcome) {
        let wanted = &job.spec.labels.mail_types;
        if wanted.is_empty() {
            return;
        }
        let summary =
            self.is_mailed_as_array(job).then(|| self.worst_ending(&job.family().into(), &Past::default()));
        let Some(outcome) = summary.map_or(Some(outcome), |ending| Some(ending?.outcome)) else { return };
        let kinds = [
            (MailType::TimeLimit, outcome == Outcome::Timeout),
            (MailType::Fail, outcome != Outcome::Completed),
            (MailType::End, true),
        ];
        if let Some((kind, _)) = kinds.into_iter().find(|(kind, applies)| *applies && wanted.contains(kind)) {
            self.send_mail(job, kind, outcome.state().name());
        }
    }

    pub(crate) fn mail(&mut self, job: &Job, kind: MailType) {
        let speaks_for_array = || {
            job.array_task()
                .is_none_or(|task| Some(task) == job.spec.array.as_ref().and_then(|it| it.tasks.first()))
        };
        if job.spec.labels.mail_types.contains(&kind) && (!self.is_mailed_as_array(job) || speaks_for_array())
        {
            self.send_mail(job, kind, job.state().name());
        }
    }

    fn is_mailed_as_array(&self, job: &Job) -> bool {
        job.array.is_some() && !job.spec.labels.mail_types.contains(&MailType::ArrayTasks)
    }

    fn send_mail(&mut self, job: &Job, kind: MailType, state: &str) {
        let config = self.state.config();
        let Some(recipient) = recipient(job, config.hooks.mail_domain.as_deref()) else { return };
        let path = config.hooks.mail_program.clone().unwrap_or_else(|| USUAL_MAIL_PROGRAM.into());
        let mut program = self.job_program("MailProg", &[path], job, "mail");
        let (elapsed, queued) = (job.elapsed(self.now), self.now.since(job.submitted));
        let news = match kind {
            MailType::Begin => format!("Queued time {queued}"),
            _ => format!("Run time {elapsed}, {state}"),
        };
        let name: String = job.spec.name.chars().filter(|c| !c.is_control()).collect();
        let subject = format!("Slurm {} Name={name} {}, {news}", self.mail_title(job), mail_word(kind));
        program.arguments = ["-s", &subject, &recipient].map(OsString::from).into();
        let facts = [
            ("SLURM_JOB_STATE", state.to_owned()),
            ("SLURM_JOB_MAIL_TYPE", mail_word(kind).to_owned()),
            ("SLURM_JOB_QUEUED_TIME", queued.to_string()),
            ("SLURM_JOB_RUN_TIME", elapsed.to_string()),
        ];
        program.variables.extend(facts.map(|(name, value)| (name.into(), value.into())));
        self.effect(Effect::Run(Program { timeout: Some(MAIL_TIMEOUT), ..program }));
    }

    fn mail_title(&self, job: &Job) -> String {
        let (array, id): (JobId, JobId) = (job.family(), job.id);
        match job.array {
            None => format!("Job_id={id}"),
            Some(_) if self.is_mailed_as_array(job) => format!("Array Summary Job_id={array}_* ({array})"),
            Some(_) => format!("Array Task Job_id={} ({id})", reference(job)),
        }
    }
}

/// Mail programs take `-x` for an option, and `|x` or `/x` for a command or a file to write as SlurmUser.
fn recipient(job: &Job, domain: Option<&str>) -> Option<String> {
    let addresses = job.spec.labels.mail_user.as_ref().unwrap_or(&job.owner.user).split(',').map(str::trim);
    let is_plain = |address: &&str| {
        address.starts_with(char::is_alphanumeric)
            && address.chars().all(|c| c.is_alphanumeric() || "@._+-=".contains(c))
    };
    let complete = |address: &str| match domain.filter(|_| !address.contains('@')) {
        Some(domain) => format!("{address}@{domain}"),
        None => address.to_owned(),
    };
    let list: Vec<String> = addresses.filter(is_plain).map(complete).collect();
    (!list.is_empty()).then(|| list.join(","))
}

fn mail_word(kind: MailType) -> &'static str {
    match kind {
        MailType::Begin => "Began",
        MailType::Fail => "Failed",
        MailType::Requeue => "Requeued",
        MailType::InvalidDependency => "Invalid dependency",
        MailType::TimeLimit => "Reached time limit",
        MailType::TimeLimit90 => "Reached 90% of time limit",
        MailType::TimeLimit80 => "Reached 80% of time limit",
        MailType::TimeLimit50 => "Reached 50% of time limit",
        MailType::End | MailType::StageOut | MailType::ArrayTasks => "Ended",
    }
}
