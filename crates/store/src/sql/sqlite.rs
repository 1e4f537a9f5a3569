//! The SQLite file: how it is opened, and how statements reach it.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};
use smallvec::SmallVec;

use super::{Database, Row, Value};
use crate::Cause;
use crate::place::LOCK_PATIENCE;
use crate::stamps::{self, Stamps};

/// This keeps other processes out, and so has the index of the log in the heap: NFS cannot give shared memory.
/// Unlike `locking_mode = EXCLUSIVE`, it lets this process have more connections. Each must be open for writing,
/// or SQLite would weaken the lock for it.
const VFS: &str = "unix-excl";

const SETTINGS: &str = "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -1024";

/// Makes the file if need be. It waits up to `patience` for another process to let go of it.
pub fn open_for_writing(path: &Path, patience: Duration) -> Result<Database, Cause> {
    stamps::check(path)?;
    create_private(path)?;
    let database = connect(path, patience)?;
    database
        .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN IMMEDIATE; COMMIT")?;
    database.busy_timeout(LOCK_PATIENCE)?;
    let database = Database::Sqlite(Some(Stamps::set(path)?), database);
    if crate::schema::format(&database)? == 0 && stamps::was_made(path) {
        return Err(stamps::emptied());
    }
    Ok(database)
}

pub fn open_for_reading(path: &Path) -> Result<Connection, Cause> {
    let database = connect(path, LOCK_PATIENCE)?;
    database.execute_batch("PRAGMA query_only = ON")?;
    Ok(database)
}

pub fn connect(path: &Path, patience: Duration) -> Result<Connection, Cause> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags_and_vfs(path, flags, VFS)?;
    database.busy_timeout(patience)?;
    database.set_prepared_statement_cache_capacity(64);
    database.execute_batch(SETTINGS)?;
    Ok(database)
}

/// The store holds users' scripts and environments. SQLite gives its log the database's own mode.
fn create_private(path: &Path) -> Result<(), Cause> {
    let folder = path.parent().unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    if path.exists() {
        return Ok(());
    }
    File::options().append(true).create(true).mode(0o600).open(path)?;
    Ok(File::open(folder)?.sync_all()?)
}

pub fn run(database: &Connection, statement: &str, values: &[Value]) -> Result<(), Cause> {
    database.prepare_cached(statement)?.execute(params_from_iter(values.iter().map(ValueRef::from)))?;
    Ok(())
}

pub fn each(
    database: &Connection,
    query: &str,
    values: &[Value],
    visit: &mut dyn FnMut(Row) -> Result<(), Cause>,
) -> Result<(), Cause> {
    let mut query = database.prepare_cached(query)?;
    let columns = query.column_count();
    let mut rows = query.query(params_from_iter(values.iter().map(ValueRef::from)))?;
    while let Some(row) = rows.next()? {
        let cells = (0..columns).map(|column| cell(row.get_ref(column)?));
        visit(Row(&cells.collect::<Result<SmallVec<[_; 4]>, _>>()?))?;
    }
    Ok(())
}

fn cell(value: ValueRef<'_>) -> Result<Value<'_>, Cause> {
    Ok(match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Blob(bytes) => Value::Blob(bytes),
        other => Value::Text(other.as_str().map_err(|error| Cause::Damaged(error.to_string()))?),
    })
}

impl<'a> From<&Value<'a>> for ValueRef<'a> {
    fn from(value: &Value<'a>) -> Self {
        match *value {
            Value::Null => Self::Null,
            Value::Integer(number) => Self::Integer(number),
            Value::Text(text) => Self::Text(text.as_bytes()),
            Value::Blob(bytes) => Self::Blob(bytes),
        }
    }
}

impl From<rusqlite::Error> for Cause {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::InUse,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Refused(error.to_string()),
        }
    }
}
