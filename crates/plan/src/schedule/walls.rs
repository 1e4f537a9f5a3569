//! Which allotments keep a job from starting now.

use super::Allotment;
use super::ask::Ask;
use super::situation::Situation;
use crate::place::{LicenseId, NodeId};

/// Other jobs' allotments that would be open at some time of the job's run if it started now.
pub fn met<'a>(situation: &'a Situation, ask: &Ask) -> impl Iterator<Item = &'a Allotment> + Clone + use<'a> {
    let (own, end) = (ask.shape.allotment_id(), ask.cut(situation.now + ask.span));
    let is_met = move |allotment: &&Allotment| {
        Some(allotment.id) != own && allotment.windows.first().is_some_and(|&(start, _)| start < end)
    };
    situation.allotments.iter().map(|allotment| &**allotment).filter(is_met)
}

pub fn has_nodes_of(situation: &Situation, ask: &Ask, allotment: &Allotment) -> bool {
    let own = ask.shape.allotment().map(|own| &**own);
    let mut shared = allotment.nodes.iter().filter(|&node| ask.shape.nodes().contains(node));
    shared.any(|node| allotment.keeps(&situation.machine, node, own).is_some())
}

pub fn has_licenses_of(ask: &Ask, allotment: &Allotment) -> bool {
    ask.shape.licenses().iter().any(|&(license, _)| allotment.license(license).is_some())
}

/// The foremost of the allotments that would keep the job from its nodes even if no job ran.
pub fn before_nodes<'a>(situation: &'a Situation, ask: &Ask) -> Option<&'a Allotment> {
    let (machine, own) = (&situation.machine, ask.shape.allotment().map(|own| &**own));
    let walls: Vec<_> = met(situation, ask).filter(|wall| has_nodes_of(situation, ask, wall)).collect();
    let foremost = walls.iter().rev().max_by_key(|wall| wall.precedence)?;
    let left = |node: NodeId| {
        let kept = walls.iter().filter_map(|wall| wall.keeps(machine, node, own));
        kept.fold(ask.shape.capacity(machine, node), |left, kept| left - kept)
    };
    ask.lenient().place(machine, &situation.usable_for(ask), left).is_none().then_some(foremost)
}

/// Whether too few licences are free, or would be left by the allotments that it meets even if no job ran.
pub fn lacks_licenses(situation: &Situation, ask: &Ask) -> bool {
    let lacks = |&(license, count): &(LicenseId, u32)| {
        let kept: u64 = met(situation, ask).filter_map(|wall| wall.license(license)).map(u64::from).sum();
        kept + u64::from(count) > situation.machine.license_total(license).into()
    };
    !situation.has_licenses_for(ask.shape) || ask.shape.licenses().iter().any(lacks)
}
