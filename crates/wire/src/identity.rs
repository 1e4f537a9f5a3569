//! Who is at the other end of a local socket. No message ever says so itself.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use muster_model::{Gid, Identity, Shared, Uid};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{self, Group, User};

/// How long a change to a user's groups can go unseen.
const FRESH_FOR: Duration = Duration::from_secs(10);

pub fn peer_of(socket: &impl AsFd) -> io::Result<(Uid, Gid)> {
    let peer = getsockopt(socket, sockopt::PeerCredentials)?;
    Ok((Uid(peer.uid()), Gid(peer.gid())))
}

type Known = HashMap<(Uid, Gid), (Instant, Shared<Identity>)>;

/// Names and groups from the host's user database, which may be a slow server.
#[derive(Default)]
pub struct Directory(Mutex<Known>);

impl Directory {
    pub async fn identify(&self, socket: &impl AsFd) -> io::Result<Shared<Identity>> {
        let (uid, gid) = peer_of(socket)?;
        if let Some((_, identity)) = self.known().get(&(uid, gid)).filter(|(at, _)| at.elapsed() < FRESH_FOR)
        {
            return Ok(identity.clone());
        }
        let identity = Shared::new(tokio::task::spawn_blocking(move || look_up(uid, gid)).await??);
        let mut known = self.known();
        known.retain(|_, (at, _)| at.elapsed() < FRESH_FOR);
        known.insert((uid, gid), (Instant::now(), identity.clone()));
        Ok(identity)
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A uid with no account, as in many containers, is known by its number and has no further groups.
pub fn look_up(uid: Uid, gid: Gid) -> io::Result<Identity> {
    let primary = unistd::Gid::from_raw(gid.0);
    let user = User::from_uid(uid.0.into())?;
    let groups = match &user {
        Some(user) => unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?,
        None => vec![primary],
    };
    Ok(Identity {
        uid,
        gid,
        groups: groups.iter().map(|group| Gid(group.as_raw())).collect(),
        user: user.map_or_else(|| uid.to_string(), |user| user.name).into(),
        group: Group::from_gid(primary)?.map_or_else(|| gid.to_string(), |group| group.name).into(),
    })
}
