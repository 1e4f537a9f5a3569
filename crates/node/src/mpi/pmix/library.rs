//! The system's libpmix, loaded at run time and called as a server.

#![expect(unsafe_code, reason = "calls into a C library")]

use std::ffi::{CStr, CString, c_char, c_int};
use std::net::SocketAddr;
use std::ptr::null_mut;

use anyhow::{Context, Result, bail};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, Symbol};
use nix::unistd::{getegid, geteuid};

use super::abi::{DONE_AT_ONCE, Info, Infos, Module, OnDone, OnSupply, Proc, SUCCESS, Status, Token};

/// Every version since 2 has this name.
const FILE: &str = "libpmix.so.2";

/// Given no callback, the library's functions return when their work is done.
pub struct Pmix(Library);

impl Pmix {
    pub fn load() -> Result<Self> {
        // SAFETY: the library's initialisers have no preconditions. Its plugins need its symbols to be global.
        Ok(Self(unsafe { Library::open(Some(FILE), RTLD_LAZY | RTLD_GLOBAL) }?))
    }

    pub fn start(&self, module: &'static Module, settings: &Infos) -> Result<()> {
        type Call = unsafe extern "C" fn(&Module, *const Info, usize) -> Status;
        let settings = settings.as_slice();
        // SAFETY: the library only reads the module and the settings.
        self.call("PMIx_server_init", |call: Call| unsafe { call(module, settings.as_ptr(), settings.len()) })
    }

    pub fn register_namespace(&self, first: &Proc, local_ranks: usize, facts: &Infos) -> Result<()> {
        type Call = unsafe extern "C" fn(*const u8, c_int, *const Info, usize, OnDone, Token) -> Status;
        let (name, facts) = (first.namespace.as_ptr(), facts.as_slice());
        // SAFETY: the name ends with a NUL, and the facts are copied before the call returns.
        self.call("PMIx_server_register_nspace", |call: Call| unsafe {
            call(name, local_ranks as c_int, facts.as_ptr(), facts.len(), None, null_mut())
        })
    }

    pub fn register_client(&self, client: &Proc) -> Result<()> {
        type Call = unsafe extern "C" fn(&Proc, libc::uid_t, libc::gid_t, Token, OnDone, Token) -> Status;
        // SAFETY: the library copies the name, and never looks behind the tokens.
        self.call("PMIx_server_register_client", |call: Call| unsafe {
            call(client, geteuid().as_raw(), getegid().as_raw(), null_mut(), None, null_mut())
        })
    }

    /// `on_supply` gets the rank as its token, once that rank has committed its data.
    pub fn request_data(&self, client: &Proc, on_supply: OnSupply) -> Result<()> {
        type Call = unsafe extern "C" fn(&Proc, OnSupply, Token) -> Status;
        let token = std::ptr::without_provenance_mut(client.rank as usize);
        // SAFETY: the library copies the name, and never looks behind the token.
        self.call("PMIx_server_dmodex_request", |call: Call| unsafe { call(client, on_supply, token) })
    }

    /// From names with commas between them.
    pub fn node_map(&self, names: String) -> Result<CString> {
        self.encode("PMIx_generate_regex", names)
    }

    /// From each node's ranks, with commas between ranks and semicolons between nodes.
    pub fn rank_map(&self, ranks: String) -> Result<CString> {
        self.encode("PMIx_generate_ppn", ranks)
    }

    /// Where the library listens, from the variables that it would give a client.
    pub fn address(&self, client: &Proc) -> Result<SocketAddr> {
        type Call = unsafe extern "C" fn(&Proc, *mut *mut *const c_char) -> Status;
        let mut list = null_mut();
        // SAFETY: a null list is an empty one, which the library replaces.
        self.call("PMIx_server_setup_fork", |call: Call| unsafe { call(client, &raw mut list) })?;
        // SAFETY: the list ends with a null pointer, before which are C strings that nothing frees.
        let entry = |index| unsafe { list.add(index).read().as_ref().map(|first| CStr::from_ptr(first)) };
        let address = |entry: &CStr| entry.to_str().ok()?.split_once(";tcp4://")?.1.parse().ok();
        (0..).map_while(entry).find_map(address).context("libpmix does not listen on IPv4")
    }

    /// This is when the library removes the files that its clients asked it to.
    pub fn stop(&self) -> Result<()> {
        // SAFETY: it takes no arguments, and is called once.
        self.call("PMIx_server_finalize", |call: unsafe extern "C" fn() -> Status| unsafe { call() })
    }

    fn encode(&self, function: &str, plain: String) -> Result<CString> {
        type Call = unsafe extern "C" fn(*const c_char, *mut *mut c_char) -> Status;
        let (plain, mut encoded) = (CString::new(plain)?, null_mut());
        // SAFETY: the library reads a C string and writes one pointer.
        self.call(function, |call: Call| unsafe { call(plain.as_ptr(), &raw mut encoded) })?;
        // SAFETY: after success it points to a C string, since compression is turned off.
        Ok(unsafe { CStr::from_ptr(encoded) }.into())
    }

    fn call<F: Copy>(&self, function: &str, call: impl FnOnce(F) -> Status) -> Result<()> {
        // SAFETY: each caller gives the type that pmix_server.h declares for its function.
        let symbol: Symbol<F> = unsafe { self.0.get(function.as_bytes()) }?;
        match call(*symbol) {
            SUCCESS | DONE_AT_ONCE => Ok(()),
            status => bail!("{function} failed with status {status}"),
        }
    }
}
