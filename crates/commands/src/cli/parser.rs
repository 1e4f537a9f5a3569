//! Words to settings, by the rules of `getopt_long`.

use std::ffi::OsString;

use lexopt::{Arg, Parser, RawArgs};

use super::command::Row;
use super::{Argument, Command, Error, Info, Operands, Result, Setting, Source, nearest};

type Found = (Row, &'static Info);

impl<S> Command<S> {
    /// The options among `words`, and the operands.
    pub fn read_words(&self, words: Vec<OsString>, source: &Source) -> Result<(Vec<Setting>, Vec<OsString>)> {
        self.split(Parser::from_args(words), source).map_err(|error| self.misuse(error.unlabelled(), source))
    }

    /// The option that `--name` stands for, in full or cut short.
    pub fn option_named(&self, name: &str) -> Option<&'static Info> {
        self.find_long(name).ok().map(|(_, option)| option)
    }

    /// The option that `-letter` stands for.
    pub fn option_lettered(&self, letter: char) -> Option<&'static Info> {
        self.find_short(letter).ok().map(|(_, option)| option)
    }

    fn split(&self, mut parser: Parser, source: &Source) -> Result<(Vec<Setting>, Vec<OsString>)> {
        let (mut settings, mut operands) = (Vec::new(), Vec::new());
        loop {
            if let Some(word) = parser.try_raw_args().as_ref().and_then(RawArgs::peek) {
                self.check_dashes(&word.to_string_lossy())?;
            }
            let Some(argument) = parser.next().map_err(complaint)? else { break };
            let (row, option) = match argument {
                Arg::Long(name) => self.find_long(name)?,
                Arg::Short(letter) => self.find_short(letter)?,
                Arg::Value(operand) => {
                    operands.push(operand);
                    if self.operands == Operands::EndOptions {
                        operands.extend(parser.raw_args().map_err(complaint)?);
                    }
                    continue;
                }
            };
            let value = match option.argument {
                Argument::None => OsString::new(),
                Argument::Required(_) => parser.value().map_err(complaint)?,
                Argument::Optional(_) => parser.optional_value().unwrap_or_default(),
            };
            settings.push(Setting { option, value, source: source.clone(), row });
        }
        Ok((settings, operands))
    }

    /// To getopt, `-exclusive` is `-e xclusive`, which nobody means.
    fn check_dashes(&self, word: &str) -> Result {
        let name = word.strip_prefix('-').and_then(|rest| rest.split('=').next()).unwrap_or_default();
        let swallows = |letter| {
            self.option_lettered(letter)
                .is_some_and(|option| matches!(option.argument, Argument::Required(_)))
        };
        let is_long = name.len() > 2 && self.matching(|option| option.long == name).next().is_some();
        if is_long && name.starts_with(swallows) {
            return Err(
                Error::new(format!("invalid option '-{name}'")).because(format!("did you mean -{word}?"))
            );
        }
        Ok(())
    }

    fn find_short(&self, letter: char) -> Result<Found> {
        let found = self.matching(|option| option.short == Some(letter)).next();
        found.ok_or_else(|| {
            Error::new(format!("invalid option -- '{letter}'")).because(self.pointer_to_help())
        })
    }

    fn find_long(&self, name: &str) -> Result<Found> {
        if let Some(exact) = self.matching(|option| option.names().any(|known| known == name)).next() {
            return Ok(exact);
        }
        let begins = |option: &Info| !name.is_empty() && option.names().any(|known| known.starts_with(name));
        match self.matching(begins).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] => Err(self.unrecognized(name)),
            ref several => {
                let names: String =
                    several.iter().map(|(_, option)| format!(" '--{}'", option.long)).collect();
                Err(Error::new(format!("option '--{name}' is ambiguous; possibilities:{names}")))
            }
        }
    }

    fn matching(&self, test: impl Fn(&Info) -> bool) -> impl Iterator<Item = Found> {
        self.rows().filter(move |&(row, option)| test(option) && self.is_visible(row, option))
    }

    fn unrecognized(&self, name: &str) -> Error {
        let hint = match nearest(name, self.rows().flat_map(|(_, option)| option.names())) {
            Some(known) => format!("did you mean --{known}?"),
            None => self.joined_to_its_value(name).unwrap_or_else(|| self.pointer_to_help()),
        };
        Error::new(format!("unrecognized option '--{name}'")).because(hint)
    }

    /// The right spelling of a slip such as `--gres-gpu:1` or `--mem:4G`.
    fn joined_to_its_value(&self, typed: &str) -> Option<String> {
        let with_value = self.rows().filter(|(_, option)| option.argument != Argument::None);
        let splits =
            with_value.filter_map(|(_, option)| Some((option.long, typed.strip_prefix(option.long)?)));
        let (long, rest) = splits.max_by_key(|(long, _)| long.len())?;
        let value = rest.strip_prefix(|c: char| !c.is_alphanumeric()).unwrap_or(rest);
        (!rest.starts_with(char::is_alphabetic)).then(|| format!("did you mean --{long}={value}?"))
    }

    fn pointer_to_help(&self) -> String {
        format!("\"{} --help\" lists the options", self.name)
    }
}

/// In getopt's words.
fn complaint(error: lexopt::Error) -> Error {
    Error::new(match error {
        lexopt::Error::MissingValue { option: Some(option) } if option.starts_with("--") => {
            format!("option '{option}' requires an argument")
        }
        lexopt::Error::MissingValue { option: Some(option) } => {
            format!("option requires an argument -- '{}'", &option[1..])
        }
        lexopt::Error::UnexpectedValue { option, .. } => {
            format!("option '{option}' doesn't allow an argument")
        }
        other => other.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::super::{Opt, Part, Value, put, set, values};
    use super::*;

    #[derive(Debug, Default, PartialEq)]
    struct State {
        no_header: bool,
        kill: Option<String>,
        shared: Shared,
    }

    #[derive(Debug, Default, PartialEq)]
    struct Shared {
        nodes: Option<u32>,
    }

    static OWN: &[Opt<State>] = &[
        Opt::new("noheader", "", |o: &mut State, _| set(&mut o.no_header, true)).short('h').env(&["*_BARE"]),
        Opt::new("kill", "", |o: &mut State, v| put(&mut o.kill, v.text()?.into())).short('K').may_take("N"),
    ];
    static SHARED: &[Opt<Shared>] = &[
        Opt::new("nodes", "", |o: &mut Shared, v| put(&mut o.nodes, v.read(values::count)?))
            .short('N')
            .takes("N")
            .aliases(&["nodecount"])
            .env(&["*_NODES", "other:NNODES"]),
        Opt::refused("kill", "hidden by the command's own"),
        Opt::refused("x11", "no displays"),
    ];
    static TOOL: Command<State> = Command {
        name: "tool",
        operand_names: "",
        summary: "",
        operands: Operands::EndOptions,
        variable_prefix: "TOOL",
        misuse_status: 255,
        tables: &[&OWN, &Part(SHARED, |state: &mut State| &mut state.shared)],
    };

    fn parse(command: &Command<State>, line: &str) -> Result<(State, Vec<OsString>)> {
        let mut state = State::default();
        let operands = command.parse(&mut state, line.split(' ').map(Into::into).collect())?;
        Ok((state, operands))
    }

    #[test]
    fn every_spelling_of_a_value_is_read() {
        for line in ["-N2", "-N 2", "-N=2", "-hN2", "--nodes=2", "--nodes 2", "--node=2", "-N1 --nodecount=2"]
        {
            assert_eq!(parse(&TOOL, line).unwrap().0.shared.nodes, Some(2), "{line}");
        }
    }

    #[test]
    fn an_optional_value_has_to_be_attached() {
        assert_eq!(parse(&TOOL, "-K0").unwrap().0.kill.unwrap(), "0");
        let (state, operands) = parse(&TOOL, "--ki 0").unwrap();
        assert_eq!((state.kill.unwrap(), operands), (String::new(), vec!["0".into()]));
    }

    #[test]
    fn options_end_at_the_first_operand_or_go_on() {
        assert_eq!(parse(&TOOL, "ls -N2 -- x").unwrap().1, ["ls", "-N2", "--", "x"]);
        let (state, operands) =
            parse(&Command { operands: Operands::Anywhere, ..TOOL }, "12 -N2 -- -h").unwrap();
        assert_eq!((state.shared.nodes, operands), (Some(2), vec!["12".into(), "-h".into()]));
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("--ndoes=2", "did you mean --nodes?"),
            ("--nodes-1234", "did you mean --nodes=1234?"),
            ("--no", "ambiguous; possibilities: '--noheader' '--nodes'"),
            ("-N", "requires an argument -- 'N'"),
            ("--noheader=1", "doesn't allow an argument"),
            ("-Nx", "Invalid --nodes specification"),
            ("--x11", "--x11 is not supported\nno displays"),
        ];
        for (line, expected) in cases {
            let error = parse(&TOOL, line).unwrap_err();
            assert!(error.to_string().contains(expected) && error.status() == 255, "{line}: {error}");
        }
    }

    #[test]
    fn variables_are_those_of_the_command() {
        let read = |name: &'static str, value: &'static str| {
            TOOL.read_variables(|asked| (asked == name).then(|| value.into())).len()
        };
        assert_eq!([read("TOOL_NODES", "2"), read("NNODES", "2"), read("TOOL_NODES", "")], [1, 0, 0]);
        assert_eq!(["", "yes", "2", "0", "no"].map(|value| read("TOOL_BARE", value)), [1, 1, 1, 0, 0]);
    }
}
