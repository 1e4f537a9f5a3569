//! Finding this host's GPUs.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use minicbor::{Decode, Encode};
use muster_model::{IdSet, Text};
use muster_wire::frame;

use crate::cpus;

/// In the order in which the driver numbers them.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Gpu {
    /// In lower case and without blanks, as Slurm makes a type of it.
    #[n(0)]
    pub model: Text,
    #[n(1)]
    pub file: Text,
    /// The kernel's CPUs near it. Empty if that is not known.
    #[n(2)]
    pub near: IdSet,
}

/// What one method of `AutoDetect` has found.
pub struct Gpus {
    pub method: &'static str,
    pub list: Vec<Gpu>,
}

impl Gpus {
    /// By the first method that finds any.
    pub fn find() -> Option<Self> {
        ["nvml", "nvidia", "rsmi"].into_iter().find_map(|method| {
            Some(Self { method, list: by_method(method).ok().filter(|list| !list.is_empty())? })
        })
    }

    /// The value for `Gres=`.
    pub fn gres(&self) -> String {
        let mut models: Vec<&str> = self.list.iter().map(|gpu| gpu.model.as_str()).collect();
        models.sort_unstable();
        let kinds = models.chunk_by(|a, b| a == b).map(|same| format!("gpu:{}:{}", same[0], same.len()));
        kinds.collect::<Vec<_>>().join(",")
    }
}

impl Gpu {
    pub(super) fn new(model: &str, file: String, near: IdSet) -> Self {
        let plain =
            |c: char| if c.is_ascii_alphanumeric() || c == '-' { c.to_ascii_lowercase() } else { '_' };
        Self { model: model.trim().chars().map(plain).collect::<String>().into(), file: file.into(), near }
    }
}

pub fn by_method(method: &str) -> Result<Vec<Gpu>> {
    match method {
        "nvml" => ask_nvml(),
        "nvidia" => from_nvidia_driver(Path::new("/")),
        "rsmi" => from_amd_driver(Path::new("/")),
        _ => bail!("Muster cannot find GPUs that way: list them with File= in gres.conf"),
    }
}

/// In a process of its own, since the library starts threads and opens the GPUs, which no fork may inherit.
fn ask_nvml() -> Result<Vec<Gpu>> {
    let mut command = Command::new("/proc/self/exe");
    let mut child = command.arg0("slurmd").arg("--ask-nvml").stdout(Stdio::piped()).spawn()?;
    let mut answer = Vec::new();
    child.stdout.take().context("it has no output")?.read_to_end(&mut answer)?;
    // The spawner leaves reaping to the kernel, and then there is nothing to wait for.
    let _ = child.wait();
    let answer: Result<Vec<Gpu>, String> = frame::decode(&answer).context("the library gave no answer")?;
    answer.map_err(|cause| anyhow!(cause))
}

pub fn answer_for_nvml() -> Result<()> {
    let answer = super::nvml::gpus().map_err(|error| format!("{error:#}"));
    Ok(io::stdout().write_all(&frame::encode(&answer))?)
}

fn from_nvidia_driver(root: &Path) -> Result<Vec<Gpu>> {
    let gpu = |address: &String| {
        let text = fs::read_to_string(root.join("proc/driver/nvidia/gpus").join(address).join("information"))
            .ok()?;
        let near = cpus_near(&root.join("sys/bus/pci/devices").join(address));
        Some(Gpu::new(
            value(&text, "Model:")?,
            format!("/dev/nvidia{}", value(&text, "Device Minor:")?),
            near,
        ))
    };
    Ok(names(&root.join("proc/driver/nvidia/gpus"))?.iter().filter_map(gpu).collect())
}

/// The compute driver lists processors too, and those have no SIMD units.
fn from_amd_driver(root: &Path) -> Result<Vec<Gpu>> {
    let nodes = root.join("sys/class/kfd/kfd/topology/nodes");
    let gpu = |node: &String| {
        let text = fs::read_to_string(nodes.join(node).join("properties")).ok()?;
        value(&text, "simd_count ").filter(|&count| count != "0")?;
        let name = format!("renderD{}", value(&text, "drm_render_minor ")?);
        let device = root.join("sys/class/drm").join(&name).join("device");
        let model = fs::read_to_string(device.join("product_name")).ok().filter(|it| !it.trim().is_empty());
        Some(Gpu::new(model.as_deref().unwrap_or("amd"), format!("/dev/dri/{name}"), cpus_near(&device)))
    };
    Ok(names(&nodes)?.iter().filter_map(gpu).collect())
}

/// Numbers and PCI addresses both sort by their length first.
fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let mut names: Vec<String> =
        entries.flatten().filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    Ok(names)
}

fn value<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

fn cpus_near(device: &Path) -> IdSet {
    cpus::read_list(&fs::read_to_string(device.join("local_cpulist")).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), text).unwrap();
        }
        root
    }

    #[test]
    fn amd_gpus_come_in_the_drivers_order_without_the_processors() {
        let root = root(&[
            ("sys/class/kfd/kfd/topology/nodes/0/properties", "simd_count 0\ndrm_render_minor 0\n"),
            ("sys/class/kfd/kfd/topology/nodes/2/properties", "simd_count 440\ndrm_render_minor 129\n"),
            ("sys/class/kfd/kfd/topology/nodes/10/properties", "simd_count 440\ndrm_render_minor 128\n"),
            ("sys/class/drm/renderD129/device/product_name", "Instinct MI210\n"),
            ("sys/class/drm/renderD129/device/local_cpulist", "0-3\n"),
        ]);
        let list = from_amd_driver(root.path()).unwrap();
        assert_eq!((&*list[0].file, list[0].near.len()), ("/dev/dri/renderD129", 4));
        assert_eq!(Gpus { method: "rsmi", list }.gres(), "gpu:amd:1,gpu:instinct_mi210:1");
    }

    #[test]
    fn nvidia_gpus_come_in_the_order_of_the_bus() {
        let root = root(&[
            (
                "proc/driver/nvidia/gpus/0000:af:00.0/information",
                "Model: \t\t Tesla T4\nDevice Minor: \t 0\n",
            ),
            (
                "proc/driver/nvidia/gpus/0000:3b:00.0/information",
                "Model: \t\t Tesla T4\nDevice Minor: \t 1\n",
            ),
        ]);
        let list = from_nvidia_driver(root.path()).unwrap();
        assert_eq!((&*list[0].file, &*list[1].model), ("/dev/nvidia1", "tesla_t4"));
    }
}
