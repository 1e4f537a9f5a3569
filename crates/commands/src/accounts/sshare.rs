//! `sshare`: shares, usage and fair-share factors.

use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::Text;
use muster_wire::accounts::{AccountsQuery, ShareFilter};
use muster_wire::client::Client;

use super::{ask, print_sheet};
use crate::cli::dashed::{self, Layout};
use crate::cli::{self, Command, Error, Operands, Opt, Part, Value, set, values};
use crate::queue::check_clusters;
use crate::queue::document::Notation;

#[derive(Default)]
pub struct Options {
    layout: Layout,
    filter: ShareFilter,
    notation: Option<Notation>,
    clusters: Vec<Text>,
}

type Row = Opt<Options>;

const FIELDS: &str = "Account Cluster EffectvUsage FairShare GrpTRESMins GrpTRESRaw ID LevelFS NormShares NormUsage \
    Partition RawShares RawUsage TRESRunMins User\n";

pub static COMMAND: Command<Options> = Command {
    name: "sshare",
    operand_names: "",
    summary: "Lists the accounts and your own associations, with their shares, usage and fair-share factors.",
    operands: Operands::Anywhere,
    variable_prefix: "SSHARE",
    misuse_status: 1,
    tables: &[&OPTIONS, &Part(dashed::OPTIONS, |o: &mut Options| &mut o.layout)],
};

static OPTIONS: &[Row] = &[
    Row::new("accounts", "only these accounts", |o, v| set(&mut o.filter.accounts, v.read(values::list)?))
        .short('A')
        .takes("NAMES"),
    Row::new("all", "every user", |o, _| set(&mut o.filter.all, true)).short('a'),
    Row::new("users", "these users", |o, v| set(&mut o.filter.users, v.read(values::list)?))
        .short('u')
        .takes("NAMES"),
    Row::new("Users", "no lines for accounts", |o, _| set(&mut o.filter.users_only, true)).short('U'),
    Row::new("long", "more columns", |o, _| set(&mut o.filter.long, true)).short('l'),
    Row::new("partition", "a column of partitions", |o, _| set(&mut o.filter.partitions, true)).short('m'),
    Row::new("format", "the columns: NAME[%WIDTH],...", |o, v| {
        set(&mut o.filter.format, v.read(values::list)?)
    })
    .short('o')
    .takes("FIELDS"),
    Row::new("helpformat", "list the fields", |_, _| cli::print(FIELDS).and(Err(Error::silent(0))))
        .short('e'),
    Row::new("json", "print JSON in Slurm's schema", |o, v| Notation::Json.choose(&mut o.notation, v))
        .may_take("SCHEMA"),
    Row::new("clusters", "this cluster's name, or all", |o, v| set(&mut o.clusters, v.read(values::list)?))
        .short('M')
        .takes("NAMES"),
    Row::no_effect("verbose", "there is nothing more to tell").short('v'),
    Row::new("yaml", "the same as YAML", |o, v| Notation::Yaml.choose(&mut o.notation, v)).may_take("SCHEMA"),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let mut options = Options::default();
        if let Some(operand) = COMMAND.parse(&mut options, arguments)?.first() {
            return Err(Error::new(format!("Unrecognized option: {}", operand.display()))
                .because("name accounts with -A and users with -u"));
        }
        let answer = ask(
            &mut Client::new(),
            AccountsQuery::Shares(ShareFilter { json: options.notation.is_some(), ..options.filter }),
        )?;
        check_clusters(&options.clusters, &answer.cluster)?;
        print_sheet(&answer, options.notation, &options.layout)?;
        Ok(ExitCode::SUCCESS)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_help_lists_the_fields_that_there_are() {
        let (_, _, terms) = muster_report::glossaries().into_iter().find(|list| list.0 == "sshare").unwrap();
        assert!(super::FIELDS.split_whitespace().eq(terms.iter().map(|term| term.name)));
    }
}
