//! A command that reads its verbs from standard input.

use std::io;
use std::process::ExitCode;

use super::{Result, print};

/// Runs each line. The status tells whether any failed.
pub fn converse(command: &str, mut run: impl FnMut(&[&str]) -> Result) -> Result<ExitCode> {
    let (mut status, mut last) = (0, String::new());
    loop {
        print(format!("{command}: "))?;
        let Some(line) = io::stdin().lines().next().transpose()? else { break };
        if line.trim() != "!!" {
            last = line;
        }
        let words = split_words(&last);
        match run(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
            Ok(()) => {}
            Err(error) if error.status() == 0 && error.is_silent() => return Ok(status.into()),
            Err(error) => {
                error.report(command);
                status = status.max(error.status());
            }
        }
    }
    print("\n").map(|()| status.into())
}

/// Splits at blanks that are outside quotes, and drops the quotes.
fn split_words(line: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for c in line.chars() {
        match (quote, c) {
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, _) if c.is_whitespace() => words.push(String::new()),
            _ => words.last_mut().into_iter().for_each(|word| word.push(c)),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_keep_blanks_in_a_word() {
        assert_eq!(
            split_words("update  node=a reason='bad \"fan\"'\r"),
            ["update", "node=a", "reason=bad \"fan\""]
        );
    }
}
