//! Dealing a step's CPUs out to its tasks on one node.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use muster_model::binding::{CpuBind, show_mask};
use muster_model::{CpuOrder, IdSet};

use crate::cpus::{Cpu, threads_of};

pub struct Deal<'c> {
    /// The step's, by socket and then by core.
    pub cpus: &'c [Cpu],
    pub tasks: usize,
    pub cpus_per_task: usize,
    pub threads_per_core: Option<usize>,
    pub order: CpuOrder,
}

impl Deal<'_> {
    /// The unit of which the step has exactly as many as its tasks ask for, if there is one.
    pub fn natural_unit(&self) -> Option<CpuBind> {
        let (cores, wanted) = (self.cores(usize::MAX), self.tasks * self.cpus_per_task);
        let sockets = self.cpus.chunk_by(|a, b| a.socket == b.socket).count();
        let counts = [
            (cores.concat().len(), CpuBind::Threads),
            (cores.len(), CpuBind::Cores),
            (sockets, CpuBind::Sockets),
        ];
        let found = counts.into_iter().find(|&(count, _)| count == wanted).map(|(_, unit)| unit);
        self.threads_per_core.map(|_| CpuBind::Threads).or(found)
    }

    /// The kernel's CPUs for each task. A list may name any of `allowed`.
    pub fn masks(&self, kind: &CpuBind, allowed: &[Cpu]) -> Result<Vec<IdSet>> {
        let in_domains =
            |domains: &IdSet| threads_of(allowed.iter().filter(|cpu| domains.contains(cpu.domain)));
        let listed = match kind {
            CpuBind::None => vec![threads_of(allowed)],
            CpuBind::Threads => {
                return Ok(self.deal(&self.cores(usize::MAX), self.cpus_per_task, |_, _| false));
            }
            CpuBind::Cores => return Ok(self.deal_cores(Cpu::shares_core_with)),
            CpuBind::Sockets => return Ok(self.deal_cores(|a, b| a.socket == b.socket)),
            CpuBind::Domains => return Ok(self.deal_cores(|a, b| a.domain == b.domain)),
            CpuBind::DomainByRank => {
                let domains: IdSet = self.cpus.iter().map(|cpu| cpu.domain).collect();
                domains.iter().map(|domain| in_domains(&[domain].into_iter().collect())).collect()
            }
            CpuBind::CpuList(list) => list.clone(),
            CpuBind::DomainList(list) => list.iter().map(in_domains).collect(),
        };
        let (masks, allowed): (Vec<IdSet>, _) =
            (listed.into_iter().cycle().take(self.tasks).collect(), threads_of(allowed));
        ensure!(
            masks.iter().all(|mask| !mask.is_empty() && mask.is_subset(&allowed)),
            "CPU binding outside of job step allocation, allocated CPUs are: {}",
            show_mask(&allowed)
        );
        Ok(masks)
    }

    /// Each core with at most so many of its threads.
    fn cores(&self, most_threads: usize) -> Vec<&[Cpu]> {
        let most = self.threads_per_core.unwrap_or(usize::MAX).clamp(1, most_threads);
        self.cpus.chunk_by(Cpu::shares_core_with).map(|core| &core[..core.len().min(most)]).collect()
    }

    /// Tasks share a core only if there are too few cores.
    fn deal_cores(&self, is_with: fn(&Cpu, &Cpu) -> bool) -> Vec<IdSet> {
        let (firsts, all) = (self.cores(1), self.cores(usize::MAX));
        let width = all.iter().map(|core| core.len()).max().unwrap_or(1);
        let choices = [self.cpus_per_task, self.cpus_per_task.div_ceil(width)];
        match choices.into_iter().find(|cores| cores * self.tasks <= firsts.len()) {
            Some(cores) => self.deal(&firsts, cores, is_with),
            None => self.deal(&all, self.cpus_per_task, is_with),
        }
    }

    /// Each task takes `each` CPUs of `cores`, and with them those of the step that `is_with` joins to one.
    fn deal(&self, cores: &[&[Cpu]], each: usize, is_with: fn(&Cpu, &Cpu) -> bool) -> Vec<IdSet> {
        let sockets = cores.chunk_by(|a, b| a[0].socket == b[0].socket);
        let full: Vec<VecDeque<&Cpu>> =
            sockets.map(|cores| cores.iter().copied().flatten().collect()).collect();
        let (mut left, mut turn) = (full.clone(), 0);
        let mut take = |is_first: bool, still_wanted: usize| {
            if left.iter().all(VecDeque::is_empty) {
                left.clone_from(&full);
            }
            let moves_on = self.order == CpuOrder::FullCyclic || (self.order == CpuOrder::Cyclic && is_first);
            let start = if moves_on { turn } else { turn.max(1) - 1 };
            let round = (0..left.len()).map(|offset| (start + offset) % left.len());
            // A task that has to be split among sockets is slower, so one that has room for it comes first.
            let has_room =
                |&socket: &usize| self.order == CpuOrder::Cyclic && left[socket].len() >= still_wanted;
            let socket =
                round.clone().find(has_room).or_else(|| round.clone().find(|&it| !left[it].is_empty()))?;
            turn = socket + 1;
            left[socket].pop_front()
        };
        let task = |_| {
            let taken: Vec<&Cpu> = (0..each).filter_map(|count| take(count == 0, each - count)).collect();
            let joined = self.cpus.iter().filter(|cpu| taken.iter().any(|own| is_with(cpu, own)));
            threads_of(joined.chain(taken.iter().copied()))
        };
        (0..self.tasks).map(task).collect()
    }
}

#[cfg(test)]
mod tests {
    use muster_model::binding::Binding;

    use super::*;
    use crate::cpus::tests::machine;

    fn masks(text: &str, [tasks, cpus_per_task]: [usize; 2], order: CpuOrder) -> Result<String> {
        let machine = machine(8);
        let deal = Deal { cpus: machine.all(), tasks, cpus_per_task, threads_per_core: None, order };
        let kind = text.parse::<Binding<CpuBind>>()?.kind.or(deal.natural_unit()).unwrap_or(CpuBind::None);
        Ok(deal.masks(&kind, machine.all())?.iter().map(show_mask).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn tasks_get_threads_cores_or_sockets_in_the_order_asked_for() {
        use CpuOrder::*;
        for (text, shape, order, expected) in [
            ("", [2, 1], Cyclic, "0x33 0xCC"),
            ("", [4, 1], Cyclic, "0x11 0x44 0x22 0x88"),
            ("", [4, 2], Block, "0x11 0x22 0x44 0x88"),
            ("", [3, 1], Cyclic, "0xFF 0xFF 0xFF"),
            ("threads", [2, 2], FullCyclic, "0x5 0x50"),
            ("threads", [3, 3], Cyclic, "0x13 0x4C 0xA4"),
            ("cores", [2, 3], Block, "0x33 0xCC"),
            ("cores", [5, 1], Block, "0x11 0x11 0x22 0x22 0x44"),
            ("rank_ldom", [3, 1], Block, "0x33 0xCC 0x33"),
            ("map_ldom:1", [1, 1], Block, "0xCC"),
            ("map_cpu:7,0", [3, 1], Block, "0x80 0x1 0x80"),
        ] {
            assert_eq!(masks(text, shape, order).unwrap(), expected, "{text} {shape:?}");
        }
        assert!(masks("map_cpu:8", [1, 1], Block).unwrap_err().to_string().ends_with("are: 0xFF"));
        assert!(masks("map_ldom:2", [1, 1], Block).is_err());
    }
}
