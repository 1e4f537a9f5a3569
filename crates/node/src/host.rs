//! The cluster's configuration, and which of its nodes this is.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use muster_config::{Amendments, Config, NodeConfig};
use muster_model::Text;
use muster_wire::pilot::{Pilot, Route};
use muster_wire::tls::Keyring;

use crate::isolation::Isolation;

pub struct Host {
    pub config: Config,
    /// The node's position in `config.nodes`.
    pub index: usize,
    /// The NodeName line of a dynamic node.
    pub definition: Option<Text>,
    /// Empty until [`Self::isolate`].
    pub isolation: Isolation,
}

impl Host {
    /// Without a name, the node is the one that has this host's.
    pub fn load(conf: &Path, name: Option<&str>, definition: Option<Text>) -> Result<Self> {
        let mut config = Config::load(conf)?;
        config.findings.allow_start()?;
        if let Some(line) = definition.clone().filter(|_| name.is_none_or(|name| config.node(name).is_none()))
        {
            let amended = config.amended(&Amendments { added: vec![line], changed: Vec::new() });
            config = amended.map_err(|findings| anyhow::anyhow!("--conf: {}", findings.errors()))?;
        }
        let index = match name {
            Some(name) => config
                .node_index(name)
                .with_context(|| format!("no NodeName is {name}; a dynamic node needs -Z")),
            None => index_by_hostname(&config),
        };
        Ok(Self {
            index: index.with_context(|| conf.display().to_string())?,
            config,
            definition,
            isolation: Isolation::default(),
        })
    }

    /// Finds the hardware and tries the limits. `earlier` is the host before it was read again.
    pub fn isolate(self, earlier: Option<&Self>) -> Result<Self> {
        let isolation = Isolation::prepare(&self.config, self.index, earlier.map(|host| &host.isolation))?;
        Ok(Self { isolation, ..self })
    }

    pub fn reload(&self) -> Result<Self> {
        Self::load(&self.config.path, Some(&self.node().name), self.definition.clone())?.isolate(Some(self))
    }

    pub fn node(&self) -> &NodeConfig {
        &self.config.nodes[self.index]
    }
}

/// It needs a runtime.
pub fn pilot(config: &Config) -> Pilot {
    let addresses = config.controllers.iter().map(|controller| controller.address.clone()).collect();
    let keys = Keyring::beside(&config.path).into();
    Pilot::start(Route { keys, addresses, port: config.controller_port }, muster_model::Seconds(30))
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
