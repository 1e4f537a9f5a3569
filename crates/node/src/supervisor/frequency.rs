//! Whether a step's `--cpu-freq` is granted. It is a wish, so a step that does not get it runs all the same.

use std::path::Path;

use anyhow::{Result, ensure};
use muster_model::frequency::CpuFrequency;

use super::running::Supervisor;
use crate::cpus::threads_of;
use crate::isolation::clocks::SYSTEM_CPUS;

impl Supervisor<'_> {
    pub fn set_clocks(&mut self) {
        if let Some(wish) = &self.assignment.tasks.bindings.frequency
            && let Err(cause) = self.try_clocks(wish)
        {
            self.say(&format!(
                "--cpu-freq is not applied on {}: {cause:#}",
                self.assignment.host.node().name
            ));
        }
    }

    fn try_clocks(&mut self, wish: &CpuFrequency) -> Result<()> {
        let (host, share) = (self.assignment.host, &self.assignment.part.share);
        let launch = &host.config.launch;
        ensure!(launch.task_affinity || host.isolation.rules.cores, "tasks are not confined to their CPUs");
        if let Some(name) = &wish.governor {
            ensure!(launch.governors.contains(&name.as_str()), "{name} is not among the CpuFreqGovernors");
        }
        self.clocks.set(
            Path::new(SYSTEM_CPUS),
            threads_of(&host.isolation.cpus.pick(&share.cpus)).iter(),
            wish,
        )
    }
}
