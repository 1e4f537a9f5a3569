//! The command line of `slurmctld`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::bail;
use lexopt::Arg::{Long, Short};
use muster_config::LogLevel;
use tracing::level_filters::LevelFilter;

const HELP: &str = "\
Usage: slurmctld [OPTION]...
Runs the cluster's controller.

  -D        stay in the foreground, and log to standard error too
  -f FILE   read this slurm.conf, not that of SLURM_CONF or /etc/slurm
  -L FILE   log to this file
  -v        log more; may be repeated
  -V        print the version of Slurm that this stands in for
  -h        print this help";

#[derive(Default)]
pub struct Options {
    pub foreground: bool,
    pub conf: Option<PathBuf>,
    pub log: Option<PathBuf>,
    verbosity: usize,
}

impl Options {
    /// `None` if it has printed what was asked for.
    pub fn parse(args: Vec<OsString>) -> anyhow::Result<Option<Self>> {
        let mut options = Self::default();
        let mut parser = lexopt::Parser::from_args(args);
        while let Some(arg) = parser.next()? {
            match arg {
                Short('D') => options.foreground = true,
                Short('f') => options.conf = Some(parser.value()?.into()),
                Short('L') => options.log = Some(parser.value()?.into()),
                Short('v') => options.verbosity += 1,
                Short('V') | Long("version") => return Ok(printed(muster_wire::SLURM_VERSION)),
                Short('h') | Long("help") => return Ok(printed(HELP)),
                Short(flag @ ('i' | 'r' | 'R' | 's')) => {
                    eprintln!("slurmctld: warning: -{flag} has no effect here")
                }
                Short('c') => {
                    bail!("-c would discard the queue; to start empty, move StateSaveLocation aside")
                }
                Short(flag @ ('d' | 'n')) => bail!("-{flag} is not supported"),
                Long("systemd") => bail!("--systemd is not supported; use -D with Type=simple"),
                other => return Err(other.unexpected().into()),
            }
        }
        Ok(Some(options))
    }

    pub fn level(&self, configured: LogLevel) -> LevelFilter {
        muster_wire::daemon::log_level(configured as usize + self.verbosity)
    }
}

fn printed(text: &str) -> Option<Options> {
    println!("{text}");
    None
}
