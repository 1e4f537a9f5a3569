//! What `--input`, `--output` and `--error` mean: who opens which file, and which tasks are joined to it.

use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use muster_model::variables::{FileContext, Spread, file_name, spread_of};
use muster_model::{Bytes, Job, OpenMode, StepId, Streams};
use muster_wire::local::Site;
use muster_wire::tasks::{Route, Tasks};
use nix::fcntl::OFlag;

use super::sink::duplicate;
use crate::cli::{Error, Result};

/// The command's ends of the tasks' streams.
pub struct Ends {
    pub input: Option<File>,
    pub output: File,
    pub error: File,
}

pub struct Routes<'a> {
    job: &'a Job,
    work_dir: Bytes,
    open_mode: Option<OpenMode>,
    has_input: bool,
    /// For input, output and errors, the pattern of a file that is opened here, and the file once it is.
    files: [Option<(Bytes, Option<File>)>; 3],
}

impl<'a> Routes<'a> {
    /// Fills in the routes of `tasks`. Files are opened now if they can be, so that a bad name starts nothing.
    pub fn choose(streams: &Streams, job: &'a Job, tasks: &mut Tasks) -> Result<Self> {
        let count = tasks.resources.tasks.or(job.run.as_ref().map(|run| run.allocation.tasks())).unwrap_or(1);
        let given = [
            &streams.input,
            &streams.output,
            if streams.error.is_some() { &streams.error } else { &streams.output },
        ];
        let [input, output, error] = given.map(|given| route(given.as_ref(), count));
        let files = [input.1, output.1, error.1].map(|pattern| pattern.map(|pattern| (pattern, None)));
        let is_empty =
            files[0].is_none() && !matches!(input.0, Route::File(_)) && is_null(&duplicate(io::stdin())?);
        (tasks.input, tasks.output, tasks.error) =
            (if is_empty { Route::Nowhere } else { input.0 }, output.0, error.0);
        let has_input = matches!(tasks.input, Route::Srun | Route::Task(_));
        let mut routes =
            Self { job, work_dir: tasks.work_dir.clone(), open_mode: streams.open_mode, has_input, files };
        routes.open_files(None)?;
        Ok(routes)
    }

    pub fn open(&mut self, step: StepId) -> Result<Ends> {
        self.open_files(Some(step))?;
        let [input, output, error] = self.files.each_mut().map(|file| file.take()?.1);
        Ok(Ends {
            input: self.has_input.then(|| input.map_or_else(|| duplicate(io::stdin()), Ok)).transpose()?,
            output: output.map_or_else(|| duplicate(io::stdout()), Ok)?,
            error: error.map_or_else(|| duplicate(io::stderr()), Ok)?,
        })
    }

    /// Until the step has its number, a file whose name needs that is left for later.
    fn open_files(&mut self, step: Option<StepId>) -> Result {
        for (position, role) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
            let Some((pattern, None)) = &self.files[position] else { continue };
            let path = self.path(pattern, step.unwrap_or(StepId::Numbered(0)));
            if step.is_none() && path != self.path(pattern, StepId::Numbered(1)) {
                continue;
            }
            let file = if position == 0 { File::open(&path) } else { self.create(&path) };
            let failed =
                |cause| Error::new(format!("Could not open {role} file: {cause}")).because(path.display());
            self.files[position] = Some((pattern.clone(), Some(file.map_err(failed)?)));
        }
        Ok(())
    }

    fn path(&self, pattern: &[u8], step: StepId) -> PathBuf {
        let name = file_name(pattern, self.job, FileContext { step, host: None, node: 0, rank: 0 });
        self.work_dir.as_path().join(name.as_path())
    }

    /// Writes always append, so that output and errors can share a file.
    fn create(&self, path: &std::path::Path) -> io::Result<File> {
        let sites_choice = || Site::from_environment().setting("JobFileAppend").map(|value| value != "0");
        let stated = self.open_mode.map(|mode| mode == OpenMode::Append).or_else(sites_choice);
        let truncate = !stated.unwrap_or(self.job.restarts > 0);
        path.parent().filter(|folder| !folder.exists()).map_or(Ok(()), std::fs::create_dir_all)?;
        File::options()
            .write(true)
            .create(true)
            .truncate(truncate)
            .custom_flags(OFlag::O_APPEND.bits())
            .open(path)
    }
}

/// The route, and the pattern of the one file that stands behind this command, if one does.
fn route(given: Option<&Bytes>, tasks: u32) -> (Route, Option<Bytes>) {
    let Some(given) = given else { return (Route::Srun, None) };
    let word = given.lossy().to_ascii_lowercase();
    match (word.as_str(), word.parse::<u32>()) {
        ("all" | "-", _) => (Route::Srun, None),
        ("none" | "/dev/null", _) => (Route::Nowhere, None),
        (_, Ok(rank)) if rank < tasks => (Route::Task(rank), None),
        _ if spread_of(given) == Spread::One => (Route::Srun, Some(given.clone())),
        _ => (Route::File(given.clone()), None),
    }
}

/// With nothing to read, the tasks need no pipes.
fn is_null(file: &File) -> bool {
    let identity = |found: std::fs::Metadata| (found.dev(), found.ino());
    file.metadata().map(identity).ok() == std::fs::metadata("/dev/null").map(identity).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_a_rank_and_a_pattern_each_choose_their_route() {
        let route = |given: &str| route(Some(&given.into()), 4);
        assert_eq!(route("NONE"), (Route::Nowhere, None));
        assert_eq!(route("3"), (Route::Task(3), None));
        assert_eq!(route("2027"), (Route::Srun, Some("2027".into())));
        assert_eq!(route("out-%j"), (Route::Srun, Some("out-%j".into())));
        assert_eq!(route("out-%t"), (Route::File("out-%t".into()), None));
    }
}
