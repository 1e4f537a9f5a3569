//! Pseudo-terminals, for `--pty` and for `--unbuffered`.

#![expect(unsafe_code, reason = "ioctl")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use muster_wire::tasks::Window;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{InputFlags, OutputFlags, SetArg, tcgetattr, tcsetattr};

/// The master, which does not block, and the slave, which belongs to the current effective user.
///
/// Without a window, the terminal only serves to make the C library flush each line, and changes no byte.
pub fn open(window: Option<Window>) -> io::Result<(File, File)> {
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    unlockpt(&master)?;
    let slave =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(ptsname_r(&master)?)?;
    let master = File::from(OwnedFd::from(master));
    let mut modes = tcgetattr(&slave)?;
    modes.input_flags.insert(InputFlags::IUTF8);
    modes.output_flags.set(OutputFlags::OPOST, window.is_some());
    tcsetattr(&slave, SetArg::TCSANOW, &modes)?;
    window.map_or(Ok(()), |window| resize(&master, window))?;
    Ok((master, slave))
}

/// The kernel sends SIGWINCH to whatever is in the foreground.
pub fn resize(master: &File, window: Window) -> io::Result<()> {
    let size = libc::winsize { ws_row: window.rows, ws_col: window.columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request reads one `winsize`.
    Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}
