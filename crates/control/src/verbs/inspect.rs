//! Compares the hardware that a node has found with what slurm.conf promises.

use muster_config::{Config, Hardware};
use muster_model::{Author, MiB, NodeFacts, Text};

use crate::core::Core;
use crate::io::Effect;

/// The kernel's figure wavers from boot to boot, and following it would rebuild the machine each time.
const WAVERING: MiB = MiB(16);

impl Core {
    pub(crate) fn inspect(&mut self, node: &Text, index: usize) {
        let (config, status) = (self.state.config().clone(), self.state.nodes()[index].clone());
        let Some(facts) = &status.facts else { return };
        let written = config.written_memory(index);
        let lack = shortfall(&config, index, facts).filter(|_| !config.config_overrides);
        let is_slightly_short = lack.is_none() && !config.config_overrides && facts.memory < written;
        let known = status.record.settings.memory;
        let still_good = known.filter(|&known| known <= facts.memory && facts.memory <= known + WAVERING);
        let memory = is_slightly_short.then(|| still_good.unwrap_or(facts.memory));
        if let Some(memory) = memory.filter(|_| memory != known) {
            let (real, written) = (memory.0, written.0);
            self.effect(Effect::Note(format!(
                "node {node} has {real} MiB and RealMemory={written}: jobs get {real}"
            )));
        }
        self.change_node(node, |record| record.settings.memory = memory);
        if lack.as_deref() != status.record.shortfall.as_ref().map(|excuse| excuse.reason.as_str()) {
            let news =
                lack.as_ref().map_or("has what it should".into(), |lack| format!("is drained: {lack}"));
            self.effect(Effect::Note(format!("node {node} {news}")));
            let excuse = lack.clone().map(|lack| self.excuse(lack, Author::Monitor).into());
            self.change_node(node, |record| record.shortfall = excuse);
        }
        lack.into_iter().for_each(|lack| self.move_unlaunched_jobs(node, &lack));
    }

    fn move_unlaunched_jobs(&mut self, node: &Text, reason: &str) {
        for id in self.jobs_on(node) {
            if self.state.job(id).and_then(|job| job.active_run()).is_some_and(|run| run.configuring) {
                self.lose_share(id, node, reason);
            }
        }
    }
}

/// What the node lacks, with both numbers.
fn shortfall(config: &Config, index: usize, found: &NodeFacts) -> Option<String> {
    let (hardware, memory) = (&config.nodes[index].hardware, config.written_memory(index));
    let amounts = [
        ("CPUs", found.cpus.into(), hardware.cpus.into(), 100),
        ("RealMemory", found.memory.0, memory.0, config.upkeep.least_memory_percent.into()),
        ("TmpDisk", found.tmp_disk.0, hardware.tmp_disk.0, 100),
    ];
    let low = amounts.into_iter().find_map(|(key, found, promised, percent): (_, u64, u64, u64)| {
        let is_low = found.saturating_mul(100) < promised.saturating_mul(percent);
        is_low.then(|| format!("Low {key} (reported:{found} < configured:{promised})"))
    });
    low.or_else(|| missing_devices(hardware, found))
}

fn missing_devices(configured: &Hardware, found: &NodeFacts) -> Option<String> {
    let mut devices =
        configured.gres.iter().filter(|gres| !gres.files.is_empty() || gres.autodetect.is_some());
    devices.find_map(|gres| {
        let promised: u64 = configured.gres.iter().filter(|it| it.name == gres.name).map(|it| it.count).sum();
        let present: u64 = found.gres.iter().filter(|it| it.name == gres.name).map(|it| it.count).sum();
        (present < promised).then(|| {
            format!("gres/{} count reported lower than configured ({present} < {promised})", gres.name)
        })
    })
}
