//! Plays a range of seeds: `cargo run --release --example seeds -- FIRST COUNT [--stop]`.
//!
//! With `--stop` it ends at the first finding.

use std::process::ExitCode;

use muster_sim::Tally;

fn main() -> ExitCode {
    let (stop, words): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word == "--stop");
    let numbers: Result<Vec<u64>, _> = words.iter().map(|word| word.parse()).collect();
    let Ok(&[first, count]) = numbers.as_deref() else {
        eprintln!("usage: seeds FIRST COUNT [--stop]");
        return ExitCode::FAILURE;
    };
    let (mut failed, mut sum) = (0, Tally::default());
    for seed in first..first + count {
        match muster_sim::run(seed) {
            Ok(tally) => sum += tally,
            Err(finding) => {
                failed += 1;
                println!("{finding}");
                if !stop.is_empty() {
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    println!("{failed} of {count} seeds failed; the others had {sum:?}");
    ExitCode::from(u8::from(failed > 0))
}
