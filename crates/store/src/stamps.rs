//! Two empty files beside the database, by which a loss is told from a first start and from a clean stop.
//!
//! SQLite takes a missing database for a new one, and a missing log for an empty one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::Cause;

/// The folder has had a database.
const MADE: &str = "muster.made";
/// The database is open, or was when its controller died.
const OPEN: &str = "muster.open";

/// It has to be dropped before the database is closed, since closing takes the log away.
pub struct Stamps(PathBuf);

/// Before the database is opened.
pub fn check(database: &Path) -> Result<(), Cause> {
    let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
    let (log, open) = (database.with_extension("db-wal"), database.with_file_name(OPEN));
    if size(database) == 0 && (size(&log) > 0 || was_made(database)) {
        return Err(emptied());
    }
    if open.exists() && !log.exists() {
        let advice = format!("put it back, or remove {OPEN} to go on without the last commits");
        return Err(Cause::Damaged(format!("its log, muster.db-wal, is missing after a crash: {advice}")));
    }
    Ok(())
}

pub fn was_made(database: &Path) -> bool {
    database.with_file_name(MADE).exists()
}

pub fn emptied() -> Cause {
    Cause::Damaged(
        "it is missing or empty, yet this folder has had state: restore it, or move the folder aside".into(),
    )
}

impl Stamps {
    /// Once the database is locked and its log is there.
    pub fn set(database: &Path) -> Result<Self, Cause> {
        touch(&database.with_file_name(OPEN))?;
        Ok(Self(database.into()))
    }

    /// Once the database has its tables.
    pub fn confirm(&self) -> Result<(), Cause> {
        touch(&self.0.with_file_name(MADE))?;
        Ok(File::open(self.0.parent().unwrap_or(Path::new(".")))?.sync_all()?)
    }
}

impl Drop for Stamps {
    fn drop(&mut self) {
        // A stamp that stays only makes the next start ask.
        let _ = fs::remove_file(self.0.with_file_name(OPEN));
    }
}

fn touch(path: &Path) -> Result<(), Cause> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}
