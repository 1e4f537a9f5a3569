//! `scontrol top`: a user's jobs change places, and together they gain nothing on anybody else's.

use std::cmp::Reverse;

use muster_model::{Identity, Job, JobId, JobRef, JobSpec, Shared};
use muster_wire::request::{Refusal, Reply, headline};

use crate::core::Core;
use crate::event::JobEvent;

impl Core {
    pub(crate) fn top(&mut self, caller: &Identity, names: &[JobRef]) -> Result<Reply, Refusal> {
        if !self.state.config().accounting.user_top {
            self.require_operator(caller).map_err(|_| {
                Refusal::because(
                    headline::ACCESS_DENIED,
                    "this cluster has no SchedulerParameters=enable_user_top",
                )
            })?;
        }
        let mut named: Vec<Shared<Job>> = Vec::new();
        for name in names {
            let jobs = self.state.roster().resolve(name);
            let job = jobs.iter().find(|job| job.is_pending()).or(jobs.first());
            let job = job.ok_or_else(|| Refusal::new(headline::INVALID_JOB))?;
            self.check_movable(caller, job, named.first().unwrap_or(*job))?;
            named.push(Shared::clone(job));
        }
        let Some(first) = named.first() else { return Err(Refusal::new(headline::INVALID_JOB)) };
        let kin = self.records().jobs.values().filter(|job| is_movable(job) && is_kin(job, first));
        let kin: Vec<_> = kin.cloned().collect();
        let mut queue: Vec<_> = kin.iter().filter_map(|job| Some((self.state.score(job)?, job.id))).collect();
        queue.sort_unstable_by_key(|&(score, id)| (Reverse(score), id));
        let ids: Vec<JobId> = named.iter().map(|job| job.id).collect();
        for (id, loss) in losses(queue, &ids).into_iter().filter(|&(_, loss)| loss != 0) {
            let Some(mut spec) = self.state.job(id).map(|job| JobSpec::clone(&job.spec)) else { continue };
            spec.nice = (i64::from(spec.nice) + loss).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
            self.emit_for(id, JobEvent::Respecified(spec.into()));
        }
        Ok(Reply::Done(Vec::new()))
    }

    fn check_movable(&self, caller: &Identity, job: &Job, first: &Job) -> Result<(), Refusal> {
        let refuse = |why: &str| {
            let headline = "Requested partition configuration not available now";
            Err(Refusal::because(headline, format!("job {} {why}", job.id)))
        };
        match job {
            _ if !self.may_manage(caller, job) => Err(Refusal::new(headline::ACCESS_DENIED)),
            _ if !job.is_pending() => Err(Refusal::new("Job is no longer pending execution")),
            _ if !is_movable(job) => {
                refuse("is held, has a priority set by hand, or waits in several partitions")
            }
            _ if !is_kin(job, first) => {
                refuse("differs from the first in its user, partition, account or QOS")
            }
            _ => Ok(()),
        }
    }
}

fn is_movable(job: &Job) -> bool {
    job.is_pending() && job.hold.is_none() && job.spec.priority.is_none() && job.spec.partitions.len() == 1
}

fn is_kin(job: &Job, other: &Job) -> bool {
    let (one, two) = (&job.spec.labels, &other.spec.labels);
    job.owner.uid == other.owner.uid
        && job.spec.partitions == other.spec.partitions
        && (&one.account, &one.qos) == (&two.account, &two.qos)
}

/// Deals the scores of `queue`, which has the highest first, to the `named` and then to the rest.
fn losses(mut queue: Vec<(i64, JobId)>, named: &[JobId]) -> Vec<(JobId, i64)> {
    let mut scores: Vec<i64> = queue.iter().map(|&(score, _)| score.max(1)).collect();
    queue.sort_by_key(|(_, id)| named.iter().position(|it| it == id).unwrap_or(usize::MAX));
    for at in 1..scores.len() {
        // Of equals the older goes first, so one that is to follow a newer job needs less.
        let step = i64::from(queue[at].1 < queue[at - 1].1);
        scores[at] = scores[at].min(scores[at - 1] - step);
    }
    let lift = scores.last().map_or(0, |least| (1 - least).max(0));
    queue.into_iter().zip(scores).map(|((had, id), gets)| (id, had - gets - lift)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scores_after(scores: [i64; 3], named: u32) -> Vec<i64> {
        let mut losses = losses(scores.into_iter().zip((1..).map(JobId)).collect(), &[JobId(named)]);
        losses.sort();
        scores.iter().zip(losses).map(|(had, (_, loss))| had - loss).collect()
    }

    #[test]
    fn the_named_job_gets_the_best_score_and_no_more() {
        assert_eq!(scores_after([30, 20, 10], 3), [20, 10, 30]);
        assert_eq!(scores_after([7, 7, 7], 3), [6, 6, 7]);
        assert_eq!(scores_after([7, 7, 7], 1), [7, 7, 7]);
        assert_eq!(scores_after([0, 0, 0], 2), [1, 2, 1]);
    }
}
