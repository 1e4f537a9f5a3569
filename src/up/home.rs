//! The folder of a `muster up` cluster: its lock, its commands and the slurm.conf that is written for it.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nix::unistd::{geteuid, gethostname};

/// What the lock file says while a cluster is meant to outlast any one command.
const LASTING: &str = "lasting";

pub struct Home {
    pub folder: PathBuf,
    lock: File,
}

pub enum Tenant {
    /// The folder is now this process's.
    Nobody,
    LastingCluster,
    OneCommand,
}

impl Home {
    pub fn usual_folder() -> anyhow::Result<PathBuf> {
        let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        Ok(state.context("there is no home folder; name one with --dir")?.join("muster"))
    }

    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let made =
            DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| folder.canonicalize());
        let folder = made
            .with_context(|| format!("cannot make {}; name another folder with --dir", folder.display()))?;
        let is_plain =
            folder.to_str().is_some_and(|path| !path.contains(['"', '\'', '#', '%', '\\', '\n', ':']));
        ensure!(
            is_plain,
            "{} has a character that slurm.conf or PATH cannot hold; name another folder with --dir",
            folder.display()
        );
        let is_ours = folder.join("up.lock").exists() || !folder.join("slurm.conf").exists();
        ensure!(is_ours, "{} has a slurm.conf that `muster up` did not write", folder.display());
        Ok(Self { lock: File::options().create(true).append(true).open(folder.join("up.lock"))?, folder })
    }

    pub fn claim(&self, is_lasting: bool) -> anyhow::Result<Tenant> {
        if self.lock.try_lock().is_err() {
            let is_lasting = fs::read_to_string(self.folder.join("up.lock"))? == LASTING;
            return Ok(if is_lasting { Tenant::LastingCluster } else { Tenant::OneCommand });
        }
        self.lock.set_len(0)?;
        (&self.lock).write_all(if is_lasting { LASTING.as_bytes() } else { b"" })?;
        Ok(Tenant::Nobody)
    }

    pub fn conf(&self) -> PathBuf {
        self.folder.join("slurm.conf")
    }

    pub fn bin(&self) -> PathBuf {
        self.folder.join("bin")
    }

    /// Writes the commands and the configuration, and returns the names of the nodes.
    pub fn furnish(&self, node_count: u32) -> anyhow::Result<Vec<String>> {
        crate::link::link_in_place(&self.bin())?;
        let host = gethostname()?.to_string_lossy().split('.').next().unwrap_or_default().to_owned();
        let nodes = if node_count == 1 {
            vec![host.clone()]
        } else {
            (1..=node_count).map(|n| format!("n{n}")).collect()
        };
        let gpus = muster_node::Gpus::find();
        if let Some(gpus) = &gpus {
            fs::write(self.folder.join("gres.conf"), format!("AutoDetect={}\n", gpus.method))?;
        }
        fs::write(self.conf(), self.slurm_conf(&host, &nodes, gpus.as_ref())?)?;
        let mut own = File::options().create(true).append(true).open(self.folder.join("local.conf"))?;
        if own.metadata()?.len() == 0 {
            writeln!(own, "# Your own slurm.conf lines. They are read after those that `muster up` writes.")?;
        }
        Ok(nodes)
    }

    fn slurm_conf(
        &self,
        host: &str,
        nodes: &[String],
        gpus: Option<&muster_node::Gpus>,
    ) -> anyhow::Result<String> {
        let hardware = muster_node::hardware().context("cannot tell this machine's cores and memory")?;
        let (cpus, sockets, cores, threads) =
            (hardware.cpus, hardware.sockets, hardware.cores_per_socket, hardware.threads_per_core);
        let memory = (hardware.real_memory.0 / nodes.len() as u64).max(cpus.into());
        let memory_per_cpu = memory / u64::from(cpus);
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let (folder, user) = (self.folder.display(), geteuid());
        let line = |names: &[String]| muster_model::hostlist::compress(names.iter().map(String::as_str));
        // The first node has all the GPUs, so that no two jobs are given the same one.
        let nodes = match (gpus, nodes) {
            (Some(gpus), [only]) => format!("{only} Gres={}", gpus.gres()),
            (Some(gpus), [first, rest @ ..]) => {
                format!("{first} Gres={}\nNodeName={}", gpus.gres(), line(rest))
            }
            _ => line(nodes),
        };
        Ok(format!(
            r#"# `muster up` writes this file at each start. Put your own lines in local.conf.
ClusterName=muster
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
PrivateData=jobs
StateSaveLocation="{folder}/state"
SlurmctldPidFile="{folder}/slurmctld.pid"
SlurmctldLogFile="{folder}/log/slurmctld.log"
SlurmdSpoolDir="{folder}/spool/%n"
SlurmdPidFile="{folder}/slurmd-%n.pid"
SlurmdLogFile="{folder}/log/slurmd-%n.log"
SlurmdParameters=config_overrides
KillWait=5

# Memory is shared out, and nothing is enforced: that takes root.
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU={memory_per_cpu}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none

NodeName=DEFAULT CPUs={cpus} Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={threads} RealMemory={memory}
NodeName={nodes}
PartitionName=main Nodes=ALL Default=YES
Include local.conf
"#
        ))
    }
}
