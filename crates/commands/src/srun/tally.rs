//! Which tasks have exited, and whether that dooms the rest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use muster_model::{Exit, IndexSet};

use super::signals::description;

/// How long the other tasks have to notice a killed one, and to end by themselves with messages of their own.
pub const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
pub struct Rules {
    /// Unset, only a task that is killed ends the step.
    pub kill_on_bad_exit: Option<bool>,
    pub wait: Option<Duration>,
}

/// Why the tasks that still run are to be ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Doom {
    /// The first rank that failed, and how.
    Failure(u32, Exit),
    Waited(Duration),
}

pub struct Tally {
    pub rules: Rules,
    exits: Vec<Option<Exit>>,
    running: usize,
    first_failure: Option<(u32, Exit)>,
    doom: Option<(Instant, Doom)>,
}

impl Tally {
    pub fn new(tasks: u32, rules: Rules) -> Self {
        let tasks = tasks as usize;
        Self { rules, exits: vec![None; tasks], running: tasks, first_failure: None, doom: None }
    }

    pub fn record(&mut self, rank: u32, exit: Exit, now: Instant) {
        let Some(slot @ None) = self.exits.get_mut(rank as usize) else { return };
        *slot = Some(exit);
        self.running -= 1;
        if let Some(wait) = self.rules.wait.filter(|wait| !wait.is_zero()) {
            self.condemn(now + wait, Doom::Waited(wait));
        }
        if exit == Exit::SUCCESS {
            return;
        }
        let (first, how) = *self.first_failure.get_or_insert((rank, exit));
        match (self.rules.kill_on_bad_exit, exit) {
            (Some(true), _) => self.condemn(now, Doom::Failure(first, how)),
            (None, Exit::Signal(_)) => self.condemn(now + GRACE, Doom::Failure(first, how)),
            _ => {}
        }
    }

    fn condemn(&mut self, at: Instant, doom: Doom) {
        if self.doom.as_ref().is_none_or(|(earlier, _)| at < *earlier) {
            self.doom = Some((at, doom));
        }
    }

    pub fn has_running(&self) -> bool {
        self.running > 0
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.doom.as_ref().map(|&(at, _)| at).filter(|_| self.has_running())
    }

    pub fn take_doom(&mut self, now: Instant) -> Option<Doom> {
        self.deadline().filter(|&at| at <= now)?;
        self.doom.take().map(|(_, doom)| doom)
    }

    pub fn worst(&self) -> Exit {
        self.exits.iter().flatten().copied().max().unwrap_or_default()
    }

    /// As `tasks 0-2: running`, a line for each state.
    pub fn states(&self) -> Vec<String> {
        let state = |exit: &Option<Exit>| match exit {
            None => "running",
            Some(Exit::SUCCESS) => "exited",
            Some(_) => "exited abnormally",
        };
        grouped(self.exits.iter().zip(0..).map(|(exit, rank)| (rank, state(exit).to_owned())))
    }
}

/// As `tasks 0-2: Exited with exit code 1`, a line for each kind of failure.
pub fn failures(exits: &[(u32, Exit)]) -> Vec<String> {
    grouped(
        exits.iter().filter(|&&(_, exit)| exit != Exit::SUCCESS).map(|&(rank, exit)| (rank, describe(exit))),
    )
}

pub fn describe(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("Exited with exit code {code}"),
        Exit::Signal(number) => description(number),
    }
}

fn grouped(states: impl Iterator<Item = (u32, String)>) -> Vec<String> {
    let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    states.for_each(|(rank, state)| groups.entry(state).or_default().push(rank));
    let line = |(state, mut ranks): (String, Vec<u32>)| {
        ranks.sort_unstable();
        let noun = if ranks.len() == 1 { "task" } else { "tasks" };
        format!("{noun} {}: {state}", ranks.into_iter().collect::<IndexSet>())
    };
    groups.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds after which the first exit dooms the other task, if it does.
    fn doom(kill_on_bad_exit: Option<bool>, wait: Option<u64>, exit: Exit) -> Option<u64> {
        let mut tally = Tally::new(2, Rules { kill_on_bad_exit, wait: wait.map(Duration::from_secs) });
        let now = Instant::now();
        tally.record(0, exit, now);
        let deadline = tally.deadline().map(|at| (at - now).as_secs());
        tally.record(1, Exit::SUCCESS, now);
        assert_eq!((tally.deadline(), tally.worst()), (None, exit));
        deadline
    }

    #[test]
    fn only_a_killed_task_ends_its_step_unless_the_user_has_said() {
        assert_eq!(doom(None, None, Exit::Code(1)), None);
        assert_eq!(doom(None, None, Exit::Signal(9)), Some(2));
        assert_eq!(doom(Some(false), None, Exit::Signal(9)), None);
        assert_eq!(doom(Some(true), Some(5), Exit::Code(1)), Some(0));
        assert_eq!(doom(Some(true), Some(5), Exit::SUCCESS), Some(5));
        assert_eq!(doom(None, Some(0), Exit::SUCCESS), None);
    }

    #[test]
    fn failures_are_grouped_in_slurms_words() {
        let exits = [(3, Exit::Code(1)), (0, Exit::SUCCESS), (2, Exit::Code(1)), (1, Exit::Signal(11))];
        assert_eq!(failures(&exits), ["tasks 2-3: Exited with exit code 1", "task 1: Segmentation fault"]);
    }
}
