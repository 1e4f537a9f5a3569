//! `muster backup`: has the controller copy its state, and takes that copy to where the admin wants it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use muster_wire::client::Client;
use muster_wire::request::{Reply, Request};

pub fn backup(target: &Path) -> Result<()> {
    let target = std::path::absolute(target)?;
    let folder = target.parent().filter(|_| !target.is_dir()).context("name a file, not a folder")?;
    let mut partial =
        tempfile::NamedTempFile::new_in(folder).with_context(|| folder.display().to_string())?;
    let mut client = Client::new();
    // A copy can take any time, so it is asked for only of a controller that has just answered.
    let reply = client.call(Request::Ping).and_then(|_| client.follow(Request::Backup));
    let explained =
        |error: muster_wire::client::Error| anyhow!("{error}: {}", error.detail().unwrap_or_default());
    let Reply::Copied(source) = reply.map_err(explained)? else { bail!("the controller made no copy") };

    let source = source.as_path();
    let hint = || format!("{}: run this as root or SlurmUser, on the controller's host", source.display());
    let mut copy = File::open(source).with_context(hint)?;
    fs::remove_file(source).with_context(hint)?;
    if fs::canonicalize(folder).ok() == source.parent().and_then(|state| fs::canonicalize(state).ok()) {
        bail!("{} is StateSaveLocation; put the backup elsewhere", folder.display());
    }
    let write = || {
        io::copy(&mut copy, partial.as_file_mut())?;
        partial.as_file().sync_all()?;
        partial.persist(&target)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| target.display().to_string())
}
