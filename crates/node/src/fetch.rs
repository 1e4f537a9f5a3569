//! `--conf-server`: keeps a copy of the controller's configuration where this host's commands and daemons look.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use muster_config::DEFAULT_CONTROLLER_PORT;
use muster_model::{Bytes, Text};
use muster_wire::frame;
use muster_wire::link::{ConfigurationFiles, Role};
use muster_wire::pilot::Route;
use muster_wire::tls::{self, Keyring};

/// Lists the files that were fetched. No other file is ever replaced.
const MANIFEST: &str = ".fetched";
const PATIENCE: Duration = Duration::from_secs(10);

/// From `HOST[:PORT][,HOST[:PORT]...]`, with an IPv6 address in brackets.
#[derive(Clone)]
pub struct Servers(Vec<(Text, u16)>);

impl std::str::FromStr for Servers {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let server = |text: &str| {
            let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
                Some((host, port)) => (host, port.parse().map_err(|_| format!("{port:?} is not a port"))?),
                None => (text, DEFAULT_CONTROLLER_PORT),
            };
            Ok((host.trim_matches(['[', ']']).into(), port))
        };
        list.split(',').map(server).collect::<Result<_, _>>().map(Self)
    }
}

impl Servers {
    /// If no server answers, an earlier copy will do.
    pub fn refresh(&self, conf: &Path) -> Result<()> {
        // On a thread of its own, because the caller may be inside a runtime.
        let fetched = std::thread::scope(|scope| scope.spawn(|| self.ask_each(conf)).join());
        match fetched.map_err(|_| anyhow!("fetching the configuration failed"))? {
            Ok(files) => store(conf, &files),
            Err(cause) if conf.with_file_name(MANIFEST).exists() => {
                tracing::warn!("keeping the copy from last time: {cause:#}");
                Ok(())
            }
            Err(cause) => Err(cause),
        }
    }

    fn ask_each(&self, conf: &Path) -> Result<Vec<(Text, Bytes)>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut result = Err(anyhow!("--conf-server names no host"));
        for (host, port) in &self.0 {
            let route =
                Route { keys: Arc::new(Keyring::beside(conf)), addresses: vec![host.clone()], port: *port };
            let asked =
                || runtime.block_on(ask(&route)).with_context(|| format!("no configuration from {host}"));
            result = result.or_else(|_| asked());
        }
        result
    }
}

async fn ask(route: &Route) -> Result<Vec<(Text, Bytes)>> {
    let mut connection = route.greet(0, Role::Configuration).await?;
    let answer = frame::receive::<ConfigurationFiles>(&mut connection, frame::MOST_BYTES);
    let answer = tokio::time::timeout(PATIENCE, answer).await?.map_err(tls::explain)?;
    answer.context("it hung up")?.map_err(|cause| anyhow!("{cause}"))
}

fn store(conf: &Path, files: &[(Text, Bytes)]) -> Result<()> {
    let (folder, manifest) =
        (conf.parent().context("slurm.conf has no folder")?, conf.with_file_name(MANIFEST));
    let place = |name: &str| if name == "slurm.conf" { conf.into() } else { folder.join(name) };
    let earlier = fs::read_to_string(&manifest).unwrap_or_default();
    for (name, _) in files {
        let is_inside =
            Path::new(name.as_str()).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "the controller sent {name:?}, which is not beside slurm.conf");
        let is_free = !place(name).exists() || earlier.lines().any(|line| line == name.as_str());
        ensure!(is_free, "--conf-server would replace {}; move it away", place(name).display());
    }
    let names: String = files.iter().map(|(name, _)| format!("{name}\n")).collect();
    replace(&manifest, (earlier.clone() + &names).as_bytes())?;
    // slurm.conf comes first in the list, and is written last.
    files.iter().rev().try_for_each(|(name, bytes)| replace(&place(name), bytes))?;
    for gone in earlier.lines().filter(|line| files.iter().all(|(name, _)| name.as_str() != *line)) {
        let _ = fs::remove_file(place(gone));
    }
    replace(&manifest, names.as_bytes())
}

fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        fs::create_dir_all(folder)?;
        let mut draft =
            tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o644)).tempfile_in(folder)?;
        draft.write_all(bytes)?;
        Ok(draft.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
