//! The report for a terminal.

use super::{Division, Report, Table};

const MOST_USERS: usize = 10;
const GAP: usize = 2;

impl Report<'_> {
    pub fn text(&self) -> String {
        let mut lines = vec![format!("{}: {}", self.name, self.headline())];
        lines.extend(self.trials.iter().map(|trial| format!("{}: {}", trial.name, trial.settings)));
        lines.extend(self.note_on_cuts());
        let parts =
            [(Division::Size, usize::MAX), (Division::RunTime, usize::MAX), (Division::User, MOST_USERS)];
        let breakdowns = parts.map(|(division, most_rows)| self.breakdown(division, most_rows));
        for table in [self.overview()].into_iter().chain(breakdowns).chain(self.left_out()) {
            lines.extend([String::new(), table.title.clone()]);
            lines.extend(table.lines());
        }
        // Names come from the log, and must not command the terminal.
        lines.iter().map(|line| line.replace(char::is_control, "?") + "\n").collect()
    }
}

impl Table {
    fn lines(&self) -> Vec<String> {
        let head = |(group, names): &(&str, Vec<&str>)| -> Vec<String> {
            let qualified = |(at, name)| if at == 0 { format!("{group} {name}") } else { String::from(name) };
            names.iter().copied().enumerate().map(qualified).map(|head| head.trim().into()).collect()
        };
        let heads: Vec<String> = self.heads.iter().flat_map(head).collect();
        let rows = || [&heads].into_iter().chain(&self.rows);
        let width = |column: usize| rows().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..heads.len()).map(width).collect();
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| match column {
            0 => format!("{:GAP$}{text:width$}", ""),
            _ => format!("{:GAP$}{text:>width$}", ""),
        };
        rows().map(|row| row.iter().zip(&widths).enumerate().map(cell).collect()).collect()
    }
}
