//! Passes the requests of this host's commands to the controller, and vouches for who sent them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use muster_model::Uid;
use muster_wire::identity::{Directory, peer_of};
use muster_wire::link::{Hello, Role};
use muster_wire::local::Door;
use muster_wire::{PROTOCOL_VERSION, frame};
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncWriteExt, copy, split};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::Agent;

const MOST_COMMANDS: usize = 16_384;
const DOOR_RETRY: Duration = Duration::from_millis(500);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

struct Relay {
    agent: Rc<Agent>,
    directory: Directory,
    most: usize,
    open: RefCell<HashMap<Uid, usize>>,
}

pub async fn serve(agent: Rc<Agent>) {
    let listener = loop {
        match listen(&agent) {
            Ok(listener) => break listener,
            // Another node's daemon on this host serves, for now.
            Err(_) => sleep(DOOR_RETRY).await,
        }
    };
    // Each command takes two descriptors, and half of them all are kept for steps.
    let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft as usize);
    let most = MOST_COMMANDS.min(files / 4);
    let relay = Rc::new(Relay { agent, directory: Directory::default(), most, open: RefCell::default() });
    loop {
        match listener.accept().await {
            Ok((command, _)) => drop(spawn_local(relay.clone().admit(command))),
            Err(error) => {
                tracing::warn!("cannot take a command's call: {error}");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

fn listen(agent: &Agent) -> io::Result<UnixListener> {
    let listener = agent.site.listen(Door::Relay)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

impl Relay {
    /// A command that is hung up on tries again.
    async fn admit(self: Rc<Self>, command: UnixStream) {
        let Some((uid, _)) = peer_of(&command).ok().filter(|&(uid, _)| self.has_room_for(uid)) else {
            return;
        };
        *self.open.borrow_mut().entry(uid).or_default() += 1;
        if let Err(error) = self.pass(command).await {
            tracing::debug!("relaying for uid {uid}: {error}");
        }
        self.open.borrow_mut().retain(|&user, count| {
            *count -= usize::from(user == uid);
            *count > 0
        });
    }

    /// One user may have half of the places.
    fn has_room_for(&self, uid: Uid) -> bool {
        let open = self.open.borrow();
        open.values().sum::<usize>() < self.most && open.get(&uid).is_none_or(|&own| own < self.most / 2)
    }

    async fn pass(&self, mut command: UnixStream) -> io::Result<()> {
        let identity = self.directory.identify(&command).await?;
        let mut controller = self.agent.dialler.dial(&self.agent.host().config).await?;
        let hello = Hello { version: PROTOCOL_VERSION, role: Role::Relay((*identity).clone()) };
        controller.write_all(&frame::framed(&hello)).await?;
        let ((mut requests, mut replies), (mut answers, mut questions)) =
            (command.split(), split(controller));
        let result = tokio::select! {
            result = copy(&mut requests, &mut questions) => result,
            result = copy(&mut answers, &mut replies) => result,
        };
        // A command that dies with a reply unread is an error here, and has hung up all the same.
        questions.shutdown().await.and(result.map(drop))
    }
}
