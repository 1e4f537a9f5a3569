//! The node's memory of its launches: a record for each, which its supervisor writes.
//!
//! Nothing here is synced. What is written outlives any process, and a reboot changes the incarnation.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use muster_model::{StepId, StepKey, StepReport, Text};
use muster_wire::{frame, identity};
use nix::unistd::{Pid, geteuid, getpid};

use crate::messages::Instruction;

const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// How long a new incarnation waits for each step of the old one to die.
const ABANDON_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Spool {
    /// A folder of Muster's own inside SlurmdSpoolDir. Users may pass through it, to reach their scripts.
    folder: PathBuf,
}

/// Held by the agent, and by the spawner and each supervisor that may be given a launch and has no record of it yet. So a
/// new agent that has taken it finds a record of every launch that could ever run.
pub struct Lock(File);

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Lock {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

/// A supervisor's hold on its record: first its process id and the name of its door, and at the end its report.
pub struct Record(File);

impl Spool {
    pub fn open(spool_dir: &Path) -> Result<(Self, Lock)> {
        let spool = Self { folder: std::path::absolute(spool_dir)?.join("steps") };
        let lock = spool.lock().with_context(|| format!("SlurmdSpoolDir {}", spool_dir.display()))?;
        Ok((spool, lock))
    }

    fn lock(&self) -> Result<Lock> {
        self.folder.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().recursive(true).mode(0o711).create(&self.folder)?;
        let file = File::options().append(true).create(true).mode(0o600).open(self.folder.join("lock"))?;
        let began = Instant::now();
        while file.try_lock().is_err() {
            if began.elapsed() > LOCK_PATIENCE {
                bail!("another slurmd is using it; nodes that share a folder need %n in its name");
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Lock(file))
    }

    /// The number that stands for what this spool remembers. A new one starts with nothing running.
    pub fn incarnation(&self, afresh: bool) -> Result<u64> {
        let (path, boot) =
            (self.folder.join("incarnation"), fs::read_to_string("/proc/sys/kernel/random/boot_id")?);
        let stored = fs::read_to_string(&path).unwrap_or_default();
        let known = stored.strip_prefix(&boot).and_then(|rest| rest.strip_suffix('\n')?.parse().ok());
        if let Some(known) = known.filter(|_| !afresh) {
            return Ok(known);
        }
        let fresh = u64::from_ne_bytes(muster_wire::random()?);
        let renew = || {
            fs::write(&path, "")?;
            self.abandon_all()?;
            fs::write(&path, format!("{boot}{fresh}\n"))
        };
        renew().with_context(|| path.display().to_string()).map(|()| fresh)
    }

    fn abandon_all(&self) -> io::Result<()> {
        let keys = self.keys()?;
        let mut doors: Vec<UnixStream> = keys.iter().filter_map(|&key| self.knock(key).ok()).collect();
        doors.retain_mut(|door| door.write_all(&frame::framed(&Instruction::Abandon)).is_ok());
        for mut door in doors {
            door.set_read_timeout(Some(ABANDON_PATIENCE))?;
            if door.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                tracing::warn!("a step of the node's last life has processes that will not die");
            }
        }
        keys.into_iter().for_each(|key| self.forget(key));
        Ok(())
    }

    pub fn keys(&self) -> io::Result<Vec<StepKey>> {
        let names = fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.file_name()));
        Ok(names.collect::<io::Result<Vec<_>>>()?.iter().filter_map(|name| key_of(name.to_str()?)).collect())
    }

    /// Makes the record of a launch, and the door at which a later agent finds its supervisor.
    pub fn claim(&self, key: StepKey) -> Result<(Record, UnixListener)> {
        let door = Text::from(format!("muster/step/{:x}", u128::from_ne_bytes(muster_wire::random()?)));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(door.as_bytes())?)?;
        let path = self.record(key);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let written = file
            .and_then(|mut file| file.write_all(&frame::framed(&(getpid().as_raw(), door))).map(|()| file));
        Ok((Record(written.with_context(|| path.display().to_string())?), listener))
    }

    /// The process id and the door of a launch's supervisor, which may be long gone.
    pub fn supervisor_of(&self, key: StepKey) -> io::Result<(Pid, Text)> {
        let opening = frame::read(&mut File::open(self.record(key))?, frame::MOST_REQUEST_BYTES)?;
        let (pid, door) = opening.ok_or(ErrorKind::UnexpectedEof)?;
        Ok((Pid::from_raw(pid), door))
    }

    /// Reaches the supervisor of a launch, if it lives.
    pub fn knock(&self, key: StepKey) -> io::Result<UnixStream> {
        let (_, door) = self.supervisor_of(key)?;
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(door.as_bytes())?)?;
        if is_ours(&stream) { Ok(stream) } else { Err(ErrorKind::PermissionDenied.into()) }
    }

    /// The report of a launch that has ended. It is an error if the launch has no record.
    pub fn report(&self, key: StepKey) -> io::Result<Option<StepReport>> {
        let mut bytes = fs::read(self.record(key))?;
        let opening = frame::take::<(i32, Text)>(&mut bytes, frame::MOST_BYTES).ok().flatten();
        Ok(opening.and_then(|_| frame::take(&mut bytes, frame::MOST_BYTES).ok()?))
    }

    pub fn forget(&self, key: StepKey) {
        let script = (key.step == StepId::Batch).then(|| self.script(key));
        for path in script.into_iter().chain([self.record(key)]) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    tracing::warn!("{}: {error}", path.display())
                }
                _ => {}
            }
        }
    }

    pub fn script(&self, key: StepKey) -> PathBuf {
        self.folder.join(format!("{}.{}.slurm_script", key.job, key.attempt))
    }

    fn record(&self, key: StepKey) -> PathBuf {
        self.folder.join(format!("{}.{}.{}", key.job, key.attempt, key.step))
    }
}

impl Record {
    pub fn close(&mut self, report: &StepReport) -> io::Result<()> {
        self.0.write_all(&frame::framed(report))
    }
}

/// Anybody can use an abstract socket, so each end checks that the other is the daemon's user.
pub fn is_ours(stream: &UnixStream) -> bool {
    identity::peer_of(stream).is_ok_and(|(uid, _)| uid.0 == geteuid().as_raw())
}

fn key_of(name: &str) -> Option<StepKey> {
    let (job, rest) = name.split_once('.')?;
    let (attempt, step) = rest.split_once('.')?;
    Some(StepKey { job: job.parse().ok()?, attempt: attempt.parse().ok()?, step: step.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use muster_model::{Exit, JobId};

    use super::*;

    const KEY: StepKey = StepKey { job: JobId(3), attempt: 1, step: StepId::Batch };

    #[test]
    fn a_launch_is_claimed_once_and_remembered_until_it_is_forgotten() {
        let folder = tempfile::tempdir().unwrap();
        let (spool, _lock) = Spool::open(folder.path()).unwrap();
        let (mut record, door) = spool.claim(KEY).unwrap();
        assert!(spool.claim(KEY).is_err() && spool.knock(KEY).is_ok());
        assert_eq!(spool.report(KEY).unwrap(), None);
        let report = StepReport { exit: Exit::Code(7), ..StepReport::default() };
        record.close(&report).unwrap();
        drop(door);
        assert_eq!((spool.keys().unwrap(), spool.report(KEY).unwrap()), (vec![KEY], Some(report)));
        spool.forget(KEY);
        assert!(spool.report(KEY).is_err());
    }

    #[test]
    fn the_incarnation_lasts_exactly_as_long_as_the_records() {
        let folder = tempfile::tempdir().unwrap();
        let (spool, _lock) = Spool::open(folder.path()).unwrap();
        let first = spool.incarnation(false).unwrap();
        spool.claim(KEY).unwrap();
        assert_eq!((spool.incarnation(false).unwrap(), spool.keys().unwrap()), (first, vec![KEY]));
        fs::write(spool.folder.join("incarnation"), format!("another boot\n{first}\n")).unwrap();
        let second = spool.incarnation(false).unwrap();
        assert!(second != first && spool.keys().unwrap().is_empty());
        assert_ne!(spool.incarnation(true).unwrap(), second);
    }
}
