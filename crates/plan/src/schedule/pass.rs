//! One walk down the queue in search of jobs that can start, which can be left and taken up again.
//!
//! Reservations only serve to judge a job that fits what is free, so they are made no further than the first such
//! job. Where the next in line is the one that fits, or nothing fits, none is made at all.

use foldhash::HashMap;
use muster_model::{TimeLimit, Uid};

use super::ask::Ask;
use super::hunt::{self, Candidate, Hunt, Takeover};
use super::lane::{Demand, Entry, Lane, Rank};
use super::occupancy::Occupancy;
use super::plan::{Plan, backfills};
use super::queue::{Agenda, LaneKey};
use super::situation::Situation;
use super::span::DAWN;
use super::{Exposure, Prey, ShapeRef, Start, present, without_cpus};
use crate::place::{Ledger, LicenseId, Placement};

pub struct Pass {
    /// The jobs that are still to be tried.
    hopefuls: Agenda,
    /// Demands that do not fit now. They hold until the pass is begun again.
    misses: HashMap<Missed, Vec<Demand>>,
    /// No job before this rank is waiting behind the walk.
    first_passed: Rank,
    /// A job has started beside the only reservation, which other nodes might serve as well.
    may_shift: bool,
}

/// Those for whom a miss holds: a lane, or only one user or the jobs that insist on their switches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Missed {
    lane: LaneKey,
    owner: Option<Uid>,
    picky: bool,
}

pub enum Outcome {
    Start(Start),
    Preempt(Start),
    /// About this many microseconds of work were done.
    Worked(usize),
    /// The reservation should be made anew before a job is turned away for it.
    Shift,
    Finished,
}

/// The work of one slice, and the most between two looks at whether the job in hand still fits.
pub const SLICE: usize = 48;

impl Missed {
    fn whole(lane: LaneKey) -> Self {
        Self { lane, owner: None, picky: false }
    }
}

impl Pass {
    pub fn new() -> Self {
        Self {
            hopefuls: Agenda::new(),
            misses: HashMap::default(),
            first_passed: Rank::LAST,
            may_shift: false,
        }
    }

    pub fn begin(&mut self, situation: &Situation, occupancy: &Occupancy) {
        self.hopefuls.clear();
        self.misses.clear();
        (self.first_passed, self.may_shift) = (Rank::LAST, false);
        for (key, lane) in situation.open_lanes() {
            self.admit(may_start(situation, occupancy, &lane.leanest, lane.prey()), lane.head().rank, key);
        }
    }

    pub fn admit(&mut self, is_hopeful: bool, rank: Rank, key: LaneKey) {
        if is_hopeful {
            self.hopefuls.insert((rank, key));
        } else {
            self.first_passed = self.first_passed.min(rank);
        }
    }

    pub fn is_finished(&self) -> bool {
        self.hopefuls.is_empty()
    }

    pub fn step(&mut self, situation: &Situation, occupancy: &Occupancy, plan: &mut Plan) -> Outcome {
        let Some(&(rank, key)) = self.hopefuls.first() else { return Outcome::Finished };
        let lane = situation.queue.lane(key);
        let Some((lane, entry)) =
            lane.and_then(|lane| Some((lane, self.next_in(situation, occupancy, key, lane, rank)?)))
        else {
            self.hopefuls.pop_first();
            return Outcome::Worked(0);
        };
        if entry.rank > rank {
            return self.move_on(entry.rank, 0);
        }
        let ask = Ask::of(&situation.machine, situation.now, entry);
        let missed = Missed {
            lane: key,
            owner: plan.depends_on(occupancy, key, ask.owner),
            picky: ask.picky_until.is_some(),
        };
        if ask.latest_start() < situation.now || self.has_missed(missed, entry.demand) {
            return self.pass_over(rank, 1);
        }
        // Only the calendar shows allotments, and a hunt reads it too.
        if !plan.has_begun() && (ask.prey.is_some() || !situation.allotments.is_empty()) {
            return Outcome::Worked(plan.prepare(situation, occupancy));
        }
        if let Some(placement) = present::fit(situation, occupancy, plan, &ask) {
            return self.judge(situation, occupancy, plan, entry, &ask, &placement);
        }
        if self.may_shift && present::may_fit(situation, occupancy, ask.shape) {
            return Outcome::Shift;
        }
        if let Some(hunt) = Hunt::new(situation, occupancy, plan, &ask) {
            let work = hunt.work();
            if !plan.is_complete_before(rank.of_job()) {
                return Outcome::Worked(work + reserve_towards(situation, occupancy, plan, rank.of_job()));
            }
            match hunt.choose().and_then(|takeover| self.take_over(situation, plan, entry, &ask, &takeover)) {
                Some(outcome) => return outcome,
                // Its reservation will show the next of its lane whether enough is left for that one too.
                None if plan.is_due(situation, lane) => return self.pass_over(rank, work),
                None => self.note_miss(missed, lane, &ask, |_| true),
            }
        } else {
            self.note_miss(missed, lane, &ask, |ask| can_start(situation, occupancy, plan, ask));
        }
        self.pass_over(rank, 4 + occupancy.vacancy.open_nodes() / 16)
    }

    fn next_in<'a>(
        &mut self,
        situation: &Situation,
        occupancy: &Occupancy,
        key: LaneKey,
        lane: &'a Lane,
        from: Rank,
    ) -> Option<&'a Entry> {
        let misses = self.misses.get(&Missed::whole(key)).map_or(&[][..], Vec::as_slice);
        let hopeful = |demand| !misses.iter().any(|miss| miss.within(demand));
        let open = hopeful(lane.least()) && may_start(situation, occupancy, &lane.leanest, lane.prey());
        if !open || !misses.is_empty() {
            self.first_passed = self.first_passed.min(from);
        }
        open.then(|| lane.first_from(from, hopeful)).flatten()
    }

    fn pass_over(&mut self, rank: Rank, work: usize) -> Outcome {
        self.first_passed = self.first_passed.min(rank);
        self.move_on(rank.next(), work)
    }

    fn move_on(&mut self, rank: Rank, work: usize) -> Outcome {
        if let Some((_, key)) = self.hopefuls.pop_first() {
            self.hopefuls.insert((rank, key));
        }
        Outcome::Worked(work)
    }

    fn has_missed(&self, missed: Missed, demand: Demand) -> bool {
        let misses = [missed, Missed { picky: false, ..missed }].map(|missed| self.misses.get(&missed));
        misses.into_iter().flatten().flatten().any(|miss| miss.within(demand))
    }

    /// Records the least demand that fails like this one, so that it rules out as much of the lane as it can.
    fn note_miss(&mut self, missed: Missed, lane: &Lane, ask: &Ask, fits: impl Fn(&Ask) -> bool) {
        let (lenient, shape, span) = (ask.lenient(), &lane.leanest, lane.shortest);
        let lesser =
            [Ask { shape, span, ..lenient }, Ask { shape, ..lenient }, Ask { span, ..lenient }, lenient];
        let same = |other: &Ask| !missed.picky && other.demand() == ask.demand();
        let (missed, demand) = match lesser.iter().find(|other| same(other) || !fits(other)) {
            Some(other) => (Missed { picky: false, ..missed }, other.demand()),
            None => (missed, ask.demand()),
        };
        let misses = self.misses.entry(missed).or_default();
        misses.retain(|&miss| !demand.within(miss));
        misses.push(demand);
    }

    /// Starts a job that fits, once every job ahead of it that could be delayed has its reservation.
    fn judge(
        &mut self,
        situation: &Situation,
        occupancy: &Occupancy,
        plan: &mut Plan,
        entry: &Entry,
        ask: &Ask,
        placement: &Placement,
    ) -> Outcome {
        let rank = entry.rank.of_job();
        if self.first_passed < rank
            && !plan.is_complete_before(rank)
            && (plan.has_begun() || is_contested(situation, rank, ask.shape))
        {
            return Outcome::Worked(reserve_towards(situation, occupancy, plan, rank));
        }
        self.may_shift = plan.binding().len() == 1 && situation.machine.node_count() > 1;
        Outcome::Start(self.start(
            &situation.ledger,
            plan.grant(situation.now, ask, DAWN, placement),
            entry,
            placement,
        ))
    }

    fn start(&self, ledger: &Ledger, time_limit: TimeLimit, entry: &Entry, placement: &Placement) -> Start {
        let shape = &entry.choice().shape;
        Start {
            job: entry.waiting.job,
            partition: ledger.machine().partition(shape.partition()).name.clone(),
            allocation: ledger.allocate(shape, placement),
            time_limit,
            allotment: shape.allotment_id(),
            victims: Vec::new(),
            backfilled: self.first_passed < entry.rank.of_job(),
        }
    }

    /// Jobs are ended first, and others are suspended only once those have gone. `None` is to wait for that.
    fn take_over(
        &self,
        situation: &Situation,
        plan: &Plan,
        entry: &Entry,
        ask: &Ask,
        takeover: &Takeover,
    ) -> Option<Outcome> {
        let Takeover { placement, from } = takeover;
        let is_at_once = from.iter().all(|candidate| candidate.exposure.stays());
        let is_due = |victim: &&Candidate| victim.is_victim() && victim.exposure.stays() == is_at_once;
        let victims: Vec<_> = from.iter().filter(is_due).map(|victim| victim.job).collect();
        if victims.is_empty() && !is_at_once {
            return None;
        }
        let limit = plan.grant(situation.now, ask, DAWN, placement);
        let start = Start { victims, ..self.start(&ledger_after(situation, from), limit, entry, placement) };
        Some(if is_at_once { Outcome::Start(start) } else { Outcome::Preempt(start) })
    }
}

/// The ledger as it will be once these jobs have made way.
fn ledger_after(situation: &Situation, going: &[Candidate]) -> Ledger {
    let mut ledger = situation.ledger.clone();
    for &Candidate { job, exposure, .. } in going {
        ledger.release(job);
        if let Some(holding) = situation.holdings.get(&job).filter(|_| Exposure::stays(exposure)) {
            let partition = situation.machine.partition_id(&holding.partition);
            ledger.hold(job, holding.owner, partition, &without_cpus(&holding.allocation).into());
        }
    }
    ledger
}

/// A quick test that rules out most of what can neither start nor preempt now.
pub fn may_start(
    situation: &Situation,
    occupancy: &Occupancy,
    shape: &ShapeRef,
    prey: Option<&Prey>,
) -> bool {
    present::may_fit(situation, occupancy, shape)
        || prey.is_some_and(|prey| hunt::has_quarry(situation, occupancy, shape, prey))
}

/// Whether it fits what is free now, or would once it had preempted.
pub fn can_start(situation: &Situation, occupancy: &Occupancy, plan: &Plan, ask: &Ask) -> bool {
    present::fit(situation, occupancy, plan, ask).is_some()
        || Hunt::new(situation, occupancy, plan, ask).is_some()
}

/// Whether any job before `rank` could use a node or a licence that this shape could.
fn is_contested(situation: &Situation, rank: Rank, shape: &ShapeRef) -> bool {
    let mut ahead = situation
        .open_lanes()
        .filter(|(_, lane)| lane.head().rank < rank && lane.last_reserver >= Some(lane.head().rank));
    ahead.any(|(_, lane)| competes(situation, &lane.leanest, shape))
}

pub fn competes(situation: &Situation, ahead: &ShapeRef, behind: &ShapeRef) -> bool {
    let nodes = if backfills(situation) {
        ahead.nodes()
    } else {
        situation.machine.partition_nodes(ahead.partition())
    };
    let shared =
        |&(license, _): &(LicenseId, u32)| behind.licenses().iter().any(|&(other, _)| other == license);
    !nodes.is_disjoint(behind.nodes()) || ahead.licenses().iter().any(shared)
}

/// Makes a few more reservations, and fewer at first: one of the earliest often turns the job away.
fn reserve_towards(situation: &Situation, occupancy: &Occupancy, plan: &mut Plan, rank: Rank) -> usize {
    let (mut work, enough) = (0, SLICE.min(4 * plan.binding().len() + 1));
    while work < enough && !plan.is_complete_before(rank) {
        work += match plan.has_begun() {
            true => 1 + 2 * plan.extend(situation, occupancy),
            false => plan.prepare(situation, occupancy),
        };
    }
    work
}
