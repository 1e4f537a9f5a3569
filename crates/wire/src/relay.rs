//! Passes the requests of this host's commands to the leading controller, and vouches for who sent them.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use muster_model::{Identity, Uid};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink, split};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::frame;
use crate::identity::{Directory, peer_of};
use crate::link::Role;
use crate::local::{Door, Site};
use crate::pilot::Pilot;
use crate::request::Reply;

const MOST_COMMANDS: usize = 16_384;
const DOOR_RETRY: Duration = Duration::from_millis(500);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// For a command that has been turned away to read why.
const PARTING: Duration = Duration::from_secs(5);

struct Relay {
    pilot: Arc<Pilot>,
    directory: Directory,
    most: usize,
    open: Mutex<HashMap<Uid, usize>>,
}

/// Serves the host's relay door, for ever.
pub async fn serve(site: Site, pilot: Arc<Pilot>) {
    let listener = loop {
        match listen(&site) {
            Ok(listener) => break listener,
            // Another daemon on this host serves, for now.
            Err(_) => sleep(DOOR_RETRY).await,
        }
    };
    // Each command takes two descriptors, and half of them all are kept for steps.
    let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as usize);
    let most = MOST_COMMANDS.min(files / 4);
    let relay = Arc::new(Relay { pilot, directory: Directory::default(), most, open: Mutex::default() });
    loop {
        match listener.accept().await {
            Ok((command, _)) => drop(tokio::spawn(relay.clone().admit(command))),
            Err(error) => {
                tracing::warn!("cannot take a command's call: {error}");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

fn listen(site: &Site) -> io::Result<UnixListener> {
    let listener = site.listen(Door::Relay)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

impl Relay {
    /// A command that is hung up on tries again.
    async fn admit(self: Arc<Self>, command: UnixStream) {
        let Some((uid, _)) = peer_of(&command).ok().filter(|&(uid, _)| self.take_place(uid)) else {
            return;
        };
        let passed = async {
            let caller = self.directory.identify(&command).await?;
            pass(command, &caller, &self.pilot).await
        };
        passed.await.unwrap_or_else(|error| tracing::debug!("relaying for uid {uid}: {error}"));
        self.open().retain(|&user, count| {
            *count -= usize::from(user == uid);
            *count > 0
        });
    }

    /// One user may have half of the places.
    fn take_place(&self, uid: Uid) -> bool {
        let mut open = self.open();
        let has_room =
            open.values().sum::<usize>() < self.most && open.get(&uid).is_none_or(|&own| own < self.most / 2);
        if has_room {
            *open.entry(uid).or_default() += 1;
        }
        has_room
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Uid, usize>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Carries one command's connection until either end hangs up, or another controller takes the lead.
pub async fn pass(mut command: UnixStream, caller: &Identity, pilot: &Pilot) -> io::Result<()> {
    let (mut controller, leader) = match pilot.dial().await {
        Ok(dialled) => dialled,
        Err(cause) => return turn_away(command, &cause.to_string()).await,
    };
    if has_left(&command) {
        return controller.shutdown().await;
    }
    let ((mut requests, mut replies), (mut answers, mut questions)) = (command.split(), split(controller));
    questions.write_all(&frame::framed(&leader.hello(Role::Relay(caller.clone())))).await?;
    let carry = async {
        let result = tokio::select! {
            result = copy(&mut requests, &mut questions) => result,
            result = copy(&mut answers, &mut replies) => result,
        };
        // A command that dies with a reply unread is an error here, and has hung up all the same.
        questions.shutdown().await.and(result.map(drop))
    };
    pilot.unless_replaced(leader, carry).await
}

/// Tells a command why nothing can be done for it now. It may try again.
pub async fn turn_away(mut command: impl AsyncRead + AsyncWrite + Unpin, cause: &str) -> io::Result<()> {
    command.write_all(&frame::framed(&Reply::Unavailable(cause.into()))).await?;
    command.flush().await?;
    // Its request has to be taken, or it would fail to write and never read the cause.
    timeout(PARTING, copy(&mut command, &mut sink())).await?.map(drop)
}

/// A daemon that was frozen finds old requests at its door. Their senders have given up or been served elsewhere.
pub fn has_left(command: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(command.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}
