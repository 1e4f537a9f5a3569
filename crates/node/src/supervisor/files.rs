//! The user's files and folders, which are only ever touched with the user's rights.

use std::collections::HashMap;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use muster_model::variables::{FileContext, file_name};
use muster_model::{Fault, OpenMode};
use nix::fcntl::{AT_FDCWD, AtFlags, FcntlArg, OFlag, fcntl};
use nix::unistd::{AccessFlags, faccessat};

use super::assignment::Assignment;
use crate::host;

/// Opens the files that patterns name. Streams that name the same output file share it.
pub struct Files<'a> {
    assignment: &'a Assignment<'a>,
    outputs: HashMap<PathBuf, Rc<File>>,
}

impl<'a> Files<'a> {
    pub fn new(assignment: &'a Assignment<'a>) -> Self {
        Self { assignment, outputs: HashMap::new() }
    }

    pub fn input(&self, pattern: &[u8], rank: u32) -> Result<File, Fault> {
        self.open("input", &self.path(pattern, rank), |path| {
            open(path, File::options().read(true), OFlag::empty())
        })
    }

    pub fn output(&mut self, pattern: &[u8], rank: u32) -> Result<Rc<File>, Fault> {
        let path = self.path(pattern, rank);
        if let Some(file) = self.outputs.get(&path) {
            return Ok(file.clone());
        }
        let truncate = !self.appends();
        let file = self.open("output", &path, |path| {
            let create =
                || open(path, File::options().write(true).create(true).truncate(truncate), OFlag::O_APPEND);
            match (create(), path.parent()) {
                (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
                    std::fs::create_dir_all(folder).and_then(|()| create())
                }
                (result, _) => result,
            }
        })?;
        Ok(self.outputs.entry(path).or_insert(Rc::new(file)).clone())
    }

    /// Unless the user or the site has said, a job that is run again keeps its earlier log.
    fn appends(&self) -> bool {
        let Assignment { tasks, host, .. } = self.assignment;
        let stated = tasks.open_mode.map(|mode| mode == OpenMode::Append).or(host.config.job_file_append);
        stated.unwrap_or(self.assignment.job().restarts > 0)
    }

    fn open(
        &self,
        role: &str,
        path: &Path,
        open: impl FnOnce(&Path) -> io::Result<File>,
    ) -> Result<File, Fault> {
        let fault = |error| {
            self.assignment.fault(format_args!("cannot open {role} file {}: {error}", path.display()))
        };
        self.assignment.owner.act(|| open(path)).map_err(fault)
    }

    fn path(&self, pattern: &[u8], rank: u32) -> PathBuf {
        let (assignment, hostname) = (self.assignment, host::hostname().ok());
        let host = hostname.as_deref().map(host::short);
        let context = FileContext { step: assignment.step(), host, node: assignment.position as u32, rank };
        assignment.tasks.work_dir.as_path().join(file_name(pattern, assignment.job(), context).as_path())
    }
}

/// It does not wait for the other end of a FIFO, because a supervisor that waits cannot be cancelled.
fn open(path: &Path, options: &mut std::fs::OpenOptions, flags: OFlag) -> io::Result<File> {
    let file = options.custom_flags((flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits()).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(flags))?;
    Ok(file)
}

/// Whether the current effective user may enter a folder or run a file.
pub fn may_use(path: &Path) -> io::Result<()> {
    Ok(faccessat(AT_FDCWD, path, AccessFlags::X_OK, AtFlags::AT_EACCESS)?)
}

/// A name with no slash is looked for in `search_path`, and last in the working folder.
pub fn find_program(name: &[u8], search_path: &[u8], work_dir: &Path) -> io::Result<CString> {
    let folders = search_path.split(|&byte| byte == b':').filter(|_| !name.contains(&b'/'));
    let mut candidates =
        folders.map(|folder| work_dir.join(OsStr::from_bytes(folder)).join(OsStr::from_bytes(name)));
    let found = candidates.find(|candidate| candidate.is_file() && may_use(candidate).is_ok());
    Ok(CString::new(found.map_or_else(|| name.to_vec(), |path| path.into_os_string().into_vec()))?)
}
