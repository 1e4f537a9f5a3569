//! Reads the configuration, and looks up the users and groups that it names.

use std::ffi::CString;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::sync::Arc;

use anyhow::Context;
use muster_config::{Config, Severity};
use muster_control::Setup;
use muster_model::{Gid, Text, Uid};
use muster_wire::local::Site;
use nix::unistd::{self, Group, User};

pub fn load(site: &Site) -> anyhow::Result<Setup> {
    let config = Config::load(site.conf())?;
    config.findings.allow_start()?;
    let admins = vec![Uid::ROOT, Uid(slurm_user(&config)?.uid.as_raw()), Uid(unistd::geteuid().as_raw())];
    let named = config.partitions.iter().flat_map(|partition| partition.allow_groups.iter().flatten());
    let groups = named.filter_map(|name| Some((name.clone(), group(name)?))).collect();
    Ok(Setup { config: Arc::new(config), admins, groups })
}

pub fn group(name: &Text) -> Option<Gid> {
    name.parse().ok().or_else(|| Some(Group::from_name(name).ok()??.gid.as_raw())).map(Gid)
}

pub fn log_findings(config: &Config) {
    for finding in config.findings.iter() {
        if finding.severity == Severity::NoEffect {
            tracing::info!("{finding}")
        } else {
            tracing::warn!("{finding}")
        }
    }
}

/// A controller that root started gives root up, once it has its key, its log and its port.
pub fn become_slurm_user(config: &Config) -> anyhow::Result<()> {
    let user = slurm_user(config)?;
    if !unistd::geteuid().is_root() || user.uid.is_root() {
        return Ok(());
    }
    let (folder, uid, gid) = (&config.state_save_location, Some(user.uid.as_raw()), Some(user.gid.as_raw()));
    if !folder.exists() {
        let made = std::fs::create_dir_all(folder.parent().unwrap_or(folder));
        let made = made.and_then(|()| std::fs::DirBuilder::new().mode(0o700).create(folder));
        made.and_then(|()| chown(folder, uid, gid)).with_context(|| folder.display().to_string())?;
    }
    // It has to open its log again after a rotation.
    if let Some(log) = config.controller_log_file.as_ref().filter(|log| log.is_file()) {
        std::os::unix::fs::lchown(log, uid, gid).with_context(|| log.display().to_string())?;
    }
    unistd::initgroups(&CString::new(user.name.as_str())?, user.gid)?;
    unistd::setgid(user.gid)?;
    Ok(unistd::setuid(user.uid)?)
}

fn slurm_user(config: &Config) -> anyhow::Result<User> {
    let name = &config.slurm_user;
    let found =
        name.parse().map_or_else(|_| User::from_name(name), |uid| User::from_uid(unistd::Uid::from_raw(uid)));
    found?.with_context(|| format!("SlurmUser={name}: this host has no such user"))
}
