//! The commands for accounts, shares and priorities.

mod sacctmgr;
mod sprio;
mod sshare;

use muster_wire::accounts::AccountsQuery;
use muster_wire::client::Client;
use muster_wire::query::{Answer, Query};

use crate::cli::dashed::{Column, Content, Layout, Sheet};
use crate::cli::{Reference, Result};
use crate::queue::clock::Clock;
use crate::queue::document::Notation;

pub const COMMANDS: &[(&str, crate::Main)] =
    &[("sacctmgr", sacctmgr::main), ("sprio", sprio::main), ("sshare", sshare::main)];

pub fn references() -> Vec<Reference> {
    vec![sacctmgr::reference(), sprio::COMMAND.reference(), sshare::COMMAND.reference()]
}

fn ask(client: &mut Client, query: AccountsQuery) -> Result<Answer> {
    crate::queue::ask(client, Query::Accounts(query))
}

/// An answer with a row of heads, a row of widths, and then the rows.
fn print_sheet(answer: &Answer, notation: Option<Notation>, layout: &Layout) -> Result {
    if let Some(notation) = notation {
        return notation.print_answer(answer);
    }
    let (clock, count) = (Clock::new(), answer.columns as usize);
    let texts = || answer.cells.iter().map(|cell| clock.spelt(cell));
    let column =
        |(head, width): (String, String)| Column::new(head, width.parse().unwrap_or(0), Content::Text);
    let columns: Vec<Column> = texts().zip(texts().skip(count)).take(count).map(column).collect();
    let mut sheet = Sheet::new(layout, &columns);
    sheet.row(texts().skip(2 * count))?;
    sheet.finish()
}
