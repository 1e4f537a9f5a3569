//! The `#SBATCH` lines of a script.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::rc::Rc;

use muster_model::MiB;

use super::foreign::{Translation, is_foreign};
use super::script::Script;
use super::words::{Line, Word};
use crate::cli::{Argument, Command, Error, Result, Setting, Source};

const MARK: &[u8] = b"#SBATCH";
/// Far above any real script, and low enough that reading them all takes no time.
const MOST_OPTIONS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Directives {
    settings: Vec<Setting>,
    pub warnings: Vec<String>,
    /// The `#PBS` and `#BSUB` lines.
    foreign: Vec<(Source, String)>,
}

impl Directives {
    /// They end at the first line that is neither blank nor a comment. `file` names the script in messages.
    pub fn read<S>(command: &Command<S>, script: &Script, file: &str) -> Result<Self> {
        let (mut directives, file) = (Self::default(), Rc::<str>::from(file));
        let place = |number| Source::Directive(file.clone(), number);
        let mut lines = script.lines().skip(1);
        while let Some((number, line)) = lines.next() {
            if let Some(text) = line.strip_prefix(MARK) {
                directives.add(command, text, &place(number))?;
                continue;
            }
            let text = String::from_utf8_lossy(line);
            if text.trim_start().starts_with('#') || text.trim().is_empty() {
                directives.inspect_comment(&text, place(number));
                continue;
            }
            if let Some(late) = first_late_directive(std::iter::once((number, line)).chain(lines)) {
                let advice =
                    format!("it comes after the first command, on line {number}: move it above that");
                directives
                    .warnings
                    .push(format!("{}: this #SBATCH line is ignored, as {advice}", place(late)));
            }
            break;
        }
        Ok(directives)
    }

    /// The script's settings followed by those `given`, so that each overrides the ones before; and all warnings.
    pub fn into_settings<S>(
        mut self,
        command: &Command<S>,
        given: &[Setting],
    ) -> Result<(Vec<Setting>, Vec<String>)> {
        if self.settings.iter().chain(given).any(|setting| setting.option.long == "ignore-pbs") {
            self.foreign.clear();
        }
        let mut settings = Vec::new();
        for (source, line) in &self.foreign {
            let Translation { options, left_out } = Translation::of(line);
            settings.extend(command.read_words(options.into_iter().map(Into::into).collect(), source)?.0);
            if !left_out.is_empty() {
                self.warnings.push(format!(
                    "{source}: ignored, as sbatch has no such option: {}",
                    left_out.join(", ")
                ));
            }
        }
        settings.extend(self.settings.into_iter().chain(given.iter().cloned()));
        Ok((settings, self.warnings))
    }

    fn add<S>(&mut self, command: &Command<S>, text: &[u8], source: &Source) -> Result {
        let misuse = |error| command.misuse(error, source);
        let mut line = Line::split(text).map_err(misuse)?;
        if self.settings.len() + line.words.len() > MOST_OPTIONS {
            return Err(misuse(Error::new(format!("A script may have {MOST_OPTIONS} options at most"))));
        }
        line.mend(command);
        let words = line.words.iter().map(|word| OsString::from_vec(word.bytes.clone())).collect();
        let (settings, strays) = command.read_words(words, source)?;
        for setting in &settings {
            self.check_value(setting, &line.words).map_err(misuse)?;
        }
        if let Some(stray) = strays.first() {
            return Err(misuse(stray_word(command, &stray.to_string_lossy(), settings.last())));
        }
        if line.mended {
            let read: Vec<_> = settings.iter().map(Setting::to_string).collect();
            self.warnings.push(format!("{source}: read as #SBATCH {}", read.join(" ")));
        }
        self.settings.extend(settings);
        Ok(())
    }

    /// No shell or template engine has seen a directive, so what was left for one is a mistake.
    fn check_value(&mut self, setting: &Setting, words: &[Word]) -> Result {
        let (option, value) = (setting.option.long, setting.value.to_string_lossy());
        let is_literal =
            words.iter().any(|word| word.literal && word.bytes.ends_with(setting.value.as_encoded_bytes()));
        let invalid = |cause| Err(Error::new(format!("Invalid --{option} specification")).because(cause));
        if option == "wrap" {
            return invalid("it stands in for a script, so it cannot be in one".into());
        } else if is_literal || option == "comment" {
            return Ok(());
        } else if value.starts_with("--") {
            return invalid(format!("its value is missing before {value}: write --{option}=VALUE"));
        } else if value.is_empty() && matches!(setting.option.argument, Argument::Required(_)) {
            self.warnings.push(format!("{}: --{option} has no value", setting.source));
        } else if has_placeholder(&value) {
            return invalid(format!(
                "{value:?} looks like a placeholder: write --{option}= and the real value"
            ));
        }
        let Some(variable) = shell_variable(&value) else { return Ok(()) };
        let advice = format!(
            "variables are not expanded in #SBATCH lines: give --{option}={value} on the command line"
        );
        // Scripts with these run well enough under Slurm, so they must not be turned away.
        let is_harmless = match option {
            "job-name" | "mail-user" => true,
            "output" | "error" => !variable.contains('/'),
            _ => false,
        };
        if !is_harmless {
            return invalid(advice);
        }
        self.warnings.push(format!("{}: {advice}", setting.source));
        Ok(())
    }

    /// Warns of a comment that was meant as a directive. `##SBATCH` and `# SBATCH` are how people turn one off.
    fn inspect_comment(&mut self, line: &str, source: Source) {
        let mut words = line.split_whitespace();
        let (Some(mark), Some(option)) = (words.next(), words.next()) else { return };
        if is_foreign(line) {
            return self.foreign.push((source, line.into()));
        }
        let upper = mark.to_ascii_uppercase();
        let is_slip =
            upper.len() < 9 && !upper.ends_with("SBATCH") && strsim::osa_distance(&upper, "#SBATCH") == 1;
        if (is_slip || upper == "#SBATCH" || upper == "#SLURM")
            && option.starts_with('-')
            && self.warnings.len() < 100
        {
            let rule = "a directive starts with #SBATCH, in capitals and in the first column";
            self.warnings.push(format!("{source}: this line is ignored: {rule}"));
        }
    }
}

/// From a here-document on, the lines may be those of another script that this one writes.
fn first_late_directive<'a>(lines: impl Iterator<Item = (usize, &'a [u8])>) -> Option<usize> {
    let mut own = lines.take_while(|(_, line)| !line.windows(2).any(|pair| pair == b"<<"));
    own.find(|(_, line)| line.starts_with(MARK)).map(|(number, _)| number)
}

fn has_placeholder(value: &str) -> bool {
    value.contains(['<', '>']) || value.contains("{{")
}

/// The rest of `value` from its first `$NAME`, `${` or `$(`.
fn shell_variable(value: &str) -> Option<&str> {
    let mut rests = value.match_indices('$').map(|(at, _)| &value[at + 1..]);
    rests.find(|rest| rest.starts_with(|c: char| c.is_ascii_alphanumeric() || "_{(".contains(c)))
}

fn stray_word<S>(command: &Command<S>, word: &str, previous: Option<&Setting>) -> Error {
    if matches!(word, "hetjob" | "packjob" | ":") {
        return super::no_heterogeneous_jobs();
    }
    let name = word.split('=').next().unwrap_or(word);
    let advice = match (command.option_named(name).filter(|option| option.long == name), previous) {
        (Some(_), _) => format!("did you mean --{word}?"),
        (None, Some(setting)) if setting.value.as_encoded_bytes().starts_with(b"[") => {
            format!("{:?} looks like the start of a placeholder: fill it in", setting.value)
        }
        (None, Some(setting))
            if word.starts_with(char::is_alphabetic) && format!("1{word}").parse::<MiB>().is_ok() =>
        {
            format!("did you mean {setting}{word}?")
        }
        (None, Some(setting)) if !setting.value.is_empty() => {
            let (option, value) = (setting.option.long, setting.value.display());
            format!("start a comment with #, or quote a value that has blanks: --{option}=\"{value} {word}\"")
        }
        (None, Some(setting)) => {
            format!("start a comment with #, or attach a value: --{}={word}", setting.option.long)
        }
        (None, None) => "an option starts with - or --, and a comment with #".into(),
    };
    Error::new(format!("Invalid directive found in batch script: {word}")).because(advice)
}
