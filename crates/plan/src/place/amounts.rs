//! What is free on one node, or what one job takes of it.

use std::array;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use muster_model::{MiB, Uid};

/// How many counters a node has for kinds of GRES, partitions' CPU quotas, and cores near devices.
pub(super) const LANES: usize = 10;

pub(super) type Lanes = [i32; LANES];

/// What is free is a node's capacity less the claims on it, and may be negative: a node can shrink under its
/// jobs, and CPUs can be oversubscribed. So adding a claim back always undoes subtracting it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts {
    pub(super) cpus: i32,
    /// CPUs again, out of a capacity that OverSubscribe multiplies.
    pub(super) shares: i32,
    pub(super) memory: i32,
    /// Jobs that let no other use their CPUs. While a node has one, it is not oversubscribed.
    pub(super) private: i16,
    /// Jobs that let no other user on the node.
    pub(super) fences: i16,
    pub(super) tenants: Tenants,
    /// The node's class says what each stands for.
    pub(super) lanes: Lanes,
}

/// Whose jobs they are, in a form that can be added up: their number, and the sum of a hash of each one's user.
/// They all belong to one user when the sum is the number times that user's hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Tenants {
    jobs: i32,
    marks: i32,
}

/// A quantity as a counter holds it. One that is too large stays larger than any capacity.
pub(super) fn counted(quantity: impl Into<u64>) -> i32 {
    quantity.into().min(i32::MAX as u64) as i32
}

pub(super) fn uncounted(counter: i32) -> u32 {
    counter.max(0) as u32
}

impl Amounts {
    pub const ZERO: Self = Self {
        cpus: 0,
        shares: 0,
        memory: 0,
        private: 0,
        fences: 0,
        tenants: Tenants::NONE,
        lanes: [0; LANES],
    };

    /// A claim of CPUs alone, which lets nobody oversubscribe them.
    pub fn private_cpus(count: u32) -> Self {
        Self { private: 1, ..Self::plain_cpus(count) }
    }

    pub fn plain_cpus(count: u32) -> Self {
        Self { cpus: counted(count), shares: counted(count), ..Self::ZERO }
    }

    /// Of a node's capacity, a claim that leaves no job a CPU.
    #[must_use]
    pub fn all_cpus(self) -> Self {
        Self { cpus: self.cpus, shares: self.shares, ..Self::ZERO }
    }

    /// Of what is free, the CPUs that nobody uses.
    pub fn cpus(&self) -> u32 {
        uncounted(self.cpus)
    }

    pub fn memory(&self) -> MiB {
        MiB(uncounted(self.memory).into())
    }

    /// CPUs with oversubscription counted, memory, and then the lanes, whose meaning depends on the node's class.
    /// What covers a claim has at least as much of each.
    pub fn quantities(&self) -> [u32; 2 + LANES] {
        array::from_fn(|at| {
            uncounted([self.shares, self.memory].get(at).copied().unwrap_or_else(|| self.lanes[at - 2]))
        })
    }

    /// Whether one job's `claim` can be taken from this.
    #[inline]
    pub fn covers(&self, claim: &Self) -> bool {
        let enough = |free: i32, wanted: i32| wanted <= free.max(0);
        let may_oversubscribe = claim.private == 0 && self.private == 0;
        let may_mix_users = claim.fences == 0 && self.fences == 0;
        enough(self.shares, claim.shares)
            && enough(self.memory, claim.memory)
            && (may_oversubscribe || enough(self.cpus, claim.cpus))
            && (may_mix_users || self.tenants.same_user(claim.tenants))
            && self
                .lanes
                .iter()
                .zip(claim.lanes)
                .fold(true, |all, (&free, wanted)| all & enough(free, wanted))
    }

    /// What is free in both. It covers a claim only if both do.
    #[inline]
    #[must_use]
    pub fn min(self, other: Self) -> Self {
        self.combine(other, i32::min, self.tenants.join(other.tenants))
    }

    /// As a job that keeps nobody off sees it: who else is there matters only behind a fence. Taken before
    /// [`Self::min`], it keeps other users at one moment from being held against a fence at another.
    #[inline]
    #[must_use]
    pub fn for_guests(self) -> Self {
        Self { tenants: if self.fences == 0 { Tenants::NONE } else { self.tenants }, ..self }
    }

    /// A bound that covers every claim that either does.
    #[inline]
    #[must_use]
    pub fn max(self, other: Self) -> Self {
        self.combine(other, i32::max, Tenants::NONE)
    }

    #[inline]
    fn combine(self, other: Self, op: impl Fn(i32, i32) -> i32, tenants: Tenants) -> Self {
        Self {
            cpus: op(self.cpus, other.cpus),
            shares: op(self.shares, other.shares),
            memory: op(self.memory, other.memory),
            private: op(self.private.into(), other.private.into()) as i16,
            fences: op(self.fences.into(), other.fences.into()) as i16,
            tenants,
            lanes: array::from_fn(|lane| op(self.lanes[lane], other.lanes[lane])),
        }
    }

    #[inline]
    fn sum(self, other: Self, op: impl Fn(i32, i32) -> i32) -> Self {
        let (a, b) = (self.tenants, other.tenants);
        self.combine(other, &op, Tenants { jobs: op(a.jobs, b.jobs), marks: op(a.marks, b.marks) })
    }
}

impl Tenants {
    const NONE: Self = Self { jobs: 0, marks: 0 };

    /// The hash is not linear, or users 1 and 3 together would pass for user 2. It is odd, so that no
    /// multiple of it is zero.
    pub fn one(user: Uid) -> Self {
        let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { jobs: 1, marks: (mix(mix(u64::from(user.0) + 1)) >> 32) as i32 | 1 }
    }

    fn same_user(self, other: Self) -> bool {
        self.marks.wrapping_mul(other.jobs) == other.marks.wrapping_mul(self.jobs)
    }

    /// The tenants of two moments as one. Where their users differ, it passes for no user's.
    #[inline]
    fn join(self, other: Self) -> Self {
        let fuller = if self.jobs <= other.jobs { self } else { other };
        if self.same_user(other) { fuller } else { Self { marks: 0, ..fuller } }
    }
}

impl Add for Amounts {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        self.sum(other, i32::wrapping_add)
    }
}

impl Sub for Amounts {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        self.sum(other, i32::wrapping_sub)
    }
}

impl AddAssign for Amounts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amounts {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(cpus: i32, depth: i32) -> Amounts {
        Amounts { cpus, shares: cpus * depth, ..Amounts::ZERO }
    }

    fn job(user: u32, cpus: i32, private: i16, fences: i16) -> Amounts {
        Amounts { cpus, shares: cpus, private, fences, tenants: Tenants::one(Uid(user)), ..Amounts::ZERO }
    }

    #[test]
    fn a_fence_keeps_other_users_off_in_both_directions() {
        let (plain, fenced) = (|user| job(user, 1, 1, 0), |user| job(user, 1, 1, 1));
        let idle = node(8, 1);
        assert!((idle - fenced(1)).covers(&plain(1)) && !(idle - fenced(1)).covers(&plain(2)));
        assert!((idle - plain(1) - plain(1)).covers(&fenced(1)) && !(idle - plain(1)).covers(&fenced(2)));
        assert!(!(idle - plain(1) - plain(3)).covers(&fenced(2)));

        let one_after_the_other = (idle - plain(1)).min(idle).min(idle - plain(2));
        assert!(!one_after_the_other.covers(&fenced(1)) && !one_after_the_other.covers(&fenced(2)));
        assert!((idle - plain(1)).min(idle - plain(1) - plain(1)).min(idle).covers(&fenced(1)));
    }

    #[test]
    fn cpus_are_oversubscribed_only_among_jobs_that_agree() {
        let (sharer, private) = (|cpus| job(1, cpus, 0, 0), |cpus| job(1, cpus, 1, 0));
        let idle = node(4, 2);
        assert!((idle - sharer(4)).covers(&sharer(4)) && !(idle - sharer(4) - sharer(4)).covers(&sharer(1)));
        assert!((idle - sharer(3)).covers(&private(1)) && !(idle - sharer(3)).covers(&private(2)));
        assert!((idle - private(3)).covers(&sharer(1)) && !(idle - private(3)).covers(&sharer(2)));
    }
}
