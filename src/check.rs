//! `muster check`: what a configuration means to Muster, before any daemon runs on it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use muster_config::{Config, Finding, Findings, Severity};
use muster_wire::local::Site;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Check {
    /// The slurm.conf to read [default: $SLURM_CONF, or /etc/slurm/slurm.conf]
    file: Option<PathBuf>,
    /// Print one JSON object, on one line
    #[arg(long)]
    json: bool,
    /// Also fail on a restriction that Muster cannot honour, as the daemons do
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let loaded = Config::load(&self.file.unwrap_or_else(|| Site::from_environment().conf().into()));
        let config = loaded.as_ref().ok();
        let findings = loaded.as_ref().map_or_else(|findings| findings, |config| &config.findings);
        let can_start = config.is_some() && findings.allow_start().is_ok();
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", report(config, findings, can_start))?;
        } else {
            findings.iter().try_for_each(|finding| writeln!(out, "{finding}"))?;
            writeln!(out, "{}", summary(config, findings))?;
        }
        let passes = if self.strict { can_start } else { config.is_some() };
        Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn report(config: Option<&Config>, findings: &Findings, can_start: bool) -> Value {
    let describe = |finding: &Finding| {
        json!({
            "severity": finding.severity.word(),
            "file": finding.place.file.to_string_lossy(),
            "line": Some(finding.place.line).filter(|&line| line > 0),
            "message": finding.message,
        })
    };
    json!({
        "valid": config.is_some(),
        "can_start": can_start,
        "nodes": config.map(|config| config.nodes.len()),
        "partitions": config.map(|config| config.partitions.len()),
        "findings": findings.iter().map(describe).collect::<Value>(),
    })
}

fn summary(config: Option<&Config>, findings: &Findings) -> String {
    let count = |severity| findings.of(severity).count();
    let Some(config) = config else {
        return format!("The cluster cannot run: {}.", counted(count(Severity::Error), "error"));
    };
    let size = format!(
        "{} in {}",
        counted(config.nodes.len(), "node"),
        counted(config.partitions.len(), "partition")
    );
    match count(Severity::Refused) {
        0 => format!("{size}. The cluster can run, with {}.", counted(count(Severity::Warning), "warning")),
        refused => format!(
            "{size}. The files are valid, but the daemons will not start until you remove {}.",
            counted(refused, "refused setting")
        ),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
