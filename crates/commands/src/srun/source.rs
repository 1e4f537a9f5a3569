//! Reading the tasks' input, on a thread, a chunk each time that the nodes are ready for one.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use nix::errno::Errno;

use super::inbox::{Event, Post};

const CHUNK_BYTES: usize = 256 << 10;
const RETRY: Duration = Duration::from_millis(100);

pub enum Source {
    /// Nothing has been asked for yet, so there is no thread.
    Unread(File),
    Idle(Sender<()>),
    Reading(Sender<()>),
    Over,
}

impl Source {
    /// Asks for the next [`Event::Input`], unless one is on its way.
    pub fn request(&mut self, post: &Post) -> io::Result<()> {
        *self = match std::mem::replace(self, Self::Over) {
            Self::Unread(file) => Self::Reading(spawn(file, post.clone())?),
            Self::Idle(requests) => requests.send(()).map_or(Self::Over, |()| Self::Reading(requests)),
            other => other,
        };
        Ok(())
    }

    pub fn note_chunk(&mut self) {
        if let Self::Reading(requests) = std::mem::replace(self, Self::Over) {
            *self = Self::Idle(requests);
        }
    }
}

fn spawn(mut file: File, post: Post) -> io::Result<Sender<()>> {
    let (sender, requests) = channel();
    std::thread::Builder::new().spawn(move || {
        let (mut chunk, was_terminal) = (vec![0; CHUNK_BYTES], file.is_terminal());
        loop {
            match read(&mut file, &mut chunk) {
                Ok(0) => return post.send(Event::Input(None)),
                Ok(length) => post.send(Event::Input(Some(chunk[..length].into()))),
                Err(_) if was_terminal => return post.send(Event::Input(None)),
                Err(error) => return post.send(Event::ReadFailed(error)),
            }
            if requests.recv().is_err() {
                return;
            }
        }
    })?;
    Ok(sender)
}

/// SIGTTIN is blocked, so in the background a terminal gives an error. The input is then waited for.
fn read(file: &mut File, chunk: &mut [u8]) -> io::Result<usize> {
    loop {
        let error = match file.read(chunk) {
            Ok(length) => return Ok(length),
            Err(error) => error,
        };
        match error.raw_os_error().map(Errno::from_raw) {
            // nohup leaves a standard input that is open for writing only.
            Some(Errno::EBADF) => return Ok(0),
            Some(Errno::EIO) if file.is_terminal() => std::thread::sleep(RETRY),
            _ if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                std::thread::sleep(RETRY)
            }
            _ => return Err(error),
        }
    }
}
