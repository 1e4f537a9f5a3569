//! What nodes could add to a job, one by one and together.

use std::collections::BTreeMap;

use super::ask::Ask;

/// Tasks and GPUs.
pub type Room = [u32; 2];

pub const NO_ROOM: Room = [0; 2];

/// The sum over some nodes.
#[derive(Clone, Copy, Default)]
pub struct Supply {
    pub nodes: u32,
    totals: [u64; 2],
}

/// For each measure of room, how many nodes have each figure.
#[derive(Default)]
pub struct Tally([BTreeMap<u32, u32>; 2]);

impl Supply {
    pub fn add(&mut self, room: Room) {
        self.nodes += u32::from(room != NO_ROOM);
        self.totals = [0, 1].map(|measure| self.totals[measure] + u64::from(room[measure]));
    }

    pub fn take(&mut self, room: Room) {
        self.nodes -= u32::from(room != NO_ROOM);
        self.totals = [0, 1].map(|measure| self.totals[measure] - u64::from(room[measure]));
    }

    pub fn meets(&self, ask: &Ask) -> bool {
        let reaches = |(&total, needed): (&u64, u32)| total >= needed.into();
        self.nodes >= ask.shape.min_nodes() && self.totals.iter().zip(ask.shape.room_needed()).all(reaches)
    }

    /// Whether more nodes would make the job no wider.
    pub fn sates(&self, ask: &Ask) -> bool {
        let elastic = || ask.shape.resources().nodes.is_some_and(|range| range.min < range.max);
        self.meets(ask) && (self.nodes >= ask.shape.max_nodes() || !elastic())
    }
}

impl Tally {
    pub fn add(&mut self, room: Room) {
        self.0.iter_mut().zip(room).for_each(|(nodes, figure)| *nodes.entry(figure).or_default() += 1);
    }

    pub fn take(&mut self, room: Room) {
        for (nodes, figure) in self.0.iter_mut().zip(room) {
            nodes.entry(figure).and_modify(|count| *count = count.saturating_sub(1));
        }
    }

    /// Whether each need could be met by the roomiest of as many nodes as the job may have.
    pub fn meets(&self, ask: &Ask) -> bool {
        self.0.iter().zip(ask.shape.room_needed()).all(|(nodes, needed)| {
            let mut left = ask.shape.max_nodes();
            let roomiest = nodes.iter().rev().map(|(&figure, &count)| {
                let taken = count.min(left);
                left -= taken;
                u64::from(figure) * u64::from(taken)
            });
            roomiest.sum::<u64>() >= needed.into()
        })
    }
}
