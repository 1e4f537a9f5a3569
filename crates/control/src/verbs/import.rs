//! Takes jobs that ran under Slurm into the history.

use muster_model::history::{Chronicle, LONGEST_IMPORTED};
use muster_model::{Identity, JobId, Time};
use muster_wire::request::{Import, Refusal};

use crate::core::{Core, Verdict};
use crate::event::Event;
use crate::io::{Effect, Ticket};

/// As for `FirstJobId`. A federation's ids are higher, and no cluster counts up to those.
const HIGHEST_RESERVED: JobId = JobId(u32::MAX / 2);

impl Core {
    pub(crate) fn import(
        &mut self,
        ticket: Ticket,
        caller: &Identity,
        Import { jobs, last_job }: Import,
    ) -> Verdict {
        self.require_admin(caller)?;
        if let Some(odd) = jobs.iter().find(|job| !is_sound(job)) {
            let detail =
                format!("job {} has not ended, or its times or tasks are impossible", odd.entry.job.id);
            return Err(Refusal::because("Invalid request", detail));
        }
        let ids = jobs.iter().map(|job| job.entry.job.id).chain(last_job);
        let last = ids.filter(|&id| id <= HIGHEST_RESERVED).max();
        if let Some(last) = last.filter(|_| last > self.state.records().head.last_job) {
            self.emit(Event::IdsTaken(last));
        }
        let is_live = |job: &Chronicle| {
            [job.entry.job.id, job.entry.job.family()].iter().any(|&id| self.state.job(id).is_some())
        };
        let clashes =
            jobs.iter().zip(0..).filter(|(job, _)| is_live(job)).map(|(_, position)| position).collect();
        self.effect(Effect::Import(ticket, jobs, clashes));
        Ok(None)
    }
}

fn is_sound(Chronicle { entry, .. }: &Chronicle) -> bool {
    let Some(ended) = entry.ended() else { return false };
    let is_possible = |time: Time| (0..=i64::from(u32::MAX)).contains(&time.0);
    entry.imported.is_some()
        && [Some(ended), entry.eligible(), entry.started()].into_iter().flatten().all(is_possible)
        && entry.started().is_none_or(|started| ended.since(started) <= LONGEST_IMPORTED)
        && entry.job.array.as_ref().is_none_or(|part| part.tasks.is_well_formed() && !part.tasks.is_empty())
}
