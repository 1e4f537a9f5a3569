//! The report for a browser: one file, with no script and nothing to fetch.

use super::plot::{Axis, Plot};
use super::{COLUMNS, Column, Division, MEASURES, Measure, Report, Table, Trial, count, number};
use crate::figures::Figures;

const STYLE: &str = include_str!("style.css");
const MOST_USERS: usize = 25;
const MOST_DOTS: usize = 2000;
const HEADLINE_MEASURES: usize = 4;
const CURVE_POINTS: u32 = 160;

const WAIT_TICKS: [(f64, &str); 8] = [
    (1.0, "1 s"),
    (10.0, "10 s"),
    (60.0, "1 min"),
    (600.0, "10 min"),
    (3600.0, "1 h"),
    (21_600.0, "6 h"),
    (86_400.0, "1 d"),
    (604_800.0, "7 d"),
];

const GLOSSARY: &str = "A job's <b>bounded slowdown</b> is the time from its submission to its end, divided by its run \
    time or by 10 seconds if that is more; 1 is the best. <b>Utilisation</b> is the share of processor time in use from \
    the first submission to the last end. <b>Fairness</b> is Jain's index of the users' mean slowdowns; 1 means that all \
    fare alike. A replay has no failures or maintenance, and its users do not react to their waits.";

impl Report<'_> {
    pub fn html(&self) -> String {
        let (name, headline) = (escaped(&self.name), self.headline());
        let key =
            |Trial { name, settings, .. }: &Trial| format!("<li>{} {}</li>", badge(name), escaped(settings));
        let legend: String = self.trials.iter().map(key).collect();
        let cards: String = MEASURES[..HEADLINE_MEASURES].iter().map(|measure| self.card(measure)).collect();
        let plots =
            self.plots().map(|(title, plot)| format!("<figure><h2>{title}</h2>{}</figure>", plot.svg(title)));
        let parts =
            [(Division::Size, usize::MAX), (Division::RunTime, usize::MAX), (Division::User, MOST_USERS)];
        let breakdowns = parts.map(|(division, most_rows)| self.breakdown(division, most_rows));
        let tables = [self.overview()].into_iter().chain(breakdowns).chain(self.left_out());
        let (plots, tables) = (plots.concat(), tables.map(|table| table.html()).collect::<String>());
        let cuts = self.note_on_cuts().unwrap_or_default();
        format!(
            r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Replay of {name}</title><style>{STYLE}</style></head><body>
<header><h1>Replay of {name}</h1><p>{headline}</p><ul>{legend}</ul></header>
<main><div class="cards">{cards}</div>
<div class="plots">{plots}</div>
{tables}</main>
<footer>{GLOSSARY} {cuts}</footer></body></html>
"#
        )
    }

    fn card(&self, measure: &Measure) -> String {
        let value = |trial: &Trial| {
            format!(
                r#"<span class="{}">{}</span>"#,
                trial.name,
                (measure.spell)((measure.of)(&trial.figures))
            )
        };
        let values = self.replays().map(value).collect::<Vec<_>>().join("<i>→</i>");
        let change =
            self.change(measure).map(|change| format!("<small>{change}</small>")).unwrap_or_default();
        format!("<section><h2>{}{change}</h2><p>{values}</p></section>", measure.name)
    }

    fn plots(&self) -> [(&'static str, Plot); 6] {
        let most_waiting = self.greatest(|it| it.waiting.iter().copied().fold(0.0, f64::max));
        let waiting = Axis::linear(most_waiting, count);
        [
            ("Share of jobs that started within a time", self.distribution()),
            ("Mean slowdown by run time", self.bars(Division::RunTime, COLUMNS[0], decades)),
            ("Mean wait by size", self.bars(Division::Size, COLUMNS[1], Axis::seconds)),
            ("Mean slowdown of each user", self.users()),
            ("Processors in use", self.course(Axis::shares(), |it| &it.busy)),
            ("Jobs waiting", self.course(waiting, |it| &it.waiting)),
        ]
    }

    fn greatest(&self, of: impl Fn(&Figures) -> f64) -> f64 {
        self.trials.iter().map(|trial| of(&trial.figures)).fold(0.0, f64::max)
    }

    /// So that the replays are drawn over the logged schedule.
    fn back_to_front(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.name == Trial::LOGGED).chain(self.replays())
    }

    fn distribution(&self) -> Plot {
        let longest = self.greatest(|it| it.all.longest()).max(60.0);
        let waits = Axis::logarithmic(longest, WAIT_TICKS.map(|(at, label)| (at, label.into())));
        let mut plot = Plot::new(waits, Axis::shares(), "Wait");
        for Trial { name, figures, .. } in self.back_to_front() {
            let waits = (0..=CURVE_POINTS).map(|at| longest.powf(f64::from(at) / f64::from(CURVE_POINTS)));
            plot.line(name, waits.map(|wait| (wait, figures.all.share_within(wait))));
        }
        plot
    }

    fn bars(&self, division: Division, (_, of, spell): Column, axis: impl Fn(f64) -> Axis) -> Plot {
        let (groups, width) = (self.groups(division), 0.76 / self.trials.len() as f64);
        let most = self.greatest(|it| division.of(it).values().map(of).fold(0.0, f64::max));
        let labels = Axis::groups(groups.iter().map(|(_, label)| label.clone()));
        let mut plot = Plot::new(labels, axis(most), division.words().1);
        for ((group, label), at) in groups.iter().zip(0..) {
            for (Trial { name, figures, .. }, slot) in self.trials.iter().zip(0..) {
                let Some(value) = division.of(figures).get(group).map(of) else { continue };
                let from = f64::from(at) + 0.12 + width * f64::from(slot);
                plot.bar(name, (from, from + width), value, &format!("{name}, {label}: {}", spell(value)));
            }
        }
        plot
    }

    fn users(&self) -> Plot {
        let users = || self.replays().flat_map(|trial| trial.figures.by_user.values());
        let hours = decades(users().map(|user| user.cpu_seconds / 3600.0).fold(0.0, f64::max));
        let slowdowns = decades(users().map(|user| user.slowdown()).fold(0.0, f64::max));
        let mut plot = Plot::new(hours, slowdowns, "The user's CPU hours");
        for (user, label) in self.groups(Division::User).iter().take(MOST_DOTS) {
            for Trial { name, figures, .. } in self.replays() {
                let Some(waits) = figures.by_user.get(user) else { continue };
                let tip = format!("{name}, {}: {}", escaped(label), number(waits.slowdown()));
                plot.dot(name, (waits.cpu_seconds / 3600.0, waits.slowdown()), &tip);
            }
        }
        plot
    }

    fn course(&self, axis: Axis, of: fn(&Figures) -> &[f64]) -> Plot {
        let span = self.greatest(|it| it.span.0.into());
        let mut plot =
            Plot::new(Axis::seconds(span).ending_at(span), axis, "Time since the first submission");
        for Trial { name, figures, .. } in self.back_to_front() {
            let stretch = f64::from(figures.span.0) / of(figures).len() as f64;
            plot.line(
                name,
                of(figures).iter().zip(0..).map(|(&mean, at)| ((f64::from(at) + 0.5) * stretch, mean)),
            );
        }
        plot
    }
}

impl Table {
    fn html(&self) -> String {
        let group =
            |(name, columns): &(&str, Vec<&str>)| format!(r#"<th colspan="{}">{name}</th>"#, columns.len());
        let has_groups = self.heads.iter().any(|(name, _)| !name.is_empty());
        let groups = has_groups.then(|| {
            format!(r#"<tr class="groups">{}</tr>"#, self.heads.iter().map(group).collect::<String>())
        });
        let head = |name: &&str| match *name {
            "A" | "B" | Trial::LOGGED => format!("<th>{}</th>", badge(name)),
            _ => format!("<th>{name}</th>"),
        };
        let heads: String = self.heads.iter().flat_map(|(_, names)| names).map(head).collect();
        let cell = |text: &String| format!("<td>{}</td>", escaped(text));
        let row = |row: &Vec<String>| format!("<tr>{}</tr>\n", row.iter().map(cell).collect::<String>());
        let (title, groups, rows) =
            (&self.title, groups.unwrap_or_default(), self.rows.iter().map(row).collect::<String>());
        format!(
            "<section><h2>{title}</h2><table><thead>{groups}<tr>{heads}</tr></thead><tbody>{rows}</tbody></table></section>\n"
        )
    }
}

fn decades(most: f64) -> Axis {
    Axis::logarithmic(most * 1.2, (0..12).map(|power| 10f64.powi(power)).map(|tick| (tick, count(tick))))
}

fn badge(trial: &str) -> String {
    format!(r#"<b class="badge {trial}">{trial}</b>"#)
}

/// For the content of an element, never for an attribute.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
