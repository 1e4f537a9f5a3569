//! The daemon's own cgroups, beneath which it makes those of jobs.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_config::{CgroupConfig, CgroupPlugin};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

/// Where the daemon goes under version 2, in which a cgroup that hands out controllers holds no processes.
const LEAF: &str = "slurmd";
const DELEGATION: &str = "slurmd needs a cgroup of its own: start it with \
                          `systemd-run --scope -p Delegate=yes slurmd`, or from a unit with Delegate=yes";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    Freezer,
    Cpuset,
    Memory,
    Devices,
}

#[derive(Clone)]
pub struct Hierarchy {
    pub version: Version,
    /// The freezer is always among them. Under version 2 they are all the same folder.
    homes: Vec<(Controller, PathBuf)>,
}

impl Controller {
    fn name(self) -> &'static str {
        ["freezer", "cpuset", "memory", "devices"][self as usize]
    }
}

impl Hierarchy {
    pub fn open(config: &CgroupConfig, controllers: &[Controller]) -> Result<Self> {
        let top = config.mountpoint.canonicalize().and_then(|top| Ok((statfs(&top)?, top)));
        let (system, top) =
            top.with_context(|| format!("CgroupMountpoint {}", config.mountpoint.display()))?;
        let (version, other) = match system.filesystem_type() {
            CGROUP2_SUPER_MAGIC => (Version::V2, CgroupPlugin::V1),
            _ => (Version::V1, CgroupPlugin::V2),
        };
        ensure!(config.plugin != other, "{} has the version that CgroupPlugin does not name", top.display());
        let [mounts, groups] = ["mountinfo", "cgroup"].map(|name| fs::read(format!("/proc/self/{name}")));
        let [mounts, groups] = [mounts?, groups?].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let home = |controller: Controller| {
            let name = if version == Version::V1 { controller.name() } else { "" };
            let missing = || format!("no {} cgroup is mounted under {}", controller.name(), top.display());
            Ok((controller, own_folder(&mounts, &groups, &top, name).with_context(missing)?))
        };
        let all = [Controller::Freezer].iter().chain(controllers).copied();
        let mut hierarchy = Self { version, homes: all.map(home).collect::<Result<_>>()? };
        if version == Version::V2 {
            hierarchy
                .homes
                .iter_mut()
                .filter(|(_, home)| home.ends_with(LEAF))
                .for_each(|(_, home)| _ = home.pop());
            hierarchy.take_controllers()?;
        }
        Ok(hierarchy)
    }

    pub fn home(&self, controller: Controller) -> Option<&Path> {
        self.homes.iter().find(|(known, _)| *known == controller).map(|(_, home)| home.as_path())
    }

    /// Each once, the freezer's first.
    pub fn homes(&self) -> impl Iterator<Item = &Path> {
        let is_first = |position: usize, home| self.homes[..position].iter().all(|(_, other)| other != home);
        let distinct =
            self.homes.iter().enumerate().filter(move |&(position, (_, home))| is_first(position, home));
        distinct.map(|(_, (_, home))| home.as_path())
    }

    /// Under version 2, lets the cgroups in `folder` have the controllers.
    pub fn hand_down(&self, folder: &Path) -> Result<()> {
        let words: String = self.switched().map(|name| format!("+{name} ")).collect();
        if words.is_empty() { Ok(()) } else { write(folder, "cgroup.subtree_control", words) }
    }

    /// The controllers that have to be turned on.
    fn switched(&self) -> impl Iterator<Item = &'static str> {
        let is_used =
            |&controller: &Controller| self.version == Version::V2 && self.home(controller).is_some();
        [Controller::Cpuset, Controller::Memory].into_iter().filter(is_used).map(Controller::name)
    }

    fn take_controllers(&self) -> Result<()> {
        let home = &self.homes[0].1;
        let offered = read(home, "cgroup.controllers")?;
        for name in self.switched() {
            let is_offered = offered.split_whitespace().any(|word| word == name);
            ensure!(is_offered, "{} has no {name} controller; {DELEGATION}", home.display());
        }
        // The root of all, which has no such file, may hold processes.
        if self.switched().next().is_some() && home.join("cgroup.type").exists() {
            let own = std::process::id().to_string();
            let is_alone = read(home, "cgroup.procs")?.lines().all(|pid| pid == own);
            ensure!(is_alone, "{} has other processes; {DELEGATION}", home.display());
            fs::create_dir_all(home.join(LEAF))
                .with_context(|| format!("{}; {DELEGATION}", home.display()))?;
            write(&home.join(LEAF), "cgroup.procs", own)?;
        }
        self.hand_down(home)
    }
}

pub fn write(folder: &Path, file: &str, value: impl ToString) -> Result<()> {
    let (path, value) = (folder.join(file), value.to_string());
    let written =
        File::options().write(true).open(&path).and_then(|mut file| file.write_all(value.as_bytes()));
    written.with_context(|| format!("cannot write {:?} to {}", value.trim(), path.display()))
}

pub fn read(folder: &Path, file: &str) -> Result<String> {
    let path = folder.join(file);
    fs::read_to_string(&path).with_context(|| path.display().to_string())
}

/// `controller` is empty for version 2. A container may have only a part of a hierarchy mounted.
fn own_folder(mounts: &str, groups: &str, top: &Path, controller: &str) -> Option<PathBuf> {
    let names = |list: &str| list.split(',').any(|name| name == controller);
    let mut memberships = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) = memberships.find(|(list, _)| names(list))?;
    mounts.lines().rev().find_map(|line| {
        let (place, system) = line.split_once(" - ")?;
        let (mut place, mut system) = (place.split(' ').skip(3), system.split(' '));
        let (root, point) = (place.next()?, Path::new(place.next()?));
        let fits = match system.next()? {
            "cgroup2" => controller.is_empty() && point == top,
            "cgroup" => point.starts_with(top) && names(system.nth(1)?),
            _ => false,
        };
        Some(point.join(Path::new(group).strip_prefix(root).ok().filter(|_| fits)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_own_folder_is_found_in_whole_and_partial_mounts() {
        let mounts = "30 25 0:26 / /c/unified rw shared:1 - cgroup2 cgroup2 rw\n\
                      31 25 0:27 /docker/1 /c/memory rw - cgroup cgroup rw,memory\n\
                      32 25 0:28 / /c/both rw - cgroup cgroup rw,cpuset,freezer\n";
        let groups = "4:memory:/docker/1/own\n3:cpuset,freezer:/\n2:devices:/\n0::/a:b\n";
        let find = |top: &str, controller| own_folder(mounts, groups, Path::new(top), controller);
        assert_eq!(find("/c", "memory"), Some("/c/memory/own".into()));
        assert_eq!(find("/c", "freezer"), Some("/c/both".into()));
        assert_eq!(find("/c/unified", ""), Some("/c/unified/a:b".into()));
        assert_eq!((find("/c", "devices"), find("/d", "memory")), (None, None));
    }
}
