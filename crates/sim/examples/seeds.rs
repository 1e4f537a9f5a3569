//! Plays a range of seeds: `cargo run --release -p muster-sim --example seeds -- FIRST COUNT`.

use std::process::ExitCode;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(&[first, count]) = numbers.as_deref() else {
        eprintln!("usage: seeds FIRST COUNT");
        return ExitCode::FAILURE;
    };
    let (mut failed, mut sums) = (0, [0; 4]);
    for seed in first..first + count {
        match muster_sim::run(seed) {
            Ok(it) => {
                sums = std::array::from_fn(|at| {
                    sums[at] + [it.jobs, it.launches, it.crashes, it.node_faults][at]
                })
            }
            Err(finding) => {
                failed += 1;
                println!("{finding}");
            }
        }
    }
    let [jobs, launches, crashes, faults] = sums;
    println!(
        "{failed} of {count} seeds failed; {jobs} jobs, {launches} launches, {crashes} crashes, {faults} other faults"
    );
    ExitCode::from(u8::from(failed > 0))
}
