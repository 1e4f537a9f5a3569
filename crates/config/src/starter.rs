//! The short, safe configuration that a new cluster starts from.

use std::path::Path;

use muster_model::{MiB, ParseError, Text, hostlist};

use crate::{Config, GresConfig, Hardware, Severity};

pub struct Starter<'a> {
    pub cluster_name: &'a str,
    pub controller: &'a str,
    /// A host list. `None` makes the controller's host the one node, and keeps the daemons off the network.
    pub nodes: Option<&'a str>,
    /// Of each node.
    pub hardware: &'a Hardware,
    /// Who runs the daemons.
    pub user: &'a str,
    /// Holds the state, logs and pid files. `None` puts them under /var.
    pub data_folder: Option<&'a Path>,
}

const CGROUP_CONF: &str = "\
# A job can use only the cores, memory and devices that it was given.
ConstrainCores=yes
ConstrainRAMSpace=yes
ConstrainSwapSpace=yes
ConstrainDevices=yes
";

impl Starter<'_> {
    /// The name and text of each file, checked by reading them back.
    pub fn files(&self) -> Result<[(&'static str, String); 2], ParseError> {
        let sections = [self.daemons()?, self.paths()?, self.policy(), self.machine()?];
        let slurm_conf = sections.join("\n");
        match Config::from_text(&slurm_conf, &[("cgroup.conf", CGROUP_CONF)]) {
            Ok(_) => Ok([("slurm.conf", slurm_conf), ("cgroup.conf", CGROUP_CONF.into())]),
            Err(findings) => {
                let errors: Vec<&str> =
                    findings.of(Severity::Error).map(|error| error.message.as_str()).collect();
                Err(ParseError(errors.join("; ")))
            }
        }
    }

    /// The text of gres.conf, if the nodes have GPUs.
    pub fn gres_conf(&self) -> Option<String> {
        let method = self.hardware.gres.iter().find_map(|gres| gres.autodetect.as_ref())?;
        Some(format!("# Each node finds the device files of its GPUs.\nAutoDetect={method}\n"))
    }

    /// What follows the other sizes on a NodeName line.
    fn gres(&self) -> String {
        let item = |gres: &GresConfig| match &gres.kind {
            Some(kind) => format!("{}:{kind}:{}", gres.name, gres.count),
            None => format!("{}:{}", gres.name, gres.count),
        };
        let items: Vec<String> = self.hardware.gres.iter().map(item).collect();
        if items.is_empty() { String::new() } else { format!(" Gres={}", items.join(",")) }
    }

    fn daemons(&self) -> Result<String, ParseError> {
        let (name, host, user) = (plain(self.cluster_name)?, plain(self.controller)?, plain(self.user)?);
        let address = match self.nodes {
            Some(_) => "",
            None => {
                "(127.0.0.1)\n# The daemons listen on this host alone. To add others, remove the next line and \
                 each 127.0.0.1.\nCommunicationParameters=NoCtldInAddrAny,NoInAddrAny"
            }
        };
        Ok(format!(
            "# Keep this file the same on every host, and run `muster check` after a change.\n\
             ClusterName={name}\nSlurmctldHost={host}{address}\nSlurmUser={user}\nSlurmdUser={user}\n"
        ))
    }

    fn paths(&self) -> Result<String, ParseError> {
        let paths = [
            ("StateSaveLocation", "spool", "slurmctld"),
            ("SlurmdSpoolDir", "spool", "slurmd-%n"),
            ("SlurmctldLogFile", "log", "slurmctld.log"),
            ("SlurmdLogFile", "log", "slurmd-%n.log"),
            ("SlurmctldPidFile", "run", "slurmctld.pid"),
            ("SlurmdPidFile", "run", "slurmd-%n.pid"),
        ];
        let mut text = String::from("# StateSaveLocation holds the queue and the history. Back it up.\n");
        for (key, top, name) in paths {
            let folder = self.data_folder.map_or(Path::new("/var").join(top), Path::to_path_buf);
            text += &format!("{key}={}\n", quoted(&folder.join(name))?);
        }
        Ok(text)
    }

    fn policy(&self) -> String {
        let (real, reserved) = self.memory();
        let per_cpu = ((real - reserved).0 / u64::from(self.hardware.cpus)).max(1);
        format!(
            "# Jobs share nodes by core and memory, and cgroup.conf holds them to their share.\n\
             SelectTypeParameters=CR_Core_Memory\nTaskPlugin=task/cgroup,task/affinity\n\
             # In MiB, for a job that names no memory.\nDefMemPerCPU={per_cpu}\n\
             # Jobs that are likely to be short go first, until a job that they pass is overdue.\n\
             PriorityType=priority/responsive\n"
        )
    }

    fn machine(&self) -> Result<String, ParseError> {
        let names = hostlist::expand(self.nodes.unwrap_or(self.controller))?;
        if names.is_empty() {
            return Err(ParseError::new("the list of nodes is empty"));
        }
        names.iter().try_for_each(|name| plain(name).map(drop))?;
        let names = hostlist::compress(names.iter().map(Text::as_str));
        let address = if self.nodes.is_none() { " NodeAddr=127.0.0.1" } else { "" };
        let Hardware { cpus, sockets, cores_per_socket, threads_per_core, .. } = self.hardware;
        let ((MiB(real), MiB(reserved)), gres) = (self.memory(), self.gres());
        Ok(format!(
            "# `slurmd -C` prints a node's hardware. MemSpecLimit is kept for the system.\n\
             NodeName={names}{address} CPUs={cpus} Sockets={sockets} CoresPerSocket={cores_per_socket} \
             ThreadsPerCore={threads_per_core} RealMemory={real} MemSpecLimit={reserved}{gres}\n\n\
             # Time limits let every waiting job have a start time.\n\
             PartitionName=main Nodes=ALL Default=YES DefaultTime=1:00:00 MaxTime=7-00:00:00\n"
        ))
    }

    /// RealMemory and MemSpecLimit. A new kernel can leave a little less memory, which would drain the node.
    fn memory(&self) -> (MiB, MiB) {
        let real = self.hardware.real_memory.0;
        (MiB(real - real / 50), MiB((real / 20).min(8192)))
    }
}

fn plain(name: &str) -> Result<&str, ParseError> {
    let is_plain =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte));
    is_plain
        .then_some(name)
        .ok_or_else(|| ParseError(format!("{name:?} is not a name of letters, digits, '-', '_' and '.'")))
}

fn quoted(path: &Path) -> Result<String, ParseError> {
    match path
        .to_str()
        .filter(|text| !text.contains(|c: char| c.is_control() || matches!(c, '"' | '\\' | '#')))
    {
        Some(text) if text.contains(char::is_whitespace) => Ok(format!("\"{text}\"")),
        Some(text) => Ok(text.into()),
        None => Err(ParseError(format!("the path {path:?} has a character that slurm.conf cannot hold"))),
    }
}
