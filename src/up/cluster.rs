//! The daemons of a `muster up` cluster, and commands that are run on it.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

use super::home::Home;

/// For the daemons to come up, or for cancelled jobs to go.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cluster<'a> {
    home: &'a Home,
    /// Each with the file that has its standard error. The controller is the first.
    daemons: Vec<(Child, PathBuf)>,
}

impl<'a> Cluster<'a> {
    pub fn of(home: &'a Home) -> Self {
        Self { home, daemons: Vec::new() }
    }

    /// Returns once every node has registered. Call [`Self::stop`] whatever comes of it.
    pub async fn start(&mut self, nodes: &[String]) -> anyhow::Result<()> {
        self.spawn("slurmctld", &["-D"], "slurmctld")?;
        self.wait_until("the controller", async |it| it.ask("scontrol", &["ping"]).await.is_ok()).await?;
        // This opens the partitions that `end_running_jobs` closed.
        self.ask("scontrol", &["reconfigure"]).await?;
        for node in nodes {
            self.spawn("slurmd", &["-D", "-N", node], &format!("slurmd-{node}"))?;
        }
        let list = nodes.join(",");
        let are_up = |states: String| !states.contains('*') && !states.contains("unk");
        let states = ["-h", "-n", &list, "-o", "%t"];
        self.wait_until("the nodes", async |it| it.ask("sinfo", &states).await.is_ok_and(are_up)).await
    }

    /// Cancels the jobs that have processes and lets no others start. Returns their ids.
    pub async fn end_running_jobs(&mut self) -> anyhow::Result<String> {
        for partition in self.ask("sinfo", &["-ah", "-o", "%R"]).await?.lines() {
            self.ask("scontrol", &["update", &format!("PartitionName={partition}"), "State=DOWN"]).await?;
        }
        let running = self.ask("squeue", &["-ah", "-t", "R,S", "-o", "%i"]).await?;
        let running: Vec<&str> = running.lines().collect();
        if !running.is_empty() {
            // It fails if one of them has just ended by itself.
            let _ = self.ask("scancel", &running).await;
        }
        let left = ["-ah", "-t", "R,S,CG"];
        self.wait_until("the jobs to end", async |it| {
            it.ask("squeue", &left).await.is_ok_and(|it| it.is_empty())
        })
        .await?;
        Ok(running.join(" "))
    }

    pub async fn stop(&mut self) {
        self.daemons.iter().rev().for_each(|(daemon, _)| signal(daemon, Signal::SIGTERM));
        for (mut daemon, _) in self.daemons.drain(..) {
            let _ = daemon.wait().await;
        }
    }

    /// Fails with the last words of a daemon that has stopped by itself.
    pub fn check_daemons(&mut self) -> anyhow::Result<()> {
        for (daemon, errors) in &mut self.daemons {
            if let Some(status) = daemon.try_wait()? {
                let said = std::fs::read_to_string(&errors).unwrap_or_default();
                let from = said.rfind("fatal: ").or(said.trim_end().rfind('\n')).unwrap_or(0);
                bail!("a daemon has stopped ({status}); {} ends:\n{}", errors.display(), said[from..].trim());
            }
        }
        Ok(())
    }

    /// A command that finds this cluster's commands first, and knows of no job that it was started from.
    pub fn command(&self, program: impl AsRef<OsStr>) -> anyhow::Result<Command> {
        let others = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let path = std::env::join_paths([self.home.bin()].into_iter().chain(std::env::split_paths(&others)))?;
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_of_outer_job(name)) {
            command.env_remove(name);
        }
        command.env("PATH", path).env("SLURM_CONF", self.home.conf());
        Ok(command)
    }

    fn own_command(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.home.bin().join(name));
        // Its own process group keeps it from the Ctrl-C that is meant for the user's command.
        command.args(arguments).stdin(Stdio::null()).process_group(0);
        // Variables such as SQUEUE_FORMAT are the user's, and must not change the answers.
        // The node has to find NVIDIA's library where this process has found it.
        let kept = ["PATH", "LD_LIBRARY_PATH"].map(|name| Some((name, std::env::var_os(name)?)));
        command.env_clear().envs(kept.into_iter().flatten()).env("SLURM_CONF", self.home.conf());
        command
    }

    fn spawn(&mut self, name: &str, arguments: &[&str], log_name: &str) -> anyhow::Result<()> {
        let errors = self.home.folder.join(format!("{log_name}.err"));
        let mut command = self.own_command(name, arguments);
        command.current_dir(Path::new("/")).stdout(Stdio::null()).stderr(File::create(&errors)?);
        self.daemons.push((command.spawn().with_context(|| format!("cannot start {name}"))?, errors));
        Ok(())
    }

    async fn ask(&self, name: &str, arguments: &[&str]) -> anyhow::Result<String> {
        let output = self.own_command(name, arguments).output().await?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    async fn wait_until(&mut self, what: &str, is_done: impl AsyncFn(&Self) -> bool) -> anyhow::Result<()> {
        let began = Instant::now();
        while !is_done(self).await {
            self.check_daemons()?;
            anyhow::ensure!(
                began.elapsed() < PATIENCE,
                "waited {PATIENCE:?} for {what}; see {}/log",
                self.home.folder.display()
            );
            tokio::time::sleep(began.elapsed() / 10).await;
        }
        Ok(())
    }
}

/// A child that has been waited for has no id, so this never reaches another process.
pub fn signal(child: &Child, signal: Signal) {
    if let Some(id) = child.id() {
        let _ = kill(Pid::from_raw(id.cast_signed()), signal);
    }
}

fn is_of_outer_job(name: &OsStr) -> bool {
    muster_model::variables::describes_a_job(name.as_encoded_bytes())
}
