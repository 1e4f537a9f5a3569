//! What libpmix asks of the resource manager. It calls from a thread of its own.

#![expect(unsafe_code, reason = "callbacks from a C library, and to it")]

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use muster_wire::frame;
use muster_wire::mpi::{Group, Request};

use super::abi::{
    BAD_PARAMETER, DONE_AT_ONCE, EVERY_RANK, Info, Module, NOT_FOUND, NOT_SUPPORTED, OnData, OnDone, Proc,
    SUCCESS, Status, Token,
};
use crate::mpi::world::World;

pub static MODULE: Module = Module {
    connected,
    finalized,
    abort,
    fence,
    fetch,
    publish_to_allocate: [0; _],
    job_control,
    later: [0; _],
};

/// The library passes its callbacks no context.
static HOST: OnceLock<Host> = OnceLock::new();

pub struct Host {
    pub world: World,
    node_of_rank: Vec<u32>,
    supervisor: Mutex<UnixStream>,
    waiting: Mutex<HashMap<Awaited, VecDeque<Waiter>>>,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Awaited {
    Fence(Group),
    Rank(u32),
}

struct Waiter(OnData, Token);

// SAFETY: the standard lets any thread of the host call a callback, and the token is only handed back.
unsafe impl Send for Waiter {}

impl Host {
    pub fn install(world: World, supervisor: UnixStream) -> &'static Self {
        let (node_of_rank, supervisor) = (world.node_of_each_rank(), supervisor.into());
        HOST.get_or_init(|| Self { world, node_of_rank, supervisor, waiting: Mutex::default() })
    }

    /// If the supervisor is gone, the main thread finds that out and ends the process.
    pub fn send(&self, request: &Request) {
        let _ = locked(&self.supervisor).write_all(&frame::framed(request));
    }

    /// Answers the oldest call that waits for this.
    pub fn answer(&self, awaited: &Awaited, data: Option<Vec<u8>>) {
        let waiter = locked(&self.waiting).get_mut(awaited).and_then(VecDeque::pop_front);
        let Some(Waiter(on_data, token)) = waiter else { return };
        let status = if data.is_some() { SUCCESS } else { NOT_FOUND };
        let data = Box::new(data.unwrap_or_default());
        let start = if data.is_empty() { std::ptr::null() } else { data.as_ptr() };
        // SAFETY: each waiter is called once, and the bytes live until the library calls `release`.
        unsafe { on_data(status, start, data.len(), token, Some(release), Box::into_raw(data).cast()) };
    }

    fn ask(&self, request: &Request, awaited: Awaited, waiter: Waiter) -> Status {
        locked(&self.waiting).entry(awaited).or_default().push_back(waiter);
        self.send(request);
        SUCCESS
    }

    fn node_of(&self, member: &Proc) -> Option<u32> {
        self.node_of_rank.get(member.rank as usize).copied().filter(|_| member.is_in(&self.world.namespace))
    }

    /// The group, and how many nodes it is on. `None` if a member is not of this step.
    fn group(&self, members: &[Proc]) -> Option<(Group, u32)> {
        if members.iter().any(|member| member.rank == EVERY_RANK) {
            let is_ours = members.iter().all(|member| member.is_in(&self.world.namespace));
            return is_ours.then(|| (Group::Pmix(Vec::new()), self.world.nodes.len() as u32));
        }
        let nodes: HashSet<u32> = members.iter().map(|member| self.node_of(member)).collect::<Option<_>>()?;
        let mut ranks: Vec<u32> = members.iter().map(|member| member.rank).collect();
        ranks.sort_unstable();
        Some((Group::Pmix(ranks), nodes.len() as u32))
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// `start` is null, or points to `length` items that outlive the result.
unsafe fn items<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller promises it.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

unsafe extern "C" fn release(data: Token) {
    // SAFETY: this is the box that `answer` made, and the library releases it once.
    drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
}

extern "C" fn connected(client: &Proc, _: Token, _: OnDone, _: Token) -> Status {
    HOST.wait().send(&Request::Initialized(client.rank));
    DONE_AT_ONCE
}

extern "C" fn finalized(client: &Proc, _: Token, _: OnDone, _: Token) -> Status {
    HOST.wait().send(&Request::Finalized(client.rank));
    DONE_AT_ONCE
}

/// The whole step ends, whichever ranks were named. There is no answer: the rank waits to be killed.
unsafe extern "C" fn abort(
    client: &Proc,
    _: Token,
    code: c_int,
    message: *const c_char,
    _: *const Proc,
    _: usize,
    _: OnDone,
    _: Token,
) -> Status {
    // SAFETY: the message is null or a C string.
    let message = if message.is_null() { c"" } else { unsafe { CStr::from_ptr(message) } };
    let message = message.to_string_lossy().into_owned().into();
    HOST.wait().send(&Request::Abort { rank: client.rank, code, message });
    SUCCESS
}

unsafe extern "C" fn fence(
    members: *const Proc,
    count: usize,
    _: *const Info,
    _: usize,
    data: *const u8,
    length: usize,
    on_data: OnData,
    token: Token,
) -> Status {
    // SAFETY: the library gives each array with its length, for the time of this call.
    let (members, data) = unsafe { (items(members, count), items(data, length)) };
    let Some((group, nodes)) = HOST.wait().group(members) else { return BAD_PARAMETER };
    let request = Request::Fence { group: group.clone(), nodes, data: data.to_vec().into() };
    HOST.wait().ask(&request, Awaited::Fence(group), Waiter(on_data, token))
}

extern "C" fn fetch(owner: &Proc, _: *const Info, _: usize, on_data: OnData, token: Token) -> Status {
    let Some(node) = HOST.wait().node_of(owner) else { return NOT_FOUND };
    let rank = owner.rank;
    HOST.wait().ask(&Request::Fetch { rank, node }, Awaited::Rank(rank), Waiter(on_data, token))
}

/// The library serves requests to remove files itself, but only for a host that has this function.
extern "C" fn job_control(
    _: *const Proc,
    _: *const Proc,
    _: usize,
    _: *const Info,
    _: usize,
    _: Token,
    _: Token,
) -> Status {
    NOT_SUPPORTED
}

pub unsafe extern "C" fn supply(status: Status, data: *const u8, length: usize, rank: Token) {
    // SAFETY: the library gives the bytes with their length, for the time of this call.
    let data = (status == SUCCESS).then(|| unsafe { items(data, length) }.to_vec().into());
    HOST.wait().send(&Request::Supply(rank.addr() as u32, data));
}
