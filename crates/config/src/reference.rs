//! Writes the tables of keys in docs/configuration.md, and tests the tables themselves.

use std::collections::{BTreeMap, HashSet};

use crate::Severity;
use crate::keys::{cluster, companions, history, node, partition};
use crate::table::{Rule, Table};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
const MARKER: &str = "<!-- Generated from here on: UPDATE_DOCS=1 cargo test -p muster-config -->\n";

/// The keys by status and reason. No status stands for implemented.
type Groups = BTreeMap<(Option<Severity>, &'static str), Vec<String>>;

fn collect<T>(table: Table<T>, groups: &mut Groups) {
    let mut seen = HashSet::new();
    for key in table {
        for spellings in key.spellings().map(Vec::from_iter) {
            assert!(
                spellings.iter().all(|name| seen.insert(name.to_lowercase())),
                "{spellings:?} has two rows"
            );
            let name = spellings[0].to_string();
            match key.rule {
                Rule::Set(_) => groups.entry((None, "")).or_default().push(name),
                Rule::Unused { severity, why, .. } => {
                    groups.entry((Some(severity), why)).or_default().push(name)
                }
                Rule::Words { table, .. } => {
                    let mut words = Groups::new();
                    collect(table, &mut words);
                    for (status, words) in words {
                        groups.entry(status).or_default().push(format!("{name} (`{}`)", words.join("`, `")));
                    }
                }
            }
        }
    }
}

fn section<T>(title: &str, table: Table<T>) -> String {
    let mut groups = Groups::new();
    collect(table, &mut groups);
    let mut text = format!("\n### {title}\n\n| Status | Keys | Why |\n|---|---|---|\n");
    let mut rows = Vec::from_iter(groups);
    rows.sort_by_key(|((status, _), keys)| (*status, keys[0].to_lowercase()));
    for ((status, why), keys) in rows {
        text +=
            &format!("| {} | {} | {why} |\n", status.map_or("implemented", Severity::word), keys.join(", "));
    }
    text
}

#[test]
fn the_manual_lists_every_key_as_the_code_treats_it() {
    let sections = [
        section("slurm.conf", cluster::KEYS),
        section("NodeName lines", node::NODE),
        section("PartitionName lines", partition::KEYS),
        section("NodeSet lines", node::NODE_SET),
        section("DownNodes lines", node::DOWN),
        section("gres.conf", companions::GRES),
        section("cgroup.conf", companions::CGROUP),
        section("job_container.conf", companions::CONTAINER),
        section("slurmdbd.conf", history::DATABASE),
        section("topology.conf", companions::TOPOLOGY),
    ];
    let page = std::fs::read_to_string(PAGE).unwrap();
    let current = format!("{}{MARKER}{}", page.split_once(MARKER).unwrap().0, sections.concat());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, current).unwrap();
    } else {
        assert!(page == current, "docs/configuration.md is out of date: run this test with UPDATE_DOCS=1");
    }
}
