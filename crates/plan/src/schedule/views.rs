//! A calendar for the jobs of no allotment, and one for the insiders of each allotment that has some waiting.

use std::collections::BTreeMap;

use muster_model::Time;

use super::calendar::{Booking, Calendar};
use super::indexes::Indexes;
use super::occupancy::Occupancy;
use super::situation::Situation;
use super::{AllotmentId, ShapeRef};
use crate::place::{Amounts, NodeId};

pub struct View {
    pub calendar: Calendar,
    pub indexes: Indexes,
}

pub struct Views {
    common: View,
    inner: BTreeMap<AllotmentId, View>,
}

impl Views {
    pub fn new(situation: &Situation) -> Self {
        let calendar = Calendar::new(&situation.machine, None);
        Self { common: View { calendar, indexes: Indexes::default() }, inner: BTreeMap::new() }
    }

    pub fn has(&self, allotment: Option<AllotmentId>) -> bool {
        allotment.is_none_or(|allotment| self.inner.contains_key(&allotment))
    }

    /// The common one, which has less free, stands in for an allotment that has had no job waiting.
    pub fn calendar(&self, allotment: Option<AllotmentId>) -> &Calendar {
        &allotment.and_then(|allotment| self.inner.get(&allotment)).unwrap_or(&self.common).calendar
    }

    pub fn for_shape(&mut self, shape: &ShapeRef) -> &mut View {
        shape.allotment_id().and_then(|allotment| self.inner.get_mut(&allotment)).unwrap_or(&mut self.common)
    }

    fn all(&mut self) -> impl Iterator<Item = &mut View> {
        [&mut self.common].into_iter().chain(self.inner.values_mut())
    }

    /// For a node whose holdings or availability have changed.
    pub fn mark(&mut self, node: NodeId) {
        for view in self.all() {
            view.calendar.mark(node);
            view.indexes.mark(node);
        }
    }

    pub fn drop_copies(&mut self) {
        self.all().for_each(|view| view.indexes.drop_copies());
    }

    /// As [`Calendar::redraw`].
    pub fn redraw(&mut self, situation: &Situation, occupancy: &Occupancy, most: usize) -> bool {
        if !situation.allotments.is_empty() {
            for allotment in situation.queue.lanes().filter_map(|(_, lane)| lane.leanest.allotment()) {
                self.inner.entry(allotment.id).or_insert_with(|| View {
                    calendar: Calendar::new(&situation.machine, Some(allotment.clone())),
                    indexes: Indexes::default(),
                });
            }
        }
        self.all().all(|view| view.calendar.redraw(situation, occupancy, most))
    }

    pub fn book(&mut self, booking: Booking, claims: impl Iterator<Item = (NodeId, Amounts)> + Clone) {
        self.all().for_each(|view| view.calendar.book(booking, claims.clone()));
    }

    pub fn forfeit_before(&mut self, moment: Time, node: NodeId) {
        self.common.calendar.forfeit_before(moment, node);
    }
}
