//! Waiting jobs that have the same terms, shape and time limit, and how many of them the planner gets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use muster_accounts::{Cap, GaugeId, Terms, Usage};
use muster_model::{Allocation, JobId, TimeLimit};
use muster_plan::schedule::{Planner, ShapeRef, Start, Waiting};
use smallvec::SmallVec;

use super::{Guarded, Turnstile, address, priority};
use crate::limits::{Fit, Fitter, Measured};
use crate::records::Records;

/// The most of one line that the planner gets, which bounds the work when its room changes.
const MOST_OFFERED: u64 = 1000;
/// The same for a line that has had to be narrowed, since all of these are offered anew each time.
const MOST_NARROWED: u64 = 8;

/// The addresses of the terms and the shape. Nothing is ordered by it, so that runs repeat exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LineKey(usize, usize, TimeLimit);

/// Less goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<u32>,
    order: JobId,
    pub job: JobId,
    choice: u16,
}

pub struct Line {
    terms: Arc<Terms>,
    shape: ShapeRef,
    measured: Arc<Measured>,
    time: TimeLimit,
    /// Those that the planner has, with their copies, all of which rank before those kept back.
    offered: BTreeMap<Rank, u32>,
    offered_copies: u64,
    kept_back: BTreeSet<Rank>,
    pub narrowed: Option<ShapeRef>,
    was_narrowed: bool,
    /// Where it stands among the waiters.
    pub watches: SmallVec<[(Option<GaugeId>, Rank); 1]>,
    /// Since which turnover of which gauge its first job has been kept waiting.
    pub blocked: Option<(JobId, GaugeId, u128)>,
    pub judged_at: u64,
    is_stale: bool,
}

impl Rank {
    fn of(waiting: &Waiting, choice: usize) -> Self {
        let priority = Reverse(waiting.choices[choice].priority);
        Self { priority, order: waiting.order, job: waiting.job, choice: choice as u16 }
    }

    pub fn renewed(self, waiting: &Waiting) -> Self {
        Self::of(waiting, self.choice.into())
    }
}

impl Line {
    /// Its key, unless it is on the list of the stale already.
    pub fn spoil(&mut self, key: LineKey) -> Option<LineKey> {
        (!std::mem::replace(&mut self.is_stale, true)).then_some(key)
    }

    pub fn head(&self) -> Option<Rank> {
        self.offered.keys().next().into_iter().chain(self.kept_back.first()).min().copied()
    }

    /// Moves the boundary between the offered and the kept back, and notes the jobs that cross it.
    fn offer(&mut self, room: u64, guarded: &mut HashMap<JobId, Guarded>, changed: &mut Vec<JobId>) {
        let mut set = |rank: Rank, copies: u64| {
            let Some(job) = guarded.get_mut(&rank.job) else { return 0 };
            let copies = copies.min(job.waiting.copies.into()) as u32;
            if std::mem::replace(&mut job.places[usize::from(rank.choice)].1, copies) != copies {
                changed.push(rank.job);
            }
            copies
        };
        let last = self.offered.keys().next_back().copied();
        while self.kept_back.first().is_some_and(|&first| Some(first) < last) {
            self.promote(|rank| set(rank, room));
        }
        while let Some((rank, copies)) = self.offered.pop_last() {
            self.offered_copies -= u64::from(copies);
            self.kept_back.insert(rank);
            if self.offered_copies < room {
                break;
            }
            set(rank, 0);
        }
        while self.offered_copies < room && !self.kept_back.is_empty() {
            let left = room - self.offered_copies;
            self.promote(|rank| set(rank, left));
        }
    }

    fn promote(&mut self, copies: impl FnOnce(Rank) -> u32) {
        if let Some(rank) = self.kept_back.pop_first() {
            let copies = copies(rank);
            self.offered.insert(rank, copies);
            self.offered_copies += u64::from(copies);
        }
    }
}

impl Turnstile {
    pub(super) fn join_lines(
        &mut self,
        planner: &Planner,
        waiting: Waiting,
        terms: SmallVec<[Arc<Terms>; 1]>,
    ) {
        let mut places = SmallVec::new();
        for (position, (choice, terms)) in waiting.choices.iter().zip(terms).enumerate() {
            if terms.on_starts().next().is_none() {
                places.push((None, waiting.copies));
                continue;
            }
            let key = LineKey(Arc::as_ptr(&terms).addr(), address(&choice.shape), choice.time_limit);
            let line = self.line(planner, key, terms, &choice.shape);
            line.kept_back.insert(Rank::of(&waiting, position));
            let spoilt = line.spoil(key);
            self.stale.extend(spoilt);
            places.push((Some(key), 0));
        }
        self.changed.push(waiting.job);
        self.guarded.insert(waiting.job, Guarded { waiting, places });
    }

    fn line(&mut self, planner: &Planner, key: LineKey, terms: Arc<Terms>, shape: &ShapeRef) -> &mut Line {
        let measured = self.measure(planner, shape);
        self.lines.entry(key).or_insert_with(|| Line {
            terms,
            shape: shape.clone(),
            measured,
            time: key.2,
            offered: BTreeMap::new(),
            offered_copies: 0,
            kept_back: BTreeSet::new(),
            narrowed: None,
            was_narrowed: false,
            watches: SmallVec::new(),
            blocked: None,
            judged_at: 0,
            is_stale: false,
        })
    }

    pub(super) fn leave_lines(&mut self, job: JobId) {
        let Some(Guarded { waiting, places }) = self.guarded.remove(&job) else { return };
        for (position, (key, _)) in places.into_iter().enumerate() {
            let Some((key, line)) = key.and_then(|key| Some((key, self.lines.get_mut(&key)?))) else {
                continue;
            };
            let rank = Rank::of(&waiting, position);
            line.kept_back.remove(&rank);
            line.offered_copies -= u64::from(line.offered.remove(&rank).unwrap_or(0));
            self.stale.extend(line.spoil(key));
            line.blocked.take_if(|(first, ..)| *first == job);
        }
        self.give_up_claims(job);
    }

    /// False if the allocation would pass a limit. The job is then offered in a narrower form, or not at all.
    pub fn clear_to_start(&mut self, planner: &mut Planner, usage: &Usage, start: &Start) -> bool {
        let Some(guarded) = self.guarded.get(&start.job) else { return true };
        let partition = planner.machine().partition_id(&start.partition);
        let mut places = guarded.waiting.choices.iter().zip(&guarded.places);
        let key = places
            .find(|(choice, _)| {
                Some(choice.shape.partition()) == partition && choice.shape.allotment_id() == start.allotment
            })
            .and_then(|it| it.1.0);
        let Some((key, line)) = key.and_then(|key| Some((key, self.lines.get(&key)?))) else { return true };
        let withheld = |cap: &Cap| self.withheld(cap, line.head());
        let fitter = self.fitter(planner, usage, line, start.time_limit, &withheld);
        let Some(size) = fitter.size(&start.allocation) else { return true };
        if fitter.breach(&start.allocation, &size).is_some() {
            self.share_out(planner, usage, key, Some(&start.allocation));
            return false;
        }
        let (terms, demand) =
            (line.terms.clone(), size.demand(start.time_limit, muster_accounts::Nodes::Idle));
        self.note_turnover(&terms, &demand);
        true
    }

    /// Gives the planner as many of the line's jobs as there is room for, the first in rank.
    pub(super) fn share_out(
        &mut self,
        planner: &mut Planner,
        usage: &Usage,
        key: LineKey,
        declined: Option<&Allocation>,
    ) {
        if declined.is_none() {
            self.stop_waiting(key);
        }
        let Some((line, head)) = self.lines.get(&key).and_then(|line| Some((line, line.head()?))) else {
            return drop(self.lines.remove(&key));
        };
        let fit = self.fit(planner, usage, line, declined);
        let policy = self.policy().clone();
        let partition = &policy.config.partitions[line.shape.partition().index()];
        let narrowed = fit.narrowed.as_ref().filter(|_| fit.copies > 0);
        let narrowed = narrowed.and_then(|resources| {
            planner.admit_within(line.shape.allotment_id(), resources, &partition.name).ok()
        });
        let Some(line) = self.lines.get_mut(&key) else { return };
        if narrowed.as_ref().map(address) != line.narrowed.as_ref().map(address) {
            self.changed.extend(line.offered.keys().map(|rank| rank.job));
        }
        line.was_narrowed |= narrowed.is_some();
        (line.narrowed, line.judged_at, line.is_stale) = (narrowed, self.tightenings, false);
        let most = if line.was_narrowed { MOST_NARROWED } else { MOST_OFFERED };
        line.offer(fit.copies.min(most), &mut self.guarded, &mut self.changed);
        self.wait(key, head, &fit, declined.is_some(), partition.state.starts_jobs());
    }

    fn fit(&self, planner: &Planner, usage: &Usage, line: &Line, declined: Option<&Allocation>) -> Fit {
        let withheld = |cap: &Cap| self.withheld(cap, line.head());
        let fitter = self.fitter(planner, usage, line, line.time, &withheld);
        // A narrowing is built on only to answer a declined start. Otherwise the limits may have eased since.
        match line.narrowed.as_ref().filter(|_| declined.is_some()) {
            None => fitter.fit(&line.shape, &line.measured, declined),
            Some(shape) => {
                let measured = Measured::new(self.policy(), planner.machine(), shape, shape.resources());
                fitter.fit(shape, &measured, declined)
            }
        }
    }

    fn fitter<'a>(
        &'a self,
        planner: &'a Planner,
        usage: &'a Usage,
        line: &'a Line,
        time: TimeLimit,
        withheld: &'a dyn Fn(&Cap) -> u128,
    ) -> Fitter<'a> {
        let (tracker, machine) = (&self.tracker, &**planner.machine());
        Fitter { tracker, machine, terms: &line.terms, time, usage: Some(usage), withheld }
    }

    /// Puts every line in the order of the new priorities, to be judged afresh.
    pub(super) fn reopen_lines(&mut self, records: &Records) {
        if self.ranking.is_moving() {
            self.lines.values_mut().for_each(|line| (line.offered, line.kept_back) = Default::default());
            for job in super::pending(records) {
                self.rerank_job(job);
            }
        }
        let spoil = |(&key, line): (&LineKey, &mut Line)| Some((line.head(), line.spoil(key)?));
        let mut spoilt: Vec<_> = self.lines.iter_mut().filter_map(spoil).collect();
        spoilt.sort_unstable_by_key(|&(head, _)| head);
        self.stale.extend(spoilt.into_iter().map(|(_, key)| key));
    }

    fn rerank_job(&mut self, job: &muster_model::Job) {
        let Some(Guarded { waiting, places }) = self.guarded.get_mut(&job.id) else { return };
        for (position, &(key, copies)) in places.iter().enumerate() {
            let (choice, line) =
                (&mut waiting.choices[position], key.and_then(|key| self.lines.get_mut(&key)));
            let Some(line) = line else {
                let name =
                    self.ranking.policy().config.partitions[choice.shape.partition().index()].name.clone();
                let terms = self.tracker.terms_of(job, &name);
                choice.priority = priority(&self.ranking, job, &terms, &choice.shape, choice.time_limit);
                continue;
            };
            let (terms, time_limit, asked) = (&*line.terms, line.time, &|| line.measured.asked.clone());
            choice.priority =
                self.ranking.priority(&muster_accounts::Candidate { job, terms, time_limit, asked });
            match copies {
                0 => drop(line.kept_back.insert(Rank::of(waiting, position))),
                _ => drop(line.offered.insert(Rank::of(waiting, position), copies)),
            }
        }
    }
}
