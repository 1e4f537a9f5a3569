//! Errors, and the one way that a command speaks on the terminal.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

use muster_model::ParseError;
use muster_wire::client;
use muster_wire::request::Refusal;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// What a shell reports for a command that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;
/// A message that quotes a huge value is cut in the middle to this many characters.
const LONGEST_LINE: usize = 2000;

/// Why a command stops. It prints as `sbatch: error: HEADLINE`, and then a line for each detail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// Slurm's own words where it has some, because tools match on them.
    headline: Option<String>,
    details: Vec<String>,
    status: Option<u8>,
    /// What stands between the command's name and the headline. `None` leaves out the name too.
    label: Option<&'static str>,
}

impl Error {
    const BLANK: Self = Self { headline: None, details: Vec::new(), status: None, label: Some("error: ") };

    /// With exit status 1.
    pub fn new(headline: impl Display) -> Self {
        Self { headline: Some(headline.to_string()), ..Self::BLANK }
    }

    /// Only the cause: the caller knows the headline, and adds it with [`Self::or_headline`].
    pub fn cause(detail: impl Display) -> Self {
        Self::BLANK.because(detail)
    }

    /// Ends the command with nothing more to say, as after `--help`.
    pub fn silent(status: u8) -> Self {
        Self::BLANK.with_status(status)
    }

    /// Adds a line of detail.
    pub fn because(mut self, detail: impl Display) -> Self {
        self.details.push(detail.to_string());
        self
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Gives it `status` unless it was given one already.
    pub fn or_status(self, status: u8) -> Self {
        Self { status: self.status.or(Some(status)), ..self }
    }

    pub fn or_headline(mut self, headline: impl Display) -> Self {
        self.headline.get_or_insert_with(|| headline.to_string());
        self
    }

    /// Turns the headline into `CONTEXT: HEADLINE`, as in `Batch job submission failed: ...`.
    pub fn during(mut self, context: impl Display) -> Self {
        self.headline = Some(self.headline.map_or(context.to_string(), |line| format!("{context}: {line}")));
        self
    }

    /// Prints as `sbatch: HEADLINE`, as getopt's complaints do.
    pub fn unlabelled(self) -> Self {
        Self { label: Some(""), ..self }
    }

    /// Prints the headline alone, as in `slurm_load_jobs error: Invalid job id specified`.
    pub fn bare(self) -> Self {
        Self { label: None, ..self }
    }

    /// Puts the place of the mistake before the first detail.
    pub fn at(mut self, place: impl Display) -> Self {
        match self.details.first_mut() {
            Some(first) => *first = format!("{place}: {first}"),
            None => self.details.push(format!("in {place}")),
        }
        self
    }

    pub fn status(&self) -> u8 {
        self.status.unwrap_or(1)
    }

    pub fn is_silent(&self) -> bool {
        self.lines().next().is_none()
    }

    /// Writes it to standard error, for a command that goes on afterwards.
    pub fn report(&self, command: &str) {
        let mut text = String::new();
        for (position, line) in self.lines().enumerate() {
            let prefix = match self.label {
                _ if position > 0 => format!("{command}: error: "),
                Some(label) => format!("{command}: {label}"),
                None => String::new(),
            };
            text += &terminal_line(&prefix, line);
        }
        to_stderr(&text);
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.headline.iter().chain(&self.details).map(String::as_str)
    }

    fn because_lines(self, detail: Option<&str>) -> Self {
        detail.into_iter().flat_map(str::lines).fold(self, Self::because)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Error {}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::cause(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(&refusal.headline).because_lines(refusal.detail.as_deref())
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        Self::new(&error).because_lines(error.detail().as_deref())
    }
}

impl From<io::Error> for Error {
    /// A reader that has seen enough, such as `head`, is no news to the user.
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::silent(CLOSED_PIPE) } else { Self::cause(error) }
    }
}

impl From<nix::Error> for Error {
    fn from(errno: nix::Error) -> Self {
        io::Error::from(errno).into()
    }
}

/// Runs the body of a command, and turns its error into a message and an exit status.
pub fn run(command: &str, body: impl FnOnce() -> Result<ExitCode>) -> ExitCode {
    body().unwrap_or_else(|error| {
        error.report(command);
        error.status().into()
    })
}

/// Writes to standard output as it is. Unlike `print!`, it does not panic on a closed pipe or a full disk.
pub fn print(text: impl AsRef<[u8]>) -> Result {
    let mut out = io::stdout().lock();
    out.write_all(text.as_ref())?;
    Ok(out.flush()?)
}

/// Writes `COMMAND: MESSAGE` to standard error.
pub fn note(command: &str, message: impl Display) {
    to_stderr(&terminal_line(&format!("{command}: "), &message.to_string()));
}

/// Writes `COMMAND: warning: MESSAGE` to standard error.
pub fn warn(command: &str, message: impl Display) {
    note(command, format_args!("warning: {message}"));
}

/// `text` with its control characters spelt out, so that it cannot steer a terminal or forge a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let spelt = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spelt).collect()
}

fn terminal_line(prefix: &str, text: &str) -> String {
    let head = text.char_indices().nth(LONGEST_LINE / 2).map(|(at, _)| at);
    let tail = text.char_indices().nth_back(LONGEST_LINE / 2).map(|(at, _)| at);
    match head.zip(tail).filter(|(head, tail)| head < tail) {
        Some((head, tail)) => {
            format!("{prefix}{} ... {}\n", printable(&text[..head]), printable(&text[tail..]))
        }
        None => format!("{prefix}{}\n", printable(text)),
    }
}

/// One write, so that the lines of commands that share a terminal do not mix. A failure has nobody to tell.
fn to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_cannot_steer_the_terminal_or_flood_it() {
        assert_eq!(terminal_line("x: ", "a\x1b[2J\nb\u{9b}"), "x: a\\u{1b}[2J\\nb\\u{9b}\n");
        assert!(terminal_line("", &"é".repeat(100_000)).chars().count() < LONGEST_LINE + 10);
    }

    #[test]
    fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
        assert!(Error::from(nix::Error::EPIPE).is_silent());
        assert!(!Error::from(nix::Error::ENOSPC).is_silent());
    }
}
