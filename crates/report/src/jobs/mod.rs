//! Jobs and their steps.

mod fields;
mod filter;
mod json_fields;
mod request_fields;
mod row;
mod step_fields;

use muster_model::StepId;
use muster_wire::query::{Form, JobFilter};

pub use self::row::{JobRow, Scope, Tasks, partitions};
use self::step_fields::StepRow;
use crate::Result;
use crate::field::Term;
use crate::table::present;
use crate::view::View;

pub fn glossaries() -> [Vec<Term>; 2] {
    [fields::kind().glossary(), step_fields::kind().glossary()]
}

pub fn jobs(view: View, filter: &JobFilter, form: &Form) -> Result {
    let scope = Scope::new(view, filter);
    let rows = filter::rows(&scope, matches!(form, Form::Table(_)))?;
    present(view, &fields::kind(), &rows, form)
}

pub fn steps(view: View, filter: &JobFilter, form: &Form) -> Result {
    let scope = Scope::new(view, filter);
    let jobs = filter::rows(&scope, false)?;
    let named = &filter.selection.jobs;
    let is_wanted = |row: &StepRow| {
        let mut steps = named.iter().filter(|name| row.job.is_named_by(name)).map(|name| name.step);
        // Every job has an extern step here, which Slurm shows only at sites that ask for one.
        let is_listed = row.step.id != StepId::Extern;
        named.is_empty() && is_listed || steps.any(|step| step.map_or(is_listed, |step| step == row.step.id))
    };
    let all = jobs.iter().flat_map(|job| job.job.steps().iter().map(move |step| StepRow { job, step }));
    present(view, &step_fields::kind(), &all.filter(is_wanted).collect::<Vec<_>>(), form)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_tables_are_consistent() {
        super::fields::kind().assert_consistent();
        super::step_fields::kind().assert_consistent();
    }
}
