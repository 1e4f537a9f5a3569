//! cgroup.conf, job_container.conf, and the files that Muster does not use.

use super::Reader;
use crate::keys::SPANK;
use crate::keys::companions::{CGROUP, CONTAINER, ContainerLine};
use crate::report::{Problem, error, warning};
use crate::table::Written;
use crate::{CgroupPlugin, Severity, syntax, table};

const UNUSED_FILES: [(&str, &str); 6] = [
    ("plugstack.conf", SPANK),
    ("acct_gather.conf", "Muster does not profile jobs"),
    ("burst_buffer.conf", "Muster has no burst buffers"),
    ("helpers.conf", "a node's features are fixed by slurm.conf"),
    ("mpi.conf", "Muster has no settings for PMIx"),
    ("oci.conf", "Muster does not start containers"),
];

impl Reader<'_> {
    pub(super) fn read_companions(&mut self) {
        let lines = self.companion("cgroup.conf");
        let pairs = self.records(&lines).concat();
        let written = table::apply(CGROUP, &mut self.config.cgroup, &pairs, &mut self.report);
        self.check_constraints(&written);
        if self.config.job_container.tmpfs {
            self.read_job_container();
        }
        self.read_database();
        if self.config.job_submit_lua
            && self.files.read(&self.config.folder().join("job_submit.lua")).is_err()
        {
            let harm = "JobSubmitPlugins: job_submit.lua cannot be read here; a controller without it refuses every job";
            self.note("JobSubmitPlugins", warning(harm));
        }
        UNUSED_FILES.into_iter().for_each(|(name, why)| self.note_unused_file(name, why));
    }

    fn check_constraints(&mut self, written: &Written) {
        let cgroup = &self.config.cgroup;
        let hindrance = match (cgroup.plugin, self.config.launch.task_cgroup) {
            (CgroupPlugin::Disabled, _) => "CgroupPlugin is disabled",
            (_, false) => "TaskPlugin lacks task/cgroup",
            _ => return,
        };
        let constraints = [
            ("ConstrainCores", cgroup.constrain_cores),
            ("ConstrainRAMSpace", cgroup.constrain_ram),
            ("ConstrainSwapSpace", cgroup.constrain_swap),
            ("ConstrainDevices", cgroup.constrain_devices),
        ];
        for (key, on) in constraints {
            if let Some(place) = written.place(key).filter(|_| on == Some(true)) {
                self.report.add(
                    place,
                    warning(format!("as in Slurm, it does nothing while {hindrance}")).about(key),
                );
            }
        }
    }

    fn read_job_container(&mut self) {
        let lines = self.companion("job_container.conf");
        let records = self.records(&lines);
        let names_nodes = |record: &super::Record| record.iter().any(|pair| pair.is("NodeName"));
        let (own, common): (Vec<_>, Vec<_>) = records.into_iter().partition(names_nodes);
        let mut defaults = ContainerLine::default();
        let written = table::apply(CONTAINER, &mut defaults, &common.concat(), &mut self.report);
        if own.is_empty() && written.place("BasePath").is_none() {
            // Not an error: the controller's host may lack a file that only nodes need.
            let harm = "JobContainerType: job_container.conf sets no BasePath, so jobs would share /tmp";
            self.note("JobContainerType", Problem(Severity::Refused, harm.into()));
        }
        for record in own {
            let mut line = defaults.clone();
            table::apply(CONTAINER, &mut line, &record, &mut self.report);
            if line.nodes.is_empty() {
                self.report.add(&record[0].place, error("NodeName: the value is empty"));
            }
            let nodes = self.known_nodes(&line.nodes, &record[0].place);
            self.config.job_container.by_node.push((nodes, line.dirs));
        }
        self.config.job_container.common = defaults.dirs;
    }

    /// Only SlurmUser may read this file, and a node or `muster check` has to do without it.
    fn read_database(&mut self) {
        let path = self.config.folder().join("slurmdbd.conf");
        if self.files.read(&path).is_err_and(|cause| cause.kind() == std::io::ErrorKind::PermissionDenied) {
            (self.config.private_data.jobs, self.config.private_data.usage) = (true, true);
            let harm = "it cannot be read. A controller that cannot purges nothing, and takes PrivateData=jobs,usage";
            return self.report.add(&crate::Place::whole(&path), warning(harm));
        }
        let lines = self.companion("slurmdbd.conf");
        let pairs = self.records(&lines).concat();
        table::apply(crate::keys::history::DATABASE, &mut self.config, &pairs, &mut self.report);
    }

    fn note_unused_file(&mut self, name: &str, why: &str) {
        let path = self.config.folder().join(name);
        if let Some(line) = syntax::lines(&path, &self.files.read(&path).unwrap_or_default()).first() {
            self.report.add(&line.place, Problem(Severity::Missing, why.into()).about(name));
        }
    }
}
