//! Turns a job's place in a partition into the choices that reservations, preemption and its QOS give it there.

use muster_accounts::{Book, QosFlag};
use muster_model::{Identity, JobSpec, Text};
use muster_plan::schedule::{Choice, Planner};
use muster_wire::request::{Refusal, headline};
use smallvec::SmallVec;

use crate::admission::refusal;
use crate::pecking::Pecking;
use crate::reservations::Reservations;

#[derive(Clone, Copy)]
pub struct Usher<'a> {
    pub reservations: Reservations<'a>,
    pub pecking: &'a Pecking,
}

impl Usher<'_> {
    /// At least one, or why there is none.
    pub fn choices(
        self,
        planner: &mut Planner,
        owner: &Identity,
        spec: &JobSpec,
        mut plain: Choice,
    ) -> Result<SmallVec<[Choice; 1]>, Refusal> {
        let partition = planner.machine().partition(plain.shape.partition());
        plain.prey = self.pecking.prey(spec, &partition.name);
        plain.reserves &= !self.reservations.book.qos_of(spec).is_some_and(|qos| qos.has(QosFlag::NoReserve));
        let open = self.reservations.open_to(owner, spec, partition);
        if open[..] == [None] {
            return Ok([plain].into());
        }
        let rule =
            self.reservations.requirement(spec, partition).unwrap_or_else(|| "it may not use its own".into());
        let mut failure =
            Refusal::because(headline::ACCESS_DENIED, format!("the job needs a reservation: {rule}"));
        let (name, mut choices) = (partition.name.clone(), SmallVec::new());
        for allotment in open {
            match planner.admit_within(allotment, &spec.resources, &name) {
                Ok(shape) => choices.push(Choice { shape, ..plain.clone() }),
                Err(unfit) => failure = refusal(unfit),
            }
        }
        if choices.is_empty() { Err(failure) } else { Ok(choices) }
    }
}

/// All that it reads of each QOS, besides who preempts whom.
pub fn qos_rules(book: &Book) -> impl Iterator<Item = (&Text, [bool; 2])> {
    let rules = book.qos.iter().map(|(name, qos)| {
        (name, [QosFlag::NoReserve, QosFlag::RequiresReservation].map(|flag| qos.has(flag)))
    });
    rules.filter(|(_, flags)| flags.contains(&true))
}
