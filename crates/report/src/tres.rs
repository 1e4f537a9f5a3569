//! Slurm's spellings of amounts of resources.

use std::collections::BTreeMap;

use muster_model::{GresScope, GresShare, IdSet, JobSpec, MiB, Text};

use crate::value::{Size, Value, joined};

/// `cpu=8,mem=4000M,node=2,billing=8`. An amount of zero is left out.
#[derive(Clone, Copy, Default)]
pub struct Tres {
    pub cpus: u64,
    pub memory: MiB,
    pub nodes: u64,
    /// Whether to give the billing, which is the number of CPUs.
    pub billed: bool,
}

impl From<Tres> for Value<'_> {
    fn from(Tres { cpus, memory, nodes, billed }: Tres) -> Self {
        let items = [
            (cpus > 0).then(|| format!("cpu={cpus}")),
            (memory.0 > 0).then(|| format!("mem={}", Size(memory))),
            (nodes > 0).then(|| format!("node={nodes}")),
            (billed && cpus > 0).then(|| format!("billing={cpus}")),
        ];
        Value::list(items.into_iter().flatten())
    }
}

/// `gpu` or `gpu:a100`.
pub fn gres_name(name: &str, kind: &Option<Text>) -> String {
    kind.as_ref().map_or_else(|| name.into(), |kind| format!("{name}:{kind}"))
}

/// `gres/gpu:2`, or `gres/gpu=2` for each task.
pub fn requested(spec: &JobSpec, per: GresScope) -> impl Iterator<Item = String> {
    let wanted = spec.resources.gres.iter().filter(move |item| item.per == per && item.count > 0);
    wanted.map(move |item| match (per, gres_name(&item.name, &item.kind)) {
        (GresScope::Task, name) => format!("gres/{name}={}", item.count),
        (_, name) => format!("gres/{}", spec.labels.counted(&name, item.count)),
    })
}

/// `gpu:a100:4`, summed for each name and kind.
pub fn counted<'a>(items: impl IntoIterator<Item = (&'a Text, &'a Option<Text>, u64)>) -> Value<'static> {
    let mut sums: BTreeMap<_, u64> = BTreeMap::new();
    items.into_iter().for_each(|(name, kind, count)| *sums.entry((name, kind)).or_default() += count);
    Value::list(sums.iter().map(|((name, kind), count)| format!("{}:{count}", gres_name(name, kind))))
}

/// `gpu:a100:2(IDX:0-1)`.
pub fn with_devices(name: &str, kind: &Option<Text>, count: u64, devices: Option<&IdSet>) -> String {
    let name = gres_name(name, kind);
    match devices {
        Some(devices) if devices.is_empty() => format!("{name}:{count}(IDX:N/A)"),
        Some(devices) => format!("{name}:{count}(IDX:{devices})"),
        None => format!("{name}:{count}"),
    }
}

pub fn shares(gres: &[GresShare]) -> String {
    let devices = |share: &GresShare| Some(&share.devices).filter(|devices| !devices.is_empty()).cloned();
    joined(
        gres.iter().map(|share| with_devices(&share.name, &share.kind, share.count, devices(share).as_ref())),
    )
}
