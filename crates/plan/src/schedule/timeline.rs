//! What is free of one node or one licence as time goes on.

use std::ops::{AddAssign, SubAssign};

use muster_model::Time;

use super::occupancy::Stay;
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

impl<T: Copy + Default + AddAssign + SubAssign> Timeline<T> {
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

    /// What would be free from now until `end` if each of the `stays`, which are booked, gave something up.
    pub fn with_returns<'a>(
        &'a self,
        end: Time,
        stays: &'a [Stay<T>],
        given_up: impl Fn(&Stay<T>) -> T + 'a,
    ) -> impl Iterator<Item = T> {
        let (mut returned, mut later) = (T::default(), stays.iter().rev().peekable());
        let steps = &self.steps[..self.steps.partition_point(|step| step.from < end)];
        steps.iter().rev().map(move |&Step { from, mut free }| {
            while let Some(stay) = later.next_if(|stay| stay.until > from) {
                returned += given_up(stay);
            }
            free += returned;
            free
        })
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

    /// Gives up whatever is free before `moment`, and leaves `nothing` in its place.
    pub fn forfeit_before(&mut self, moment: Time, nothing: T) {
        if let index @ 1.. = self.split_at(moment) {
            self.steps.drain(1..index);
            self.steps[0].free = nothing;
        }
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
