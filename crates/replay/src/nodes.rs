//! Stand-ins for all the nodes. A script is nothing but the time at which it will end.

use std::collections::BTreeSet;

use foldhash::HashMap;
use muster_control::Ticket;
use muster_model::{Exit, Seconds, StepKey, Time};
use muster_wire::link::Order;

#[derive(Default)]
pub struct Nodes {
    scripts: HashMap<StepKey, Script>,
    /// Of the scripts that are not suspended.
    ends: BTreeSet<(Time, StepKey)>,
}

pub struct End {
    /// That of the node, if the job has a script on one.
    pub link: Option<Ticket>,
    pub key: StepKey,
    pub exit: Exit,
}

struct Script {
    link: Option<Ticket>,
    /// It had this much to do when it last started or stopped.
    left: Seconds,
    since: Time,
    exit: Exit,
}

impl Nodes {
    pub fn launch(&mut self, link: Option<Ticket>, key: StepKey, run: Seconds, now: Time) {
        self.scripts.insert(key, Script { link, left: run, since: now, exit: Exit::SUCCESS });
        self.ends.insert((now + run, key));
    }

    /// Only a job that is preempted gets any of these orders.
    pub fn obey(&mut self, order: &Order, now: Time) {
        let (Order::Stop(key, _) | Order::Suspend(key, _)) = *order else { return };
        let Some(script) = self.scripts.get_mut(&key) else { return };
        if self.ends.remove(&(script.since + script.left, key)) {
            script.left = (script.since + script.left).since(now);
        }
        script.since = now;
        if let Order::Stop(..) = order {
            (script.left, script.exit) = (Seconds(0), Exit::Signal(15));
        }
        if !matches!(order, Order::Suspend(_, true)) {
            self.ends.insert((now + script.left, key));
        }
    }

    pub fn next_end(&self) -> Option<Time> {
        self.ends.first().map(|&(at, _)| at)
    }

    /// Of a script that has ended by now.
    pub fn take_end(&mut self, now: Time) -> Option<End> {
        self.next_end().filter(|&at| at <= now)?;
        let (_, key) = self.ends.pop_first()?;
        let Script { link, exit, .. } = self.scripts.remove(&key)?;
        Some(End { link, key, exit })
    }
}
