//! What both daemons do before they serve: detach, claim a pid file and open a log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::getpid;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, reload};

use crate::request::Instruction;

/// Leaves the terminal and goes on in the background. Call it before any thread is started.
pub fn detach() -> io::Result<()> {
    Ok(nix::unistd::daemon(true, false)?)
}

static LOG_LEVEL: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();
static LOG_FILE: Mutex<Option<(PathBuf, File)>> = Mutex::new(None);

/// Logs to `file`, and to standard error if in the `foreground` or if there is no file.
pub fn start_log(file: Option<&Path>, level: LevelFilter, foreground: bool) -> io::Result<()> {
    *log_file() = file.map(|path| open_log(path).map(|file| (path.into(), file))).transpose()?;
    let writer = match file {
        Some(_) if foreground => BoxMakeWriter::new((|| LogFile).and(io::stderr)),
        Some(_) => BoxMakeWriter::new(|| LogFile),
        None => BoxMakeWriter::new(io::stderr),
    };
    let (filter, handle) = reload::Layer::new(level);
    let _ = LOG_LEVEL.set(handle);
    let log = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    Registry::default().with(filter).with(log.with_writer(writer)).try_init().map_err(io::Error::other)
}

/// Does to this daemon what `scontrol setdebug` or `scontrol shutdown` asks.
pub fn obey(instruction: Instruction) {
    tracing::info!("an admin asks for {instruction:?}");
    let done = match (instruction, LOG_LEVEL.get()) {
        (Instruction::LogLevel(rank), Some(level)) => {
            level.reload(log_level(rank.into())).map_err(io::Error::other)
        }
        (Instruction::LogLevel(_), None) | (Instruction::CheckHealth | Instruction::Reboot, _) => Ok(()),
        (Instruction::Stop, _) => kill(getpid(), Signal::SIGTERM).map_err(io::Error::from),
    };
    done.unwrap_or_else(|error| tracing::error!("{instruction:?}: {error}"));
}

/// See [`Instruction::LogLevel`].
pub fn log_level(rank: usize) -> LevelFilter {
    let levels =
        [LevelFilter::OFF, LevelFilter::ERROR, LevelFilter::INFO, LevelFilter::DEBUG, LevelFilter::TRACE];
    levels[rank.min(levels.len() - 1)]
}

/// Opens the log anew after it has been rotated. Sites ask for that with SIGUSR2.
pub fn reopen_log() -> io::Result<()> {
    log_file().as_mut().map_or(Ok(()), |(path, file)| open_log(path).map(|new| *file = new))
}

fn open_log(path: &Path) -> io::Result<File> {
    create(path, File::options().append(true).mode(0o600))
}

fn log_file() -> MutexGuard<'static, Option<(PathBuf, File)>> {
    LOG_FILE.lock().unwrap_or_else(PoisonError::into_inner)
}

struct LogFile;

impl Write for LogFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        log_file().as_mut().map_or(Ok(bytes.len()), |(_, file)| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Raises the limit on open files as far as allowed: each node, command and step is a connection.
pub fn allow_many_files() -> io::Result<u64> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    Ok(most)
}

/// A pid file that is locked while its daemon lives, and removed when it stops cleanly.
pub struct PidFile {
    path: PathBuf,
    file: File,
}

impl PidFile {
    /// The lock passes to a child made by `fork`, so a child that outlives the daemon has to close it.
    pub fn claim(path: &Path) -> io::Result<Self> {
        let file = create(path, File::options().write(true).truncate(false).mode(0o644))?;
        if file.try_lock().is_err() {
            let holder = std::fs::read_to_string(path).unwrap_or_default();
            let cause =
                format!("already running as process {}, which holds {}", holder.trim(), path.display());
            return Err(io::Error::new(io::ErrorKind::AddrInUse, cause));
        }
        let claimed = Self { path: path.into(), file };
        claimed.record()?;
        Ok(claimed)
    }

    /// Writes this process's id, which [`detach`] changes.
    pub fn record(&self) -> io::Result<()> {
        self.file.set_len(0)?;
        io::Seek::rewind(&mut &self.file)?;
        writeln!(&self.file, "{}", std::process::id())
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        // A daemon that has given up root may not be allowed to, and an unlocked file stops nobody.
        let _ = std::fs::remove_file(&self.path);
    }
}

fn create(path: &Path, options: &mut std::fs::OpenOptions) -> io::Result<File> {
    let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    made.and_then(|()| options.create(true).open(path))
        .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))
}
