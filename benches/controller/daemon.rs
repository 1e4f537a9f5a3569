//! A real `slurmctld` in a folder of its own, and what it costs.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_wire::client::Client;
use muster_wire::local::Site;
use muster_wire::request::Request;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use tempfile::TempDir;

pub struct Daemon {
    /// They are called n1, n2 and so on.
    pub nodes: u32,
    pub port: u16,
    command: Command,
    process: Child,
    folder: TempDir,
}

impl Daemon {
    /// Each sync of a file takes `sync_delay` longer than it would.
    pub fn start(nodes: u32, sync_delay: Option<Duration>) -> Result<Self> {
        Self::start_with(nodes, sync_delay, "")
    }

    /// With more lines in its slurm.conf.
    pub fn start_with(nodes: u32, sync_delay: Option<Duration>, settings: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (path, port) = (folder.path(), TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        fs::write(path.join("slurm.conf"), configuration(path, port, nodes)? + settings)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        command.arg0("slurmctld").args(["-D", "-f"]).arg(path.join("slurm.conf"));
        if let Some(delay) = sync_delay {
            command.env("LD_PRELOAD", build_slow_sync(path, delay)?);
        }
        let daemon = Self { nodes, port, process: command.spawn()?, command, folder };
        Client::at(daemon.site()).call(Request::Ping)?;
        Ok(daemon)
    }

    pub fn site(&self) -> Site {
        Site::at(&self.folder.path().join("slurm.conf"))
    }

    /// Kills it, and returns when the new one was started.
    pub fn restart(&mut self) -> Result<Instant> {
        self.process.kill()?;
        self.process.wait()?;
        let began = Instant::now();
        self.process = self.command.spawn()?;
        Ok(began)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_gettime(clock_getcpuclockid(Pid::from_raw(self.process.id().cast_signed()))?)?.into())
    }

    pub fn peak_megabytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let (_, rest) = status.split_once("VmHWM:").context("no VmHWM")?;
        Ok(rest.split_whitespace().next().unwrap_or_default().parse::<u64>()? / 1024)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn configuration(folder: &Path, port: u16, nodes: u32) -> Result<String> {
    let (folder, host, user) = (folder.display(), nix::unistd::gethostname()?, nix::unistd::geteuid());
    let host = host.to_string_lossy();
    Ok(format!(
        "ClusterName=bench
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={port}
        CommunicationParameters=NoCtldInAddrAny
        SlurmUser={user}
        StateSaveLocation={folder}/state
        SlurmctldPidFile={folder}/pid
        SlurmctldDebug=error
        SlurmdParameters=config_overrides
        SelectTypeParameters=CR_Core_Memory
        DefMemPerCPU=1000
        NodeName=n[1-{nodes}] CPUs=64 RealMemory=256000
        PartitionName=main Nodes=ALL Default=YES DefaultTime=60
        "
    ))
}

fn build_slow_sync(folder: &Path, delay: Duration) -> Result<PathBuf> {
    let library = folder.join("slow_sync.so");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", &format!("-DMICROSECONDS={}", delay.as_micros()), "-o"]).arg(&library);
    compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/controller/slow_sync.c"));
    ensure!(compiler.status()?.success(), "cc failed");
    Ok(library)
}
