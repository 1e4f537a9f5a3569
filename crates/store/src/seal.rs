//! A checksum after each record of the queue. SQLite has none for the database file, and a changed byte can
//! turn one valid record into another.

use minicbor::{Decode, Encode};

use crate::sql::Row;
use crate::{Cause, decoded, encoded};

pub fn sealed(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = encoded(value);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub fn unsealed<T: for<'b> Decode<'b, ()>>(row: &Row<'_>, column: usize) -> Result<T, Cause> {
    match row.blob(column)?.split_last_chunk() {
        Some((bytes, sum)) if crc32fast::hash(bytes).to_le_bytes() == *sum => decoded(bytes),
        _ => Err(Cause::Damaged("a record does not match its checksum".into())),
    }
}
