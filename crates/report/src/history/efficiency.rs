//! `seff`: how much of what a job had it used.

use muster_model::history::StepEntry;
use muster_model::{JobState, Tres};
use muster_wire::query::{Answer, Cells, Units};

use super::Search;
use super::amounts::long_span;
use super::line::Line;
use crate::Result;

/// An empty line stands between the tasks of an array.
pub fn report(search: Search) -> Result {
    let mut cells = Cells::default();
    let pieces = search.written(true, Units::Fitting, |line, cells: &mut Cells| {
        describe(&line, cells);
        match line.state() {
            JobState::Pending => cells.push("Efficiency not available for jobs in the PENDING state."),
            _ => measure(&line, cells),
        }
        Ok(())
    })?;
    for piece in pieces {
        if cells.size() > 0 {
            cells.end();
        }
        cells.append(&piece);
    }
    Ok(Answer { cells, ..Answer::default() })
}

fn describe(line: &Line, cells: &mut Cells) {
    let job = line.job;
    cells.push(format_args!("Job ID: {}", job.id));
    if job.array.is_some() {
        cells.push(format_args!("Array Job ID: {}", line.id().plain()));
    }
    cells.push(format_args!("Cluster: {}", line.view.config.cluster_name));
    cells.push(format_args!("User/Group: {}/{}", job.owner.user, job.owner.group));
    let code = line.exit().to_string().split(':').next().map(String::from).filter(|_| job.end.is_some());
    let code = code.map(|code| format!(" (exit code {code})")).unwrap_or_default();
    cells.push(format_args!("State: {}{code}", line.state().name()));
    let size = if job.run.is_some() { line.allocated() } else { line.requested() };
    match (size.get(&Tres::Cpu), size.get(&Tres::Node).max(1)) {
        (1, _) => cells.push("Cores: 1"),
        (cpus, nodes) => {
            cells.push(format_args!("Nodes: {nodes}"));
            cells.push(format_args!("Cores per node: {}", cpus / nodes));
        }
    }
}

fn measure(line: &Line, cells: &mut Cells) {
    let (used, had) = (line.total_cpu_micros(), line.cpu_seconds());
    cells.push(format_args!("CPU Utilized: {}", long_span((used + 500_000) / 1_000_000)));
    let share = percent(used as f64 / 1e6, had as f64);
    cells.push(format_args!("CPU Efficiency: {share:.2}% of {} core-walltime", long_span(had)));
    cells.push(format_args!("Job Wall-clock time: {}", line.elapsed()));
    let used = line.steps.iter().map(peak_memory).max().unwrap_or(0);
    let mebibytes = [line.allocated(), line.requested()].map(|counts| counts.get(&Tres::Memory));
    let had = mebibytes.into_iter().find(|&size| size > 0).unwrap_or(0).saturating_mul(1 << 20);
    cells.push(format_args!("Memory Utilized: {}", size(used)));
    cells.push(format_args!("Memory Efficiency: {:.2}% of {}", percent(used as f64, had as f64), size(had)));
    if line.job.end.is_none() {
        cells.push(
            "WARNING: The job is still running, and these figures count only its steps that have ended.",
        );
    }
}

/// One node's is measured as a whole. For several, the tasks' peaks are added up, though they may not coincide.
fn peak_memory(step: &StepEntry) -> u64 {
    let (whole, tasks) = (step.usage.peak_memory_bytes, step.usage.tasks.as_ref());
    let summed = tasks.map_or(0, |tasks| tasks.resident_bytes.total);
    if step.tres.get(&Tres::Node) == 1 && whole > 0 { whole } else { whole.max(summed) }
}

fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 0.0 }
}

fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).clamp(2, 5);
    format!("{:.2} {}B", bytes as f64 / 1024_f64.powi(power as i32), ["M", "G", "T", "P"][power as usize - 2])
}
