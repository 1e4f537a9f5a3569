//! `sacctmgr`: accounts, users, associations and QOS. The controller reads the words that follow the verb.

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::ExitCode;

use muster_accounts::manage::{self, Entity, Key, Switch, abbreviates};
use muster_model::Text;
use muster_wire::accounts::{AccountsChange, AccountsQuery, AccountsVerb, Receipt};
use muster_wire::client::{self, Client};
use muster_wire::query::{Cell, Query};
use muster_wire::request::{Reply, Request};

use super::{ask, print_sheet};
use crate::cli::dashed::{self, Layout};
use crate::cli::{
    self, Command, Entry, Error, Operands, Opt, Part, Reference, Result, Status, Value, set, when,
};
use crate::queue::clock::Clock;
use crate::queue::document::Notation;
use crate::queue::table::print_lines;
use crate::queue::{self, NO_FEDERATION};

#[derive(Default)]
pub struct Session {
    client: Client,
    layout: Layout,
    immediate: bool,
    quiet: bool,
    read_only: bool,
    with_associations: bool,
    notation: Option<Notation>,
    help: bool,
}

type Row = Opt<Session>;
type Action = fn(&mut Session, &[&str]) -> Result;

/// The name, how many of its letters will do, what it does or why it does not, and the doing.
type Keyword = (&'static str, usize, &'static str, Option<Action>);

const NO_DAEMON: &str = "there is no slurmdbd: the controller keeps the accounts";

static COMMAND: Command<Session> = Command {
    name: "sacctmgr",
    operand_names: "[COMMAND]",
    summary: "Shows and changes accounts, users, associations and QOS. With no command it reads them from its input.",
    operands: Operands::Anywhere,
    variable_prefix: "SACCTMGR",
    misuse_status: 1,
    tables: &[&OPTIONS, &Part(dashed::OPTIONS, |o: &mut Session| &mut o.layout)],
};

static OPTIONS: &[Row] = &[
    Row::new("immediate", "make changes without asking", |o, _| set(&mut o.immediate, true)).short('i'),
    Row::new("associations", "as WithAssoc", |o, _| set(&mut o.with_associations, true)).short('s'),
    Row::new("quiet", "say nothing of changes that are made", |o, _| set(&mut o.quiet, true)).short('Q'),
    Row::new("readonly", "refuse every change", |o, _| set(&mut o.read_only, true)).short('r'),
    Row::new("json", "print lists as JSON in Slurm's schema", |o, v| {
        Notation::Json.choose(&mut o.notation, v)
    })
    .may_take("SCHEMA"),
    Row::new("help", "show this help", |o, _| set(&mut o.help, true)).short('h'),
    Row::no_effect("verbose", "there is nothing more to tell").short('v'),
    Row::new("yaml", "the same as YAML", |o, v| Notation::Yaml.choose(&mut o.notation, v)).may_take("SCHEMA"),
];

static VERBS: &[Keyword] = &[
    ("list", 1, "ENTITY [CONDITIONS] [Format=FIELDS]", Some(Session::list)),
    ("show", 3, "the same as list", Some(Session::list)),
    ("add", 2, "ENTITY NAMES [SETTINGS]", Some(|s, words| s.change(AccountsVerb::Add, words))),
    ("create", 2, "the same as add", Some(|s, words| s.change(AccountsVerb::Add, words))),
    (
        "modify",
        1,
        "ENTITY [where] CONDITIONS set SETTINGS",
        Some(|s, words| s.change(AccountsVerb::Modify, words)),
    ),
    ("update", 1, "the same as modify", Some(|s, words| s.change(AccountsVerb::Modify, words))),
    ("delete", 3, "ENTITY [where] CONDITIONS", Some(|s, words| s.change(AccountsVerb::Delete, words))),
    ("remove", 3, "the same as delete", Some(|s, words| s.change(AccountsVerb::Delete, words))),
    ("dump", 3, "[CLUSTER] [File=NAME]: write the accounts and QOS to a file", Some(Session::dump)),
    ("load", 2, "FILE [clean] [Cluster=NAME]: read them from one", Some(Session::load)),
    ("ping", 4, "say whether the controller answers", Some(Session::ping)),
    ("reconfigure", 4, "succeed, since changes take effect as they are made", Some(|_, _| Ok(()))),
    ("help", 2, "show this help", Some(|_, _| cli::print(help()))),
    (
        "version",
        4,
        "print the version of Slurm that this stands in for",
        Some(|_, _| cli::print(format!("{}\n", cli::VERSION))),
    ),
    ("associations", 3, "as --associations, from here on", Some(|s, _| set(&mut s.with_associations, true))),
    ("readonly", 4, "as --readonly, from here on", Some(|s, _| set(&mut s.read_only, true))),
    ("quiet", 4, "as --quiet, from here on", Some(|s, _| set(&mut s.quiet, true))),
    ("quit", 4, "end the session", Some(|_, _| Err(Error::silent(0)))),
    ("exit", 4, "end the session", Some(|_, _| Err(Error::silent(0)))),
    ("archive", 3, "the history stays in the controller's store until it is purged", None),
    ("clear", 3, "use sdiag --reset", None),
    ("shutdown", 4, NO_DAEMON, None),
    ("verbose", 4, "there is nothing more to tell", None),
];

/// The entities that are not in the book. Each can at most be listed.
static OTHER_ENTITIES: &[Keyword] = &[
    (
        "configuration",
        3,
        "list the settings in force",
        Some(|s, _| print_lines(&queue::ask(&mut s.client, Query::Config)?, &Clock::new())),
    ),
    ("runawayjobs", 2, "list none, since the queue and the history are one store", Some(Session::runaways)),
    (
        "event",
        1,
        "list when nodes were out of service",
        Some(|s, words| crate::history::events::list(&mut s.client, &s.layout, words)),
    ),
    ("federation", 1, NO_FEDERATION, None),
    ("instance", 1, "cloud instances are not recorded", None),
    ("job", 1, "the history is not changed after the fact", None),
    ("reservation", 4, "use scontrol show reservation", None),
    ("resource", 4, "licences are those of Licenses= in slurm.conf", None),
    ("stats", 2, "use sdiag", None),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let mut session = Session::default();
        let operands = COMMAND.parse(&mut session, arguments)?;
        let words: Vec<&str> = operands.iter().map(|word| word.text()).collect::<Result<_>>()?;
        match words[..] {
            _ if session.help => cli::print(help())?,
            [] => return cli::converse(COMMAND.name, |words| session.run(words)),
            _ => session.run(&words)?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

pub fn reference() -> Reference {
    let keyword = |&(name, _, help, run): &Keyword| {
        Entry::new(name, if run.is_some() { Status::Implemented } else { Status::Refused }, help)
    };
    let entities =
        manage::ENTITIES.iter().map(|(_, names, help)| Entry::new(names[0], Status::Implemented, *help));
    let key = |word: manage::Word| {
        let status = match word.key {
            Key::NoEffect => Status::NoEffect,
            Key::Refused => Status::Refused,
            _ => Status::Implemented,
        };
        Entry::new(word.names.join(", "), status, word.about)
    };
    let switch = |&(switch, name, _, help): &(_, &str, _, &str)| {
        Entry::new(
            name,
            if switch == Switch::NoEffect { Status::NoEffect } else { Status::Implemented },
            help,
        )
    };
    let flag = |&(name, flag, help): &(&str, Option<_>, &str)| {
        Entry::new(name, flag.map_or(Status::Refused, |_| Status::Implemented), help)
    };
    COMMAND
        .reference()
        .with("Commands", VERBS.iter().map(keyword))
        .with("Entities", entities.chain(OTHER_ENTITIES.iter().map(keyword)))
        .with("Settings, conditions and fields", manage::words().map(key))
        .with("Switches of `list`", manage::SWITCHES.iter().map(switch))
        .with("Flags of a QOS", manage::QOS_FLAGS.iter().map(flag))
}

fn help() -> String {
    COMMAND.help() + &reference().help()
}

fn find(keywords: &'static [Keyword], word: &str) -> Option<&'static Keyword> {
    keywords.iter().find(|(name, least, ..)| word.len() >= *least && abbreviates(word, name))
}

fn action(&(name, _, why, run): &Keyword) -> Result<Action> {
    run.ok_or_else(|| Error::new(format!("{name} is not supported")).because(why))
}

/// The entity that is meant, if it is not one of the book's.
fn other_entity(words: &[&str]) -> Option<&'static Keyword> {
    let word = words.first().filter(|word| Entity::named(word).is_none())?;
    find(OTHER_ENTITIES, word).or_else(|| find(OTHER_ENTITIES, word.trim_end_matches(['s', 'S'])))
}

/// Takes `KEY=VALUE` out of the words, or else the first that is neither that nor `clean`.
fn take<'a>(words: &mut Vec<&'a str>, key: &str, is_bare: bool) -> Option<&'a str> {
    let value =
        |word: &'a str| word.split_once('=').filter(|(typed, _)| abbreviates(typed, key)).map(|it| it.1);
    let is_plain = |word: &&str| is_bare && !word.contains('=') && !word.eq_ignore_ascii_case("clean");
    let position =
        words.iter().position(|word| value(word).is_some()).or_else(|| words.iter().position(is_plain))?;
    let word = words.remove(position);
    Some(value(word).unwrap_or(word))
}

impl Session {
    fn run(&mut self, words: &[&str]) -> Result {
        let [verb, rest @ ..] = words else { return Ok(()) };
        action(find(VERBS, verb).ok_or_else(|| Error::new(format!("invalid keyword: {verb}")).bare())?)?(
            self, rest,
        )
    }

    fn list(&mut self, words: &[&str]) -> Result {
        if let Some(entity) = other_entity(words) {
            return action(entity)?(self, &words[1..]);
        }
        let mut words: Vec<Text> = words.iter().map(|word| with_plain_time(word)).collect::<Result<_>>()?;
        words.extend(self.with_associations.then(|| "WithAssoc".into()));
        let answer = ask(&mut self.client, AccountsQuery::List { words, json: self.notation.is_some() })?;
        answer.warnings.iter().for_each(|warning| cli::warn(COMMAND.name, warning));
        print_sheet(&answer, self.notation, &self.layout)
    }

    /// Nothing is held while the person thinks, so the change is worked out again when they agree.
    fn change(&mut self, verb: AccountsVerb, words: &[&str]) -> Result {
        if self.read_only {
            return Err(Error::new("Can't run this command in readonly mode."));
        }
        let entity = other_entity(words).filter(|_| !matches!(verb, AccountsVerb::Load(_)));
        entity.map(action).transpose()?;
        let is_cluster = verb == AccountsVerb::Add
            && words.first().and_then(|word| Entity::named(word)) == Some(Entity::Cluster);
        let may_be_idle = is_cluster || matches!(verb, AccountsVerb::Load(_));
        let change = AccountsChange {
            verb,
            words: words.iter().copied().map(Text::from).collect(),
            commit: self.immediate,
        };
        let receipt = self.send(change.clone())?;
        receipt.warnings.iter().for_each(|warning| cli::warn(COMMAND.name, warning));
        let lines = receipt.lines.iter().filter(|_| !(self.quiet && self.immediate && receipt.is_change));
        cli::print(lines.map(|line| format!("{}\n", cli::printable(line))).collect::<String>())?;
        match receipt.is_change {
            true if self.immediate => Ok(()),
            true if confirm()? => self.send(AccountsChange { commit: true, ..change }).map(drop),
            true => cli::print(" Changes Discarded\n"),
            false if may_be_idle || !receipt.warnings.is_empty() => Ok(()),
            false => Err(Error::silent(1)),
        }
    }

    fn send(&mut self, change: AccountsChange) -> Result<Receipt> {
        match self.client.call(Request::ChangeAccounts(Box::new(change)))? {
            Reply::Accounts(receipt) => Ok(receipt),
            // The first reply was lost, and the change had been made.
            Reply::Done(_) => Ok(Receipt { is_change: true, ..Receipt::default() }),
            _ => Err(client::Error::Unexpected.into()),
        }
    }

    fn dump(&mut self, words: &[&str]) -> Result {
        let mut words = words.to_vec();
        let (file, cluster) = (take(&mut words, "file", false), take(&mut words, "cluster", true));
        if let Some(word) = words.first() {
            return Err(
                Error::new(format!("Unknown option: {word}")).because("dump takes Cluster= and File=")
            );
        }
        let answer = ask(&mut self.client, AccountsQuery::Dump)?;
        queue::check_clusters(&Vec::from_iter(cluster.map(Text::from)), &answer.cluster)?;
        let text: String =
            answer.cells.iter().filter_map(Cell::plain).flat_map(|line| [line, "\n"]).collect();
        let path = file.map_or_else(|| format!("./{}.cfg", answer.cluster), String::from);
        std::fs::write(&path, text).map_err(|cause| Error::new(format!("Can't write {path}: {cause}")))?;
        if file.is_none() && !self.quiet {
            cli::print(format!(" No filename given, using {path}.\n"))
        } else {
            Ok(())
        }
    }

    fn load(&mut self, words: &[&str]) -> Result {
        let mut words = words.to_vec();
        let path = take(&mut words, "file", true)
            .ok_or_else(|| Error::new("No filename given, specify one with file=''"))?;
        let mut text = String::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(manage::MOST_FILE_BYTES as u64 + 1).read_to_string(&mut text));
        read.map_err(|cause| Error::new(format!("Unable to read \"{path}\": {cause}")))?;
        self.change(AccountsVerb::Load(text.into()), &words)
            .map_err(|error| if error.is_silent() { error } else { error.at(path) })
    }

    fn ping(&mut self, _: &[&str]) -> Result {
        match self.client.call_once(Request::Ping)? {
            Reply::Alive(host) => {
                cli::print(format!("slurmdbd(primary) at {} is UP\n", cli::printable(&host)))
            }
            _ => Err(client::Error::Unexpected.into()),
        }
    }

    fn runaways(&mut self, _: &[&str]) -> Result {
        let cluster = queue::ask(&mut self.client, Query::Cluster)?.cluster;
        cli::print(format!("Runaway Jobs: No runaway jobs found on cluster {cluster}\n"))
    }
}

/// Times are in the command's zone, so the controller gets them as numbers.
fn with_plain_time(word: &str) -> Result<Text> {
    match word
        .split_once('=')
        .filter(|(key, _)| abbreviates(key, "start") && key.len() > 1 || abbreviates(key, "end"))
    {
        Some((key, time)) => Ok(format!("{key}={}", when::past(time).map_err(Error::new)?.0).into()),
        None => Ok(word.into()),
    }
}

fn confirm() -> Result<bool> {
    cli::print("Would you like to commit changes?\n(N/y): ")?;
    let unanswered =
        || Error::new("Changes Discarded").because("there was no answer; -i makes changes without asking");
    Ok(io::stdin().lines().next().ok_or_else(unanswered)??.trim_start().starts_with(['y', 'Y']))
}
