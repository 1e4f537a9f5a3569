//! Reading a batch script, however it was saved.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use muster_wire::request::MOST_SCRIPT_BYTES;

use super::values::read_at_most;
use crate::cli::{self, Error, Result};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A script that begins with `#!`, and whose lines all end in a line feed alone.
#[derive(Debug, PartialEq, Eq)]
pub struct Script(Vec<u8>);

impl Script {
    pub fn wrapping(command: &OsStr) -> Self {
        Self(
            [b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n", command.as_bytes(), b"\n"]
                .concat(),
        )
    }

    pub fn from_stdin() -> Result<Self> {
        if io::stdin().is_terminal() {
            cli::note("sbatch", "reading the script from the terminal: end it with Ctrl-D");
        }
        let bytes = read_at_most(io::stdin().lock(), MOST_SCRIPT_BYTES);
        Self::from_bytes(&bytes.map_err(|cause| Error::new("Unable to read the script").because(cause))?)
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let bytes = File::open(path).and_then(|file| read_at_most(file, MOST_SCRIPT_BYTES));
        let unreadable = |cause| Error::new(format!("Unable to open file {}", path.display())).because(cause);
        Self::from_bytes(&bytes.map_err(unreadable)?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        check(bytes)?;
        let line_end = if bytes.trim_ascii_end().contains(&b'\n') { b'\n' } else { b'\r' };
        let mut clean = Vec::with_capacity(bytes.len() + 1);
        for line in bytes.split_inclusive(|&byte| byte == line_end) {
            let length = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
            clean.extend_from_slice(&line[..length]);
            clean.push(b'\n');
        }
        Ok(Self(clean))
    }

    /// Each line with its number, from 1.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &[u8])> {
        (1..).zip(self.0.split(|&byte| byte == b'\n'))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

/// A bare name is looked for here, then in the job's working folder, then on `PATH`.
pub fn locate(name: &Path, work_dir: Option<&Path>) -> PathBuf {
    if name.exists() {
        return name.into();
    }
    let is_bare = !name.as_os_str().as_bytes().contains(&b'/');
    let path = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
    let folders = work_dir.map(Path::to_owned).into_iter().chain(std::env::split_paths(&path));
    folders.map(|folder| folder.join(name)).find(|file| file.is_file()).unwrap_or_else(|| name.into())
}

fn check(bytes: &[u8]) -> Result {
    let not_a_script = || Error::new("This does not look like a batch script.  The first");
    let needs_interpreter =
        || not_a_script().because("line has to name an interpreter after #!, as in #!/bin/bash");
    Err(match bytes {
        [] => Error::new("Batch script is empty!"),
        _ if bytes.trim_ascii().is_empty() => Error::new("Batch script contains only whitespace!"),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'#', 0, ..] | [0, b'#', ..] => {
            not_a_script().because("bytes show that it was saved as UTF-16: save it as UTF-8")
        }
        [b'#', b'!', ..] => match bytes.iter().position(|&byte| byte == 0) {
            None => return Ok(()),
            Some(at) => {
                let line = 1 + bytes[..at].iter().filter(|&&byte| byte == b'\n').count();
                Error::new("Batch script contains a NUL character").because(format!("it is on line {line}"))
            }
        },
        _ if bytes.trim_ascii_start().starts_with(b"#!") => {
            needs_interpreter().because("remove the blanks or empty lines before #!")
        }
        _ => needs_interpreter(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_script() {
        let clean = "#!/bin/sh\n\necho 'a'\n";
        let [crlf, cr, twice] = ["\r\n", "\r", "\r\r\n"].map(|end| clean.replace('\n', end));
        for saved in [&crlf, &cr, &twice, &format!("\u{feff}{crlf}"), clean.trim_end(), clean] {
            assert_eq!(Script::from_bytes(saved.as_bytes()).unwrap().0, clean.as_bytes(), "{saved:?}");
        }
    }

    #[test]
    fn a_carriage_return_inside_a_line_stays() {
        let script = b"#!/bin/sh\nprintf 'a\rb'\n";
        assert_eq!(Script::from_bytes(script).unwrap().0, script);
    }

    #[test]
    fn what_is_no_script_is_refused_with_the_cause() {
        let cases: [(&[u8], &str); 6] = [
            (b"", "empty"),
            (b" \n", "whitespace"),
            (b"true\n", "#!"),
            (b"\n#!/bin/sh\n", "empty lines before"),
            (b"\xff\xfe#\0!\0", "UTF-16"),
            (b"#!/bin/sh\n\0", "line 2"),
        ];
        for (bytes, cause) in cases {
            assert!(Script::from_bytes(bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
        assert!(Script::from_file(Path::new("/dev/zero")).unwrap_err().to_string().contains("4 MiB"));
    }
}
