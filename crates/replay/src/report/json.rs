//! The report for programs. Times are in seconds.

use serde_json::{Map, Value, json};

use super::{Division, Report, Trial};
use crate::figures::Waits;

impl Report<'_> {
    pub fn json(&self) -> Value {
        let schedules: Value = self.trials.iter().map(|trial| self.trial(trial)).collect();
        json!({ "log": self.name, "cut_to_limit": self.log.cut, "schedules": schedules })
    }

    fn trial(&self, Trial { name, settings, figures }: &Trial) -> Value {
        let divided = |division: Division| -> Value {
            let groups = division.of(figures).iter();
            groups.map(|(&group, it)| waits(&division.label(self.log, group), it)).collect()
        };
        let left_out = figures.left_out.iter().map(|(cause, &jobs)| (cause.to_string(), jobs.into()));
        json!({
            "name": name,
            "settings": settings,
            "processors": figures.processors,
            "span": figures.span.0,
            "utilisation": figures.utilisation,
            "fairness": figures.fairness,
            "all": waits("all", &figures.all),
            "by_size": divided(Division::Size),
            "by_run_time": divided(Division::RunTime),
            "by_user": divided(Division::User),
            "left_out": left_out.collect::<Map<_, _>>(),
        })
    }
}

fn waits(group: &str, waits: &Waits) -> Value {
    json!({
        "group": group,
        "jobs": waits.jobs(),
        "cpu_seconds": waits.cpu_seconds,
        "slowdown": waits.slowdown(),
        "mean_wait": waits.mean(),
        "median_wait": waits.quantile(0.5),
        "p95_wait": waits.quantile(0.95),
        "longest_wait": waits.longest(),
    })
}
