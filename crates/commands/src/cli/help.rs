//! `--help`, `--usage`, `--version` and the compatibility page's data, all from the option tables.

use muster_wire::SLURM_VERSION;

use super::{Argument, Command, Info, Status};

const SYNOPSIS_WIDTH: usize = 34;
const LINE_WIDTH: usize = 79;

/// What the compatibility page says of one command.
pub struct Reference {
    pub command: &'static str,
    /// Titled lists: the options, then output fields and the like.
    pub lists: Vec<(&'static str, Vec<Entry>)>,
}

pub struct Entry {
    pub name: String,
    pub status: Status,
    /// What it does, or why it does not.
    pub help: String,
    pub variables: Vec<String>,
}

impl Entry {
    pub fn new(name: impl Into<String>, status: Status, help: impl Into<String>) -> Self {
        Self { name: name.into(), status, help: help.into(), variables: Vec::new() }
    }
}

impl Reference {
    /// What is implemented of the lists that follow the options.
    pub fn help(&self) -> String {
        let mut text = String::new();
        for (title, entries) in self.lists.iter().skip(1) {
            text += &format!("\n{}:\n", title.replace('`', ""));
            for entry in entries.iter().filter(|entry| entry.status == Status::Implemented) {
                text += &format!("  {:18} {}\n", entry.name, entry.help);
            }
        }
        text
    }

    /// Adds a list such as `Output fields`.
    pub fn with(mut self, title: &'static str, entries: impl IntoIterator<Item = Entry>) -> Self {
        self.lists.push((title, entries.into_iter().collect()));
        self
    }
}

impl<S> Command<S> {
    pub fn reference(&self) -> Reference {
        let entries = self.sorted().into_iter().map(|option| Entry {
            variables: option.variables(self.name, self.variable_prefix).collect(),
            ..Entry::new(self.synopsis(option), option.status, option.help)
        });
        Reference { command: self.name, lists: Vec::new() }.with("Options", entries)
    }

    /// The text for one of the built-in options.
    pub(super) fn answer(&self, question: &str) -> String {
        match question {
            "help" => self.help(),
            "usage" => self.usage(),
            _ => format!("{SLURM_VERSION}\n"),
        }
    }

    pub fn help(&self) -> String {
        let usage = format!("Usage: {} [OPTIONS] {}", self.name, self.operand_names);
        let mut text = format!("{}\n\n{}\n\n", usage.trim_end(), self.summary);
        for option in self.having(Status::Implemented) {
            let synopsis = self.synopsis(option);
            let synopsis = if synopsis.starts_with("--") { format!("    {synopsis}") } else { synopsis };
            text += &format!("  {synopsis:SYNOPSIS_WIDTH$} {}\n", option.help);
        }
        for (status, title) in [(Status::NoEffect, "Without effect:"), (Status::Refused, "Not supported:")] {
            let names: Vec<_> = self.having(status).map(|option| format!("--{}", option.long)).collect();
            if !names.is_empty() {
                text += &format!("\n{}", wrapped(title, names));
            }
        }
        text
    }

    fn usage(&self) -> String {
        let options = self.having(Status::Implemented).map(|option| format!("[{}]", long_form(option)));
        let operands = self.operand_names.split_whitespace().map(String::from);
        wrapped(&format!("Usage: {}", self.name), options.chain(operands))
    }

    fn having(&self, status: Status) -> impl Iterator<Item = &'static Info> {
        self.sorted().into_iter().filter(move |option| option.status == status)
    }

    fn sorted(&self) -> Vec<&'static Info> {
        let mut options: Vec<_> = self.options().map(|(_, option)| option).collect();
        options.sort_by_key(|option| option.long);
        options
    }

    fn synopsis(&self, option: &Info) -> String {
        match option.short.filter(|&letter| self.option_lettered(letter) == Some(option)) {
            Some(letter) => format!("-{letter}, {}", long_form(option)),
            None => long_form(option),
        }
    }
}

fn long_form(option: &Info) -> String {
    match option.argument {
        Argument::None => format!("--{}", option.long),
        Argument::Required(value) => format!("--{}={value}", option.long),
        Argument::Optional(value) => format!("--{}[={value}]", option.long),
    }
}

fn wrapped(start: &str, words: impl IntoIterator<Item = String>) -> String {
    let (mut text, mut line) = (String::new(), start.to_owned());
    for word in words {
        if line.len() + 1 + word.len() > LINE_WIDTH {
            text += &(std::mem::replace(&mut line, " ".into()) + "\n");
        }
        line += &format!(" {word}");
    }
    text + &line + "\n"
}
