//! Trackable resources (TRES): what limits, billing and priorities count.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};
use smallvec::SmallVec;

use crate::{Allocation, LicenseCount, MiB, NodeShare, ParseError, Run, Text, Time};

/// In the order in which Slurm lists them. Names are in small letters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Tres {
    #[n(0)]
    Cpu,
    /// In mebibytes.
    #[n(1)]
    Memory,
    #[n(2)]
    Node,
    #[n(3)]
    Billing,
    /// `gpu`, which counts every kind, or `gpu:a100`.
    #[n(4)]
    Gres(#[n(0)] Text),
    #[n(5)]
    License(#[n(0)] Text),
}

impl Tres {
    pub fn gres(name: &str, kind: Option<&str>) -> Self {
        let name = kind.map_or_else(|| name.into(), |kind| format!("{name}:{kind}"));
        Self::Gres(name.to_lowercase().into())
    }

    pub fn license(name: &str) -> Self {
        Self::License(name.to_lowercase().into())
    }

    /// An amount of it. Memory is in the largest unit of which it is a whole number, or that and a half.
    pub fn spell(&self, amount: u64) -> String {
        let (size, power) = (MiB(amount), (amount.trailing_zeros() + 1) / 10);
        match ["G", "T", "P"].get(power.wrapping_sub(1) as usize) {
            _ if *self != Self::Memory => amount.to_string(),
            Some(unit) if amount.trailing_zeros() % 10 == 9 && amount >> (10 * power) > 0 => {
                format!("{}.50{unit}", amount >> (10 * power))
            }
            _ => size.to_string(),
        }
    }
}

impl FromStr for Tres {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.trim().to_lowercase();
        match (lower.as_str(), lower.split_once('/').filter(|(_, name)| !name.is_empty())) {
            ("cpu", _) => Ok(Self::Cpu),
            ("mem", _) => Ok(Self::Memory),
            ("node", _) => Ok(Self::Node),
            ("billing", _) => Ok(Self::Billing),
            (_, Some(("gres", name))) => Ok(Self::Gres(name.into())),
            (_, Some(("license", name))) => Ok(Self::License(name.into())),
            _ => Err(ParseError(format!(
                "{text:?} is not one of cpu, mem, node, billing, gres/NAME and license/NAME"
            ))),
        }
    }
}

impl fmt::Display for Tres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Memory => f.write_str("mem"),
            Self::Node => f.write_str("node"),
            Self::Billing => f.write_str("billing"),
            Self::Gres(name) => write!(f, "gres/{name}"),
            Self::License(name) => write!(f, "license/{name}"),
        }
    }
}

/// Amounts of resources, in the order of [`Tres`]. It prints as `cpu=2,mem=1G,node=1,billing=2`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TresCounts(SmallVec<[(Tres, u64); 4]>);

impl TresCounts {
    pub fn new(cpus: u64, memory: MiB, nodes: u64) -> Self {
        [(Tres::Cpu, cpus), (Tres::Memory, memory.0), (Tres::Node, nodes)].into_iter().collect()
    }

    pub fn get(&self, tres: &Tres) -> u64 {
        self.0.iter().find(|(known, _)| known == tres).map_or(0, |&(_, count)| count)
    }

    /// Those that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&Tres, u64)> + Clone {
        self.0.iter().map(|(tres, count)| (tres, *count))
    }

    pub fn add(&mut self, tres: Tres, count: u64) {
        match self.0.binary_search_by(|(known, _)| known.cmp(&tres)) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(count),
            Err(at) if count > 0 => self.0.insert(at, (tres, count)),
            Err(_) => {}
        }
    }

    /// A device of some kind counts both under its name and under its name and kind.
    pub fn add_gres(&mut self, name: &str, kind: Option<&str>, count: u64) {
        self.add(Tres::gres(name, None), count);
        if kind.is_some() {
            self.add(Tres::gres(name, kind), count);
        }
    }

    pub fn add_licenses(&mut self, licenses: &[LicenseCount]) {
        licenses.iter().for_each(|license| self.add(Tres::license(&license.name), license.count.into()));
    }

    pub fn of_shares(shares: &[NodeShare]) -> Self {
        let cpus = shares.iter().map(|share| u64::from(share.cpus.len())).sum();
        let mut counts = Self::new(cpus, shares.iter().map(|share| share.memory).sum(), shares.len() as u64);
        for gres in shares.iter().flat_map(|share| &share.gres) {
            counts.add_gres(&gres.name, gres.kind.as_deref(), gres.count);
        }
        counts
    }

    /// Without the billing, which is the partition's to set.
    pub fn of_allocation(allocation: &Allocation) -> Self {
        let mut counts = Self::of_shares(&allocation.nodes);
        counts.add_licenses(&allocation.licenses);
        counts
    }

    /// Slurm counts billing in whole units, and keeps the fraction for fair-share alone.
    pub fn billed(mut self, billing: f64) -> Self {
        self.add(Tres::Billing, billing as u64);
        self
    }
}

impl FromIterator<(Tres, u64)> for TresCounts {
    fn from_iter<I: IntoIterator<Item = (Tres, u64)>>(items: I) -> Self {
        let mut counts = Self::default();
        items.into_iter().for_each(|(tres, count)| counts.add(tres, count));
        counts
    }
}

impl<C> Encode<C> for TresCounts {
    fn encode<W: minicbor::encode::Write>(
        &self,
        e: &mut minicbor::Encoder<W>,
        context: &mut C,
    ) -> Result<(), minicbor::encode::Error<W::Error>> {
        e.map(self.0.len() as u64)?;
        self.0.iter().try_for_each(|(tres, count)| e.encode_with(tres, context)?.u64(*count)?.ok())
    }
}

impl<'b, C> Decode<'b, C> for TresCounts {
    fn decode(d: &mut minicbor::Decoder<'b>, context: &mut C) -> Result<Self, minicbor::decode::Error> {
        d.map_iter_with::<C, Tres, u64>(context)?.collect()
    }
}

impl fmt::Display for TresCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (tres, count)) in self.iter().enumerate() {
            f.write_str(if position > 0 { "," } else { "" })?;
            write!(f, "{tres}={}", tres.spell(count))?;
        }
        Ok(())
    }
}

/// A number that is never NaN, and so equals itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Encode, Decode)]
#[cbor(transparent)]
pub struct Real(#[n(0)] pub f64);

impl Eq for Real {}

/// What a job was charged to and ranked at when it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Charge {
    #[n(0)]
    pub association: Option<u32>,
    /// `None` is the number of its CPUs, as in a partition without TRESBillingWeights.
    #[n(1)]
    pub billing: Option<Real>,
    #[n(2)]
    pub priority: u32,
    /// When its last suspension ended. What it ran before that has been charged.
    #[n(3)]
    pub resumed: Option<Time>,
}

impl Run {
    pub fn billing(&self) -> f64 {
        self.charge.billing.map_or_else(|| self.allocation.cpus().into(), |billing| billing.0)
    }

    /// The moment up to which it has been charged, if all running jobs were last charged at `settled`.
    pub fn paid_until(&self, settled: Time) -> Time {
        let since = self.charge.resumed.unwrap_or(self.started);
        if self.configuring { since } else { since.max(settled) }
    }

    /// Slurm's AllocTRES.
    pub fn tres(&self) -> TresCounts {
        TresCounts::of_allocation(&self.allocation).billed(self.billing())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_counts_under_its_name_and_its_kind() {
        let mut counts = TresCounts::new(2, MiB(2048), 1).billed(2.7);
        counts.add_gres("GPU", Some("a100"), 2);
        counts.add_gres("gpu", Some("v100"), 1);
        let spelt = "cpu=2,mem=2G,node=1,billing=2,gres/gpu=3,gres/gpu:a100=2,gres/gpu:v100=1";
        assert_eq!(counts.to_string(), spelt);
        assert_eq!(counts.get(&"Gres/GPU:A100".parse().unwrap()), 2);
    }
}
