//! Works out a node's layout from a line that gives only part of it, as Slurm does.

use muster_model::IdSet;

use crate::Hardware;
use crate::keys::node::NodeLine;
use crate::report::{Outcome, Problem, error, warning};
use crate::value::MOST_CPUS;

impl NodeLine {
    pub(super) fn hardware(&self) -> Outcome<Hardware> {
        let default = Hardware::default();
        let mut hardware = Hardware {
            real_memory: self.real_memory.unwrap_or(default.real_memory),
            reserved_memory: self.reserved_memory,
            tmp_disk: self.tmp_disk,
            weight: self.weight.unwrap_or(default.weight),
            features: self.features.clone(),
            gres: self.gres.clone(),
            ..self.layout()?
        };
        hardware.reserved_cores = self.reserved_cores(&hardware)?;
        if hardware.reserved_memory > default.reserved_memory
            && hardware.reserved_memory >= hardware.real_memory
        {
            return Err(error("MemSpecLimit leaves none of RealMemory to jobs"));
        }
        Ok(hardware)
    }

    /// A count that does not fit the others is not used, and that can cost most of a node.
    pub(super) fn overridden(&self, hardware: &Hardware) -> Option<Problem> {
        if let Some(written) = self.sockets.filter(|&sockets| sockets != hardware.sockets) {
            return Some(warning(format!("Sockets={written} is overridden by SocketsPerBoard")));
        }
        let written = self.cpus.filter(|&cpus| cpus != hardware.cpus)?;
        let Hardware { sockets, cores_per_socket, threads_per_core, cpus, .. } = hardware;
        Some(warning(format!(
            "CPUs={written} does not fit Sockets={sockets} CoresPerSocket={cores_per_socket} \
             ThreadsPerCore={threads_per_core}, so these nodes have {cpus} CPUs"
        )))
    }

    fn layout(&self) -> Outcome<Hardware> {
        let [boards, cores_per_socket, threads_per_core] =
            [self.boards, self.cores_per_socket, self.threads_per_core].map(|count| count.unwrap_or(1));
        let per_socket = cores_per_socket * threads_per_core;
        let implied = self.cpus.filter(|cpus| cpus.is_multiple_of(per_socket)).map(|cpus| cpus / per_socket);
        let stated = self.sockets_per_board.map(|each| each * boards).or(self.sockets);
        let sockets = stated.or(implied).unwrap_or(boards);
        let threads = sockets.checked_mul(per_socket).filter(|&threads| threads <= MOST_CPUS);
        let threads = threads.ok_or_else(|| error(format!("a node may have {MOST_CPUS} threads at most")))?;
        let cpus = self.cpus.filter(|&cpus| cpus == sockets || cpus == sockets * cores_per_socket);
        let cpus = cpus.unwrap_or(threads);
        Ok(Hardware { cpus, boards, sockets, cores_per_socket, threads_per_core, ..Hardware::default() })
    }

    /// CoreSpecCount takes the last core of each socket in turn, from the last socket.
    fn reserved_cores(&self, hardware: &Hardware) -> Outcome<IdSet> {
        let Hardware { sockets, cores_per_socket, .. } = *hardware;
        if self.reserved_core_count > 0 && !self.reserved_cpus.is_empty() {
            return Err(error("CoreSpecCount and CpuSpecList exclude each other"));
        }
        let last_cores = (0..self.reserved_core_count.min(hardware.cores()))
            .map(|turn| (sockets - turn % sockets) * cores_per_socket - 1 - turn / sockets);
        let cores: IdSet =
            self.reserved_cpus.iter().map(|cpu| cpu / hardware.cpus_per_core()).chain(last_cores).collect();
        if cores.iter().any(|core| core >= hardware.cores()) {
            return Err(error(format!("CpuSpecList goes past the node's {} cores", hardware.cores())));
        }
        if cores.len() == hardware.cores() {
            return Err(error("CoreSpecCount or CpuSpecList leaves no core to jobs"));
        }
        Ok(cores)
    }
}
