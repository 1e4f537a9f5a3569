//! Dealing a step's GPUs out to its tasks on one node, and telling each task which it has.

use anyhow::{Result, ensure};
use muster_config::GpuMakes;
use muster_model::IdSet;
use muster_model::binding::GpuBind;

use crate::cpus::show_list;
use crate::devices::Device;

/// A GPU as a process meets it.
#[derive(Clone, Copy)]
pub struct Visible<'d> {
    pub device: &'d Device,
    /// Behind a fence, drivers number only the GPUs that can be opened.
    pub number: u32,
}

/// The GPUs of each task. `cpus` has each task's CPUs.
pub fn deal<'d>(kind: &GpuBind, gpus: &[Visible<'d>], cpus: &[IdSet]) -> Result<Vec<Vec<Visible<'d>>>> {
    let those =
        |is_wanted: &dyn Fn(&Visible<'d>) -> bool| gpus.iter().copied().filter(is_wanted).collect::<Vec<_>>();
    let closest = |cpus| Some(those(&|gpu| is_near(gpu, cpus))).filter(|near| !near.is_empty());
    Ok(match *kind {
        _ if gpus.is_empty() => vec![Vec::new(); cpus.len()],
        GpuBind::None => vec![gpus.to_vec(); cpus.len()],
        GpuBind::Closest => cpus.iter().map(|cpus| closest(cpus).unwrap_or_else(|| gpus.to_vec())).collect(),
        GpuBind::PerTask(count) => share_out(gpus, cpus, count as usize, 1),
        GpuBind::Single(tasks) => share_out(gpus, cpus, 1, tasks),
        GpuBind::List(ref list) => {
            let entries = list.iter().cycle().take(cpus.len());
            let dealt: Vec<_> = entries.map(|ids| those(&|gpu| ids.contains(gpu.number))).collect();
            let own = show_list(gpus.iter().map(|gpu| gpu.number));
            ensure!(
                dealt.iter().all(|it| !it.is_empty()),
                "--gpu-bind names a GPU that the step lacks; it has {own}"
            );
            dealt
        }
    })
}

/// The variables by which each maker's libraries choose their GPUs.
pub fn variables(makes: GpuMakes) -> impl Iterator<Item = &'static str> {
    let all = [
        (makes.nvidia, "CUDA_VISIBLE_DEVICES"),
        (makes.amd, "ROCR_VISIBLE_DEVICES"),
        (makes.intel, "ZE_AFFINITY_MASK"),
        (makes.opencl, "GPU_DEVICE_ORDINAL"),
    ];
    all.into_iter().filter(|&(is_wanted, _)| is_wanted).map(|(_, name)| name)
}

fn is_near(gpu: &Visible<'_>, cpus: &IdSet) -> bool {
    !gpu.device.near.is_disjoint(cpus)
}

/// Each task takes `count` GPUs, near ones first. None serves more than `tasks` until all serve so many.
fn share_out<'d>(gpus: &[Visible<'d>], cpus: &[IdSet], count: usize, tasks: u32) -> Vec<Vec<Visible<'d>>> {
    let mut served = vec![0; gpus.len()];
    let task = |cpus| {
        let mut order: Vec<usize> = (0..gpus.len()).collect();
        order.sort_by_key(|&index| (served[index] / tasks, !is_near(&gpus[index], cpus)));
        order.truncate(count);
        order.sort_unstable();
        order.iter().for_each(|&index| served[index] += 1);
        order.into_iter().map(|index| gpus[index]).collect()
    };
    cpus.iter().map(task).collect()
}

#[cfg(test)]
mod tests {
    use muster_config::{GresConfig, Hardware};
    use muster_model::binding::Binding;

    use super::*;
    use crate::cpus::read_list;
    use crate::cpus::tests::machine;
    use crate::devices::Devices;

    /// Two GPUs are near each socket, and the tasks are on the second and the first in turns.
    fn dealt(text: &str, tasks: usize) -> Result<String> {
        let pair = |cores| GresConfig {
            name: "gpu".into(),
            count: 2,
            cores: Some(read_list(cores)),
            ..Default::default()
        };
        let hardware = Hardware { gres: vec![pair("0-1"), pair("2-3")], ..Hardware::default() };
        let devices = Devices::arrange(&hardware, &machine(4), None);
        let gpus: Vec<_> = devices.all().map(|device| Visible { device, number: device.number }).collect();
        let cpus: Vec<IdSet> = ["2", "0"].into_iter().cycle().take(tasks).map(read_list).collect();
        let dealt = deal(&text.parse::<Binding<GpuBind>>()?.kind.unwrap(), &gpus, &cpus)?;
        Ok(dealt.iter().map(|own| show_list(own.iter().map(|gpu| gpu.number))).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn tasks_get_near_gpus_and_share_only_when_all_are_taken() {
        for (text, tasks, expected) in [
            ("none", 2, "0,1,2,3 0,1,2,3"),
            ("closest", 3, "2,3 0,1 2,3"),
            ("per_task:1", 5, "2 0 3 1 2"),
            ("per_task:3", 2, "0,2,3 0,1,2"),
            ("single:2", 6, "2 0 2 0 3 1"),
            ("map_gpu:3,1", 3, "3 1 3"),
            ("mask_gpu:0x16", 1, "1,2"),
        ] {
            assert_eq!(dealt(text, tasks).unwrap(), expected, "{text}");
        }
        assert!(dealt("map_gpu:4", 1).unwrap_err().to_string().ends_with("it has 0,1,2,3"));
    }
}
