//! Host lists. Compressing the names of one has to give a list of the same names.
#![no_main]

use muster_model::Text;
use muster_model::hostlist::{compress, expand};

libfuzzer_sys::fuzz_target!(|list: &str| {
    if let Some(names) = expand(list).ok().filter(|names| names.len() < 2000) {
        let again = compress(names.iter().map(Text::as_str));
        assert_eq!(expand(&again), Ok(names), "{again}");
    }
});
