//! Starting [`crate::task_hooks`] around a step's tasks.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use muster_model::{Bytes, Exit};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;

use super::assignment::Assignment;
use super::environment::Environment;
use super::family;
use super::process::{Process, THIS_PROGRAM};
use super::running::Supervisor;

#[derive(Default)]
pub struct TaskEpilogs {
    /// The variables and the folder of each task that is owed one.
    owed: HashMap<Pid, (Environment, CString)>,
    /// Each with a file that takes its complaint.
    running: HashMap<Pid, File>,
}

/// The words to put before a task's own for [`THIS_PROGRAM`], or none if it has no prolog.
pub fn prolog_words(assignment: &Assignment<'_>) -> Vec<Bytes> {
    let (site, tasks) = (assignment.host.config.hooks.task_prolog.as_deref(), &assignment.tasks);
    let prologs = site.into_iter().chain(tasks.prolog.as_ref().map(Bytes::as_path));
    let mut words: Vec<Bytes> = prologs.map(|path| option("task-prolog", path)).collect();
    if !words.is_empty() {
        words.insert(0, "slurmd".into());
        words.extend([option("search-path", tasks.search_path.as_path()), "--".into()]);
    }
    words
}

fn epilog_words(assignment: &Assignment<'_>) -> impl Iterator<Item = Bytes> {
    let user = assignment.tasks.epilog.as_ref().map(|path| option("user-epilog", path.as_path()));
    user.into_iter()
        .chain(assignment.host.config.hooks.task_epilog.iter().map(|path| option("site-epilog", path)))
}

fn option(name: &str, value: &Path) -> Bytes {
    [b"--", name.as_bytes(), b"=", value.as_os_str().as_encoded_bytes()].concat().into()
}

impl TaskEpilogs {
    pub fn owe(&mut self, task: Pid, assignment: &Assignment<'_>, environment: Environment, work_dir: &CStr) {
        if epilog_words(assignment).next().is_some() {
            self.owed.insert(task, (environment, work_dir.into()));
        }
    }

    /// Signals to the step pass these by, with their children, so that a task that is killed is still cleaned up after.
    pub fn has(&self, pid: Pid) -> bool {
        self.running.contains_key(&pid)
    }

    pub fn are_over(&self) -> bool {
        self.running.is_empty()
    }

    /// From now on they are processes like any other, and no more start.
    pub fn disown(&mut self) {
        *self = Self::default();
    }
}

impl Supervisor<'_> {
    /// For every child that is reaped.
    pub fn follow_with_epilog(&mut self, pid: Pid, exit: Exit) {
        if let Some(mut errors) = self.epilogs.running.remove(&pid).filter(|_| exit != Exit::SUCCESS) {
            let mut said = String::new();
            let _ = errors.rewind().and_then(|()| errors.take(8192).read_to_string(&mut said));
            said.lines()
                .filter_map(|line| line.strip_prefix("slurmstepd: error: "))
                .for_each(|line| self.say(line));
        }
        if let Some((environment, work_dir)) = self.epilogs.owed.remove(&pid)
            && let Err(error) = self.start_epilog(pid, &environment, &work_dir)
        {
            self.say(&format!("TaskEpilog failed: {error}"));
        }
    }

    /// The step's processes, parents first, but for its epilogs.
    pub fn processes(&self) -> Vec<Pid> {
        family::descendants_but(|pid| self.epilogs.has(pid))
    }

    fn start_epilog(&mut self, task: Pid, environment: &Environment, work_dir: &CStr) -> io::Result<()> {
        let errors = File::from(memfd_create("epilog", MFdFlags::MFD_CLOEXEC)?);
        let first = ["slurmd".into(), Bytes::from(&*format!("--after-task={task}"))];
        let words = first.into_iter().chain(epilog_words(self.assignment));
        let process = Process {
            arguments: &words.map(|word| CString::new(&*word)).collect::<Result<Vec<_>, _>>()?,
            work_dir,
            streams: [None, None, Some(errors.as_fd())],
            ..Process::of(self.assignment, THIS_PROGRAM, environment)
        };
        let pid = process.start()?.pid;
        self.epilogs.running.insert(pid, errors);
        Ok(())
    }
}
