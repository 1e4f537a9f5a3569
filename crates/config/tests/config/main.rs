//! Reads configurations through the public interface.

mod cluster;
mod companions;
mod files;
mod garbage;
mod nodes;
mod partitions;

use muster_config::{Config, Findings, Severity};

const MACHINE: &str = "NodeName=n[1-8] CPUs=4 RealMemory=4000\nPartitionName=main Nodes=ALL Default=YES\n";

fn read(text: &str) -> Config {
    read_with(text, &[])
}

fn read_with(text: &str, companions: &[(&str, &str)]) -> Config {
    Config::from_text(text, companions).unwrap_or_else(|findings| panic!("{findings}"))
}

fn errors(text: &str, companions: &[(&str, &str)]) -> Vec<String> {
    said(&Config::from_text(text, companions).map(|_| ()).unwrap_err(), Severity::Error)
}

/// Each as `file:line message`.
fn said(findings: &Findings, severity: Severity) -> Vec<String> {
    findings.of(severity).map(|finding| format!("{} {}", finding.place, finding.message)).collect()
}

#[track_caller]
fn assert_says(findings: &[String], place: &str, words: &str) {
    let fits = |finding: &String| finding.starts_with(&format!("{place} ")) && finding.contains(words);
    assert!(findings.iter().any(fits), "no {words:?} at {place} in {findings:#?}");
}
