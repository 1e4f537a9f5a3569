//! `--uid` and `--gid`. The controller learns who calls from the connection, so root's command becomes that user.

use std::ffi::CString;

use nix::unistd::{self, Gid, Group, Uid, User};

use super::{Error, Result};

/// By name or number.
pub fn user(name: &str) -> Result<User> {
    let found = name.parse().map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)));
    found?.ok_or_else(|| Error::cause(format!("this host has no user {name:?}")))
}

/// By name or number.
pub fn group(name: &str) -> Result<Gid> {
    if let Ok(gid) = name.parse() {
        return Ok(Gid::from_raw(gid));
    }
    let found =
        Group::from_name(name)?.ok_or_else(|| Error::cause(format!("this host has no group {name:?}")))?;
    Ok(found.gid)
}

/// There is no way back. Call it before connecting.
pub fn assume(user: Option<&User>, group: Option<Gid>) -> Result {
    if user.is_none_or(|user| user.uid == unistd::geteuid())
        && group.is_none_or(|gid| gid == unistd::getegid())
    {
        return Ok(());
    } else if !unistd::geteuid().is_root() {
        return Err(Error::new("--uid and --gid are only permitted for root"));
    }
    group.or(user.map(|user| user.gid)).map(unistd::setgid).transpose()?;
    if let Some(user) = user {
        unistd::initgroups(&CString::new(user.name.as_str()).map_err(Error::new)?, user.gid)?;
        unistd::setuid(user.uid)?;
    }
    Ok(())
}
