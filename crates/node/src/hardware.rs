//! What this host has, as far as this process may use it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use muster_config::Hardware;
use muster_model::{MiB, NodeFacts, NodeLoad, Seconds, Time};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::statvfs::statvfs;
use nix::sys::sysinfo::sysinfo;
use nix::sys::utsname::uname;
use nix::unistd::Pid;

use crate::host::Host;

/// The socket and the core of one hardware thread.
type Seat = (i64, i64);

/// This host's CPUs and memory, within this process's affinity and the limits of its cgroup.
pub fn hardware() -> io::Result<Hardware> {
    let allowed = sched_getaffinity(Pid::this())?;
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap_or(false));
    // The standard library's count also heeds a cgroup's CPU quota.
    let seats: Vec<Seat> = cpus.take(std::thread::available_parallelism()?.get()).map(seat).collect();
    let bytes = sysinfo()?.ram_total().min(cgroup_memory_limit().unwrap_or(u64::MAX));
    Ok(Hardware { real_memory: MiB(bytes >> 20), ..shape(&seats) })
}

pub fn facts(host: &Host, incarnation: u64) -> io::Result<NodeFacts> {
    let (found, system) = (hardware()?, uname()?);
    let words = [system.sysname(), system.release(), system.version()].map(|word| word.to_string_lossy());
    let disk = statvfs(&host.config.launch.tmp_fs.expand(host.node()));
    Ok(NodeFacts {
        incarnation,
        version: env!("CARGO_PKG_VERSION").into(),
        architecture: system.machine().to_string_lossy().into_owned().into(),
        system: words.join(" ").into(),
        booted: now() - uptime()?,
        daemon_started: now(),
        cpus: found.cpus,
        memory: found.real_memory,
        tmp_disk: MiB(disk.map_or(0, |disk| disk.blocks().saturating_mul(disk.fragment_size()) >> 20)),
        gres: host.isolation.devices.present(&host.node().hardware),
        ..NodeFacts::default()
    })
}

pub fn load() -> NodeLoad {
    sysinfo().map_or_else(
        |_| NodeLoad::default(),
        |info| NodeLoad {
            cpu_load: (info.load_average().1 * 100.0) as u32,
            free_memory: MiB(info.ram_unused() >> 20),
        },
    )
}

pub fn uptime() -> io::Result<Seconds> {
    Ok(Seconds(sysinfo()?.uptime().as_secs() as u32))
}

fn now() -> Time {
    Time(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64))
}

/// A CPU of which the kernel says nothing is a core of its own.
pub fn seat(cpu: usize) -> Seat {
    let read = |name| number(Path::new(&format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}")));
    (read("physical_package_id").unwrap_or(0), read("core_id").unwrap_or(cpu as i64))
}

/// slurm.conf can only describe equal sockets of equal cores, so any other machine is a row of plain cores.
fn shape(seats: &[Seat]) -> Hardware {
    let mut sockets: BTreeMap<i64, BTreeMap<i64, u32>> = BTreeMap::new();
    for &(socket, core) in seats {
        *sockets.entry(socket).or_default().entry(core).or_default() += 1;
    }
    let cores: BTreeSet<u32> = sockets.values().map(|cores| cores.len() as u32).collect();
    let threads: BTreeSet<u32> = sockets.values().flat_map(BTreeMap::values).copied().collect();
    let cpus = seats.len() as u32;
    let (sockets, cores_per_socket, threads_per_core) = match (Vec::from_iter(cores), Vec::from_iter(threads))
    {
        (cores, threads) if cores.len() == 1 && threads.len() == 1 => {
            (sockets.len() as u32, cores[0], threads[0])
        }
        _ => (1, cpus, 1),
    };
    Hardware { cpus, sockets, cores_per_socket, threads_per_core, ..Hardware::default() }
}

/// The tightest limit on this process's cgroup or one above it, in either version's hierarchy.
fn cgroup_memory_limit() -> Option<u64> {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        Path::new(group).ancestors().filter_map(|group| number(&Path::new(root).join(group).join(file))).min()
    });
    limits.min()
}

fn number<T: std::str::FromStr>(path: &Path) -> Option<T> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(seats: &[Seat]) -> [u32; 4] {
        let found = shape(seats);
        [found.cpus, found.sockets, found.cores_per_socket, found.threads_per_core]
    }

    #[test]
    fn a_regular_machine_keeps_its_shape_and_another_is_flattened() {
        assert_eq!(counts(&[(0, 0), (1, 0), (0, 0), (1, 0)]), [4, 2, 1, 2]);
        assert_eq!(counts(&[(0, 0), (0, 0), (0, 1)]), [3, 1, 3, 1]);
        assert_eq!(counts(&[(0, 0), (0, 1), (1, 0)]), [3, 1, 3, 1]);
    }
}
