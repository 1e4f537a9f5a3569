//! The figures of one or two replays, as tables that each form of report lays out in its own way.

mod html;
mod json;
mod plot;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use crate::figures::{Figures, RUN_TIMES, Waits, size_label};
use crate::log::Log;

pub struct Report<'a> {
    pub name: String,
    pub log: &'a Log,
    /// The replays, and then the real machine's schedule if the log has it. Never empty.
    pub trials: Vec<Trial>,
}

pub struct Trial {
    pub name: &'static str,
    pub settings: String,
    pub figures: Figures,
}

/// The first column has words, and the others numbers.
struct Table {
    title: String,
    /// Each has a name, and the heads of its columns.
    heads: Vec<(&'static str, Vec<&'static str>)>,
    rows: Vec<Vec<String>>,
}

/// A way of dividing the jobs.
#[derive(Clone, Copy)]
enum Division {
    Size,
    RunTime,
    User,
}

/// A figure of a whole schedule.
struct Measure {
    name: &'static str,
    of: fn(&Figures) -> f64,
    spell: fn(f64) -> String,
}

/// A figure of some jobs.
type Column = (&'static str, fn(&Waits) -> f64, fn(f64) -> String);

const MEASURES: [Measure; 9] = [
    Measure { name: "Mean bounded slowdown", of: |it| it.all.slowdown(), spell: number },
    Measure { name: "Mean wait", of: |it| it.all.mean(), spell: duration },
    Measure { name: "Longest wait", of: |it| it.all.longest(), spell: duration },
    Measure { name: "Utilisation", of: |it| it.utilisation, spell: percentage },
    Measure { name: "Median wait", of: |it| it.all.quantile(0.5), spell: duration },
    Measure { name: "95th percentile of waits", of: |it| it.all.quantile(0.95), spell: duration },
    Measure { name: "Started within a minute", of: |it| it.all.share_within(60.0), spell: percentage },
    Measure { name: "Fairness among users", of: |it| it.fairness, spell: |it| format!("{it:.3}") },
    Measure { name: "Jobs replayed", of: |it| it.all.jobs() as f64, spell: count },
];

const COLUMNS: [Column; 3] = [
    ("Slowdown", Waits::slowdown, number),
    ("Mean wait", Waits::mean, duration),
    ("Longest wait", Waits::longest, duration),
];

impl Trial {
    pub const LOGGED: &str = "Logged";
}

impl Report<'_> {
    fn replays(&self) -> impl Iterator<Item = &Trial> + Clone {
        self.trials.iter().filter(|trial| trial.name != Trial::LOGGED)
    }

    /// How the second replay differs from the first.
    fn change(&self, measure: &Measure) -> Option<String> {
        let mut values = self.replays().map(|trial| (measure.of)(&trial.figures));
        let (before, after) = values.next().zip(values.next())?;
        Some(match ((after / before - 1.0) * 100.0).round() {
            percent if !percent.is_finite() && after > before => "more".into(),
            percent if !percent.is_finite() || percent == 0.0 => "same".into(),
            percent => format!("{percent:+}%"),
        })
    }

    fn headline(&self) -> String {
        let Figures { all, by_user, span, processors, .. } = &self.trials[0].figures;
        let [jobs, users, processors] =
            [all.jobs(), by_user.len(), *processors as usize].map(|it| count(it as f64));
        format!("{jobs} jobs of {users} users in {}, on {processors} processors", duration(span.0.into()))
    }

    fn overview(&self) -> Table {
        let change = self.change(&MEASURES[0]).map(|_| "B against A");
        let names = self.trials.iter().map(|trial| trial.name).chain(change);
        let row = |measure: &Measure| {
            let values = self.trials.iter().map(|trial| (measure.spell)((measure.of)(&trial.figures)));
            [measure.name.into()].into_iter().chain(values).chain(self.change(measure)).collect()
        };
        let heads = vec![("", vec![""]), ("", names.collect())];
        Table { title: "All jobs".into(), heads, rows: MEASURES.iter().map(row).collect() }
    }

    /// The groups of the first replay with their labels: the heaviest users first, and other groups ascending.
    fn groups(&self, division: Division) -> Vec<(usize, String)> {
        let mut groups: Vec<_> = division.of(&self.trials[0].figures).iter().collect();
        if let Division::User = division {
            groups.sort_by(|one, other| other.1.cpu_seconds.total_cmp(&one.1.cpu_seconds));
        }
        groups.into_iter().map(|(&group, _)| (group, division.label(self.log, group))).collect()
    }

    fn breakdown(&self, division: Division, most_rows: usize) -> Table {
        let (groups, first) = (self.groups(division), &self.trials[0].figures);
        let row = |(group, label): &(usize, String)| {
            let own = &division.of(first)[group];
            let mut row = vec![
                label.clone(),
                count(own.jobs() as f64),
                percentage(own.cpu_seconds / first.all.cpu_seconds),
            ];
            for (_, of, spell) in COLUMNS {
                let waits = self.replays().map(|trial| division.of(&trial.figures).get(group));
                row.extend(waits.map(|waits| waits.map_or("-".into(), |waits| spell(of(waits)))));
            }
            row
        };
        let (title, head) = division.words();
        let mut heads = vec![("", vec![head, "Jobs", "CPU time"])];
        heads.extend(COLUMNS.map(|(name, ..)| match self.replays().count() {
            1 => ("", vec![name]),
            _ => (name, self.replays().map(|trial| trial.name).collect()),
        }));
        let cut = format!("{title}: the {most_rows} of {} with the most CPU time", groups.len());
        let title = if groups.len() > most_rows { cut } else { title.into() };
        Table { title, heads, rows: groups.iter().take(most_rows).map(row).collect() }
    }

    fn left_out(&self) -> Option<Table> {
        let causes: BTreeSet<_> = self.replays().flat_map(|trial| trial.figures.left_out.keys()).collect();
        let row = |cause: &&muster_model::Text| {
            let counts = self.replays().map(|trial| trial.figures.left_out.get(*cause).copied().unwrap_or(0));
            [cause.to_string()].into_iter().chain(counts.map(|jobs| count(jobs as f64))).collect()
        };
        let heads = vec![("", vec!["Cause"]), ("", self.replays().map(|trial| trial.name).collect())];
        let table = Table { title: "Jobs left out".into(), heads, rows: causes.iter().map(row).collect() };
        Some(table).filter(|table| !table.rows.is_empty())
    }

    fn note_on_cuts(&self) -> Option<String> {
        let jobs = (self.log.cut > 0).then(|| count(self.log.cut as f64))?;
        Some(format!("Jobs that ran past their time limits, and were replayed up to them: {jobs}."))
    }
}

impl Division {
    fn of(self, figures: &Figures) -> &BTreeMap<usize, Waits> {
        match self {
            Self::Size => &figures.by_size,
            Self::RunTime => &figures.by_run_time,
            Self::User => &figures.by_user,
        }
    }

    /// The title of its table, and the head of the first column.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Size => ("By size", "CPUs"),
            Self::RunTime => ("By run time", "Run time"),
            Self::User => ("By user", "User"),
        }
    }

    fn label(self, log: &Log, group: usize) -> String {
        match self {
            Self::Size => size_label(group),
            Self::RunTime => RUN_TIMES[group].1.into(),
            Self::User => log.users[group].to_string(),
        }
    }
}

fn count(count: f64) -> String {
    indicatif::HumanCount(count.round() as u64).to_string()
}

fn number(value: f64) -> String {
    if value < 99.95 { format!("{value:.1}") } else { count(value) }
}

fn percentage(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..59.5 => format!("{seconds:.0} s"),
        ..3600.0 => format!("{} min", number(seconds / 60.0)),
        ..172_800.0 => format!("{} h", number(seconds / 3600.0)),
        _ => format!("{} d", number(seconds / 86_400.0)),
    }
}
