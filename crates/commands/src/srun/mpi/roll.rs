//! Which ranks have left an MPI program without finalizing. The others would wait for them for ever.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use muster_model::Exit;

use crate::srun::tally::{GRACE, describe};

#[derive(Default)]
pub struct Roll {
    /// When the first rank called. Until then the step is not known to be an MPI program.
    began: Option<Instant>,
    /// For each rank that has called, whether it has finalized since.
    finalized: HashMap<u32, bool>,
    /// In the order of their exits. The first has not finalized.
    exits: VecDeque<(u32, Exit, Instant)>,
}

impl Roll {
    pub fn initialize(&mut self, rank: u32, now: Instant) {
        self.began.get_or_insert(now);
        self.finalized.insert(rank, false);
    }

    /// This can be heard after the rank's exit, since the PMIx server is a process of its own.
    pub fn finalize(&mut self, rank: u32) {
        self.finalized.insert(rank, true);
        self.acquit();
    }

    pub fn record_exit(&mut self, rank: u32, exit: Exit, now: Instant) {
        self.exits.push_back((rank, exit, now));
        self.acquit();
    }

    /// When the tasks that still run are to be ended.
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.began?.max(self.exits.front()?.2) + GRACE)
    }

    /// The first rank that left too early, and how.
    pub fn deserter(&self) -> Option<(u32, String)> {
        let &(rank, exit, _) = self.began.and(self.exits.front())?;
        let call = if self.finalized.contains_key(&rank) { "MPI_Finalize" } else { "MPI_Init" };
        Some((rank, format!("{} before {call}", describe(exit))))
    }

    fn acquit(&mut self) {
        while self.exits.pop_front_if(|(rank, ..)| self.finalized.get(rank) == Some(&true)).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_counts_only_once_some_rank_has_called() {
        let (mut roll, now) = (Roll::default(), Instant::now());
        roll.record_exit(1, Exit::Code(3), now);
        assert_eq!((roll.deadline(), roll.deserter()), (None, None));
        roll.initialize(0, now + GRACE);
        assert_eq!(roll.deadline(), Some(now + 2 * GRACE));
        assert_eq!(roll.deserter(), Some((1, "Exited with exit code 3 before MPI_Init".into())));
    }

    #[test]
    fn a_rank_is_cleared_by_finalizing_even_if_that_is_heard_late() {
        let (mut roll, now) = (Roll::default(), Instant::now());
        (0..3).for_each(|rank| roll.initialize(rank, now));
        roll.finalize(0);
        (0..3).for_each(|rank| roll.record_exit(rank, Exit::SUCCESS, now));
        assert_eq!(roll.deserter(), Some((1, "Exited with exit code 0 before MPI_Finalize".into())));
        [2, 1].into_iter().for_each(|rank| roll.finalize(rank));
        assert_eq!(roll.deadline(), None);
    }
}
