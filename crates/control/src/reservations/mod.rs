//! What advance reservations mean: when they hold, who may use them, and what the planner is told of them.

pub(crate) mod edit;
pub(crate) mod pick;
pub(crate) mod times;

use muster_accounts::{Book, QosFlag};
use muster_config::{Config, PartitionConfig};
use muster_model::ReservationFlag::{AnyNodes, Flex, Magnetic, Maint, Overlap};
use muster_model::{Identity, JobSpec, Reservation, Shared, Tenure, Text, Time, Uid, hostlist};
use muster_plan::place::{Machine, NodeId};
use muster_plan::schedule::{Allotment, AllotmentId};
use muster_wire::request::Refusal;
use smallvec::SmallVec;

pub const INVALID: &str = "Requested reservation is invalid";

/// So many times of a reservation that recurs are planned around.
const TIMES_PLANNED: usize = 32;

/// The reservations, and what it takes to tell who may use them. Positions in `all` are the planner's ids.
#[derive(Clone, Copy)]
pub struct Reservations<'a> {
    pub all: &'a [Shared<Reservation>],
    pub book: &'a Book,
    pub admins: &'a [Uid],
}

/// The names in `--reservation`.
pub fn named(spec: &JobSpec) -> impl Iterator<Item = &str> + Clone {
    spec.labels.reservation.iter().flat_map(|list| list.split(',')).filter(|name| !name.is_empty())
}

pub fn unknown(name: &str) -> Refusal {
    Refusal::because(INVALID, format!("there is no reservation {name:?}; see: sinfo -T"))
}

impl<'a> Reservations<'a> {
    pub fn find(self, name: &str) -> Option<(AllotmentId, &'a Reservation)> {
        self.with_ids().find(|(_, reservation)| *reservation.name == *name)
    }

    pub fn tenure(self, config: &Config, id: AllotmentId) -> Tenure {
        let reservation = &self.all[id.0 as usize];
        Tenure { reservation: reservation.name.clone(), cutoff: cutoff(config, reservation) }
    }

    fn with_ids(self) -> impl Iterator<Item = (AllotmentId, &'a Reservation)> {
        (0..).map(AllotmentId).zip(self.all.iter().map(|reservation| &**reservation))
    }

    /// Whether it lists the user, and the account or one above it.
    pub fn lists(self, reservation: &Reservation, who: &Identity, account: Option<&Text>) -> bool {
        let is_in_group = |gid: u32| who.gid.0 == gid || who.groups.iter().any(|own| own.0 == gid);
        let is_within =
            |name: &Text| account.is_some_and(|own| own == name || self.book.is_within(own, name));
        reservation.users.admits(|user| user.id == Some(who.uid.0))
            && reservation.groups.admits(|group| group.id.is_some_and(is_in_group))
            && reservation.accounts.admits(|listed| is_within(&listed.name))
    }

    /// Whether it lists the user with one of the accounts that they have.
    pub fn is_for(self, reservation: &Reservation, who: &Identity) -> bool {
        let accounts =
            self.book.associations.keys().filter(|key| self.book.is_member(&who.user, &key.account));
        let accounts = accounts.map(|key| Some(&key.account));
        // With no account at all, anybody would pass a list of denied ones.
        let mut accounts =
            reservation.accounts.members.is_empty().then_some(None).into_iter().chain(accounts);
        accounts.any(|account| self.lists(reservation, who, account))
    }

    fn admits(self, reservation: &Reservation, owner: &Identity, spec: &JobSpec) -> bool {
        self.admins.contains(&owner.uid) || self.lists(reservation, owner, spec.labels.account.as_ref())
    }

    /// Refuses a job that names a reservation which it cannot use.
    pub fn check(self, owner: &Identity, spec: &JobSpec) -> Result<(), Refusal> {
        named(spec).try_for_each(|name| {
            let (_, reservation) = self.find(name).ok_or_else(|| unknown(name))?;
            let detail = || format!("reservation {name} is not for this user, group or account");
            let is_admitted = self.admits(reservation, owner, spec);
            is_admitted
                .then_some(())
                .ok_or_else(|| Refusal::because("Access denied to requested reservation", detail()))
        })
    }

    /// Where a job may run in a partition, the favourite first. `None` is outside all reservations.
    pub fn open_to(
        self,
        owner: &Identity,
        spec: &JobSpec,
        partition: &PartitionConfig,
    ) -> SmallVec<[Option<AllotmentId>; 1]> {
        let mut own = named(spec).filter_map(|name| self.find(name)).peekable();
        if own.peek().is_some() {
            return own.filter(|(_, it)| self.admits(it, owner, spec)).map(|(id, _)| Some(id)).collect();
        }
        let attracts =
            |it: &Reservation| it.has(Magnetic) && self.lists(it, owner, spec.labels.account.as_ref());
        let magnets = self.with_ids().filter(|(_, it)| attracts(it)).map(|(id, _)| Some(id));
        magnets.chain(self.requirement(spec, partition).is_none().then_some(None)).collect()
    }

    /// What keeps a job from running outside all reservations, if anything does.
    pub fn requirement(self, spec: &JobSpec, partition: &PartitionConfig) -> Option<String> {
        if partition.requires_reservation {
            return Some(format!("partition {} has ReqResv=YES", partition.name));
        }
        let by_qos = self.book.qos_of(spec).is_some_and(|qos| qos.has(QosFlag::RequiresReservation));
        by_qos.then(|| "the job's QOS has Flags=RequiresReservation".into())
    }
}

/// Those of its nodes that are configured.
pub fn nodes_of(machine: &Machine, reservation: &Reservation) -> impl Iterator<Item = NodeId> {
    let names = hostlist::expand(&reservation.nodes).unwrap_or_default();
    names.into_iter().filter_map(|name| machine.node_id(&name))
}

/// When the jobs that run in it are ended.
pub fn cutoff(config: &Config, reservation: &Reservation) -> Option<Time> {
    config.reservations.overrun.end(reservation.end()).filter(|_| !reservation.has(Flex))
}

pub fn allotments(machine: &Machine, all: &[Shared<Reservation>]) -> Vec<Allotment> {
    (0..).map(AllotmentId).zip(all).map(|(id, reservation)| allotment(machine, id, reservation)).collect()
}

fn allotment(machine: &Machine, id: AllotmentId, reservation: &Reservation) -> Allotment {
    let part = |(name, cores): &(Text, u32)| {
        let node = machine.node_id(name)?;
        Some((node, cores.saturating_mul(machine.node(node).hardware.cpus_per_core())))
    };
    let licenses = reservation.licenses.iter();
    Allotment {
        id,
        name: reservation.name.clone(),
        nodes: nodes_of(machine, reservation).collect(),
        parts: reservation.parts.iter().filter_map(part).collect(),
        licenses: licenses.filter_map(|it| Some((machine.license_id(&it.name)?, it.count))).collect(),
        windows: times::of(reservation).take(TIMES_PLANNED).collect(),
        binds_nodes: !reservation.has(Flex) && !reservation.has(AnyNodes),
        binds_time: !reservation.has(Flex),
        cutoff: cutoff(machine.config(), reservation),
        precedence: if reservation.has(Maint) { 2 } else { reservation.has(Overlap).into() },
    }
}
