//! The lines that wait for a limit to ease.

use std::collections::BTreeMap;

use muster_accounts::{Cap, Demand, GaugeId, Measure, Terms, Usage};
use muster_model::JobId;
use muster_plan::schedule::{Planner, Reason};

use super::Turnstile;
use super::line::{LineKey, Rank};
use crate::limits::Fit;

/// Those of one gauge.
#[derive(Default)]
pub struct Waiters {
    /// One of the limits that go by the gauge.
    cap: Option<Cap>,
    lines: BTreeMap<Rank, Waiter>,
    /// How many more lines than there is room for are woken next.
    extra: usize,
    /// How much has been started under the limit in all.
    turnover: u128,
    /// Smaller jobs could take each bit of room as it comes, for ever. So once they have had the whole limit over
    /// again while one job waited, the room that it needs is saved for it.
    claim: Option<(Rank, u128)>,
}

struct Waiter {
    line: LineKey,
    need: u128,
    until_below: u128,
    /// The turnover at which it may claim its room.
    claims_at: Option<u128>,
}

impl Waiters {
    pub fn has_any(&self) -> bool {
        !self.lines.is_empty()
    }

    /// The first lines that there is room for, and `extra` more that would each fit. True if others would too.
    fn wake(&mut self, level: u128, woken: &mut Vec<LineKey>) -> bool {
        let (mut promised, mut extra) = (level, self.extra);
        for (&rank, waiter) in &self.lines {
            if level >= waiter.until_below {
                let is_passed_over = waiter.claims_at.is_some_and(|at| at <= self.turnover);
                self.claim = self.claim.or(is_passed_over.then_some((rank, waiter.need)));
                continue;
            }
            if promised >= waiter.until_below {
                let Some(fewer) = extra.checked_sub(1) else { return true };
                extra = fewer;
            }
            promised += waiter.need;
            woken.push(waiter.line);
        }
        false
    }
}

impl Turnstile {
    /// What is saved of a limit from the line with this first job.
    pub(super) fn withheld(&self, cap: &Cap, head: Option<Rank>) -> u128 {
        let gauge = cap.gauge.filter(|_| !self.claimants.is_empty());
        let claim = gauge.and_then(|(gauge, _)| self.waiters.get(&Some(gauge))?.claim);
        let is_behind = |claimant: Rank| head.is_some_and(|head| head > claimant && head.job != claimant.job);
        claim.filter(|&(claimant, _)| is_behind(claimant)).map_or(0, |(_, need)| need)
    }

    /// A line that was declined for a limit on each job has no gauge to wait on. Any end may give it a better place.
    pub(super) fn wait(&mut self, key: LineKey, head: Rank, fit: &Fit, was_declined: bool, is_open: bool) {
        let Some(line) = self.lines.get_mut(&key) else { return };
        for wait in &fit.waits {
            let (cap, need) = (&wait.standing.cap, wait.standing.need);
            let gauge = cap.gauge.map(|(gauge, _)| gauge);
            if gauge.is_none() && !(was_declined && fit.copies == 0) {
                continue;
            }
            let waiters = self.waiters.entry(gauge).or_default();
            waiters.cap.get_or_insert_with(|| cap.clone());
            let can_be_passed = matches!(cap.limit.1, Measure::Held | Measure::MinutesLeft);
            let may_claim = can_be_passed && is_open && fit.copies == 0 && !wait.standing.is_final();
            let claims_at = gauge.filter(|_| may_claim).map(|gauge| {
                line.blocked.take_if(|&mut (job, on, _)| (job, on) != (head.job, gauge));
                line.blocked.get_or_insert((head.job, gauge, waiters.turnover)).2 + cap.ceiling()
            });
            let until_below = gauge.map_or(u128::MAX, |_| wait.until_below);
            waiters.lines.insert(head, Waiter { line: key, need, until_below, claims_at });
            line.watches.push((gauge, head));
        }
    }

    pub(super) fn stop_waiting(&mut self, key: LineKey) {
        for (gauge, rank) in self.lines.get_mut(&key).into_iter().flat_map(|line| line.watches.drain(..)) {
            let waiters = self.waiters.get_mut(&gauge).map(|waiters| &mut waiters.lines);
            // A job that has moved to another line may stand in the same place there.
            if let Some(lines) = waiters.filter(|lines| lines.get(&rank).is_some_and(|it| it.line == key)) {
                lines.remove(&rank);
            }
        }
    }

    pub(super) fn wake_waiters(&mut self, usage: &Usage) {
        let mut eased = std::mem::take(&mut self.eased);
        eased.sort_unstable();
        eased.dedup();
        eased.into_iter().for_each(|gauge| self.wake(gauge, usage, |_| 0));
    }

    /// Those that were woken have not used the room up, so twice as many more get their chance.
    pub(super) fn thaw(&mut self, usage: &Usage) {
        std::mem::take(&mut self.thawing)
            .into_iter()
            .for_each(|it| self.wake(it, usage, |extra| 2 * extra + 1));
    }

    fn wake(&mut self, gauge: Option<GaugeId>, usage: &Usage, extra: impl Fn(usize) -> usize) {
        let Some(waiters) = self.waiters.get_mut(&gauge) else { return };
        let level = waiters.cap.as_ref().map_or(0, |cap| self.tracker.level(cap, usage));
        let (was_claimed, mut woken) = (waiters.claim.is_some(), Vec::new());
        waiters.extra = extra(waiters.extra);
        if waiters.wake(level, &mut woken) {
            self.thawing.insert(gauge);
        }
        if let Some((gauge, (claimant, _))) = gauge.zip(waiters.claim).filter(|_| !was_claimed) {
            self.claimants.entry(claimant.job).or_default().push(gauge);
            self.tightenings += 1;
        }
        self.spoil(woken);
    }

    pub(super) fn note_turnover(&mut self, terms: &Terms, demand: &Demand<'_>) {
        for cap in &terms.caps {
            if let Some(waiters) = cap.gauge.and_then(|(gauge, _)| self.waiters.get_mut(&Some(gauge))) {
                waiters.turnover += self.tracker.need(terms, cap, demand).min(cap.ceiling());
            }
        }
    }

    pub(super) fn give_up_claims(&mut self, job: JobId) {
        for gauge in self.claimants.remove(&job).unwrap_or_default() {
            let Some(waiters) = self.waiters.get_mut(&Some(gauge)) else { continue };
            waiters.claim = None;
            let lines = waiters.lines.values().map(|waiter| waiter.line).collect();
            self.spoil(lines);
        }
    }

    /// A claim moves with its job's priority, and lapses if the job has its room and no nodes to use it on.
    pub(super) fn renew_claims(&mut self, planner: &Planner) {
        for (job, gauges) in self.claimants.clone() {
            let Some(guarded) = self.guarded.get_mut(&job) else { continue };
            for gauge in gauges {
                let claim = self.waiters.get_mut(&Some(gauge)).and_then(|waiters| waiters.claim.as_mut());
                claim.into_iter().for_each(|(rank, _)| *rank = rank.renewed(&guarded.waiting));
            }
            if matches!(
                planner.outlook().reason(job),
                Some(Reason::NodesUnavailable(_) | Reason::PartitionDown)
            ) {
                for key in guarded.places.iter().filter_map(|&(key, _)| key) {
                    self.lines.entry(key).and_modify(|line| line.blocked = None);
                }
                self.give_up_claims(job);
            }
        }
    }

    fn spoil(&mut self, keys: Vec<LineKey>) {
        self.stale.extend(keys.into_iter().filter_map(|key| self.lines.get_mut(&key)?.spoil(key)));
    }
}
