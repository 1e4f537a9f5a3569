//! The database's tables, and the checks made when it is opened.

use crate::sql::{Database, values};
use crate::{Cause, history};

/// The format that this version writes. Each entry of `MIGRATIONS` raises a database by one.
pub const FORMAT: u32 = MIGRATIONS.len() as u32;

const MIGRATIONS: [&[&str]; 1] = [&[TABLES, history::TABLES, history::outages::TABLES]];

/// `cluster.moved_to` names the store that has replaced this one. A write to `leader` in an old epoch fails.
const TABLES: &str = "
    CREATE TABLE cluster (name TEXT NOT NULL, moved_to TEXT NOT NULL);
    CREATE TABLE leader (epoch INTEGER NOT NULL, writer INTEGER NOT NULL CHECK (writer = epoch), beats INTEGER NOT NULL);
    INSERT INTO leader VALUES (0, 0, 0);
    CREATE TABLE journal (position INTEGER PRIMARY KEY, checkpointed INTEGER NOT NULL, events BLOB NOT NULL);
    CREATE TABLE head (slot INTEGER PRIMARY KEY, position INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE TABLE jobs (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE accounts (number INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE blobs (id BLOB PRIMARY KEY, bytes BLOB NOT NULL);
";

/// The schema on a server that a cluster's tables are in. It needs no quoting.
pub fn name(cluster: &str) -> String {
    format!("muster_{}", cluster.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_").to_lowercase())
}

/// The advisory lock that the leader of this cluster holds.
pub fn lock_key(cluster: &str) -> u32 {
    let [a, b, c, d, ..] = *blake3::hash(name(cluster).as_bytes()).as_bytes();
    u32::from_be_bytes([a, b, c, d])
}

pub fn try_lock(database: &Database, key: u32) -> Result<bool, Cause> {
    database.has("SELECT 1 WHERE pg_try_advisory_lock(?)", values![key])
}

/// Zero for a store that is yet to be made.
pub fn format(database: &Database) -> Result<u32, Cause> {
    let query = match database {
        Database::Sqlite(..) => "PRAGMA user_version",
        _ if database.has("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() LIMIT 1", &[])? => {
            "SELECT version FROM format"
        }
        _ => return Ok(0),
    };
    Ok(database.one(query, &[], |row| row.integer(0))?.unwrap_or(0))
}

pub fn is_current(database: &Database) -> Result<bool, Cause> {
    match format(database)? {
        newer if newer > FORMAT => Err(Cause::TooNew(newer)),
        found => Ok(found == FORMAT),
    }
}

/// Makes or migrates the tables. The caller holds the store.
pub fn prepare(database: &Database, cluster: &str) -> Result<(), Cause> {
    database.writing(|| if is_current(database)? { Ok(()) } else { migrate(database, cluster) })?;
    match database.one("SELECT name FROM cluster", &[], |row| row.text(0).map(String::from))? {
        Some(name) if name == cluster => Ok(()),
        other => Err(Cause::OtherCluster(other.unwrap_or_default())),
    }
}

pub fn moved_to(database: &Database) -> Result<Option<String>, Cause> {
    database
        .one("SELECT moved_to FROM cluster WHERE moved_to != ''", &[], |row| row.text(0).map(String::from))
}

fn migrate(database: &Database, cluster: &str) -> Result<(), Cause> {
    let found = format(database)?;
    if found == 0 && database.is_server() {
        let tables = "CREATE TABLE format (version INTEGER NOT NULL); INSERT INTO format VALUES (0)";
        database.script(&format!("CREATE SCHEMA IF NOT EXISTS {}; {tables}", name(cluster)))?;
    }
    MIGRATIONS[found as usize..].iter().copied().flatten().try_for_each(|tables| database.script(tables))?;
    if found == 0 {
        database.run("INSERT INTO cluster VALUES (?, '')", values![cluster])?;
    }
    let setting = if database.is_server() { "UPDATE format SET version" } else { "PRAGMA user_version" };
    database.script(&format!("{setting} = {FORMAT}"))
}

/// Every table that both databases have, but for `cluster`.
pub fn tables() -> impl Iterator<Item = &'static str> {
    let statements =
        MIGRATIONS.into_iter().flatten().flat_map(|tables| tables.split("CREATE TABLE ").skip(1));
    statements.filter_map(|statement| statement.split_whitespace().next()).filter(|&name| name != "cluster")
}
