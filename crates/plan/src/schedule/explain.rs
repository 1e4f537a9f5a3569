//! The facts behind a job's wait.

use std::collections::BTreeMap;

use muster_model::{JobId, Text, Time, Uid};

use super::ask::Ask;
use super::forecast::Draft;
use super::lane::{Entry, Rank};
use super::pass::competes;
use super::queue::places;
use super::remedy::remedies;
use super::shortage::shortages;
use super::situation::Situation;
use super::span::HORIZON;
use super::{
    Allotment, AllotmentId, Forecast, Outlook, Planned, Reason, Remedy, Resource, Shortage, Waiting, walls,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Explanation {
    pub reason: Option<Reason>,
    pub planned: Option<Planned>,
    /// The partition that the facts below are about: the planned one, or else the first that is open.
    pub partition: Option<Text>,
    /// What is lacking now. Where nothing is, what is free is kept for the jobs ahead.
    pub shortages: Vec<Shortage>,
    /// The jobs whose ends it waits for, the earliest first.
    pub holders: Vec<Holder>,
    /// The first few of the jobs ahead that compete for its nodes or licences, and how many there are.
    pub ahead: Vec<Ahead>,
    pub ahead_count: usize,
    /// The allotments of other jobs that would keep some of its nodes or licences from it if it started now.
    pub walls: Vec<AllotmentId>,
    /// Until when it insists on its `--switches`.
    pub switches_until: Option<Time>,
    /// Any one of these would start it now.
    pub remedies: Vec<Remedy>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub job: JobId,
    pub owner: Uid,
    pub until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ahead {
    pub job: JobId,
    pub owner: Uid,
    pub priority: u32,
    /// What puts it ahead, where priorities do not count.
    pub precedence: Option<Precedence>,
    pub start: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precedence {
    /// It may preempt, or has.
    Preemption,
    Allotment,
    Tier,
}

const AHEAD_NAMED: usize = 10;

/// `None` if the job has no partition.
pub fn explain(outlook: &Outlook, now: Time, waiting: &Waiting) -> Option<Explanation> {
    let machine = outlook.machine();
    let forecast = outlook.forecast_through(now, waiting.job);
    let planned = forecast.get(waiting.job).cloned();
    let name = |choice: &super::Choice| &machine.partition(choice.shape.partition()).name;
    let choices = places(machine, waiting).zip(&waiting.choices);
    let open = choices.filter(|(_, choice)| outlook.situation().is_open(choice.shape.partition()));
    let mut meant =
        open.filter(|(_, choice)| planned.as_ref().is_none_or(|planned| planned.partition == *name(choice)));
    let reason = outlook.reason(waiting.job);
    let Some(((rank, _), choice)) = meant.next() else {
        return Some(Explanation { reason, ..Default::default() });
    };
    let draft = outlook.draft(now, rank.of_job());
    let ask = Ask::new(machine, now, waiting, choice);
    let shortages = shortages(&draft.situation, &ask);
    let (ahead, ahead_count) = ahead(&draft, &forecast, rank.of_job(), &ask);
    Some(Explanation {
        reason,
        partition: Some(name(choice).clone()),
        holders: holders(&draft, &ask, planned.as_ref(), &shortages),
        planned: planned.clone(),
        shortages,
        ahead,
        ahead_count,
        walls: walls_of(&draft.situation, &ask),
        switches_until: ask.picky_until,
        remedies: remedies(&draft, ask),
    })
}

fn walls_of(situation: &Situation, ask: &Ask) -> Vec<AllotmentId> {
    let is_wanted =
        |wall: &&Allotment| walls::has_licenses_of(ask, wall) || walls::has_nodes_of(situation, ask, wall);
    walls::met(situation, ask).filter(is_wanted).map(|wall| wall.id).collect()
}

/// Those that leave its planned nodes before its start, or any node that could serve if it has no start time.
fn holders(draft: &Draft, ask: &Ask, planned: Option<&Planned>, shortages: &[Shortage]) -> Vec<Holder> {
    let Draft { situation, occupancy, .. } = draft;
    let (nodes, start) = match planned {
        Some(planned) => (planned.nodes.clone(), planned.start),
        None => (situation.usable_for(ask).iter().collect(), HORIZON),
    };
    let on_nodes = nodes.iter().flat_map(|&node| occupancy.on(node)).map(|stay| (stay.until, stay.job));
    let short = shortages.iter().filter_map(|shortage| match &shortage.resource {
        Resource::License(name) => situation.machine.license_id(name),
        _ => None,
    });
    let with_licenses =
        short.flat_map(|license| occupancy.of_license(license)).map(|stay| (stay.until, stay.job));
    let in_the_way = on_nodes.chain(with_licenses).filter(|&(until, _)| until <= start);
    let holdings = in_the_way.filter_map(|key| Some((key, situation.holdings.get(&key.1)?)));
    let in_order: BTreeMap<_, _> = holdings.collect();
    in_order
        .into_iter()
        .map(|((_, job), held)| Holder { job, owner: held.owner, until: held.until })
        .collect()
}

fn ahead(draft: &Draft, forecast: &Forecast, rank: Rank, ask: &Ask) -> (Vec<Ahead>, usize) {
    let situation = &draft.situation;
    let rivals = situation.open_lanes().filter(|(_, lane)| competes(situation, &lane.leanest, ask.shape));
    let entries =
        rivals.flat_map(|(_, lane)| lane.entries_from(Rank::FIRST).take_while(|entry| entry.rank < rank));
    let mut entries: Vec<&Entry> = entries.collect();
    entries.sort_by_key(|entry| (entry.waiting.job, entry.rank));
    entries.dedup_by_key(|entry| entry.waiting.job);
    entries.sort_by_key(|entry| entry.rank);
    let named = entries.iter().take(AHEAD_NAMED).map(|entry| {
        let (job, owner, priority) = (entry.waiting.job, entry.waiting.owner, entry.choice().priority);
        let start = forecast.get(job).map(|planned| planned.start);
        Ahead { job, owner, priority, precedence: entry.rank.standing.0.over(rank.standing.0), start }
    });
    (named.collect(), entries.len())
}
