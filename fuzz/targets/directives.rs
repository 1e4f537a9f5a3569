//! A batch script's `#SBATCH`, `#PBS` and `#BSUB` lines, as far as the job that they ask for.
#![no_main]

use muster_commands::submit::{Directives, SBATCH, Sbatch, Script};
use muster_model::JobKind;

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let job = || {
        let script = Script::from_bytes(&[b"#!/bin/sh\n", lines].concat()).ok()?;
        let sbatch = Sbatch::new(Directives::read(&SBATCH, &script, "job.sh").ok()?, Vec::new()).ok()?;
        sbatch.options.spec(JobKind::Batch, "job.sh", &[]).ok()
    };
    if !muster_fuzz::may_name_a_file(lines) {
        job();
    }
});
