//! The keys of cgroup.conf, gres.conf, job_container.conf and the topology files.

use std::path::PathBuf;

use muster_model::{IdSet, Text};

use super::node::hosts;
use super::{DROPPED, SHARED_GPUS};
use crate::report::{Outcome, error};
use crate::table::Style::Closed;
use crate::table::{Key, Table, choice, field, set};
use crate::value::{self, MOST_CPUS, Value, number, one_of};
use crate::{CgroupConfig, CgroupPlugin, GpuMakes, NodePath, PrivateDirs};

pub(crate) const CGROUP: Table<CgroupConfig> = {
    type K = Key<CgroupConfig>;
    const PLUGINS: Table<CgroupConfig> = &[
        choice!("autodetect", plugin, CgroupPlugin::Autodetect),
        choice!("cgroup/v1", plugin, CgroupPlugin::V1),
        choice!("cgroup/v2", plugin, CgroupPlugin::V2),
        choice!("disabled", plugin, CgroupPlugin::Disabled),
    ];
    &[
        K::words("CgroupPlugin", Closed, PLUGINS),
        field!("CgroupMountpoint", mountpoint),
        set!("ConstrainCores", constrain_cores).shown(|it| it.constrain_cores.unwrap_or(false).show()),
        set!("ConstrainRAMSpace", constrain_ram).shown(|it| it.constrain_ram.unwrap_or(false).show()),
        set!("ConstrainSwapSpace", constrain_swap).shown(|it| it.constrain_swap.unwrap_or(false).show()),
        set!("ConstrainDevices", constrain_devices).shown(|it| it.constrain_devices.unwrap_or(false).show()),
        field!("AllowedRAMSpace", allowed_ram_percent),
        field!("AllowedSwapSpace", allowed_swap_percent),
        field!("MaxRAMPercent", max_ram_percent),
        field!("MaxSwapPercent", max_swap_percent),
        field!("MinRAMSpace", min_ram),
        K::missing_at_any_value("MemorySwappiness", "cgroup v2 has no such setting"),
        K::missing("SignalChildrenProcesses", "Muster has one rule for which processes a signal reaches"),
        K::no_effect(
            "CgroupSlice EnableControllers EnableExtraControllers IgnoreSystemd IgnoreSystemdOnFailure SystemdTimeout",
            "Muster makes cgroups beneath its daemon's own, without asking systemd",
        ),
        K::no_effect(
            "AllowedDevicesFile AllowedKmemSpace CgroupAutomount CgroupReleaseAgentDir CgroupSubsystems \
             ConstrainKmemSpace MaxKmemPercent MinKmemSpace TaskAffinity",
            DROPPED,
        ),
    ]
};

#[derive(Default)]
pub(crate) struct GresLine {
    /// Empty for a line that holds on every node.
    pub nodes: Vec<Text>,
    pub autodetect: Option<&'static str>,
    pub name: Option<Text>,
    pub kind: Option<Text>,
    pub count: Option<u64>,
    pub files: Vec<Text>,
    pub cores: Option<IdSet>,
    pub count_only: bool,
    pub makes: Option<GpuMakes>,
}

pub(crate) const GRES: Table<GresLine> = {
    type K = Key<GresLine>;
    const FLAGS: Table<GresLine> = &[
        set!("CountOnly", count_only),
        K::missing("explicit", "a job with a whole node gets all of its devices"),
        K::missing("one_sharing all_sharing", SHARED_GPUS),
        K::with("nvidia_gpu_env", |it, _| add_make(it, |makes| makes.nvidia = true)),
        K::with("amd_gpu_env", |it, _| add_make(it, |makes| makes.amd = true)),
        K::with("intel_gpu_env", |it, _| add_make(it, |makes| makes.intel = true)),
        K::with("opencl_env", |it, _| add_make(it, |makes| makes.opencl = true)),
        K::with("no_gpu_env", |it, _| add_make(it, |_| ())),
    ];
    &[
        set!("NodeName", nodes, hosts),
        set!("AutoDetect", autodetect, autodetect),
        set!("Name", name),
        set!("Type", kind),
        set!("Count", count, |text| value::count(text).map(Some)),
        set!("File|Files", files, device_files),
        set!("Cores|CPUs", cores, |text| value::ids(text).map(Some)),
        K::words("Flags", Closed, FLAGS),
        K::refused(
            "MultipleFiles",
            "Muster cannot confine a job to a device of several files, such as a MIG slice",
        ),
        K::missing("Links|Link", "Muster does not choose GPUs by their links"),
    ]
};

fn add_make(line: &mut GresLine, add: fn(&mut GpuMakes)) -> Outcome {
    add(line.makes.get_or_insert_default());
    Ok(())
}

fn autodetect(text: &str) -> Outcome<Option<&'static str>> {
    one_of(text, &["off", "nvml", "nvidia", "rsmi", "oneapi", "nrt"].map(|method| (method, Some(method))))
}

fn device_files(text: &str) -> Outcome<Vec<Text>> {
    let files = hosts(text)?;
    if files.len() > MOST_CPUS as usize {
        return Err(error(format!("a line may name {MOST_CPUS} files at most")));
    }
    Ok(files)
}

#[derive(Clone, Default)]
pub(crate) struct ContainerLine {
    pub nodes: Vec<Text>,
    pub dirs: PrivateDirs,
}

pub(crate) const CONTAINER: Table<ContainerLine> = {
    type K = Key<ContainerLine>;
    &[
        set!("NodeName", nodes, hosts),
        set!("BasePath", dirs.base_path, base_path),
        set!("AutoBasePath", dirs.auto_base_path),
        set!("Dirs", dirs.dirs, |text| value::items(text).map(absolute).collect::<Outcome<_>>()),
        set!("Shared", dirs.shared),
        K::refused("InitScript CloneNSScript", "Muster runs no script to set up a job's namespace"),
        K::missing(
            "CloneNSEpilog CloneNSEpilog_Wait CloneNSScript_Wait",
            "Muster runs no scripts around a namespace",
        ),
        K::no_effect("EntireStepInNS", "a step's tasks and its supervisor are always in the namespace"),
    ]
};

fn absolute(text: &str) -> Outcome<PathBuf> {
    if text.starts_with('/') {
        Ok(text.into())
    } else {
        Err(error(format!("{text:?} is not an absolute path")))
    }
}

fn base_path(text: &str) -> Outcome<Option<NodePath>> {
    if text.eq_ignore_ascii_case("none") { Ok(None) } else { absolute(text).and_then(|_| Value::read(text)) }
}

/// A switch, a block, or the sizes of blocks.
#[derive(Default)]
pub(crate) struct TopologyLine {
    pub switch: Option<Text>,
    pub block: Option<Text>,
    pub nodes: Vec<Text>,
    pub children: Vec<Text>,
    pub sizes: Vec<u32>,
}

/// The second spellings are those of topology.yaml.
pub(crate) const TOPOLOGY: Table<TopologyLine> = {
    type K = Key<TopologyLine>;
    &[
        set!("SwitchName|switch", switch),
        set!("BlockName|block", block),
        set!("Nodes", nodes, hosts),
        set!("Switches|children", children, hosts),
        set!("BlockSizes|block_sizes", sizes, block_sizes),
        K::no_effect("LinkSpeed", "Slurm does not use it either"),
    ]
};

fn block_sizes(text: &str) -> Outcome<Vec<u32>> {
    let sizes: Vec<u32> =
        value::items(text).map(|size| number(size, 1..=u32::MAX)).collect::<Outcome<_>>()?;
    let doubles = |pair: &[u32]| {
        pair[1] > pair[0] && pair[1].is_multiple_of(pair[0]) && (pair[1] / pair[0]).is_power_of_two()
    };
    if sizes.windows(2).all(doubles) {
        Ok(sizes)
    } else {
        Err(error("each size has to be the one before it times a power of two"))
    }
}
