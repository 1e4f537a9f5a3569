//! The user's terminal, while `--pty` joins it to a task's.

use std::io::{self, stdin};

use muster_wire::tasks::Window;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

/// While this lives, every key goes to the task, Ctrl-C too.
pub struct Raw {
    earlier: Termios,
}

impl Raw {
    pub fn enter() -> io::Result<Self> {
        let earlier = tcgetattr(stdin())?;
        let mut raw = earlier.clone();
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Self { earlier })
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // A terminal that has hung up needs no mending.
        let _ = tcsetattr(stdin(), SetArg::TCSADRAIN, &self.earlier);
    }
}

/// Zeroes, which programs take for "unknown", if the terminal does not say.
pub fn window() -> Window {
    let size = rustix::termios::tcgetwinsize(stdin());
    size.map_or(Window::default(), |size| Window { rows: size.ws_row, columns: size.ws_col })
}
