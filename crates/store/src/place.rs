//! Where a store is, and the ways into it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::sql::postgres::{Server, Session};
use crate::sql::{Database, sqlite};
use crate::{Cause, Error, schema};

const FILE_NAME: &str = "muster.db";

/// A controller that was just killed can hold its lock for a moment longer.
pub(crate) const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// A commit is not acknowledged before it is on the server's disk, whatever the server's default.
const DURABLY: &str = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

#[derive(Clone)]
pub enum Place {
    File(PathBuf),
    Server(Box<Server>),
}

impl Place {
    /// The SQLite database in StateSaveLocation.
    pub fn in_folder(folder: &Path) -> Self {
        Self::File(folder.join(FILE_NAME))
    }

    pub fn on_server(url: &str, password: Option<&[u8]>) -> Result<Self, Error> {
        let server = Server::new(url, password).map_err(|cause| Error { place: url.into(), cause })?;
        Ok(Self::Server(server.into()))
    }

    /// Whether it holds a cluster that has not moved away.
    pub fn is_in_service(&self, cluster: &str) -> Result<bool, Error> {
        let look = || {
            Ok(self.is_made(cluster)? && schema::moved_to(&self.claim(cluster, LOCK_PATIENCE)?)?.is_none())
        };
        look().map_err(|cause| self.error(cause))
    }

    pub(crate) fn is_made(&self, cluster: &str) -> Result<bool, Cause> {
        match self {
            Self::File(path) => Ok(path.exists()),
            Self::Server(_) => Ok(schema::format(&self.connect(cluster)?)? > 0),
        }
    }

    pub(crate) fn error(&self, cause: Cause) -> Error {
        Error { place: self.to_string(), cause }
    }

    /// For reading. On a server, it can go on to take the lock.
    pub(crate) fn connect(&self, cluster: &str) -> Result<Database, Cause> {
        match self {
            Self::File(path) => sqlite::open_for_reading(path).map(|file| Database::Sqlite(None, file)),
            Self::Server(server) => {
                let session = Session::open(server)?;
                session.script(&format!("SET search_path = {}; {DURABLY}", schema::name(cluster)))?;
                Ok(Database::Postgres(session.into()))
            }
        }
    }

    /// Takes the store for this process alone, and brings it to this version's format. It evicts nobody.
    pub(crate) fn claim(&self, cluster: &str, patience: Duration) -> Result<Database, Cause> {
        let database = match self {
            Self::File(path) => sqlite::open_for_writing(path, patience)?,
            Self::Server(_) => await_lock(self.connect(cluster)?, cluster, patience)?,
        };
        schema::prepare(&database, cluster)?;
        if let Database::Sqlite(Some(stamps), _) = &database {
            stamps.confirm()?;
        }
        Ok(database)
    }
}

fn await_lock(database: Database, cluster: &str, patience: Duration) -> Result<Database, Cause> {
    let began = Instant::now();
    while !schema::try_lock(&database, schema::lock_key(cluster))? {
        if began.elapsed() >= patience {
            return Err(Cause::InUse);
        }
        std::thread::sleep(patience / 20);
    }
    Ok(database)
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Server(server) => f.write_str(&server.url),
        }
    }
}
