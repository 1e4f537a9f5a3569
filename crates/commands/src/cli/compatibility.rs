//! Keeps the tables of `docs/compatibility.md` the same as those that the commands run on.

use std::collections::BTreeMap;

use super::{Entry, Reference, Status};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");
const MARK: &str =
    "<!-- The rest is written by: UPDATE_DOCS=1 cargo test -p muster-commands compatibility -->\n";
const STATUSES: [Status; 3] = [Status::Implemented, Status::NoEffect, Status::Refused];

/// The commands of one group share most of their options, so they share a section.
fn groups() -> Vec<Vec<Reference>> {
    let mut steps = crate::srun::references().into_iter();
    let mut groups = vec![crate::submit::references().into_iter().chain(steps.next()).collect()];
    groups.extend(
        steps
            .chain(crate::queue::references())
            .chain(crate::history::references())
            .chain(crate::accounts::references())
            .map(|reference| vec![with_fields(reference)]),
    );
    groups
}

/// Output fields are the controller's to know, so the commands themselves cannot list them.
fn with_fields(reference: Reference) -> Reference {
    let entry = |term: muster_report::Term| {
        let name = term.letter.map_or(term.name.into(), |letter| format!("{}, %{letter}", term.name));
        match term.about {
            Some(about) => Entry::new(name, Status::Implemented, about),
            None => Entry::new(name, Status::NoEffect, format!("always \"{}\"", term.absent)),
        }
    };
    let name = reference.command;
    let own = muster_report::glossaries().into_iter().filter(|&(command, ..)| command == name);
    own.fold(reference, |reference, (_, title, terms)| reference.with(title, terms.into_iter().map(entry)))
}

fn generated() -> String {
    let groups = groups();
    let head = table_head(&["Command", "List", "Implemented", "No effect", "Refused"]);
    let counts: String = groups.iter().flatten().flat_map(counts).collect();
    let sections: String = groups.iter().map(|group| section(group)).collect();
    format!("\n## Counts\n\n{head}{counts}{sections}")
}

fn counts(reference: &Reference) -> impl Iterator<Item = String> {
    reference.lists.iter().map(|(title, entries)| {
        let counts = STATUSES.map(|status| entries.iter().filter(|entry| entry.status == status).count());
        table_row(
            [code(reference.command), title.to_string()]
                .into_iter()
                .chain(counts.map(|count| count.to_string())),
        )
    })
}

fn section(group: &[Reference]) -> String {
    let commands: Vec<_> = group.iter().map(|reference| reference.command).collect();
    let lists = group[0].lists.iter().map(|(title, _)| format!("\n### {title}\n\n{}", list(group, title)));
    format!("\n## {}\n{}", commands.join(", "), lists.collect::<String>())
}

/// One row for each entry, however many of the commands have it.
fn list(group: &[Reference], title: &str) -> String {
    let mut rows: BTreeMap<_, Vec<(&str, &Entry)>> = BTreeMap::new();
    for Reference { command, lists } in group {
        for entry in lists.iter().filter(|list| list.0 == title).flat_map(|list| &list.1) {
            let long = entry.name.split_once("--").map_or(&*entry.name, |(_, long)| long);
            let word = long.split(['=', '[']).next().unwrap_or(long).to_lowercase();
            rows.entry((word, &entry.name, &entry.help)).or_default().push((command, entry));
        }
    }
    let has_variables = rows.values().flatten().any(|(_, entry)| !entry.variables.is_empty());
    let columns = &["Name", "Meaning", "Variables"][..2 + usize::from(has_variables)];
    let body = rows.values().map(|uses| table_row(cells(uses, group.len()).into_iter().take(columns.len())));
    table_head(columns) + &body.collect::<String>()
}

fn cells(uses: &[(&str, &Entry)], commands: usize) -> [String; 3] {
    let entry = uses[0].1;
    let users: Vec<_> = uses.iter().map(|&(command, _)| command).collect();
    let only = if commands > users.len() { format!(" ({})", users.join(", ")) } else { String::new() };
    let status = match entry.status {
        Status::Implemented => "",
        Status::NoEffect => "**No effect:** ",
        Status::Refused => "**Refused:** ",
    };
    let mut variables: Vec<_> =
        uses.iter().flat_map(|(_, entry)| &entry.variables).map(|name| code(name)).collect();
    variables.sort();
    variables.dedup();
    [code(&entry.name) + &only, format!("{status}{}", entry.help), variables.join(" ")]
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn table_head(columns: &[&str]) -> String {
    table_row(columns.iter().map(|name| name.to_string())) + &"|---".repeat(columns.len()) + "|\n"
}

fn table_row(cells: impl IntoIterator<Item = String>) -> String {
    cells.into_iter().map(|cell| format!("| {} ", cell.replace('|', "\\|"))).collect::<String>() + "|\n"
}

#[test]
fn the_page_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let current = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, generated());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == current,
        "docs/compatibility.md is out of date. {MARK}"
    );
}

#[test]
fn every_command_is_on_the_page() {
    let listed: Vec<_> = groups().iter().flatten().map(|reference| reference.command).collect();
    let missing: Vec<_> =
        crate::commands().map(|(name, _)| name).filter(|name| !listed.contains(name)).collect();
    assert_eq!(missing, [""; 0]);
}
