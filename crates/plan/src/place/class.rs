//! Nodes that are alike for placement, and what the lanes of their [`Amounts`] stand for.

use muster_config::{GresConfig, Hardware};
use muster_model::{GresShare, IdSet, MiB, Text};

use super::amounts::{Amounts, LANES, Lanes, counted};
use super::ask::GPU;
use super::machine::PartitionId;

/// Every subset of a node's zones may be tried for a job, so there are few.
pub(super) const MOST_ZONES: usize = 4;

/// A larger count with no files is only counted.
const MOST_GPUS: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub cpus_per_core: u32,
    /// The cores that jobs can have. Where slurm.conf counts sockets as CPUs, each socket is one.
    pub usable: IdSet,
    pub cores: u32,
    /// How far the core numbers of neighbouring sockets lie apart.
    pub socket_width: u32,
    pub memory: MiB,
    pub tmp_disk: MiB,
    /// How many jobs may share a CPU, in the partition that allows the most.
    pub depth: u32,
    /// The cores near each group of devices, or none where all are equally near. They are the first lanes.
    pub zones: Vec<IdSet>,
    pub pools: Vec<Pool>,
    pub quotas: Vec<Quota>,
    pub capacity: Amounts,
    pub gpu_lanes: Vec<usize>,
}

/// The GRES of one name and kind in one zone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pool {
    pub name: Text,
    pub kind: Option<Text>,
    pub zone: Option<usize>,
    pub count: u64,
    pub devices: IdSet,
    pub consumed: bool,
    pub lane: usize,
}

/// MaxCPUsPerNode: the CPUs that all the jobs of a partition may have together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Quota {
    pub partition: PartitionId,
    pub cpus: u32,
    /// On a node that has run out of lanes, the quota holds for each job alone.
    pub lane: Option<usize>,
}

/// What a node's partitions make of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Terms {
    pub depth: u32,
    pub quotas: Vec<(PartitionId, u32)>,
}

impl Class {
    pub fn new(hardware: &Hardware, terms: &Terms) -> Self {
        let cpus_per_core = hardware.cpus_per_core();
        let numbered = hardware.cpus / cpus_per_core;
        let usable = (0..numbered).collect::<IdSet>().difference(&hardware.reserved_cores);
        let mut class = Self {
            sockets: hardware.sockets,
            cores_per_socket: hardware.cores_per_socket,
            threads_per_core: hardware.threads_per_core,
            cpus_per_core,
            cores: usable.len(),
            usable,
            socket_width: numbered.div_ceil(hardware.sockets).max(1),
            memory: hardware.usable_memory(),
            tmp_disk: hardware.tmp_disk,
            depth: terms.depth.max(1),
            zones: Vec::new(),
            pools: Vec::new(),
            quotas: Vec::new(),
            capacity: Amounts::ZERO,
            gpu_lanes: Vec::new(),
        };
        class.assign_lanes(hardware, terms);
        class.capacity = class.whole();
        class.gpu_lanes = class.pools_of(GPU, None).map(|pool| pool.lane).collect();
        class
    }

    pub fn cpus(&self) -> u32 {
        self.cores * self.cpus_per_core
    }

    pub fn quota(&self, partition: PartitionId) -> Option<&Quota> {
        self.quotas.iter().find(|quota| quota.partition == partition)
    }

    pub fn pools_of<'a>(&'a self, name: &'a str, kind: Option<&'a str>) -> impl Iterator<Item = &'a Pool> {
        self.pools.iter().filter(move |pool| *pool.name == *name && is_kind(pool.kind.as_deref(), kind))
    }

    pub fn gres_count(&self, name: &str, kind: Option<&str>) -> u64 {
        self.pools_of(name, kind).fold(0, |sum, pool| sum.saturating_add(pool.count))
    }

    /// The cores near any of these devices.
    pub fn cores_near(&self, gres: &[GresShare]) -> IdSet {
        let mut near = IdSet::default();
        for held in gres {
            let pools =
                self.pools_of(&held.name, None).filter(|pool| !pool.devices.is_disjoint(&held.devices));
            pools.filter_map(|pool| pool.zone).for_each(|zone| near.insert_all(&self.zones[zone]));
        }
        near
    }

    /// GRES come first and quotas next. Zones are joined in pairs until they fit the lanes that are left.
    fn assign_lanes(&mut self, hardware: &Hardware, terms: &Terms) {
        let mut groups = socket_groups(hardware);
        loop {
            if groups.len() == 1 {
                groups.clear();
            }
            self.pools = pools(hardware, &groups);
            let needed = groups.len() + self.pools.len() + terms.quotas.len();
            if groups.is_empty() || (needed <= LANES && groups.len() <= MOST_ZONES) {
                break;
            }
            groups = groups.chunks(2).map(|pair| pair.iter().flat_map(IdSet::iter).collect()).collect();
        }
        self.pools.truncate(LANES);
        let cores_of = |sockets: &IdSet| {
            self.usable.iter().filter(|core| sockets.contains(core / self.socket_width)).collect()
        };
        self.zones = groups.iter().map(cores_of).collect();
        let lanes = self.zones.len() + self.pools.len()..;
        let quota =
            |(&(partition, cpus), lane)| Quota { partition, cpus, lane: (lane < LANES).then_some(lane) };
        self.quotas = terms.quotas.iter().zip(lanes).map(quota).collect();
    }

    fn whole(&self) -> Amounts {
        let mut lanes = Lanes::default();
        self.zones.iter().zip(&mut lanes).for_each(|(cores, lane)| *lane = counted(cores.len()));
        self.pools.iter().for_each(|pool| lanes[pool.lane] = counted(pool.count / pool.grain()));
        for quota in &self.quotas {
            quota.lane.into_iter().for_each(|lane| lanes[lane] = counted(quota.cpus));
        }
        Amounts {
            cpus: counted(self.cpus()),
            shares: counted(u64::from(self.cpus()) * u64::from(self.depth)),
            memory: counted(self.memory.0),
            lanes,
            ..Amounts::ZERO
        }
    }
}

impl Pool {
    /// How much one unit of its lane stands for: more than 1 only for counts such as `bandwidth:4G`.
    pub fn grain(&self) -> u64 {
        1 << (u64::BITS - self.count.leading_zeros()).saturating_sub(30)
    }
}

/// Whether GRES of kind `have` serves a request for kind `want`.
pub(super) fn is_kind(have: Option<&str>, want: Option<&str>) -> bool {
    want.is_none_or(|want| have.is_some_and(|have| have.eq_ignore_ascii_case(want)))
}

/// GPUs have numbers even where only the node knows their files.
fn has_devices(gres: &GresConfig) -> bool {
    !gres.files.is_empty() || gres.autodetect.is_some() || (*gres.name == *GPU && gres.count <= MOST_GPUS)
}

/// The sockets near a group of devices, unless all are.
fn sockets_near(hardware: &Hardware, gres: &GresConfig) -> Option<IdSet> {
    let cores = gres.cores.as_ref().filter(|_| has_devices(gres))?;
    let sockets: IdSet = cores.iter().map(|core| core / hardware.cores_per_socket).collect();
    (1..hardware.sockets).contains(&sockets.len()).then_some(sockets)
}

/// Divides the sockets so that each device is near one group. Those near no device form the last.
fn socket_groups(hardware: &Hardware) -> Vec<IdSet> {
    let mut groups: Vec<IdSet> = Vec::new();
    let mut far: IdSet = (0..hardware.sockets).collect();
    for mut near in hardware.gres.iter().filter_map(|gres| sockets_near(hardware, gres)) {
        far.remove_all(&near);
        let touched: Vec<IdSet> = groups.extract_if(.., |group| !group.is_disjoint(&near)).collect();
        touched.iter().for_each(|group| near.insert_all(group));
        groups.push(near);
    }
    groups.sort_by_key(|group| group.iter().next());
    groups.extend((!far.is_empty()).then_some(far));
    groups
}

fn pools(hardware: &Hardware, groups: &[IdSet]) -> Vec<Pool> {
    let mut pools: Vec<Pool> = Vec::new();
    for gres in hardware.gres.iter().filter(|gres| gres.count > 0) {
        let near = sockets_near(hardware, gres);
        let zone = near.and_then(|near| groups.iter().position(|group| near.is_subset(group)));
        let first: u32 =
            pools.iter().filter(|pool| pool.name == gres.name).map(|pool| pool.devices.len()).sum();
        let devices = (first..).take(if has_devices(gres) { gres.count as usize } else { 0 });
        match pools
            .iter_mut()
            .find(|pool| (&pool.name, &pool.kind, pool.zone) == (&gres.name, &gres.kind, zone))
        {
            Some(pool) => {
                pool.count = pool.count.saturating_add(gres.count);
                pool.devices.extend(devices);
            }
            None => pools.push(Pool {
                name: gres.name.clone(),
                kind: gres.kind.clone(),
                zone,
                count: gres.count,
                devices: devices.collect(),
                consumed: !gres.no_consume,
                lane: groups.len() + pools.len(),
            }),
        }
    }
    pools
}

/// The cores that any of `cpus` lie on.
pub(super) fn cores_of(cpus: &IdSet, cpus_per_core: u32) -> IdSet {
    if cpus_per_core == 1 { cpus.clone() } else { cpus.iter().map(|cpu| cpu / cpus_per_core).collect() }
}

pub(super) fn cpus_of(cores: impl IntoIterator<Item = u32>, cpus_per_core: u32) -> IdSet {
    cores.into_iter().flat_map(|core| core * cpus_per_core..(core + 1) * cpus_per_core).collect()
}

/// Adds `more` to the entry of its name and kind.
pub(super) fn add_gres(all: &mut Vec<GresShare>, more: GresShare) {
    match all.iter_mut().find(|gres| gres.name == more.name && gres.kind == more.kind) {
        Some(gres) => {
            gres.count = gres.count.saturating_add(more.count);
            gres.devices.insert_all(&more.devices);
        }
        None => all.push(more),
    }
}
