//! Which of the kernel's CPUs stand behind those that slurm.conf counts.

use std::io;

use muster_config::Hardware;
use muster_model::IdSet;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::hardware;

/// One CPU as slurm.conf counts them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    /// The kernel's numbers: several where slurm.conf counts cores.
    pub threads: IdSet,
    pub socket: i64,
    pub core: i64,
    /// Its NUMA domain.
    pub domain: u32,
}

/// Ordered by socket, then core, then thread, as allocations number them.
#[derive(Clone, Default)]
pub struct Cpus(Vec<Cpu>);

impl Cpus {
    /// Those that this process may use.
    pub fn find(configured: &Hardware) -> io::Result<Self> {
        let (allowed, domains) = (sched_getaffinity(Pid::this())?, domains());
        let thread = |number: usize| {
            let ((socket, core), id) = (hardware::seat(number), number as u32);
            let domain = domains.iter().find(|(_, cpus)| cpus.contains(id)).map_or(0, |&(domain, _)| domain);
            Cpu { threads: [id].into_iter().collect(), socket, core, domain }
        };
        let numbers = (0..CpuSet::count()).filter(|&number| allowed.is_set(number).unwrap_or(false));
        Ok(Self::arrange(numbers.map(thread).collect(), configured))
    }

    pub fn arrange(mut threads: Vec<Cpu>, configured: &Hardware) -> Self {
        threads.sort_by_key(|thread| (thread.socket, thread.core));
        let join = |group: &[Cpu]| Cpu { threads: threads_of(group), ..group[0].clone() };
        let cores: Vec<Cpu> = threads.chunk_by(Cpu::shares_core_with).map(join).collect();
        if configured.cpus_per_core() > 1 || configured.cpus as usize > cores.len() {
            return Self(threads);
        }
        Self(cores.chunks((configured.cores() / configured.cpus.max(1)).max(1) as usize).map(join).collect())
    }

    /// A node that is configured with more CPUs than it has uses them again from the first.
    pub fn pick(&self, ids: &IdSet) -> Vec<Cpu> {
        ids.iter().filter_map(|id| self.0.get(id as usize % self.0.len().max(1)).cloned()).collect()
    }

    pub fn all(&self) -> &[Cpu] {
        &self.0
    }
}

impl Cpu {
    pub fn shares_core_with(&self, other: &Self) -> bool {
        (self.socket, self.core) == (other.socket, other.core)
    }
}

pub fn threads_of<'c>(cpus: impl IntoIterator<Item = &'c Cpu>) -> IdSet {
    cpus.into_iter().flat_map(|cpu| cpu.threads.iter()).collect()
}

/// From the kernel's `0-3,8`.
pub fn read_list(text: &str) -> IdSet {
    let range = |piece: &str| {
        let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

pub fn show_list(ids: impl IntoIterator<Item = u32>) -> String {
    ids.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join(",")
}

fn domains() -> Vec<(u32, IdSet)> {
    let folders = std::fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten();
    let domain = |folder: std::fs::DirEntry| {
        let number = folder.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
        Some((number, read_list(&std::fs::read_to_string(folder.path().join("cpulist")).ok()?)))
    };
    folders.filter_map(domain).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Two sockets of two cores of two threads, numbered as Linux does: first threads first.
    pub fn machine(cpus: u32) -> Cpus {
        let thread = |id: u32| Cpu {
            threads: [id].into_iter().collect(),
            socket: (id % 4 / 2).into(),
            core: (id % 2).into(),
            domain: id % 4 / 2,
        };
        let shape =
            Hardware { cpus, sockets: 2, cores_per_socket: 2, threads_per_core: 2, ..Hardware::default() };
        Cpus::arrange((0..8).map(thread).collect(), &shape)
    }

    #[test]
    fn a_cpu_is_a_thread_a_core_or_a_socket_as_the_site_counts() {
        let second = |cpus| show_list(threads_of(&machine(cpus).pick(&read_list("1"))).iter());
        assert_eq!([8, 4, 2].map(second), ["4", "1,5", "2,3,6,7"]);
        assert_eq!(machine(8).pick(&read_list("8-9")), machine(8).pick(&read_list("0,1\n")));
    }
}
