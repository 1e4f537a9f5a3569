//! What is free of one node or one licence as time goes on.

use std::ops::{AddAssign, SubAssign};

use muster_model::Time;

use super::span::{DAWN, NEVER};

#[derive(Clone, Copy, Debug)]
pub struct Step<T> {
    pub from: Time,
    pub free: T,
}

/// Ascending steps. The first is from [`DAWN`] and the last never ends.
#[derive(Clone, Debug)]
pub struct Timeline<T> {
    steps: Vec<Step<T>>,
}

const RECENT: usize = if cfg!(test) { 2 } else { 24 };

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self { steps: Vec::new() }
    }
}

impl<T: Copy + AddAssign + SubAssign> Timeline<T> {
    /// Starts again from what is free now and what comes back when, in ascending order.
    pub fn redraw(&mut self, mut free: T, returns: impl Iterator<Item = (Time, T)>) {
        self.steps.clear();
        self.steps.push(Step { from: DAWN, free });
        for (from, returned) in returns {
            free += returned;
            self.steps.pop_if(|last| last.from == from);
            self.steps.push(Step { from, free });
        }
    }

    /// Most questions are about the present or the last few steps, and a bisection would fetch others from memory.
    fn index_at(&self, moment: Time) -> usize {
        if moment == DAWN {
            return 0;
        }
        let (earlier, recent) = self.steps.split_at(self.steps.len().saturating_sub(RECENT));
        match recent.iter().rposition(|step| step.from <= moment) {
            Some(index) => earlier.len() + index,
            None => earlier.partition_point(|step| step.from <= moment).saturating_sub(1),
        }
    }

    /// Reads its last steps. Doing that for many timelines in a row lets their waits for memory overlap.
    pub fn fetch(&self) {
        std::hint::black_box(self.steps.iter().rev().take(RECENT / 3).map(|step| step.from).max());
    }

    /// The step that holds at `moment`, and all later ones.
    pub fn steps_from(&self, moment: Time) -> &[Step<T>] {
        &self.steps[self.index_at(moment)..]
    }

    /// What is free at one time or another from `start` until just before `end`.
    pub fn during(&self, start: Time, end: Time) -> impl Iterator<Item = &T> {
        self.steps_from(start).iter().take_while(move |step| step.from < end).map(|step| &step.free)
    }

    /// The first moment from `start` on at which too little is free.
    pub fn lasts_until(&self, start: Time, enough: impl Fn(&T) -> bool) -> Time {
        let short = self.steps_from(start).iter().find(|step| !enough(&step.free));
        short.map_or(NEVER, |step| step.from.max(start))
    }

    /// The longest stretches with enough free that open from `start` until `until`, each as its steps and its end.
    pub fn stretches<'a>(
        &'a self,
        start: Time,
        until: Time,
        enough: impl Fn(&T) -> bool + 'a,
    ) -> impl Iterator<Item = (&'a [Step<T>], Time)> {
        let mut rest = self.steps_from(start);
        std::iter::from_fn(move || {
            let mut in_time = rest.iter().take_while(|step| step.from < until);
            rest = &rest[in_time.position(|step| enough(&step.free))?..];
            let length =
                rest[1..].iter().position(|step| !enough(&step.free)).map_or(rest.len(), |at| at + 1);
            let stretch;
            (stretch, rest) = rest.split_at(length);
            Some((stretch, rest.first().map_or(NEVER, |step| step.from)))
        })
    }

    pub fn book(&mut self, start: Time, end: Time, claim: T) {
        let (first, last) = (self.split_at(start), self.split_at(end));
        self.steps[first..last].iter_mut().for_each(|step| step.free -= claim);
    }

    fn split_at(&mut self, from: Time) -> usize {
        let index = self.index_at(from);
        if self.steps[index].from == from {
            return index;
        }
        self.steps.insert(index + 1, Step { from, ..self.steps[index] });
        index + 1
    }
}
