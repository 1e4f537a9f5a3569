//! Which devices of a node a job takes, and in which zones its cores lie.

use muster_model::GresBinding;

use super::amounts::{Amounts, Lanes, counted, uncounted};
use super::appetite::Appetite;
use super::ask::GresNeed;
use super::class::{Class, MOST_ZONES, Pool};
use super::deal::{level, sum};
use super::pick::Measures;

/// A set of a node's zones, as bits.
type Zones = u32;

struct Division<'a> {
    appetite: &'a Appetite,
    class: &'a Class,
    free: &'a Amounts,
    part: &'a Measures,
}

/// The lanes of a claim on `cores` and on the GRES for `part`. Enforced binding can add cores: one in each zone.
pub(super) fn divide(
    appetite: &Appetite,
    class: &Class,
    free: &Amounts,
    part: &Measures,
    cores: u32,
) -> Option<(Lanes, u32)> {
    if class.pools.is_empty() && appetite.gres.is_empty() {
        return Some((Lanes::default(), cores));
    }
    Division { appetite, class, free, part }.divide(cores)
}

impl Division<'_> {
    fn divide(&self, cores: u32) -> Option<(Lanes, u32)> {
        let everywhere: Zones = (1 << self.class.zones.len()) - 1;
        let (anywhere, near) = self.devices(everywhere, false)?;
        if self.appetite.is_whole() {
            return Some((self.with_cores(self.all_devices(anywhere), cores, everywhere)?, cores));
        }
        let enforced = self.appetite.binding == Some(GresBinding::Enforce);
        let per_socket = self.appetite.gres.iter().any(|need| self.sockets_of(need) > 0);
        let loose = self.appetite.binding == Some(GresBinding::Disable) && !per_socket;
        if near == 0 || loose {
            return Some((self.with_cores(anywhere, cores, near)?, cores));
        }
        let by_size = (1..=everywhere.count_ones())
            .flat_map(|size| (1..=everywhere).filter(move |zones: &Zones| zones.count_ones() == size));
        let mut options = by_size.filter_map(|zones| Some((self.devices(zones, true)?.0, zones)));
        let in_each = |zones: Zones| {
            cores.max(zones.count_ones() * self.appetite.grain(self.class) * u32::from(enforced))
        };
        let bound = options.clone().find(|&(_, zones)| self.has_cores(zones, in_each(zones)));
        if enforced {
            let (lanes, zones) = bound?;
            return Some((self.with_cores(lanes, in_each(zones), zones)?, in_each(zones)));
        }
        let (lanes, zones) = bound.or_else(|| options.next()).or((!per_socket).then_some((anywhere, near)))?;
        Some((self.with_cores(lanes, cores, zones)?, cores))
    }

    /// Takes each need from `zones`, and says which of them it used. With `each`, it has to use them all.
    fn devices(&self, zones: Zones, each: bool) -> Option<(Lanes, Zones)> {
        let (mut lanes, mut used) = (Lanes::default(), 0);
        for need in &self.appetite.gres {
            let (mut left, sockets) = (need.count(self.part), self.sockets_of(need));
            if each && sockets > 0 && zones.count_ones() != sockets {
                return None;
            }
            let first = if sockets > 0 { need.per_socket } else { 1 };
            for zone in members(zones).filter(|_| each) {
                let taken =
                    self.take(need, first.min(left), |pool| pool.zone == Some(zone), &mut lanes, &mut used);
                (sockets == 0 || taken >= first).then_some(())?;
                left = left.saturating_sub(taken);
            }
            let allowed = |pool: &Pool| pool.zone.is_none_or(|zone| zones >> zone & 1 == 1);
            (self.take(need, left, allowed, &mut lanes, &mut used) >= left).then_some(())?;
        }
        (!each || used == zones).then_some((lanes, used))
    }

    /// Takes up to `count` from the allowed pools, and says how much that was.
    fn take(
        &self,
        need: &GresNeed,
        count: u64,
        allowed: impl Fn(&Pool) -> bool,
        lanes: &mut Lanes,
        used: &mut Zones,
    ) -> u64 {
        let mut taken = 0;
        for pool in self.class.pools_of(&need.name, need.kind.as_deref()).filter(|pool| allowed(pool)) {
            let spare = uncounted(self.free.lanes[pool.lane].saturating_sub(lanes[pool.lane]));
            let units = count.saturating_sub(taken).div_ceil(pool.grain()).min(spare.into());
            if pool.consumed {
                lanes[pool.lane] += counted(units);
            }
            if let Some(zone) = pool.zone.filter(|_| units > 0) {
                *used |= 1 << zone;
            }
            taken += units * pool.grain();
        }
        taken
    }

    /// A job with a node to itself has all of its GRES.
    fn all_devices(&self, mut lanes: Lanes) -> Lanes {
        for pool in self.class.pools.iter().filter(|pool| pool.consumed && self.appetite.is_private()) {
            lanes[pool.lane] = self.class.capacity.lanes[pool.lane];
        }
        lanes
    }

    /// Over how many zones a count per socket is to be divided. Zero where the zones do not tell sockets apart.
    fn sockets_of(&self, need: &GresNeed) -> u32 {
        let by_socket = need.per_socket > 0
            && self.class.zones.len() == self.class.sockets as usize
            && self.class.pools_of(&need.name, need.kind.as_deref()).all(|pool| pool.zone.is_some());
        if by_socket { (need.per_node / need.per_socket).min(u32::MAX.into()) as u32 } else { 0 }
    }

    /// Jobs that oversubscribe claim no cores in any zone, and can use them all.
    fn room(&self, zone: usize) -> u32 {
        let amounts = if self.appetite.is_private() { self.free } else { &self.class.capacity };
        uncounted(amounts.lanes[zone])
    }

    fn has_cores(&self, zones: Zones, cores: u32) -> bool {
        members(zones).all(|zone| self.room(zone) > 0)
            && sum(members(zones).map(|zone| self.room(zone))) >= cores.into()
    }

    /// Deals the cores evenly to the zones `near` the devices, and what those cannot hold to the others.
    fn with_cores(&self, mut lanes: Lanes, mut cores: u32, near: Zones) -> Option<Lanes> {
        let count = self.class.zones.len();
        if count == 0 || !self.appetite.is_private() {
            return Some(lanes);
        }
        let (far, grain) = (!near & ((1 << count) - 1), self.appetite.grain(self.class));
        for (zones, grain) in [(near, grain), (near, 1), (far, grain), (far, 1)] {
            let mut dealt = [0; MOST_ZONES];
            members(zones).for_each(|zone| dealt[zone] = (self.room(zone) - uncounted(lanes[zone])) / grain);
            level(cores / grain, 1, &mut dealt[..count]);
            members(zones).for_each(|zone| lanes[zone] += counted(dealt[zone] * grain));
            cores -= dealt.iter().sum::<u32>() * grain;
            if cores == 0 {
                return Some(lanes);
            }
        }
        None
    }
}

fn members(zones: Zones) -> impl Iterator<Item = usize> {
    (0..MOST_ZONES).filter(move |zone| zones >> zone & 1 == 1)
}
