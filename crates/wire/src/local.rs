//! The Unix sockets on which daemons serve the commands of their own host.
//!
//! They are in Linux's abstract namespace, named after the path of slurm.conf. So they need no folder that
//! every daemon may write, vanish with their daemon, and keep clusters on one host apart. Any user can bind
//! such a name, which is why a command checks whom it has reached.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};

use crate::identity::peer_of;

const DEFAULT_CONF: &str = "/etc/slurm/slurm.conf";

/// Each door has several names, so that a stranger who holds one does not lock the daemon out.
const NAMES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Controller,
    /// A node's daemon, which passes requests on. Where several share a host, one serves.
    Relay,
}

/// One of the names of a door.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entrance {
    pub door: Door,
    name: u32,
}

/// The cluster that this process belongs to, told by the path of its slurm.conf.
#[derive(Clone, Debug)]
pub struct Site {
    conf: PathBuf,
}

impl Site {
    /// From `SLURM_CONF`, or else the usual path.
    pub fn from_environment() -> Self {
        let conf = std::env::var_os("SLURM_CONF").filter(|path| !path.is_empty());
        Self::at(conf.as_deref().map_or(Path::new(DEFAULT_CONF), Path::new))
    }

    /// Only the folder is resolved: sites replace slurm.conf itself by a link to a new file.
    pub fn at(conf: &Path) -> Self {
        let conf = std::path::absolute(conf).unwrap_or_else(|_| conf.into());
        let folder = conf.parent().and_then(|folder| folder.canonicalize().ok());
        Self { conf: folder.zip(conf.file_name()).map(|(folder, name)| folder.join(name)).unwrap_or(conf) }
    }

    pub fn conf(&self) -> &Path {
        &self.conf
    }

    /// Fails with `AddrInUse` if a daemon of this cluster has the door already.
    pub fn listen(&self, door: Door) -> io::Result<UnixListener> {
        if self.knock(door.entrances()).is_ok() {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        self.listen_beside_others(door)
    }

    /// For controllers that have standbys, since two of them may share a machine.
    pub fn listen_beside_others(&self, door: Door) -> io::Result<UnixListener> {
        let mut result = Err(io::ErrorKind::AddrInUse.into());
        for entrance in door.entrances() {
            result = result.or_else(|_| UnixListener::bind_addr(&self.address(entrance)?));
        }
        result
    }

    /// Reaches the controller if it is on this host, and otherwise a relay.
    pub fn connect(&self) -> io::Result<UnixStream> {
        self.connect_past(&[]).map(|(stream, _)| stream)
    }

    /// As [`Self::connect`], trying the `stalled` entrances last.
    pub fn connect_past(&self, stalled: &[Entrance]) -> io::Result<(UnixStream, Entrance)> {
        let all = Door::Controller.entrances().chain(Door::Relay.entrances());
        self.knock(all.filter(|entrance| !stalled.contains(entrance)).chain(stalled.iter().copied()))
    }

    pub fn knock(&self, entrances: impl IntoIterator<Item = Entrance>) -> io::Result<(UnixStream, Entrance)> {
        let mut error =
            io::Error::new(io::ErrorKind::ConnectionRefused, "no daemon of this cluster runs on this host");
        for entrance in entrances {
            let Ok(stream) = UnixStream::connect_addr(&self.address(entrance)?) else { continue };
            let (uid, _) = peer_of(&stream)?;
            if self.trusts(uid.0) {
                return Ok((stream, entrance));
            }
            let cause =
                format!("the cluster's socket is held by uid {uid}, who is neither root nor SlurmUser");
            error = io::Error::new(io::ErrorKind::PermissionDenied, cause);
        }
        Err(error)
    }

    fn address(&self, Entrance { door, name }: Entrance) -> io::Result<SocketAddr> {
        let cluster = blake3::hash(self.conf.as_os_str().as_bytes()).to_hex();
        SocketAddr::from_abstract_name(format!("muster/{}/{door:?}/{name}", &cluster[..24]))
    }

    /// The cheap tests come first: most commands never read slurm.conf.
    fn trusts(&self, uid: u32) -> bool {
        uid == 0
            || uid == geteuid().as_raw()
            || self.conf.metadata().is_ok_and(|conf| conf.uid() == uid)
            || self.daemon_users().any(|user| user == uid)
    }

    fn daemon_users(&self) -> impl Iterator<Item = u32> {
        let names = [self.setting("SlurmUser"), self.setting("SlurmdUser")].into_iter().flatten();
        names
            .filter_map(|name| name.parse().ok().or_else(|| Some(User::from_name(&name).ok()??.uid.as_raw())))
    }

    /// The last value of one key, by a scan that a mistake elsewhere in the file cannot upset.
    pub fn setting(&self, key: &str) -> Option<String> {
        scan(&self.conf, key, 0).pop()
    }

    /// Each controller as `HOST` or `HOST(ADDRESS)`, by the same scan.
    pub fn controllers(&self) -> Vec<String> {
        let named = |keys: &[&str]| keys.iter().flat_map(|key| scan(&self.conf, key, 0)).collect::<Vec<_>>();
        Some(named(&["SlurmctldHost"]))
            .filter(|hosts| !hosts.is_empty())
            .unwrap_or_else(|| named(&["ControlMachine", "BackupController"]))
    }
}

impl Door {
    fn entrances(self) -> impl Iterator<Item = Entrance> {
        (0..NAMES).map(move |name| Entrance { door: self, name })
    }
}

fn scan(file: &Path, key: &str, depth: u32) -> Vec<String> {
    let bytes = std::fs::read(file).ok().filter(|_| depth < 8).unwrap_or_default();
    let values = |line: &str| {
        let line = line.split('#').next().unwrap_or_default().trim();
        match line.split_once(char::is_whitespace).zip(file.parent()) {
            Some(((word, path), folder)) if word.eq_ignore_ascii_case("include") => {
                scan(&folder.join(path.trim()), key, depth + 1)
            }
            _ => value_on(line, key).into_iter().collect(),
        }
    };
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().flat_map(values).collect()
}

fn value_on(mut line: &str, key: &str) -> Option<String> {
    let mut found = None;
    while let Some((name, rest)) = line.split_once('=') {
        let rest = rest.trim_start();
        let (value, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        found = name.trim().eq_ignore_ascii_case(key).then(|| value.to_owned()).or(found);
        line = after;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_on_one_host_are_told_apart_by_their_file() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["a.conf", "b.conf"].map(|name| Site::at(&folder.path().join(name)));
        let _door = ours.listen(Door::Relay).unwrap();
        assert!(Site::at(&folder.path().join("./a.conf")).connect().is_ok());
        assert!(theirs.connect().is_err());
        assert_eq!(ours.listen(Door::Relay).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }

    #[test]
    fn a_setting_is_found_in_an_included_file_beside_a_typo() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("slurm.conf"), "Oops\r\nInclude more\r\n#SlurmUser=old\r\n")
            .unwrap();
        std::fs::write(folder.path().join("more"), "Other=\"a b=c\" slurmuser = slurm # the daemon\n")
            .unwrap();
        assert_eq!(
            Site::at(&folder.path().join("slurm.conf")).setting("SlurmUser").as_deref(),
            Some("slurm")
        );
    }
}
