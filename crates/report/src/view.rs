//! A snapshot as one person may see it.

use std::borrow::Cow;

use muster_config::{Config, PartitionConfig};
use muster_control::Snapshot;
use muster_model::{Identity, Job, JobRef, Reservation, Time, hostlist};
use muster_plan::place::NodeId;
use muster_plan::schedule::{Allotment, Planned};
use muster_wire::request::{Refusal, headline};

use crate::Result;
use crate::value::Value;

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub config: &'a Config,
    pub now: Time,
    pub asker: &'a Identity,
    is_admin: bool,
}

impl<'a> View<'a> {
    pub fn new(snapshot: &'a Snapshot, asker: &'a Identity) -> Self {
        Self {
            snapshot,
            config: &snapshot.config,
            now: snapshot.now,
            asker,
            is_admin: snapshot.rights(asker).is_operator(),
        }
    }

    pub fn owns(self, job: &Job) -> bool {
        job.owner.uid == self.asker.uid
    }

    pub fn may_see(self, job: &Job) -> bool {
        let coordinates = |account| self.snapshot.book.coordinates(&self.asker.user, account);
        let is_open = self.is_admin || !self.config.private_data.jobs || self.owns(job);
        is_open || job.spec.labels.account.as_ref().is_some_and(coordinates)
    }

    pub fn jobs(self) -> impl DoubleEndedIterator<Item = &'a Job> {
        self.snapshot.jobs().filter(move |job| self.may_see(job))
    }

    pub fn resolve(self, name: &JobRef) -> Vec<&'a Job> {
        let mut jobs = self.snapshot.resolve(name);
        jobs.retain(|job| self.may_see(job));
        jobs
    }

    /// Whether it is left out unless it is named, or all are asked for.
    pub fn hides(self, partition: &PartitionConfig) -> bool {
        !self.is_admin && (partition.hidden || !self.snapshot.is_in_allowed_groups(self.asker, partition))
    }

    /// Each with what the planner has made of it, whether the asker may see it or not.
    pub fn reservations(self) -> impl Iterator<Item = (&'a Reservation, &'a Allotment)> + Clone {
        let both = self.snapshot.reservations().all.iter().zip(self.snapshot.outlook.allotments());
        both.map(|(reservation, allotment)| (&**reservation, &**allotment))
    }

    /// Those that hold now on the node.
    pub fn reservations_on(self, node: NodeId) -> impl Iterator<Item = &'a Reservation> + Clone {
        let here = self
            .reservations()
            .filter(move |(it, allotment)| it.is_active(self.now) && allotment.nodes.contains(node));
        here.map(|(reservation, _)| reservation)
    }

    pub fn may_see_reservation(self, reservation: &Reservation) -> bool {
        self.is_admin
            || !self.config.private_data.reservations
            || self.snapshot.reservations().is_for(reservation, self.asker)
    }

    pub fn may_see_nodes(self) -> Result<()> {
        self.require(!self.config.private_data.nodes, "nodes")
    }

    pub fn may_see_partitions(self) -> Result<()> {
        self.require(!self.config.private_data.partitions, "partitions")
    }

    fn require(self, is_public: bool, what: &str) -> Result<()> {
        if is_public || self.is_admin {
            return Ok(());
        }
        Err(Refusal::because(headline::ACCESS_DENIED, format!("this cluster has PrivateData={what}")))
    }

    pub fn reason(self, job: &Job) -> Cow<'static, str> {
        self.snapshot.reason(job).word()
    }

    pub fn expected_start(self, job: &Job) -> Option<Time> {
        self.plan_for(job).map(|planned| planned.start)
    }

    pub fn expected_nodes(self, job: &Job) -> Value<'a> {
        self.plan_for(job)
            .map(|planned| Value::Hosts(self.node_list(planned.nodes.iter().copied()).into()))
            .into()
    }

    pub fn node_list(self, nodes: impl IntoIterator<Item = NodeId>) -> String {
        let machine = self.snapshot.outlook.machine();
        let mut indices: Vec<usize> = nodes.into_iter().map(|node| machine.index_of(node)).collect();
        indices.sort_unstable();
        hostlist::compress(indices.iter().map(|&index| self.config.nodes[index].name.as_str()))
    }

    /// The forecast is costly, so it is not made for a job that the planner does not have.
    fn plan_for(self, job: &Job) -> Option<&'a Planned> {
        (job.is_pending() && job.eligible.is_some()).then(|| self.snapshot.forecast().get(job.id))?
    }
}
