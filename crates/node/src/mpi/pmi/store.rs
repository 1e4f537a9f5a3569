//! The keys and values that ranks publish, within a limit on their size.

use std::collections::HashMap;

use muster_model::Bytes;
use muster_wire::mpi::MOST_FENCE_BYTES;

/// Roughly what an entry costs besides its text, so that tiny ones count too.
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub struct Store {
    entries: HashMap<Vec<u8>, Vec<u8>>,
    bytes: usize,
}

impl Store {
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.entries.get(key).map(Vec::as_slice)
    }

    /// Returns whether there was room.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> bool {
        let cost = |value: &[u8]| ENTRY_BYTES + key.len() + value.len();
        let bytes = self.bytes - self.get(key).map_or(0, cost) + cost(value);
        if bytes <= MOST_FENCE_BYTES {
            self.bytes = bytes;
            self.entries.insert(key.into(), value.into());
        }
        bytes <= MOST_FENCE_BYTES
    }

    /// The exports of several stores can be joined end to end.
    pub fn export(self) -> Bytes {
        let mut data = Vec::new();
        for text in self.entries.iter().flat_map(|(key, value)| [key, value]) {
            data.extend((text.len() as u32).to_be_bytes());
            data.extend(text);
        }
        data.into()
    }

    /// Returns whether all of it was well formed and had room.
    pub fn import(&mut self, mut data: &[u8]) -> bool {
        while !data.is_empty() {
            if !take(&mut data).zip(take(&mut data)).is_some_and(|(key, value)| self.put(key, value)) {
                return false;
            }
        }
        true
    }
}

fn take<'d>(data: &mut &'d [u8]) -> Option<&'d [u8]> {
    let (length, rest) = data.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *data = rest;
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_store_takes_only_what_replaces_as_much() {
        let mut store = Store::default();
        assert!(store.put(b"a", b"12"));
        store.bytes = MOST_FENCE_BYTES;
        assert!(!store.put(b"b", b"") && !store.put(b"a", b"123") && store.put(b"a", b"34"));
        assert_eq!((store.get(b"a"), store.get(b"b")), (Some(&b"34"[..]), None));
    }

    #[test]
    fn an_export_that_was_cut_short_is_refused() {
        let mut store = Store::default();
        store.put(b"key", b"value");
        let data = store.export();
        assert!((1..data.len()).all(|cut| !Store::default().import(&data[..cut])));
        assert!(Store::default().import(&data));
    }
}
