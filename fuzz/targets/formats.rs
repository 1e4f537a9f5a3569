//! The column lists of `squeue -o`, `-O` and `-S`, and file name patterns.
#![no_main]

use muster_commands::queue::{Format, sort_keys};
use muster_model::variables::spread_of;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for format in [Format::of_letters(text), Format::of_words(text)].into_iter().flatten() {
        format.fitted(&[], format.fields().len()).has_bars();
    }
    sort_keys(text);
    spread_of(text.as_bytes());
});
