//! `sacctmgr`: the controller reads its words, so that the rules for them are in one place.

mod add;
mod delete;
mod dump;
mod editor;
mod json;
mod keys;
mod list;
mod load;
mod modify;
mod row;
mod statement;
#[cfg(test)]
mod tests;
mod values;

use muster_model::{ParseError, Text, Time};
use muster_wire::accounts::{AccountsChange, AccountsVerb};
use muster_wire::query::Answer;
use muster_wire::request::Refusal;

pub use self::dump::dump;
pub use self::editor::Edit;
use self::editor::Editor;
pub use self::json::optional;
pub use self::keys::{ENTITIES, Entity, Key, SWITCHES, Switch, Word, abbreviates, words};
pub use self::list::format_item;
pub use self::load::MOST_FILE_BYTES;
use self::row::Context;
use self::statement::Statement;
pub use self::values::{LEVELS, PARENT_SHARES, QOS_FLAGS};
use crate::{Policy, Rights, Usage};

/// What a change would do. It is all or nothing, and nothing has been changed yet.
pub fn edit(
    policy: &Policy,
    usage: &Usage,
    rights: &Rights,
    change: &AccountsChange,
    now: Time,
) -> Result<Edit, Refusal> {
    let mut editor = Editor::new(policy, usage, rights);
    let read = |editor: &mut Editor| {
        let statement = Statement::read(&change.words, false)?;
        editor.begin(&change.verb, &statement);
        Ok::<_, editor::Fault>(statement)
    };
    let outcome = match &change.verb {
        AccountsVerb::Add => read(&mut editor).and_then(|statement| editor.add(statement)),
        AccountsVerb::Modify => read(&mut editor).and_then(|statement| editor.modify(statement)),
        AccountsVerb::Delete => read(&mut editor).and_then(|statement| editor.delete(statement)),
        AccountsVerb::Load(text) => editor.load(text, &change.words),
    };
    outcome.and_then(|()| editor.finish(now)).map_err(|fault| fault.0)
}

/// A row of heads, a row of widths, and then the rows.
pub fn list(policy: &Policy, usage: &Usage, rights: &Rights, words: &[Text]) -> Result<Answer, Refusal> {
    let mut statement = read_list(words)?;
    let format = statement.extract(&Key::Format);
    Context { policy, usage, rights, statement: &statement }.table(&format).map_err(refusal)
}

/// The name of the list in Slurm's schema, and the list.
pub fn list_json(
    policy: &Policy,
    usage: &Usage,
    rights: &Rights,
    words: &[Text],
) -> Result<(&'static str, serde_json::Value), Refusal> {
    let mut statement = read_list(words)?;
    statement.extract(&Key::Format);
    Context { policy, usage, rights, statement: &statement }.json().map_err(refusal)
}

fn read_list(words: &[Text]) -> Result<Statement, Refusal> {
    let statement = Statement::read(words, true).map_err(refusal)?;
    match statement.settings.first() {
        Some(term) => Err(Refusal::new(format!("A list sets nothing, so {term} cannot follow set"))),
        None if statement.entity == Entity::Coordinator => {
            Err(Refusal::new("List users or accounts WithCoord"))
        }
        None => Ok(statement),
    }
}

fn refusal(cause: ParseError) -> Refusal {
    Refusal::new(cause.0)
}
