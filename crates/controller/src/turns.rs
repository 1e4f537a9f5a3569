//! A queue in which users take turns, so that one who asks much waits mostly for their own requests.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};

use foldhash::HashMap;
use muster_model::Uid;

pub struct Turns<T> {
    lines: Mutex<Lines<T>>,
    filled: Condvar,
}

/// `order` has each user of `waiting` once, and no line is empty.
struct Lines<T> {
    order: VecDeque<Uid>,
    waiting: HashMap<Uid, VecDeque<T>>,
}

impl<T> Turns<T> {
    pub fn new() -> Self {
        Self {
            lines: Mutex::new(Lines { order: VecDeque::new(), waiting: HashMap::default() }),
            filled: Condvar::new(),
        }
    }

    pub fn push(&self, user: Uid, task: T) {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        if !lines.waiting.contains_key(&user) {
            lines.order.push_back(user);
        }
        lines.waiting.entry(user).or_default().push_back(task);
        self.filled.notify_one();
    }

    /// Waits for a task.
    pub fn take(&self) -> T {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            match lines.next() {
                Some(task) => return task,
                None => lines = self.filled.wait(lines).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

impl<T> Lines<T> {
    fn next(&mut self) -> Option<T> {
        let user = self.order.pop_front()?;
        let mut line = self.waiting.remove(&user)?;
        let task = line.pop_front();
        if !line.is_empty() {
            self.order.push_back(user);
            self.waiting.insert(user, line);
        }
        task
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_user_delays_another_by_one_task() {
        let turns = Turns::new();
        (0..100).for_each(|task| turns.push(Uid(1), task));
        turns.push(Uid(2), 1000);
        assert_eq!([(); 4].map(|()| turns.take()), [0, 1000, 1, 2]);
    }
}
