//! `muster init`: the files and the key of a new cluster.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, bail};
use muster_config::{Config, Hardware, Starter};
use muster_wire::local::Site;
use nix::unistd::{User, gethostname, getuid};

/// Where the commands look when `SLURM_CONF` is not set.
const USUAL_FOLDER: &str = "/etc/slurm";

#[derive(clap::Args)]
pub struct Init {
    /// Where to write; a folder outside /etc holds the state and logs too [default: that of $SLURM_CONF, or /etc/slurm]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The cluster's name
    #[arg(long, default_value = "cluster")]
    name: String,
    /// The compute nodes, such as n[01-16] [default: this host alone]
    #[arg(long, value_name = "HOSTLIST")]
    nodes: Option<String>,
}

impl Init {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let conf = match &self.dir {
            Some(folder) => Site::at(&folder.join("slurm.conf")).conf().to_owned(),
            None => Site::from_environment().conf().to_owned(),
        };
        let folder = conf.parent().context("the configuration needs a folder")?;
        let host = gethostname()?.to_string_lossy().into_owned();
        let starter = Starter {
            cluster_name: &self.name,
            controller: host.split('.').next().unwrap_or(&host),
            nodes: self.nodes.as_deref(),
            hardware: &*this_hardware()?,
            user: &User::from_uid(getuid())?.context("your user id has no name")?.name,
            data_folder: Some(folder).filter(|folder| !folder.starts_with("/etc")),
        };
        let [(_, slurm_conf), (companion, text)] = starter.files()?;
        let gres = starter.gres_conf().map(|text| (folder.join("gres.conf"), text));
        let files = gres.into_iter().chain([(folder.join(companion), text), (conf.clone(), slurm_conf)]);
        write_new(folder, &Vec::from_iter(files))?;
        muster_wire::tls::Keyring::beside(&conf).ensure()?;
        io::stdout().write_all(self.next_steps(&conf, folder).as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }

    fn next_steps(&self, conf: &Path, folder: &Path) -> String {
        let mut steps = Vec::new();
        if conf != Path::new(USUAL_FOLDER).join("slurm.conf") {
            steps.push(format!("export SLURM_CONF='{}'", conf.display().to_string().replace('\'', "'\\''")));
        }
        steps.push(
            "muster link DIR        # once: puts Slurm's commands in DIR, a folder on your PATH".into(),
        );
        steps.push("slurmctld".into());
        let slurmd = match Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            _ if !getuid().is_root() => {
                "slurmd                 # the limits in cgroup.conf take root, or a cgroup that is yours"
            }
            true => "systemd-run --scope -p Delegate=yes slurmd    # it needs a cgroup of its own",
            false => "slurmd",
        };
        match &self.nodes {
            None => steps.push(slurmd.into()),
            Some(_) => steps.extend([
                "# Each node is described with this host's hardware: `slurmd -C` prints the line for one that differs.".into(),
                "# Copy the configuration and its key, keeping their modes, to the same folder on each node. There:".into(),
                slurmd.into(),
            ]),
        }
        steps.push("srun hostname".into());
        format!(
            "Wrote the configuration and its key in {}. Next:\n  {}\n",
            folder.display(),
            steps.join("\n  ")
        )
    }
}

/// As the node's daemon will see it, so that the node does not start short of what slurm.conf says.
fn this_hardware() -> anyhow::Result<Arc<Hardware>> {
    let output = Command::new(std::env::current_exe()?).arg0("slurmd").arg("-C").output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let detection =
        text.lines().find_map(|line| line.split_once(" with ")).map(|(_, setting)| ("gres.conf", setting));
    let node = Config::from_text(text.lines().next().unwrap_or(""), detection.as_slice())?.nodes.pop();
    let failure = || format!("slurmd -C failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(node.with_context(failure)?.hardware)
}

/// Writes nothing if any of the files is there already. Every user's commands read them, whatever the umask.
fn write_new(folder: &Path, files: &[(PathBuf, String)]) -> anyhow::Result<()> {
    if let Some((path, _)) = files.iter().rfind(|(path, _)| path.symlink_metadata().is_ok()) {
        bail!("{} exists already, and is left as it is", path.display());
    }
    let hint =
        || format!("cannot write in {}: run this as root, or choose a folder with --dir", folder.display());
    fs::create_dir_all(folder).with_context(hint)?;
    for (path, text) in files {
        let mut file = File::create_new(path).with_context(hint)?;
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        file.write_all(text.as_bytes()).with_context(hint)?;
    }
    Ok(())
}
