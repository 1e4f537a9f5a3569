//! A few bytes with a descriptor, between the processes of one daemon.

#![expect(unsafe_code, reason = "descriptors that arrive as numbers")]

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

pub fn send(
    socket: impl AsFd,
    bytes: &[u8],
    enclosed: Option<BorrowedFd<'_>>,
    flags: MsgFlags,
) -> io::Result<()> {
    let numbers = enclosed.map(|descriptor| descriptor.as_raw_fd());
    let rights = numbers.is_some().then_some(ControlMessage::ScmRights(numbers.as_slice()));
    let (socket, flags) = (socket.as_fd().as_raw_fd(), flags | MsgFlags::MSG_NOSIGNAL);
    sendmsg::<()>(socket, &[IoSlice::new(bytes)], rights.as_slice(), flags, None)?;
    Ok(())
}

/// `None` once the other end is gone.
pub fn receive<const N: usize>(
    socket: impl AsFd,
    flags: MsgFlags,
) -> io::Result<Option<([u8; N], Option<OwnedFd>)>> {
    let (mut bytes, mut space) = ([0; N], nix::cmsg_space!(RawFd));
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let flags = flags | MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut parts, Some(&mut space), flags)?;
    let number = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::ScmRights(descriptors) => descriptors.first().copied(),
        _ => None,
    });
    // SAFETY: the kernel has just made this descriptor for us, and nothing else knows it.
    let enclosed = number.map(|number| unsafe { OwnedFd::from_raw_fd(number) });
    Ok((message.bytes > 0).then_some((bytes, enclosed)))
}
