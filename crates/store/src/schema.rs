//! The database's tables and settings, and the checks made when it is opened.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use crate::stamps::{self, Stamps};
use crate::{Cause, history, run};

/// The format that this version writes. Each entry of `MIGRATIONS` raises a database by one.
pub const FORMAT: u32 = MIGRATIONS.len() as u32;

const MIGRATIONS: [&[&str]; 1] = [&[TABLES, history::TABLES, history::outages::TABLES]];

const TABLES: &str = "
    CREATE TABLE cluster (name TEXT NOT NULL);
    CREATE TABLE journal (position INTEGER PRIMARY KEY, events BLOB NOT NULL);
    CREATE TABLE head (only INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE accounts (number INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE blobs (id BLOB PRIMARY KEY, bytes BLOB NOT NULL);
";

/// This keeps other processes out, and so has the index of the log in the heap: NFS cannot give shared memory.
/// Unlike `locking_mode = EXCLUSIVE`, it lets this process have more connections. Each must be open for writing,
/// or SQLite would weaken the lock for it.
const VFS: &str = "unix-excl";

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -1024;
";

/// A controller that was just killed can hold its lock for a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub fn open(path: &Path, cluster: &str) -> Result<(Stamps, Connection), Cause> {
    stamps::check(path)?;
    create_private(path)?;
    let database = connect(path)?;
    database.execute_batch(SETTINGS)?;
    let transaction = Transaction::begin(&database)?;
    let stamps = Stamps::set(path)?;
    migrate(&database, path, cluster)?;
    transaction.commit()?;
    stamps.confirm()?;
    match database.query_row("SELECT name FROM cluster", [], |row| row.get::<_, String>(0))? {
        name if name == cluster => Ok((stamps, database)),
        other => Err(Cause::OtherCluster(other)),
    }
}

pub fn open_for_reading(path: &Path) -> Result<Connection, Cause> {
    let database = connect(path)?;
    database
        .execute_batch("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -1024")?;
    Ok(database)
}

pub fn connect(path: &Path) -> Result<Connection, Cause> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags_and_vfs(path, flags, VFS)?;
    database.busy_timeout(LOCK_PATIENCE)?;
    database.set_prepared_statement_cache_capacity(64);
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

fn migrate(database: &Connection, path: &Path, cluster: &str) -> Result<(), Cause> {
    let found: u32 = database.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if found == 0 && stamps::was_made(path) {
        return Err(stamps::emptied());
    }
    let pending = MIGRATIONS.get(found as usize..).ok_or(Cause::TooNew(found))?;
    if pending.is_empty() {
        return Ok(());
    }
    pending.iter().copied().flatten().try_for_each(|migration| database.execute_batch(migration))?;
    if found == 0 {
        run(database, "INSERT INTO cluster VALUES (?)", [cluster])?;
    }
    Ok(database.pragma_update(None, "user_version", FORMAT)?)
}

/// Unlike rusqlite's own, it keeps its statements prepared: there is one of these for every commit.
pub struct Transaction<'a>(&'a Connection);

impl<'a> Transaction<'a> {
    pub fn begin(database: &'a Connection) -> Result<Self, Cause> {
        run(database, "BEGIN IMMEDIATE", []).map(|()| Self(database))
    }

    pub fn commit(self) -> Result<(), Cause> {
        run(self.0, "COMMIT", [])
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            // If this fails too, so does the next BEGIN, and that is reported.
            let _ = self.0.execute_batch("ROLLBACK");
        }
    }
}
