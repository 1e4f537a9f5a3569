//! A copy of the database as of one commit, made beside the committer.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::place::LOCK_PATIENCE;
use crate::sql::sqlite;
use crate::{Cause, Error, Place};

pub fn copy(place: &Place) -> Result<PathBuf, Error> {
    let Place::File(database) = place else {
        return Err(place.error(Cause::Refused(
            "back a PostgreSQL server up with its own tools, such as pg_dump".into(),
        )));
    };
    let (partial, whole) = (database.with_extension("db.partial"), database.with_extension("db.copy"));
    let made = write(database, &partial).and_then(|()| Ok(fs::rename(&partial, &whole)?));
    if made.is_err() {
        let _ = fs::remove_file(&partial);
    }
    made.map(|()| whole).map_err(|cause| Place::File(partial).error(cause))
}

fn write(database: &Path, copy: &Path) -> Result<(), Cause> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(copy)?;
    sqlite::connect(database, LOCK_PATIENCE)?.execute("VACUUM INTO ?", [copy.to_string_lossy()])?;
    Ok(())
}
