//! Random reservations, and the rules that they and preemption have to keep. The rules follow the events alone.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use muster_control::{Event, JobEvent, Records};
use muster_model::ReservationFlag::{
    AnyNodes, Flex, Hourly, IgnoreJobs, Magnetic, Maint, NoHoldJobsAfter, Overlap,
};
use muster_model::{
    Allocation, Enrolled, Job, JobId, LicenseCount, Outcome, Preemption, Reservation,
    ReservationChange as Change, ReservationVerb, Seconds, Sign, Tenure, Text, Time, TimeLimit, hostlist,
};
use muster_wire::request::Request;

use crate::workload::pick;
use crate::world::Outcome as Verdict;

pub const NAMES: [&str; 3] = ["r1", "r2", "r3"];

/// The PreemptExemptTime of every site that preempts.
pub const EXEMPTION: Seconds = Seconds(5);

pub fn request(rng: &mut Rng, now: Time) -> Request {
    let name = pick(rng, &NAMES).into();
    let verb = match rng.u32(..8) {
        0 => ReservationVerb::Delete(name),
        1 | 2 => {
            let changes = [
                extent(rng),
                Change::Duration(pick(rng, &[Sign::Add, Sign::Remove]), Seconds(60)),
                Change::Skip,
            ];
            ReservationVerb::Update(name, vec![pick(rng, &changes)])
        }
        _ => ReservationVerb::Create(Some(name), creation(rng, now)),
    };
    Request::ChangeReservation(verb.into())
}

fn creation(rng: &mut Rng, now: Time) -> Vec<Change> {
    let user = |uid: u32| Enrolled { name: format!("user{uid}").into(), id: Some(uid) };
    let mut changes = vec![
        Change::Start(now + Seconds(pick(rng, &[0, 0, 30, 150]))),
        Change::Duration(Sign::Set, Seconds::from_minutes(rng.u32(1..5))),
        Change::Users(pick(rng, &[Sign::Set, Sign::Remove]), vec![user(rng.u32(1000..1003))]),
        extent(rng),
    ];
    let flags = [Maint, Overlap, Flex, Magnetic, Hourly, AnyNodes, NoHoldJobsAfter];
    let flags: Vec<_> = flags.into_iter().filter(|_| rng.u32(..5) == 0).collect();
    changes.extend(
        flags.into_iter().chain(rng.bool().then_some(IgnoreJobs)).map(|flag| Change::Flag(flag, true)),
    );
    changes.extend(
        (rng.u32(..4) == 0).then(|| Change::Licenses(vec![LicenseCount { name: "lic".into(), count: 2 }])),
    );
    changes.extend((rng.u32(..8) == 0).then_some(Change::PurgeAfter(Some(Seconds(60)))));
    changes
}

fn extent(rng: &mut Rng) -> Change {
    match rng.u32(..3) {
        0 => Change::Nodes(Sign::Set, pick(rng, &["n1", "n[0-1]", "n[2-3]", "ALL"]).into()),
        1 => Change::NodeCount(rng.u32(1..3)),
        _ => Change::CoreCount(rng.u32(1..6)),
    }
}

/// Lets each reservation end for good.
pub fn last_times(records: &Records) -> impl Iterator<Item = Request> {
    let recurring = records.head.reservations.iter().filter(|it| it.has(Hourly));
    recurring.map(|it| {
        Request::ChangeReservation(
            ReservationVerb::Update(it.name.clone(), vec![Change::Flag(Hourly, false)]).into(),
        )
    })
}

#[derive(Default)]
pub struct Rules {
    reservations: BTreeMap<Text, Reservation>,
    /// The start and the partition of each job's latest attempt.
    starts: BTreeMap<JobId, (Time, Text)>,
    /// The jobs that have ever been suspended, and so may share their CPUs.
    pub suspended: BTreeSet<JobId>,
    pub reserved_starts: usize,
    pub preemptions: usize,
}

fn ensure(condition: bool, finding: impl FnOnce() -> String) -> Verdict {
    if condition { Ok(()) } else { Err(finding()) }
}

fn has_node(reservation: &Reservation, node: &str) -> bool {
    hostlist::expand(&reservation.nodes).unwrap_or_default().iter().any(|own| **own == *node)
}

impl Rules {
    pub fn follow<'a>(&mut self, event: &Event, find: impl Fn(JobId) -> Option<&'a Job>) -> Verdict {
        match event {
            Event::Reservation(name, None) => drop(self.reservations.remove(name)),
            Event::Reservation(name, Some(it)) => {
                drop(self.reservations.insert(name.clone(), Reservation::clone(it)))
            }
            Event::Job(id, JobEvent::Allocated { at, partition, allocation, time_limit, tenure, .. }) => {
                self.starts.insert(*id, (*at, partition.clone()));
                let job = find(*id).ok_or("a job started and is gone")?;
                self.check_insider(job, *at, allocation, tenure.as_deref())?;
                self.check_walls(job, (*at, *time_limit), allocation, tenure.as_deref())?;
            }
            Event::Job(id, JobEvent::Configured(at)) => {
                self.starts.get_mut(id).into_iter().for_each(|start| start.0 = *at)
            }
            Event::Job(id, JobEvent::Suspended(_)) => self.suspended.extend([*id]),
            Event::Job(id, JobEvent::Preempted(preemption)) => {
                self.preemptions += 1;
                let (&Preemption { by, at, until, .. }, (started, partition)) =
                    (preemption, &self.starts[id]);
                let is_higher = find(by).is_some_and(|job| job.spec.partitions.contains(&"short".into()));
                ensure(**partition == *"main" && is_higher, || format!("job {by} may not preempt job {id}"))?;
                ensure(until.is_none() || at >= *started + EXEMPTION, || format!("job {id} was exempt"))?;
            }
            Event::Job(id, JobEvent::Ended(end)) if end.outcome == Outcome::Preempted => {
                ensure(end.note.is_some(), || format!("job {id} was preempted by nobody"))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A job in a reservation belongs to one of its users, and keeps to its time, its nodes and its cores.
    fn check_insider(
        &mut self,
        job: &Job,
        at: Time,
        allocation: &Allocation,
        tenure: Option<&Tenure>,
    ) -> Verdict {
        let Some(tenure) = tenure else { return Ok(()) };
        self.reserved_starts += 1;
        let own = self.reservations.get(&tenure.reservation).ok_or("a job runs in no reservation")?;
        let is_listed = own.users.members.iter().any(|user| user.id == Some(job.owner.uid.0));
        let is_in_time = own.start <= at && at < own.start + own.duration && tenure.cutoff == Some(own.end());
        let is_on_nodes = own.has(AnyNodes) || allocation.node_names().all(|node| has_node(own, node));
        let is_right = is_listed != own.users.denies && (own.has(Flex) || is_in_time && is_on_nodes);
        ensure(is_right, || format!("job {} got {allocation:?} at {at:?} in {own:?}", job.id))
    }

    /// No job may still be on a node when another's reservation of all of it holds, unless its own overrides that.
    fn check_walls(
        &self,
        job: &Job,
        (at, limit): (Time, TimeLimit),
        allocation: &Allocation,
        tenure: Option<&Tenure>,
    ) -> Verdict {
        let own = tenure.and_then(|tenure| self.reservations.get(&tenure.reservation));
        let end = limit.end(at).into_iter().chain(tenure.and_then(|tenure| tenure.cutoff)).min();
        for other in self.reservations.values().filter(|&other| Some(other) != own) {
            let mut starts =
                (0..if other.has(Hourly) { 3 } else { 1 }).map(|hour| other.start + Seconds(3600 * hour));
            let meets = starts.any(|start| at < start + other.duration && end.is_none_or(|end| end > start));
            let is_kept = |node: &&str| {
                let overrides = |own: &Reservation| {
                    has_node(own, node) && (own.has(Maint) || own.has(Overlap) && !other.has(Maint))
                };
                has_node(other, node)
                    && other.parts.iter().all(|(part, _)| **part != **node)
                    && !own.is_some_and(overrides)
            };
            let taken = allocation.node_names().find(is_kept).filter(|_| meets);
            ensure(taken.is_none(), || {
                format!("job {} got {taken:?} at {at:?}, in the way of {other:?}", job.id)
            })?;
        }
        Ok(())
    }
}
