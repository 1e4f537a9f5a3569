//! Finds the files, follows `Include`, and yields their lines.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::Place;
use crate::report::{Outcome, Report, error, warning};
use crate::syntax::{self, Line};

const LARGEST_FILE: u64 = 64 << 20;
const DEEPEST_INCLUDE: usize = 16;
const MOST_INCLUDES: usize = 10_000;

#[derive(Clone, Copy)]
pub(crate) enum Files<'a> {
    /// With the name and text of each file that has been read.
    Disk(&'a RefCell<Vec<(String, String)>>),
    /// Names and contents.
    Given(&'a [(&'a str, &'a str)]),
}

/// One file with all that it includes.
struct Inclusion<'a> {
    files: Files<'a>,
    /// Relative names start here, however deep the file that holds them.
    folder: &'a Path,
    cluster_name: Option<String>,
    open: Vec<PathBuf>,
    includes: usize,
    lines: Vec<Line>,
    report: &'a mut Report,
}

impl Files<'_> {
    pub fn read(self, path: &Path) -> io::Result<String> {
        let seen = match self {
            Self::Disk(seen) => seen,
            Self::Given(files) => {
                let found = files.iter().find(|(name, _)| Path::new(name) == path);
                return found.map(|(_, text)| text.to_string()).ok_or(ErrorKind::NotFound.into());
            }
        };
        let mut bytes = Vec::new();
        if File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
            return Err(io::Error::other(format!("it is over the limit of {} MiB", LARGEST_FILE >> 20)));
        }
        let text = String::from_utf8_lossy(&bytes).into_owned();
        seen.borrow_mut().push((path.to_string_lossy().into_owned(), text.clone()));
        Ok(text)
    }

    /// The files that fit `pattern`, in alphabetical order.
    pub fn matching(self, folder: &Path, pattern: &str) -> Outcome<Vec<PathBuf>> {
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let pattern = pattern.to_string_lossy();
        let malformed = |cause: glob::PatternError| error(format!("{pattern}: {}", cause.msg));
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut paths: Vec<PathBuf> = match self {
            Self::Disk(_) => glob::glob_with(&pattern, options)
                .map_err(malformed)?
                .collect::<Result<_, _>>()
                .map_err(|cause| error(cause.to_string()))?,
            Self::Given(files) => {
                let pattern = glob::Pattern::new(&pattern).map_err(malformed)?;
                let names = files.iter().map(|(name, _)| name);
                names.filter(|name| pattern.matches_with(name, options)).map(PathBuf::from).collect()
            }
        };
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    /// The lines of `text`, which was read from `path`, and of the files that it includes.
    pub fn lines(
        self,
        path: &Path,
        text: &str,
        cluster_name: Option<&str>,
        report: &mut Report,
    ) -> Vec<Line> {
        let mut inclusion = Inclusion {
            files: self,
            folder: path.parent().unwrap_or(Path::new("")),
            cluster_name: cluster_name.map(String::from),
            open: Vec::new(),
            includes: 0,
            lines: Vec::new(),
            report,
        };
        inclusion.add_file(path, text);
        inclusion.lines
    }
}

impl Place {
    pub(crate) fn whole(file: &Path) -> Self {
        Self { file: file.into(), line: 0 }
    }
}

impl Inclusion<'_> {
    fn add_file(&mut self, path: &Path, text: &str) {
        if text.contains('\0') {
            return self.report.add(&Place::whole(path), error("this is not UTF-8 text: save it as UTF-8"));
        }
        self.open.push(path.into());
        for line in syntax::lines(path, text) {
            if let Some(target) = line.include() {
                let outcome = target.and_then(|target| self.include(target));
                self.report.check(&line.place, outcome.map_err(|problem| problem.about("Include")));
            } else {
                self.lines.push(line);
            }
        }
        self.open.pop();
    }

    fn cluster_name(&mut self) -> Outcome<&str> {
        if self.cluster_name.is_none() {
            let mut pairs = self.lines.iter().flat_map(|line| line.pairs().unwrap_or_default());
            let pair = pairs.find(|pair| pair.is("ClusterName"));
            self.cluster_name = pair.map(|pair| pair.value.to_lowercase());
        }
        self.cluster_name.as_deref().ok_or_else(|| error("%c needs ClusterName on an earlier line"))
    }

    fn include(&mut self, target: &str) -> Outcome {
        let target =
            if target.contains("%c") { target.replace("%c", self.cluster_name()?) } else { target.into() };
        if !target.contains(['*', '?', '[']) {
            return self.include_file(&self.folder.join(target));
        }
        let paths = self.files.matching(self.folder, &target)?;
        if paths.is_empty() {
            return Err(warning(format!("no file matches {target}")));
        }
        paths.iter().try_for_each(|path| self.include_file(path))
    }

    fn include_file(&mut self, path: &Path) -> Outcome {
        self.includes += 1;
        if self.open.iter().any(|open| open == path) {
            return Err(error(format!("{} includes itself", path.display())));
        }
        if self.open.len() > DEEPEST_INCLUDE || self.includes > MOST_INCLUDES {
            return Err(error(format!(
                "the limits are {MOST_INCLUDES} files and a depth of {DEEPEST_INCLUDE}"
            )));
        }
        let text = self.files.read(path);
        self.add_file(
            path,
            &text.map_err(|cause| error(format!("cannot read {}: {cause}", path.display())))?,
        );
        Ok(())
    }
}
