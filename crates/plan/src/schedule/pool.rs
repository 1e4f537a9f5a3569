//! CPUs or licences that are kept from a calendar's jobs only as far as those they are kept for leave them unused.

use muster_model::Time;

use super::AllotmentId;
use super::span::NEVER;
use super::timeline::Timeline;

#[derive(Clone, Debug)]
pub struct Pool {
    users: Users,
    unused: Timeline<i64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Users {
    Insiders(AllotmentId),
    Outsiders(AllotmentId),
}

impl Pool {
    pub fn new(users: Users, size: u32, windows: &[(Time, Time)]) -> Self {
        let mut unused = Timeline::default();
        unused.redraw(0, std::iter::empty());
        windows.iter().for_each(|&(start, end)| unused.book(start, end, -i64::from(size)));
        Self { users, unused }
    }

    /// Serves a job from the pool as far as it can, and tells `drawn` how much that is from when to when.
    pub fn draw(
        &mut self,
        user: Option<AllotmentId>,
        (start, end): (Time, Time),
        wanted: u32,
        mut drawn: impl FnMut(Time, Time, u32),
    ) {
        let may_draw = match self.users {
            Users::Insiders(allotment) => user == Some(allotment),
            Users::Outsiders(allotment) => user != Some(allotment),
        };
        if !may_draw {
            return;
        }
        let steps = self.unused.steps_from(start);
        for (index, step) in steps.iter().enumerate().take_while(|(_, step)| step.from < end) {
            let until = steps.get(index + 1).map_or(NEVER, |next| next.from).min(end);
            if let count @ 1.. = step.free.min(wanted.into()) {
                drawn(step.from.max(start), until, count as u32);
            }
        }
        self.unused.book(start, end, wanted.into());
    }
}
