//! The scripts and environments of `sacct --batch-script` and `--env-vars`.

use muster_model::{BlobId, Bytes, Inheritance, Payload};
use muster_wire::frame;
use muster_wire::query::Units;
use muster_wire::request::{Refusal, headline};

use super::Search;
use crate::Result;

pub fn scripts(search: Search) -> Result<Bytes> {
    show(search, ("Batch Script for", ""), |payload| payload.script, |script| script.to_vec())
}

pub fn environments(search: Search) -> Result<Bytes> {
    let lines = |blob: Bytes| {
        let inherited: Inheritance = frame::decode(&blob).unwrap_or_default();
        inherited.environment.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect()
    };
    show(
        search,
        ("Environment used for", " (must be batch to display)"),
        |payload| payload.inheritance,
        lines,
    )
}

fn show(
    search: Search,
    (before, after): (&str, &str),
    pick: fn(Payload) -> BlobId,
    unpack: fn(Bytes) -> Vec<u8>,
) -> Result<Bytes> {
    let is_operator = search.view.snapshot.rights(search.view.asker).is_operator();
    let pieces = search.written(false, Units::Fitting, |line, out: &mut Vec<u8>| {
        let id = line.id().plain();
        // People put passwords in both.
        if !is_operator && !line.view.owns(line.job) {
            return Err(Refusal::because(headline::ACCESS_DENIED, format!("job {id} is not yours")));
        }
        let blob = line.job.payload.map(|payload| search.history.blob(pick(payload))).transpose()?.flatten();
        out.extend(format!("{before} {id}{after}\n{:-<80}\n", "").bytes());
        out.extend(blob.map_or_else(|| b"NONE\n".into(), unpack));
        Ok(())
    })?;
    Ok(pieces.flatten().collect::<Vec<u8>>().into())
}
