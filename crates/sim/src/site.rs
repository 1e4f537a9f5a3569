//! A random site: its slurm.conf, and the edits that its admin makes to it.

use std::sync::Arc;

use fastrand::Rng;
use muster_config::Config;

use crate::workload::pick;
use crate::world::Outcome;

/// The lines with which nodes join that slurm.conf never has.
pub const DYNAMIC: [(&str, &str); 2] =
    [("d1", "NodeName=d1 CPUs=4 RealMemory=8000"), ("d2", "NodeName=d2 CPUs=2 RealMemory=8000")];

pub struct Site {
    /// What no edit changes.
    constant: String,
    /// The number of the last of the plain nodes.
    last: u32,
    layout: String,
    has_switches: bool,
}

/// How slurm.conf differs from the one that the site began with.
#[derive(Default)]
pub struct Edits {
    lacks_last_node: bool,
    lacks_short_partition: bool,
    toggles_switches: bool,
    line: &'static str,
}

impl Edits {
    pub fn random(rng: &mut Rng) -> Self {
        let lines = [
            "",
            "",
            "DownNodes=n1 Reason=rack",
            "SchedulerType=sched/builtin",
            "ReconfigFlags=KeepPartState",
        ];
        let [lacks_last_node, lacks_short_partition, toggles_switches] = [(); 3].map(|()| rng.u32(..4) == 0);
        Self { lacks_last_node, lacks_short_partition, toggles_switches, line: pick(rng, &lines) }
    }
}

impl Site {
    pub fn random(rng: &mut Rng) -> Self {
        let features = [
            "",
            "",
            "RequeueExitHold=3\nHealthCheckProgram=/check\nHealthCheckInterval=900",
            "Epilog=/epilog\nPrologSlurmctld=/prolog",
            "ResumeProgram=/on\nSuspendProgram=/off\nSuspendTime=15\nSuspendTimeout=4\nResumeRate=4\n\
             NodeName=c[1-2] CPUs=4 RealMemory=8000 State=CLOUD",
        ];
        let constant = format!(
            "SelectTypeParameters={}\nDefMemPerCPU=500\nSlurmdTimeout=20\nMinJobAge={}\nKillWait=2\nLicenses=lic:3\n\
             SchedulerParameters=bf_reservations={}\nGresTypes=gpu\nRebootProgram=/reboot\nResumeTimeout=30\n\
             NodeName=n0 CPUs=8 RealMemory=16000 Gres=gpu:2 Weight=9\n{}\nPartitionName=main Nodes=ALL Default=YES",
            pick(rng, &["CR_CPU", "CR_Core", "CR_CPU_Memory", "CR_Core_Memory"]),
            pick(rng, &[5, 300]),
            pick(rng, &[1, 3, 1000]),
            pick(rng, &features),
        );
        let constant = match pick(rng, &["", "", "CANCEL", "REQUEUE", "SUSPEND,GANG"]) {
            "" => constant,
            mode => format!(
                "{constant} GraceTime={}\nPreemptType=preempt/partition_prio\nPreemptMode={mode}\nPreemptExemptTime=0:{}",
                pick(rng, &[0, 10]),
                crate::reserved::EXEMPTION.0,
            ),
        };
        let layout =
            format!("CoresPerSocket={} ThreadsPerCore={} RealMemory=8000", rng.u32(2..=4), rng.u32(1..=2));
        Self { constant, last: rng.u32(3..=5), layout, has_switches: rng.u32(..5) == 0 }
    }

    pub fn config(&self, edits: &Edits) -> Outcome<Arc<Config>> {
        let last = self.last - u32::from(edits.lacks_last_node);
        let mut conf = format!("{}\n{}\nNodeName=n[1-{last}] {}\n", self.constant, edits.line, self.layout);
        if !edits.lacks_short_partition {
            conf += "PartitionName=short Nodes=n[1-2] MaxTime=2 PriorityTier=2\n";
        }
        let tree = format!(
            "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[2-{last}]\nSwitchName=top Switches=a,b\n"
        );
        let mut companions = vec![("gres.conf", "NodeName=n0 Name=gpu File=/dev/gpu[0-1]\n")];
        if self.has_switches != edits.toggles_switches {
            conf += "TopologyPlugin=topology/tree\n";
            companions.push(("topology.conf", &tree));
        }
        Config::from_text(&conf, &companions).map(Arc::new).map_err(|findings| findings.to_string())
    }
}
