//! The limit that keeps a job waiting, and the jobs that use it up.

use std::cmp::Reverse;

use muster_accounts::{Cap, Standing};
use serde_json::{Value as Json, json};

use super::{Story, counted, label};

const MOST_USERS_TOLD: usize = 10;

impl Story<'_> {
    pub(super) fn limit(&mut self, standing: &Standing) {
        let cap = &standing.cap;
        self.facts["limit"] = json!({ "set_by": cap.setter.to_string(), "setting": cap.to_string() });
        self.say(format_args!("A limit keeps it waiting: {standing}."));
        if standing.is_final() {
            return self.say("It cannot start until that limit is raised, or the job is changed.");
        }
        self.users_of(cap);
        if cap.is_budget() {
            self.say("What is spent comes back as usage fades or is reset, or if the limit is raised.");
        } else if cap.counts_nodes() {
            self.say("It can start on the nodes that those jobs have, or once they give one up.");
        }
    }

    pub(super) fn lapse(&mut self, what: &str) {
        let id = self.job.id;
        self.say(format_args!("Its {what} is no longer valid for it, and this cluster demands one that is."));
        self.say(format_args!("To give it another: scontrol update JobId={id} {what}=NAME"));
    }

    pub(super) fn behind_its_like(&mut self) {
        self.say("Jobs that are ahead of it under the same limits come first for the room that those have.");
    }

    fn users_of(&mut self, cap: &Cap) {
        let mut users = self.view.snapshot.users_of(cap);
        users.sort_by_key(|&(job, taken)| (Reverse(taken), job.id));
        let all = users.len();
        users.retain(|(job, _)| self.view.may_see(job));
        users.truncate(MOST_USERS_TOLD);
        self.facts["limit"]["used_by"] = users.iter().map(|(job, _)| label(job)).collect::<Json>();
        for &(job, taken) in &users {
            let share =
                if cap.tres.is_some() || cap.is_budget() { cap.spell(taken) } else { "a place".into() };
            let who = format!("Job {} ({}) of {} has {share}", label(job), job.spec.name, job.owner.user);
            match job.run.as_ref().and_then(|run| run.end_by()) {
                Some(end) => self.say_when(format_args!("{who}, at most until"), end, "."),
                None => self.say(format_args!("{who}, and no time limit.")),
            }
        }
        if all > users.len() {
            self.say(format_args!("It is used by {}.", counted((all - users.len()) as u64, "other job")));
        }
    }
}
