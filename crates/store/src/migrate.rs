//! Moves a cluster from one store to another.

use crate::journal::Replica;
use crate::place::LOCK_PATIENCE;
use crate::sql::{Database, Value, values};
use crate::{Cause, Error, Place, schema};

/// Told of each table as it goes, with the rows so far.
pub type Progress<'a> = &'a mut dyn FnMut(&str, u64);

/// Of a table's rows, in any order.
#[derive(Default, PartialEq, Eq)]
struct Digest {
    rows: u64,
    sum: u128,
}

/// Returns how many rows were copied. Until the last step the old store is as it was, so this can be run again.
pub fn migrate(cluster: &str, from: &Place, to: &Place, progress: Progress) -> Result<u64, Error> {
    let source = open_source(from, cluster, to).map_err(|cause| from.error(cause))?;
    let target = open_target(to, cluster, from).map_err(|cause| to.error(cause))?;
    let both = |cause| Error { place: format!("{from} to {to}"), cause };
    let rows = copy(&source, &target, progress).map_err(both)?;
    let records = |database| Replica::load(database).map(Replica::finish).map_err(both);
    if records(&source)?.records() != records(&target)?.records() {
        return Err(both(Cause::Damaged("the copy gives another queue than the original".into())));
    }
    // If it is interrupted between these two, neither store serves, and the next run finishes the job.
    mark(&source, &to.to_string()).map_err(|cause| from.error(cause))?;
    mark(&target, "").map_err(|cause| to.error(cause))?;
    Ok(rows)
}

fn open_source(place: &Place, cluster: &str, target: &Place) -> Result<Database, Cause> {
    if !place.is_made(cluster)? {
        return Err(Cause::Refused("it has no cluster".into()));
    }
    let database = place.claim(cluster, LOCK_PATIENCE)?;
    match schema::moved_to(&database)? {
        Some(elsewhere) if elsewhere != target.to_string() => Err(Cause::Moved(elsewhere)),
        _ => Ok(database),
    }
}

/// It has to be unused, or one that the cluster has left. It is marked as not serving until the copy is whole.
fn open_target(place: &Place, cluster: &str, source: &Place) -> Result<Database, Cause> {
    let database = place.claim(cluster, LOCK_PATIENCE)?;
    let is_used = database.has("SELECT 1 FROM head UNION ALL SELECT 1 FROM journal LIMIT 1", &[])?;
    if is_used && schema::moved_to(&database)?.is_none() {
        return Err(Cause::Refused("it holds a cluster already, which would be lost".into()));
    }
    mark(&database, &source.to_string()).map(|()| database)
}

fn mark(database: &Database, moved_to: &str) -> Result<(), Cause> {
    database.run("UPDATE cluster SET moved_to = ?", values![moved_to])
}

/// Replaces all that `target` has with one moment of `source`, and reads it back.
pub(crate) fn copy(source: &Database, target: &Database, progress: Progress) -> Result<u64, Cause> {
    let mut copy_all = || schema::tables().map(|table| copy_table(source, target, table, progress)).collect();
    let digests: Vec<Digest> = source.reading(|| target.writing(&mut copy_all))?;
    for (table, expected) in schema::tables().zip(&digests) {
        let mut found = Digest::default();
        target.each(&format!("SELECT * FROM {table}"), &[], |row| {
            found.add(row.0);
            Ok(())
        })?;
        if found != *expected {
            return Err(Cause::Damaged(format!("the copy of table {table} differs from the original")));
        }
    }
    Ok(digests.iter().map(|digest| digest.rows).sum())
}

fn copy_table(
    source: &Database,
    target: &Database,
    table: &str,
    progress: Progress,
) -> Result<Digest, Cause> {
    target.run(&format!("DELETE FROM {table}"), &[])?;
    let (mut digest, mut insert) = (Digest::default(), None);
    source.each(&format!("SELECT * FROM {table}"), &[], |row| {
        let statement = || format!("INSERT INTO {table} VALUES ({})", vec!["?"; row.0.len()].join(", "));
        digest.add(row.0);
        progress(table, digest.rows);
        target.run(insert.get_or_insert_with(statement), row.0)
    })?;
    Ok(digest)
}

impl Digest {
    fn add(&mut self, row: &[Value]) {
        let mut hasher = blake3::Hasher::new();
        for value in row {
            let (kind, bytes): (u8, &[u8]) = match value {
                Value::Null => (0, &[]),
                Value::Integer(number) => (1, &number.to_le_bytes()),
                Value::Text(text) => (2, text.as_bytes()),
                Value::Blob(bytes) => (3, bytes),
            };
            hasher.update(&[kind]).update(&bytes.len().to_le_bytes()).update(bytes);
        }
        let mut hash = [0; 16];
        hasher.finalize_xof().fill(&mut hash);
        (self.rows, self.sum) = (self.rows + 1, self.sum.wrapping_add(u128::from_le_bytes(hash)));
    }
}
