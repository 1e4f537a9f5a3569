//! The columns of the reports, and how amounts of time are spelt in them.

use muster_model::{Tres, by_prefix};
use muster_wire::query::{Answer, Cells, ColumnShape, Content, Measure, PROPER_NAME, Wanted};
use muster_wire::request::Refusal;

use super::Ledger;
use crate::Result;
use crate::history::table::check_columns;
use crate::table::check_size;

const LEAST_TIME_WIDTH: i32 = 8;
/// For `(100.00%)`.
const PERCENT_WIDTH: i32 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Account,
    Allocated,
    Cluster,
    Down,
    Energy,
    Idle,
    Login,
    OverCommitted,
    Planned,
    PlannedDown,
    Proper,
    Qos,
    Reported,
    TresCount,
    TresName,
    Used,
    Wckey,
    /// One of the columns that a report adds to those of its format.
    Extra(usize),
}

/// Each with its name in a format, its head, and its width. A column of time grows to fit.
const KNOWN: [(Column, &str, &str, Option<i32>); 17] = [
    (Column::Account, "Accounts", "Account", Some(15)),
    (Column::Allocated, "Allocated", "Allocated", None),
    (Column::Cluster, "Cluster", "Cluster", Some(9)),
    (Column::Down, "Down", "Down", None),
    (Column::Energy, "Energy", "Energy", None),
    (Column::Idle, "Idle", "Idle", None),
    (Column::Login, "Login", "Login", Some(9)),
    (Column::OverCommitted, "OverCommitted", "Over Comm", None),
    (Column::Planned, "Planned", "Planned", None),
    (Column::PlannedDown, "PlannedDown", "PLND Down", None),
    (Column::Proper, "Proper", PROPER_NAME, Some(15)),
    (Column::Qos, "QOS", "QOS", Some(12)),
    (Column::Reported, "Reported", "Reported", None),
    (Column::TresCount, "TresCount", "TRES Count", Some(10)),
    (Column::TresName, "TresName", "TRES Name", Some(14)),
    (Column::Used, "Used", "Used", None),
    (Column::Wckey, "Wckey", "WCKey", Some(15)),
];

#[derive(Clone)]
pub enum Cell {
    Text(String),
    /// Seconds, and how many there were in all.
    Time(u64, u64),
}

pub struct Heading {
    pub column: Column,
    pub head: String,
    /// `None` fits the times in it.
    pub width: Option<i32>,
    /// The format has set the width.
    pub is_fixed: bool,
}

pub struct Sheet<'a> {
    ledger: &'a Ledger<'a>,
    pub headings: Vec<Heading>,
    cells: Vec<Cell>,
}

impl<'a> Sheet<'a> {
    /// Of the `usual` columns, the name of the TRES is there only if some were asked for, and energy only if not.
    pub fn new(ledger: &'a Ledger<'a>, usual: &[Column]) -> Result<Self> {
        let query = ledger.query;
        check_columns(query.columns.len())?;
        let left_out = if query.tres.is_empty() { Column::TresName } else { Column::Energy };
        let usual = usual.iter().filter(|&&column| column != left_out);
        let usual = usual
            .filter_map(|column| KNOWN.iter().find(|known| known.0 == *column))
            .map(|known| (known, None));
        let chosen = query.columns.iter().map(|(name, width): &Wanted| {
            let known = by_prefix(&KNOWN, |known| known.1, name);
            known.map(|known| (known, *width)).ok_or_else(|| Refusal::new(format!("Unknown field '{name}'")))
        });
        let columns: Vec<_> =
            if query.columns.is_empty() { usual.collect() } else { chosen.collect::<Result<_>>()? };
        let headings = columns.into_iter().map(|(&(column, _, head, usual), width)| Heading {
            column,
            head: head.into(),
            width: width.or(usual),
            is_fixed: width.is_some(),
        });
        Ok(Self { ledger, headings: headings.collect(), cells: Vec::new() })
    }

    /// Gives a column another usual width.
    pub fn resize(&mut self, column: Column, width: i32) {
        let open = self.headings.iter_mut().filter(|heading| heading.column == column && !heading.is_fixed);
        open.for_each(|heading| heading.width = Some(width));
    }

    /// A column that has no cell among `cells` stays empty.
    pub fn row(&mut self, tres: &Tres, cells: impl IntoIterator<Item = (Column, Cell)>) {
        let cells: Vec<_> = cells.into_iter().collect();
        self.cells.extend(self.headings.iter().map(|heading| match heading.column {
            Column::Cluster => Cell::Text(self.ledger.view.config.cluster_name.to_string()),
            Column::TresName => Cell::Text(tres.to_string()),
            Column::Energy => Cell::Time(0, 0),
            column => {
                let given = cells.iter().find(|(given, _)| *given == column);
                given.map_or(Cell::Text(String::new()), |(_, cell)| cell.clone())
            }
        }));
    }

    pub fn finish(self) -> Result {
        let measure = self.ledger.query.measure;
        let mut cells = Cells::default();
        self.headings.iter().for_each(|heading| cells.push(&heading.head));
        for cell in &self.cells {
            match cell {
                Cell::Text(text) => cells.push(text),
                &Cell::Time(seconds, of) => cells.push(spelt(seconds, of, measure)),
            }
            check_size(cells.size())?;
        }
        let shapes = (0..self.headings.len()).map(|position| self.shape(position, measure)).collect();
        Ok(Answer { columns: self.headings.len() as u32, cells, shapes, ..Answer::default() })
    }

    fn shape(&self, position: usize, measure: Measure) -> ColumnShape {
        let cells = self.cells.iter().skip(position).step_by(self.headings.len());
        let most = cells
            .filter_map(|cell| if let Cell::Time(seconds, _) = cell { Some(*seconds) } else { None })
            .max();
        let digits = (most.unwrap_or(0).max(1).ilog10() as i32 + 1).max(LEAST_TIME_WIDTH);
        let fitting = digits + if measure.percent && measure.unit.is_some() { PERCENT_WIDTH } else { 0 };
        let content = if most.is_some() { Content::Number } else { Content::Text };
        ColumnShape { width: self.headings[position].width.unwrap_or(fitting), content }
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 })
}

fn spelt(seconds: u64, of: u64, measure: Measure) -> String {
    let amount =
        measure.unit.map(|unit| u64::from(unit.max(1))).map(|unit| seconds.saturating_add(unit / 2) / unit);
    match (amount, measure.percent) {
        (Some(amount), false) => amount.to_string(),
        (Some(amount), true) => format!("{amount}({})", percent(seconds, of)),
        (None, _) => percent(seconds, of),
    }
}
