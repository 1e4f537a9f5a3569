//! The files that hold the cluster key.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::Credentials;

const MUNGE_KEY: &str = "/etc/munge/munge.key";
const LEAST_KEY_BYTES: usize = 32;

/// The keys that belong with one slurm.conf. They are read for each use, so a change needs no restart.
pub struct Keyring {
    conf: PathBuf,
    /// For when the files are being replaced, or the daemon has given up the right to read them.
    last: Mutex<Option<Credentials>>,
}

impl Keyring {
    pub fn beside(conf: &Path) -> Self {
        Self { conf: conf.into(), last: Mutex::default() }
    }

    pub fn credentials(&self) -> io::Result<Credentials> {
        self.reread()
            .or_else(|cause| self.last.lock().unwrap_or_else(PoisonError::into_inner).clone().ok_or(cause))
    }

    /// `slurm.key` is presented and accepted. While keys are rotated, `slurm.key.other` is accepted too.
    pub fn reread(&self) -> io::Result<Credentials> {
        let mut credentials = Credentials::from_secret(&read(&self.path())?)?;
        match read(&self.conf.with_file_name("slurm.key.other")) {
            Ok(other) => credentials.accept(&Credentials::from_secret(&other)?),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(cause),
        }
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = Some(credentials.clone());
        Ok(credentials)
    }

    /// Makes `slurm.key` unless the cluster has a key already.
    pub fn ensure(&self) -> io::Result<()> {
        let path = self.path();
        if path.exists() { Ok(()) } else { write(&path).map_err(|cause| about(&path, &cause)) }
    }

    /// Failing `slurm.key`, a site's munge key serves the cluster whose files are in /etc.
    fn path(&self) -> PathBuf {
        let own = self.conf.with_file_name("slurm.key");
        let use_munge =
            !own.exists() && self.conf.starts_with("/etc") && std::fs::File::open(MUNGE_KEY).is_ok();
        if use_munge { MUNGE_KEY.into() } else { own }
    }
}

/// The key appears whole or not at all, because nodes that share the folder may be waiting to read it. Of two
/// controllers that make one at once, the first wins.
fn write(path: &Path) -> io::Result<()> {
    let draft = path.with_extension(format!("key.{:x}", u64::from_ne_bytes(crate::random()?)));
    let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(&crate::random::<64>()?)?;
    file.sync_all()?;
    let linked =
        std::fs::hard_link(&draft, path).or_else(|cause| if path.exists() { Ok(()) } else { Err(cause) });
    std::fs::remove_file(&draft).and(linked)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let key = read_private(path).map_err(|cause| about(path, &cause))?;
    if key.len() < LEAST_KEY_BYTES {
        let cause = io::Error::other(format!("it has {} bytes and needs {LEAST_KEY_BYTES}", key.len()));
        return Err(about(path, &cause));
    }
    Ok(key)
}

/// Reads a secret, unless everybody else can.
pub fn read_private(path: &Path) -> io::Result<Vec<u8>> {
    if path.metadata()?.mode() & 0o007 != 0 {
        return Err(io::Error::other("it is open to every user; run chmod 600 on it"));
    }
    std::fs::read(path)
}

fn about(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cluster key {}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_new_key_is_private_and_an_open_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let keys = Keyring::beside(&folder.path().join("slurm.conf"));
        keys.ensure().unwrap();
        assert!(keys.reread().is_ok());
        std::fs::set_permissions(folder.path().join("slurm.key"), PermissionsExt::from_mode(0o644)).unwrap();
        assert!(keys.reread().unwrap_err().to_string().contains("chmod 600"));
    }
}
