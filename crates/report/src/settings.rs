//! `scontrol show config`.

use muster_wire::query::{Answer, Cells};

use crate::view::View;

/// `24.11.5`.
pub fn slurm_release() -> &'static str {
    muster_wire::SLURM_VERSION.trim_start_matches("slurm ")
}

pub fn settings(view: View) -> Answer {
    let mut cells = Cells::default();
    cells.text("Configuration data as of ");
    cells.time(view.now);
    cells.end();
    let mut settings = view.config.settings();
    settings.push(("SLURM_VERSION", slurm_release().into()));
    settings.sort_by_cached_key(|(name, _)| name.to_ascii_lowercase());
    list(settings, &mut cells);
    ["", "Cgroup Support Configuration:"].into_iter().for_each(|line| cells.push(line));
    list(view.config.cgroup_settings(), &mut cells);
    Answer { cells, ..Answer::default() }
}

fn list(settings: Vec<(&str, String)>, cells: &mut Cells) {
    settings.iter().for_each(|(name, value)| cells.push(format_args!("{name:23} = {value}")));
}
