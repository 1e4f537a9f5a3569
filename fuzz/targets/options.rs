//! A command line, with a blank between its words, as far as the job that it asks for.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use muster_commands::submit::{Directives, SBATCH, Sbatch};
use muster_model::JobKind;

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let job = || {
        let words = line.split(|&byte| byte == b' ').map(|word| OsStr::from_bytes(word).into());
        let sbatch = Sbatch::new(Directives::default(), SBATCH.settings(words.collect()).ok()?.0).ok()?;
        sbatch.options.spec(JobKind::Batch, "job.sh", &[]).ok()
    };
    if !muster_fuzz::may_name_a_file(line) {
        job();
    }
});
