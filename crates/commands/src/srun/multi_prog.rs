//! The file of `--multi-prog`: on each line some ranks, a program and its arguments.

use std::io::Read;
use std::path::Path;

use muster_model::{Bytes, IndexSet, ParseError};
use muster_wire::tasks::{Program, Word};

use crate::cli::{Error, Result};

const MOST_BYTES: u64 = 4 << 20;

/// `extra` is added to the arguments of every program.
pub fn read(path: &Path, extra: &[Bytes]) -> Result<Vec<Program>> {
    let invalid =
        |cause: String| Error::new("Invalid --multi-prog file").because(format!("{}{cause}", path.display()));
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|cause| invalid(format!(": {cause}")))? as u64 > MOST_BYTES {
        return Err(invalid(format!(": it is over the limit of {MOST_BYTES} bytes")));
    }
    let mut programs = parse(&text).map_err(|(line, cause)| invalid(format!(":{line}: {cause}")))?;
    programs.iter_mut().for_each(|program| program.words.extend(extra.iter().cloned().map(Word::Plain)));
    Ok(programs)
}

fn parse(text: &str) -> std::result::Result<Vec<Program>, (usize, ParseError)> {
    let (mut programs, mut joined) = (Vec::new(), String::new());
    // The empty line at the end completes a last line that asks to be continued.
    for (line, number) in text.trim_start_matches('\u{feff}').lines().chain([""]).map(str::trim).zip(1..) {
        if line.starts_with('#') {
            continue;
        }
        joined += line.strip_suffix('\\').unwrap_or(line);
        if line.ends_with('\\') {
            joined.push(' ');
        } else if !joined.trim().is_empty() {
            programs.push(program(&std::mem::take(&mut joined), &programs).map_err(|cause| (number, cause))?);
        }
    }
    if programs.is_empty() { Err((1, ParseError::new("it names no program"))) } else { Ok(programs) }
}

fn program(line: &str, earlier: &[Program]) -> std::result::Result<Program, ParseError> {
    let mut words = split(line)?.into_iter();
    let ranks = match words.next() {
        Some((ranks, _)) if ranks != "*" => Some(ranks.parse::<IndexSet>()?),
        _ => None,
    };
    for other in earlier {
        let (Some(theirs), ours) = (&other.ranks, &ranks) else {
            return Err(ParseError::new("the line for * has to be the last"));
        };
        if let Some(rank) = ours.as_ref().and_then(|ours| ours.split_by(theirs).0.first()) {
            return Err(ParseError(format!("rank {rank} has a program already")));
        }
    }
    let word = |(text, is_quoted): (String, bool)| match is_quoted {
        true => Word::Plain(text.into_bytes().into()),
        false => Word::Pattern(text.into()),
    };
    let program = Program { ranks, words: words.map(word).collect() };
    if program.words.is_empty() {
        Err(ParseError::new("the ranks have no program after them"))
    } else {
        Ok(program)
    }
}

/// The words, each with whether it had single quotes, inside which `%t` and `%o` stand for themselves.
fn split(line: &str) -> std::result::Result<Vec<(String, bool)>, ParseError> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<(String, bool)>, None);
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            (_, Some(open)) if letter == open => quote = None,
            ('\'' | '"', None) => {
                quote = Some(letter);
                word.get_or_insert_default().1 |= letter == '\'';
            }
            ('\\', None) => word.get_or_insert_default().0.extend(letters.next()),
            (_, None) if letter.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().0.push(letter),
        }
    }
    words.extend(word);
    quote.map_or(Ok(words), |open| Err(ParseError(format!("a {open} is never closed"))))
}

#[cfg(test)]
mod tests {
    use muster_wire::tasks::Tasks;

    use super::*;

    #[test]
    fn each_rank_gets_its_line_however_the_file_was_saved() {
        let text = "\u{feff}# ranks\r\n0,2-3 echo offset:%o\r\n\r\n 1\tsh -c 'echo %t' \\\r\n a\\ b\r\n* echo task:%t";
        let tasks = Tasks { programs: parse(text).unwrap(), ..Tasks::default() };
        let command =
            |rank| tasks.command(rank).unwrap().iter().map(|word| word.lossy()).collect::<Vec<_>>().join("|");
        assert_eq!([3, 1, 9].map(command), ["echo|offset:2", "sh|-c|echo %t|a b", "echo|task:9"]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, line, cause) in [
            ("0-2 a\n2 b", 2, "rank 2"),
            ("* a\n1 b", 2, "last"),
            ("\n0", 2, "no program"),
            ("0 a 'b", 1, "never closed"),
            ("# nothing", 1, "no program"),
        ] {
            let (at, error) = parse(text).unwrap_err();
            assert!(at == line && error.0.contains(cause), "{text}: {at}: {error}");
        }
    }
}
