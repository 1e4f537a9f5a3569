//! The cluster's configuration, and which of its nodes this is.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use muster_config::{Config, NodeConfig};

pub struct Host {
    pub config: Config,
    /// The node's position in `config.nodes`.
    pub index: usize,
}

impl Host {
    /// Without a name, the node is the one that has this host's.
    pub fn load(conf: &Path, name: Option<&str>) -> Result<Self> {
        let config = Config::load(conf)?;
        config.findings.allow_start()?;
        let index = match name {
            Some(name) => config.node_index(name).with_context(|| format!("no NodeName is {name}")),
            None => index_by_hostname(&config),
        };
        Ok(Self { index: index.with_context(|| conf.display().to_string())?, config })
    }

    pub fn reload(&self) -> Result<Self> {
        Self::load(&self.config.path, Some(&self.node().name))
    }

    pub fn node(&self) -> &NodeConfig {
        &self.config.nodes[self.index]
    }
}

pub fn hostname() -> io::Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

pub fn short(hostname: &str) -> &str {
    hostname.split('.').next().unwrap_or(hostname)
}

fn index_by_hostname(config: &Config) -> Result<usize> {
    let full = hostname()?;
    let find = |name: &str| {
        config.nodes.iter().position(|node| *node.hostname == *name).or_else(|| config.node_index(name))
    };
    let found = [short(&full), &full, "localhost"].into_iter().find_map(find);
    found.with_context(|| format!("no NodeName or NodeHostname is {full}; name the node with -N"))
}
