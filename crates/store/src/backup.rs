//! A copy of the database as of one commit, made beside the committer.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::{Cause, Error, schema};

pub fn copy(database: &Path) -> Result<PathBuf, Error> {
    let (partial, whole) = (database.with_extension("db.partial"), database.with_extension("db.copy"));
    let made = write(database, &partial).and_then(|()| Ok(fs::rename(&partial, &whole)?));
    if made.is_err() {
        let _ = fs::remove_file(&partial);
    }
    made.map(|()| whole).map_err(|cause| Error { path: partial, cause })
}

fn write(database: &Path, copy: &Path) -> Result<(), Cause> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(copy)?;
    schema::connect(database)?.execute("VACUUM INTO ?", [copy.to_string_lossy()])?;
    Ok(())
}
