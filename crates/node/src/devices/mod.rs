//! The node's GPUs and other devices: their files, and the numbers by which programs know them.

pub mod detect;
mod nvml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_config::{GpuMakes, GresConfig, Hardware};
use muster_model::{GresShare, IdSet, Text};

use self::detect::Gpu;
use crate::cpus::{Cpus, threads_of};

pub const GPU: &str = "gpu";

#[derive(Clone, Default)]
pub struct Devices {
    list: Vec<Device>,
    /// What AutoDetect has found, and how.
    detected: Option<(Text, Vec<Gpu>)>,
    /// Whose variables tell a task its GPUs.
    pub makes: GpuMakes,
}

#[derive(Clone)]
pub struct Device {
    name: Text,
    /// Its entry in the node's `Gres=`, and its position as allocations name it. `None` is nobody's to have.
    place: Option<(usize, u32)>,
    /// Its number among all that the driver has.
    pub number: u32,
    pub file: Option<PathBuf>,
    /// The kernel's CPUs near it. Empty if that is not known.
    pub near: IdSet,
}

impl Devices {
    /// GPUs are looked for once in a daemon's life, which can take seconds.
    pub fn find(hardware: &Hardware, cpus: &Cpus, earlier: &Self) -> Result<Self> {
        let method =
            hardware.gres.iter().find_map(|gres| gres.autodetect.clone().filter(|_| gres.files.is_empty()));
        let detected = match (method, &earlier.detected) {
            (None, _) => None,
            (Some(method), Some(known)) if known.0 == method => Some(known.clone()),
            (Some(method), _) => {
                let found = detect::by_method(&method).with_context(|| format!("AutoDetect={method}"))?;
                Some((method, found))
            }
        };
        Ok(Self::arrange(hardware, cpus, detected))
    }

    pub fn arrange(hardware: &Hardware, cpus: &Cpus, detected: Option<(Text, Vec<Gpu>)>) -> Self {
        let mut unclaimed: Vec<(&Gpu, u32)> = detected.iter().flat_map(|(_, gpus)| gpus).zip(0..).collect();
        let (mut list, mut next_position) = (Vec::new(), BTreeMap::new());
        for (entry, gres) in hardware.gres.iter().enumerate().filter(|(_, gres)| has_devices(gres)) {
            let next = next_position.entry(&gres.name).or_insert(0);
            let places = (*next..*next + gres.count as u32).map(|position| (entry, position));
            *next += gres.count as u32;
            if gres.files.is_empty() && gres.autodetect.is_some() {
                let kind = gres.kind.as_deref().unwrap_or_default().to_ascii_lowercase();
                let fitting = unclaimed.extract_if(.., |(gpu, _)| gpu.model.contains(&kind));
                list.extend(places.zip(fitting).map(|(place, gpu)| Device::found(gpu, Some(place))));
            } else {
                let near = cpus_near(gres, hardware, cpus);
                list.extend(places.enumerate().map(|(offset, place)| Device {
                    name: gres.name.clone(),
                    place: Some(place),
                    number: place.1,
                    file: gres.files.get(offset).cloned(),
                    near: near.clone(),
                }));
            }
        }
        list.extend(unclaimed.into_iter().map(|gpu| Device::found(gpu, None)));
        list.sort_by_key(|device| device.number);
        Self { list, makes: makes(hardware), detected }
    }

    /// The configured resources, less the devices that are missing.
    pub fn present(&self, hardware: &Hardware) -> Vec<GresShare> {
        let share = |(entry, gres): (usize, &GresConfig)| {
            let existing = self.list.iter().filter(|device| device.file.as_deref().is_some_and(Path::exists));
            let places = existing.filter_map(|device| device.place.filter(|place| place.0 == entry));
            let devices: IdSet = places.map(|(_, position)| position).collect();
            let is_only_counted = gres.files.is_empty() && gres.autodetect.is_none();
            let count = if is_only_counted { gres.count } else { devices.len().into() };
            GresShare { name: gres.name.clone(), kind: gres.kind.clone(), count, devices }
        };
        hardware.gres.iter().enumerate().map(share).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &Device> {
        self.list.iter()
    }

    pub fn has_gpus(&self) -> bool {
        self.list.iter().any(Device::is_gpu)
    }

    /// In the driver's order.
    pub fn gpus_in(&self, shares: &[GresShare]) -> Vec<&Device> {
        self.list.iter().filter(|device| device.is_gpu() && device.is_in(shares)).collect()
    }

    /// Whether their numbers follow the PCI bus, which CUDA's do only when it is told.
    pub fn are_in_bus_order(&self) -> bool {
        self.detected.is_some() && self.makes.nvidia
    }
}

impl Device {
    fn found((gpu, number): (&Gpu, u32), place: Option<(usize, u32)>) -> Self {
        Self { name: GPU.into(), place, number, file: Some(gpu.file.as_str().into()), near: gpu.near.clone() }
    }

    pub fn is_gpu(&self) -> bool {
        *self.name == *GPU
    }

    pub fn is_in(&self, shares: &[GresShare]) -> bool {
        let holds =
            |share: &GresShare| self.place.is_some_and(|(_, position)| share.devices.contains(position));
        shares.iter().any(|share| share.name == self.name && holds(share))
    }
}

/// GPUs have numbers even where nothing names their files.
fn has_devices(gres: &GresConfig) -> bool {
    const MOST_GPUS: u64 = 4096;
    !gres.files.is_empty() || (*gres.name == *GPU && gres.count <= MOST_GPUS)
}

fn cpus_near(gres: &GresConfig, hardware: &Hardware, cpus: &Cpus) -> IdSet {
    let width = hardware.cpus_per_core();
    let cores = gres.cores.iter().flat_map(IdSet::iter);
    threads_of(&cpus.pick(&cores.flat_map(|core| core * width..(core + 1) * width).collect()))
}

fn makes(hardware: &Hardware) -> GpuMakes {
    let Some(gres) = hardware.gres.iter().find(|gres| *gres.name == *GPU) else { return GpuMakes::default() };
    gres.makes.unwrap_or(match gres.autodetect.as_deref() {
        Some("nvml" | "nvidia") => GpuMakes { nvidia: true, ..GpuMakes::default() },
        Some("rsmi") => GpuMakes { amd: true, ..GpuMakes::default() },
        _ => GpuMakes { nvidia: true, amd: true, intel: true, opencl: true },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn found_gpus_go_to_the_kind_that_their_model_names() {
        let gres = |kind: &str, count| GresConfig {
            name: GPU.into(),
            kind: Some(kind.into()),
            count,
            autodetect: Some("nvml".into()),
            ..GresConfig::default()
        };
        let hardware = Hardware { gres: vec![gres("A100", 1), gres("t4", 2)], ..Hardware::default() };
        let found = ["Tesla T4", "Quadro", "NVIDIA A100-SXM4", "NVIDIA A100-SXM4"]
            .map(|model| Gpu::new(model, "/dev/null".into(), IdSet::default()));
        let devices = Devices::arrange(&hardware, &Cpus::default(), Some(("nvml".into(), found.into())));
        let present = devices.present(&hardware);
        assert_eq!(Vec::from_iter(present.iter().map(|share| share.count)), [1, 1]);
        let numbers = |shares| Vec::from_iter(devices.gpus_in(shares).iter().map(|gpu| gpu.number));
        assert_eq!((numbers(&present[..1]), numbers(&present)), (vec![2], vec![0, 2]));
        assert_eq!(devices.all().count(), 4);
    }
}
