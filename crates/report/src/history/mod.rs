//! Answers that take in the history: what is in the snapshot, and what has left it for the store.

mod amounts;
mod efficiency;
mod fields;
mod json;
mod line;
mod outages;
mod payload;
mod select;
mod table;
mod usage;

use muster_control::{History, Snapshot};
use muster_model::history::Chronicle;
use muster_model::{Identity, JobId, Time};
use muster_wire::query::{Answer, Cells, Form, HistoryFilter, HistoryForm, Query, Units};
use muster_wire::request::Reply;

pub use self::fields::glossary;
use self::line::{Context, Line};
use self::select::Selector;
pub use self::usage::capacity;
use crate::Result;
use crate::jobs::Tasks;
use crate::table::check_size;
use crate::view::View;

/// How much of the history a query reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Jobs that it names.
    Named,
    /// A span of time.
    Period,
}

/// `None` for a query that [`crate::answer`] can answer from the snapshot alone.
pub fn reach(snapshot: &Snapshot, query: &Query) -> Option<Reach> {
    match query {
        Query::History(filter, _) if !filter.selection.jobs.is_empty() => Some(Reach::Named),
        Query::History(..) | Query::Usage(_) | Query::Outages(_) => Some(Reach::Period),
        _ => retired(snapshot, query).map(|_| Reach::Named),
    }
}

/// The job that `scontrol show job` or `muster why` asks about, if it is not in the queue.
fn retired(snapshot: &Snapshot, query: &Query) -> Option<JobId> {
    let name = match query {
        Query::Why(name) => name,
        Query::Jobs(filter, Form::Records { .. } | Form::Json) if filter.retired => {
            filter.selection.jobs.first()?
        }
        _ => return None,
    };
    let is_well_formed = name.tasks.as_ref().is_none_or(|tasks| tasks.is_well_formed());
    (is_well_formed && snapshot.resolve(name).is_empty()).then_some(name.id)
}

pub fn answer(
    mut snapshot: Snapshot,
    asker: &Identity,
    query: &Query,
    history: &dyn History,
) -> Result<Reply> {
    if let Some(id) = retired(&snapshot, query) {
        snapshot.remember(history.recall(&[id])?);
    }
    let view = View::new(&snapshot, asker);
    let answer = match query {
        Query::History(filter, form) => {
            let search = Search { view, filter, history };
            match form {
                HistoryForm::Table(columns, units) => table::table(search, columns, *units)?,
                HistoryForm::Fields => table::names(),
                HistoryForm::Json => json::jobs(search)?,
                HistoryForm::Efficiency => efficiency::report(search)?,
                HistoryForm::Scripts => return payload::scripts(search).map(Reply::Script),
                HistoryForm::Environments => return payload::environments(search).map(Reply::Script),
            }
        }
        Query::Outages(query) => outages::table(view, query, history)?,
        Query::Usage(query) => usage::report(view, query, history)?,
        _ => crate::answer(&snapshot, asker, query)?,
    };
    Ok(Reply::Answer(Answer { cluster: view.config.cluster_name.clone(), ..answer }))
}

#[derive(Clone, Copy)]
struct Search<'a> {
    view: View<'a>,
    filter: &'a HistoryFilter,
    history: &'a dyn History,
}

/// What was written for one attempt, and where it goes among the others.
struct Piece<T> {
    job: JobId,
    rank: (Time, JobId, Option<u32>, u32),
    text: T,
}

/// Text that counts against the size of an answer.
trait Written: Default {
    fn bytes(&self) -> usize;
}

impl Written for Cells {
    fn bytes(&self) -> usize {
        self.size()
    }
}

impl Written for Vec<u8> {
    fn bytes(&self) -> usize {
        self.len()
    }
}

impl Search<'_> {
    /// What `write` makes of each attempt that is wanted, in the order of submission.
    ///
    /// Each is written as it is found, so that a long answer never has its records in memory all at once.
    fn written<T: Written>(
        self,
        with_steps: bool,
        units: Units,
        write: impl Fn(Line, &mut T) -> Result<()>,
    ) -> Result<impl Iterator<Item = T>> {
        let selector = Selector::new(self.view, self.filter, self.history)?;
        let context = Context::new(self.view, &selector, units);
        let (mut pieces, mut bytes) = (Vec::new(), 0);
        selector.each(with_steps, &mut |Chronicle { entry, steps }, tasks: Tasks| {
            let mut text = T::default();
            context.each_line(&entry, &steps, tasks, |line| {
                write(line, &mut text)?;
                check_size(bytes + text.bytes())
            })?;
            bytes += text.bytes() + size_of::<Piece<T>>();
            let job = &entry.job;
            let first_task = job.array.as_ref().and_then(|part| part.tasks.first());
            pieces.push(Piece {
                job: job.id,
                rank: (entry.submitted(), job.family(), first_task, job.attempt),
                text,
            });
            Ok(())
        })?;
        if !self.filter.duplicates {
            pieces.sort_by_key(|piece| (piece.job, !piece.rank.3));
            pieces.dedup_by_key(|piece| piece.job);
        }
        pieces.sort_by_key(|piece| piece.rank);
        Ok(pieces.into_iter().map(|piece| piece.text))
    }
}
