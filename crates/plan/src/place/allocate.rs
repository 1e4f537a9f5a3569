//! Naming the cores and devices of a placement.

use muster_config::SelectUnit;
use muster_model::{Allocation, CpuOrder, GresShare, IdSet, LicenseCount, MiB, NodeShare};

use super::amounts::uncounted;
use super::appetite::Appetite;
use super::class::{Class, add_gres, cores_of, cpus_of};
use super::ledger::{Held, Ledger};
use super::machine::LicenseId;
use super::pick::{Measures, SLOTS};
use super::search::{Claim, Placement};
use super::shape::Shape;

impl Ledger {
    /// Every claim of `placement` has to be covered by what is free now. Nothing is held until [`Self::hold`].
    pub fn allocate(&self, shape: &Shape, placement: &Placement) -> Allocation {
        let license = |&(id, count): &(LicenseId, u32)| LicenseCount {
            name: self.machine().config().licenses[id.index()].name.clone(),
            count,
        };
        Allocation {
            nodes: placement.nodes.iter().map(|claim| self.share(&shape.appetite, claim)).collect(),
            licenses: shape.licenses().iter().map(license).collect(),
            sharing: shape.appetite.sharing,
            memory: shape.appetite.memory,
        }
    }

    fn share(&self, appetite: &Appetite, claim: &Claim) -> NodeShare {
        let (class, held) = (self.machine().class(claim.node), self.held_on(claim.node));
        let gres = devices(appetite, class, held, claim);
        let cores = cores(appetite, class, held, claim, &gres);
        let cpus = if class.cpus_per_core == 1 { cores } else { cpus_of(cores.iter(), class.cpus_per_core) };
        let memory = if appetite.counts_memory {
            claim.amounts.memory()
        } else {
            uncounted_memory(appetite, class, claim, &gres)
        };
        NodeShare {
            node: self.machine().node_name(claim.node).clone(),
            cpus,
            memory,
            tasks: claim.tasks,
            gres,
        }
    }
}

/// Memory that is not scheduled is still the job's limit.
fn uncounted_memory(appetite: &Appetite, class: &Class, claim: &Claim, gres: &[GresShare]) -> MiB {
    let mut part = Measures::default();
    part[SLOTS] = claim.tasks / appetite.bundle;
    for (need, measure) in appetite.gres.iter().filter_map(|need| Some((need, need.measure?))) {
        part[measure] =
            gres.iter().filter(|held| need.is_served_by(held)).map(|held| held.count as u32).sum();
    }
    appetite.size(class, &part).memory.min(appetite.most_memory(class))
}

fn devices(appetite: &Appetite, class: &Class, held: &Held, claim: &Claim) -> Vec<GresShare> {
    let mut gres = Vec::new();
    for pool in &class.pools {
        let mut spare = pool.devices.clone();
        let units = uncounted(claim.amounts.lanes[pool.lane]);
        let mut share =
            GresShare { name: pool.name.clone(), kind: pool.kind.clone(), ..GresShare::default() };
        if !pool.consumed {
            let need = appetite.gres.iter().find(|need| need.is_served_by(&share));
            let asked = need.map(|need| {
                need.per_node.max(need.per_slot.saturating_mul(claim.tasks.into())).max(need.per_job)
            });
            share.count = asked.unwrap_or(0).min(pool.count);
        } else if units > 0 {
            share.count = u64::from(units) * pool.grain();
            let others =
                held.shares().flat_map(|(_, share)| &share.gres).filter(|other| other.name == pool.name);
            others.for_each(|other| spare.remove_all(&other.devices));
        }
        if share.count > 0 {
            share.devices = spare.iter().take(share.count as usize).collect();
            add_gres(&mut gres, share);
        }
    }
    gres
}

/// Idle cores in the zones that were claimed, then idle cores near the devices, then any idle core, and last, for a
/// job that oversubscribes, the cores with the fewest jobs.
fn cores(appetite: &Appetite, class: &Class, held: &Held, claim: &Claim, gres: &[GresShare]) -> IdSet {
    let wanted = claim.amounts.cpus() / class.cpus_per_core;
    if wanted >= class.cores {
        return class.usable.clone();
    }
    let idle = class.usable.difference(&cores_of(held.cpus(), class.cpus_per_core));
    let mut taken = IdSet::default();
    for (zone, &count) in class.zones.iter().zip(&claim.amounts.lanes) {
        taken.insert_all(&across_sockets(appetite, class, &idle.intersection(zone), uncounted(count)));
    }
    for mut from in [idle.intersection(&class.cores_near(gres)), idle] {
        from.remove_all(&taken);
        taken.insert_all(&across_sockets(appetite, class, &from, wanted - taken.len()));
    }
    if taken.len() < wanted {
        let load = |core: &u32| {
            held.shares().filter(|(_, share)| share.cpus.contains(core * class.cpus_per_core)).count()
        };
        let mut busy: Vec<u32> = class.usable.difference(&taken).iter().collect();
        busy.sort_by_cached_key(load);
        taken.extend(busy.into_iter().take((wanted - taken.len()) as usize));
    }
    taken
}

/// Up to `count` of the `idle` cores. The sockets take turns, and a turn stays on one socket if any has room for it.
fn across_sockets(appetite: &Appetite, class: &Class, idle: &IdSet, count: u32) -> IdSet {
    let per_task = appetite.cpu.cores(1, 0, class.cpus_per_core);
    let turn = match (appetite.tasks_per_socket, appetite.socket_order) {
        _ if appetite.unit == SelectUnit::Socket => appetite.grain(class).into(),
        (Some(tasks), _) => appetite.cpu.cores(tasks, 0, class.cpus_per_core),
        (None, CpuOrder::Block) => count.into(),
        (None, CpuOrder::Cyclic) => per_task,
        (None, CpuOrder::FullCyclic) => 1,
    };
    if count <= 1 || class.sockets == 1 || idle.len() <= count {
        return idle.lowest(count);
    }
    let idle: Vec<u32> = idle.iter().collect();
    let mut sockets: Vec<&[u32]> =
        idle.chunk_by(|a, b| a / class.socket_width == b / class.socket_width).collect();
    let (mut taken, mut left, mut next) = (IdSet::default(), count as usize, 0);
    while left > 0 {
        let size = left.min(turn.max(1) as usize);
        let mut order = (next..sockets.len()).chain(0..next);
        let roomy = order.clone().find(|&at| sockets[at].len() >= size);
        let Some(at) = roomy.or_else(|| order.find(|&at| !sockets[at].is_empty())) else { break };
        let (cores, rest) = sockets[at].split_at(size.min(sockets[at].len()));
        taken.extend(cores.iter().copied());
        (sockets[at], left, next) = (rest, left - cores.len(), at + 1);
    }
    taken
}
