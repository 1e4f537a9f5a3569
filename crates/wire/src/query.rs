//! Questions that change nothing, and the tables that answer them.
//!
//! The controller filters, sorts and picks columns. The command pads, and spells out times, since the time
//! zone and `SLURM_TIME_FORMAT` are its own.

mod cells;
mod history;
mod outages;

use minicbor::{Decode, Encode};
use muster_model::{JobRef, Text};

pub use self::cells::{Cell, Cells, Piece};
pub use self::history::*;
pub use self::outages::OutageQuery;
use crate::request::Selection;

/// Slurm 24.11's name for the schema of [`Form::Json`].
pub const JSON_SCHEMA: &str = "v0.0.42";

/// The members that every document of that schema has.
pub fn json_envelope(user: &str, group: &str, cluster: &str) -> serde_json::Value {
    let release = crate::SLURM_VERSION.trim_start_matches("slurm ");
    let version: Vec<&str> = release.split('.').collect();
    serde_json::json!({
        "meta": {
            "plugin": {
                "type": "", "name": "", "data_parser": format!("data_parser/{JSON_SCHEMA}"), "accounting_storage": "",
            },
            "client": { "source": "", "user": user, "group": group },
            "command": [],
            "slurm": {
                "version": { "major": version[0], "minor": version[1], "micro": version[2] },
                "release": release,
                "cluster": cluster,
            },
        },
        "errors": [],
        "warnings": [],
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Query {
    #[n(0)]
    Jobs(#[n(0)] JobFilter, #[n(1)] Form),
    #[n(1)]
    Steps(#[n(0)] JobFilter, #[n(1)] Form),
    /// Nodes in groups that agree in every column, as `sinfo` lists them.
    #[n(2)]
    Groups(#[n(0)] NodeFilter, #[n(1)] Form),
    #[n(3)]
    Nodes(#[n(0)] NodeFilter, #[n(1)] Form),
    #[n(4)]
    Partitions(#[n(0)] NodeFilter, #[n(1)] Form),
    /// All of them, or the one with this name.
    #[n(5)]
    Licenses(#[n(0)] Option<Text>, #[n(1)] Form),
    /// A cell for each line, of all switches or blocks, or of those that have this name or node.
    #[n(6)]
    Topology(#[n(0)] Option<Text>),
    /// A cell for each line.
    #[n(7)]
    Config,
    /// A cell with the facts as a JSON object, then one for each sentence.
    #[n(8)]
    Why(#[n(0)] JobRef),
    /// Nothing but [`Answer::cluster`].
    #[n(9)]
    Cluster,
    /// Scripts and environments come as [`crate::request::Reply::Script`].
    #[n(40)]
    History(#[n(0)] Box<HistoryFilter>, #[n(1)] HistoryForm),
    #[n(41)]
    Usage(#[n(0)] Box<UsageQuery>),
    #[n(60)]
    Outages(#[n(0)] Box<OutageQuery>),
    #[n(70)]
    Accounts(#[n(0)] crate::accounts::AccountsQuery),
    /// All of them, or the one with this name.
    #[n(90)]
    Reservations(#[n(0)] Option<Text>, #[n(1)] Form),
}

/// The shape that the answer is to have.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Form {
    /// A row of heads, then a row for each thing.
    #[n(0)]
    Table(#[n(0)] Table),
    /// A cell for each thing, in the `Key=Value` lines of `scontrol show`.
    #[n(1)]
    Records {
        #[n(0)]
        one_line: bool,
        #[n(1)]
        details: bool,
    },
    /// The letter, the name and the meaning of each field that a table could have.
    #[n(2)]
    Glossary,
    /// A [`Stencil`] and its cells, in the schema of Slurm's `--json`.
    #[n(3)]
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Table {
    #[n(0)]
    pub columns: Vec<FieldName>,
    /// The first key counts most.
    #[n(1)]
    pub order: Vec<SortKey>,
    /// `--noconvert`: sizes stay in mebibytes.
    #[n(2)]
    pub plain_sizes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum FieldName {
    /// As in `-o` and `-S`.
    #[n(0)]
    Letter(#[n(0)] char),
    /// As in `-O`, in any letter case.
    #[n(1)]
    Word(#[n(0)] Text),
    /// `%all`: a column for each field that has a letter. It has to be the only name.
    #[n(2)]
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SortKey {
    #[n(0)]
    pub field: FieldName,
    #[n(1)]
    pub descending: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct JobFilter {
    /// With no `states`, the jobs that have not finished.
    #[n(0)]
    pub selection: Selection,
    #[n(1)]
    pub licenses: Vec<Text>,
    /// The asker's own jobs, or all but those.
    #[n(2)]
    pub mine: Option<bool>,
    /// Hidden partitions too.
    #[n(3)]
    pub all: bool,
    /// A row for each waiting task of an array.
    #[n(4)]
    pub each_task: bool,
    /// A row for each partition that a job waits in.
    #[n(5)]
    pub each_partition: bool,
    /// `--expand-patterns`.
    #[n(6)]
    pub expand_paths: bool,
    /// `SLURM_BITSTR_LEN`: how many bytes a list of tasks may take. Zero is no limit.
    #[n(7)]
    pub task_list_bytes: u32,
    /// If the first job that is named has left the queue, it is looked for in the history.
    #[n(8)]
    pub retired: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct NodeFilter {
    /// A host list.
    #[n(0)]
    pub nodes: Option<Text>,
    #[n(1)]
    pub partitions: Vec<Text>,
    /// As written for `sinfo --states`.
    #[n(2)]
    pub states: Option<Text>,
    #[n(3)]
    pub responding: Option<bool>,
    /// Only nodes that are down or drained.
    #[n(4)]
    pub out_of_service: bool,
    /// Hidden partitions too.
    #[n(5)]
    pub all: bool,
    #[n(6)]
    pub future: bool,
    /// A group for each node of each partition.
    #[n(7)]
    pub each_node: bool,
    /// Nodes of a group have equal sizes too.
    #[n(8)]
    pub exact: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Answer {
    #[n(0)]
    pub cluster: Text,
    /// How many cells make a row of a table. A row of no columns is one empty cell.
    #[n(1)]
    pub columns: u32,
    #[n(2)]
    pub cells: Cells,
    /// The positions in [`Table::columns`] that name no field. They get no column.
    #[n(3)]
    pub unknown: Vec<u32>,
    /// What the asker should know besides, for standard error.
    #[n(4)]
    pub warnings: Vec<Text>,
    /// For a table with dashes under its heads, one for each column.
    #[n(5)]
    pub shapes: Vec<ColumnShape>,
    #[n(10)]
    pub stencil: Option<Box<Stencil>>,
}

/// The text around the cells of an answer whose rows are mostly alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Stencil {
    #[n(0)]
    pub opening: String,
    /// A row has one cell between each two of them.
    #[n(1)]
    pub pieces: Vec<String>,
    #[n(2)]
    pub between: String,
    #[n(3)]
    pub closing: String,
}

impl Stencil {
    /// Gives `write` the whole text, a part at a time.
    pub fn fill<E>(&self, cells: &Cells, mut write: impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        write(&self.opening)?;
        let (mut cells, mut gap) = (cells.iter().peekable(), "");
        while let ([first, rest @ ..], Some(_)) = (&self.pieces[..], cells.peek()) {
            write(std::mem::replace(&mut gap, &self.between))?;
            write(first)?;
            for (piece, cell) in rest.iter().zip(&mut cells) {
                write(cell.plain().unwrap_or_default())?;
                write(piece)?;
            }
            if rest.is_empty() {
                break;
            }
        }
        write(&self.closing)
    }
}
