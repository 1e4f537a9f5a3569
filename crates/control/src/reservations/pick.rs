//! Chooses a reservation's nodes, and checks that jobs and other reservations leave it all that it is to have.

use foldhash::{HashMap, HashSet};
use muster_model::ReservationFlag::{AllNodes, IgnoreJobs, Maint, Overlap, SpecNodes};
use muster_model::{Job, JobId, Reservation, Text, hostlist};
use muster_plan::place::{Machine, NodeId, NodeSet, nodes_with_features};
use muster_wire::request::Refusal;

use super::edit::{Draft, INVALID_NODES};
use super::{nodes_of, times};
use crate::admission::refusal;
use crate::state::State;

const BUSY: &str = "Requested nodes are busy";

/// What stands in the way of one reservation.
pub struct Picker<'a> {
    state: &'a State,
    machine: &'a Machine,
    wanted: &'a Reservation,
    /// The other reservations that hold at the same time.
    rivals: Vec<&'a Reservation>,
    /// The cores that they have of each node and will not share, and one of them to name.
    reserved: HashMap<NodeId, (u32, &'a Text)>,
    /// All their nodes, shared or not.
    contested: NodeSet,
}

/// Each node with its number of cores.
pub type Picked = Vec<(NodeId, u32)>;

fn shares_nodes(reservation: &Reservation) -> bool {
    reservation.has(Maint) || reservation.has(Overlap)
}

fn all_cores(machine: &Machine, node: NodeId) -> u32 {
    machine.capacity(node).cpus() / machine.node(node).hardware.cpus_per_core()
}

pub fn cores_of(machine: &Machine, reservation: &Reservation) -> Picked {
    let parts: HashMap<&Text, u32> = reservation.parts.iter().map(|(name, cores)| (name, *cores)).collect();
    let cores =
        |node| parts.get(machine.node_name(node)).copied().unwrap_or_else(|| all_cores(machine, node));
    nodes_of(machine, reservation).map(|node| (node, cores(node))).collect()
}

pub fn assign(machine: &Machine, reservation: &mut Reservation, mut picked: Picked) {
    picked.sort_unstable_by_key(|&(node, _)| machine.index_of(node));
    reservation.nodes =
        hostlist::compress(picked.iter().map(|&(node, _)| machine.node_name(node).as_str())).into();
    let parts = picked.into_iter().filter(|&(node, cores)| cores < all_cores(machine, node));
    reservation.parts = parts.map(|(node, cores)| (machine.node_name(node).clone(), cores)).collect();
}

impl<'a> Picker<'a> {
    pub fn new(state: &'a State, wanted: &'a Reservation) -> Self {
        let (machine, others) = (state.machine(), state.records().head.reservations.iter().map(|it| &**it));
        let rivals: Vec<_> = others.filter(|it| it.name != wanted.name && times::meet(it, wanted)).collect();
        let (mut reserved, mut contested) = (HashMap::default(), NodeSet::default());
        for rival in &rivals {
            for (node, cores) in cores_of(machine, rival) {
                contested.insert(node);
                if !shares_nodes(wanted) && !shares_nodes(rival) {
                    reserved.entry(node).or_insert((0, &rival.name)).0 += cores;
                }
            }
        }
        Self { state, machine, wanted, rivals, reserved, contested }
    }

    /// The nodes that the draft asks for, with those that it has already before any other.
    pub fn pick(&self, draft: &Draft) -> Result<Picked, Refusal> {
        let (wanted, listed) = (self.wanted, self.listed()?);
        let count = draft
            .node_count
            .or(Some(listed.len() as u32).filter(|_| wanted.has(SpecNodes) || wanted.cores.is_none()));
        let count = count.filter(|&count| count > 0);
        if wanted.has(SpecNodes) && count == Some(listed.len() as u32) {
            return Ok(listed
                .into_iter()
                .zip(0..)
                .map(|(node, at)| (node, self.share(node, at, count)))
                .collect());
        }
        let pool = self.pool()?;
        let is_listed: HashSet<NodeId> = listed.into_iter().collect();
        let mut nodes: Vec<NodeId> =
            pool.iter().filter(|node| wanted.has(SpecNodes) || self.is_up(*node)).collect();
        nodes.extend(is_listed.iter().filter(|&&node| wanted.has(SpecNodes) && !pool.contains(node)));
        nodes.sort_by_cached_key(|&node| (!is_listed.contains(&node), self.dislike(node)));
        match (count, wanted.cores) {
            (Some(count), _) => self.so_many_nodes(&nodes, count),
            (None, Some(cores)) => self.so_many_cores(&nodes, cores),
            (None, None) if wanted.partition.is_some() => Ok(whole(self.machine, pool.iter())),
            (None, None) => Err(Refusal::because(
                INVALID_NODES,
                "give Nodes=, NodeCnt= or CoreCnt=, or Flags=LICENSE_ONLY",
            )),
        }
    }

    fn listed(&self) -> Result<Vec<NodeId>, Refusal> {
        if self.wanted.has(AllNodes) {
            return Ok(everything(self.machine, self.wanted).iter().collect());
        }
        let find = |name: Text| {
            let unknown = || Refusal::because(INVALID_NODES, format!("there is no node {name:?}"));
            self.machine.node_id(&name).ok_or_else(unknown)
        };
        let names = hostlist::expand(&self.wanted.nodes).unwrap_or_default();
        Ok(names.into_iter().map(find).collect::<Result<NodeSet, _>>()?.iter().collect())
    }

    /// The nodes of its partition, or of the default one, that have its features.
    fn pool(&self) -> Result<NodeSet, Refusal> {
        let name =
            self.wanted.partition.as_ref().or(self.state.config().default_partition().map(|it| &it.name));
        let partition = name.and_then(|name| self.machine.partition_id(name));
        let nodes = partition.map_or(self.machine.all(), |id| self.machine.partition_nodes(id));
        let features = self.wanted.features.as_deref().unwrap_or_default();
        Ok(nodes_with_features(self.machine, features).map_err(refusal)?.intersection(nodes))
    }

    /// The cores that it takes of the node at a position among `count`.
    fn share(&self, node: NodeId, position: u32, count: Option<u32>) -> u32 {
        let each = |(cores, count): (u32, u32)| (cores / count + u32::from(position < cores % count)).max(1);
        self.wanted.cores.zip(count).map_or_else(|| all_cores(self.machine, node), each)
    }

    fn so_many_nodes(&self, nodes: &[NodeId], count: u32) -> Result<Picked, Refusal> {
        let mut picked = Picked::new();
        for &node in nodes {
            let cores = self.share(node, picked.len() as u32, Some(count));
            picked.extend(
                (picked.len() < count as usize && cores <= self.spare(node)).then_some((node, cores)),
            );
        }
        let detail = format!("it needs {count} nodes, and {} can be had at that time", picked.len());
        if picked.len() == count as usize { Ok(picked) } else { Err(Refusal::because(BUSY, detail)) }
    }

    fn so_many_cores(&self, nodes: &[NodeId], cores: u32) -> Result<Picked, Refusal> {
        let (mut picked, mut left) = (Picked::new(), cores);
        for &node in nodes {
            if let taken @ 1.. = left.min(self.spare(node)) {
                picked.push((node, taken));
                left -= taken;
            }
        }
        let detail = format!("it needs {cores} cores, and {} can be had at that time", cores - left);
        if left == 0 { Ok(picked) } else { Err(Refusal::because(BUSY, detail)) }
    }

    /// Its nodes, with others in place of those that are down or drained, and whether any is left so.
    pub fn mended(&self) -> (Picked, bool) {
        let mut picked = cores_of(self.machine, self.wanted);
        let own: NodeSet = picked.iter().map(|&(node, _)| node).collect();
        let mut spares: Vec<NodeId> = self.pool().unwrap_or_default().difference(&own).iter().collect();
        spares.retain(|&node| self.is_up(node));
        spares.sort_by_cached_key(|&node| self.dislike(node));
        for (node, cores) in picked.iter_mut().filter(|(node, _)| !self.is_up(*node)) {
            let is_whole = *cores == all_cores(self.machine, *node) && self.wanted.cores.is_none();
            let needed = |spare| if is_whole { all_cores(self.machine, spare) } else { *cores };
            if let Some(at) = spares.iter().position(|&spare| needed(spare) <= self.spare(spare)) {
                (*node, *cores) = (spares[at], needed(spares.remove(at)));
            }
        }
        let is_lacking = picked.iter().any(|&(node, _)| !self.is_up(node));
        (picked, is_lacking)
    }

    fn is_up(&self, node: NodeId) -> bool {
        is_up(self.state, node)
    }

    fn dislike(&self, node: NodeId) -> impl Ord + use<> {
        let weight = self.machine.node(node).hardware.weight;
        (self.contested.contains(node), self.jobs_on(node).next().is_some(), weight, node)
    }

    /// The jobs of others that may still be on the node when it starts, each with its CPUs there.
    fn jobs_on(&self, node: NodeId) -> impl Iterator<Item = (JobId, u32)> {
        let shares = self.state.ledger().held_on(node).shares();
        let lasting = shares.filter(|&(id, _)| self.state.job(id).is_some_and(|job| self.is_in_the_way(job)));
        lasting.map(|(id, share)| (id, share.cpus.len()))
    }

    fn is_in_the_way(&self, job: &Job) -> bool {
        job.active_run().is_some_and(|run| {
            let lasts =
                run.suspended_since.is_some() || run.end_by().is_none_or(|end| end > self.wanted.start);
            lasts && run.tenure.as_ref().is_none_or(|tenure| tenure.reservation != self.wanted.name)
        })
    }

    fn spare_of_reservations(&self, node: NodeId) -> u32 {
        all_cores(self.machine, node).saturating_sub(self.reserved.get(&node).map_or(0, |&(cores, _)| cores))
    }

    fn spare(&self, node: NodeId) -> u32 {
        let is_counted = |&(id, _): &(JobId, u32)| {
            let tenure = self.state.job(id).and_then(|job| job.run.as_ref()?.tenure.as_ref());
            let is_within_rival =
                self.reserved.get(&node).zip(tenure).is_some_and(|(it, own)| *it.1 == own.reservation);
            !self.wanted.has(IgnoreJobs) && !is_within_rival
        };
        let cpus: u32 = self.jobs_on(node).filter(is_counted).map(|(_, cpus)| cpus).sum();
        self.spare_of_reservations(node)
            .saturating_sub(cpus.div_ceil(self.machine.node(node).hardware.cpus_per_core()))
    }

    pub fn check_nodes(&self, picked: &Picked) -> Result<(), Refusal> {
        let Some(&(node, cores)) = picked.iter().find(|&&(node, cores)| cores > self.spare(node)) else {
            return Ok(());
        };
        let name = self.machine.node_name(node);
        Err(match (self.reserved.get(&node), self.jobs_on(node).next()) {
            (Some((_, rival)), _) if cores > self.spare_of_reservations(node) => Refusal::because(
                "Requested reservation overlaps with another reservation",
                format!("reservation {rival} has {name} at that time; Flags=OVERLAP or MAINT allows it"),
            ),
            (_, Some((job, _))) if cores <= all_cores(self.machine, node) => Refusal::because(
                BUSY,
                format!("job {job} may still run on {name} then; Flags=IGNORE_JOBS allows it"),
            ),
            _ => Refusal::because(BUSY, format!("{name} has fewer than {cores} cores")),
        })
    }

    pub fn check_licenses(&self) -> Result<(), Refusal> {
        for license in self.wanted.licenses.iter().filter(|_| !shares_nodes(self.wanted)) {
            let same = self
                .rivals
                .iter()
                .flat_map(|rival| &rival.licenses)
                .filter(|other| other.name == license.name);
            let taken: u64 = same.map(|other| u64::from(other.count)).sum();
            let total = self.machine.license_id(&license.name).map_or(0, |id| self.machine.license_total(id));
            if taken + u64::from(license.count) > total.into() {
                let detail =
                    format!("other reservations have {taken} of the {total} of {} then", license.name);
                return Err(Refusal::because("Invalid license specification", detail));
            }
        }
        Ok(())
    }
}

pub fn is_up(state: &State, node: NodeId) -> bool {
    let record = &state.nodes()[state.machine().index_of(node)].record;
    record.down.is_none() && !record.is_drained() && !record.future
}

/// What `Nodes=ALL` stands for: the nodes of its partition, or of the cluster.
pub fn everything<'a>(machine: &'a Machine, reservation: &Reservation) -> &'a NodeSet {
    let partition = reservation.partition.as_ref().and_then(|name| machine.partition_id(name));
    partition.map_or(machine.all(), |id| machine.partition_nodes(id))
}

pub fn whole(machine: &Machine, nodes: impl IntoIterator<Item = NodeId>) -> Picked {
    nodes.into_iter().map(|node| (node, all_cores(machine, node))).collect()
}
