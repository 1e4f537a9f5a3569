//! Whether a job can start at once, and where.

use super::ShapeRef;
use super::ask::Ask;
use super::occupancy::Occupancy;
use super::plan::Plan;
use super::situation::Situation;
use super::span::DAWN;
use crate::place::{NodeSet, Placement, Wishes};

/// A test in constant time that rules out most of what does not fit what is free now.
pub fn may_fit(situation: &Situation, occupancy: &Occupancy, shape: &ShapeRef) -> bool {
    occupancy.vacancy.may_hold(shape) && situation.has_licenses_for(shape) && shape.opens() <= situation.now
}

/// A place among what is free now that keeps clear of the plan's reservations.
pub fn fit(situation: &Situation, occupancy: &Occupancy, plan: &Plan, ask: &Ask) -> Option<Placement> {
    let (end, calendar) = (situation.now + ask.span, plan.views.calendar(ask.shape.allotment_id()));
    if !may_fit(situation, occupancy, ask.shape)
        || plan.has_begun() && calendar.licenses_last_until(DAWN, ask.shape.licenses()) < end
    {
        return None;
    }
    let mut candidates = occupancy.vacancy.candidates(ask.shape);
    if ask.shape.allotment().is_none() {
        candidates.remove_all(&plan.barred);
    }
    let free = |node| match plan.has_begun() {
        true => calendar.free(ask.shape, node, DAWN, end),
        false => situation.ledger.free(node),
    };
    let place = |candidates: &NodeSet, prefer| {
        let wishes = Wishes { prefer, fill_first: Some(&occupancy.vacancy.started), ..ask.wishes() };
        ask.shape.place(&situation.machine, candidates, free, wishes)
    };
    let preferred =
        ask.shape.has_prefer().then(|| waking_fewest(situation, &candidates, |nodes| place(nodes, true)));
    preferred.flatten().or_else(|| waking_fewest(situation, &candidates, |nodes| place(nodes, false)))
}

/// Keeps to nodes that are ready if it can, and failing that to those that are booting already.
fn waking_fewest(
    situation: &Situation,
    candidates: &NodeSet,
    place: impl Fn(&NodeSet) -> Option<Placement>,
) -> Option<Placement> {
    let anywhere = place(candidates)?;
    for better in [&situation.nodes.ready, &situation.nodes.awake] {
        if anywhere.nodes.iter().all(|claim| better.contains(claim.node)) {
            break;
        }
        if let Some(placement) = place(&candidates.intersection(better)) {
            return Some(placement);
        }
    }
    Some(anywhere)
}
