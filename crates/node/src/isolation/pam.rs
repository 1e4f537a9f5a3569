//! UsePAM: a session of the service `slurm` around a step's tasks, through the system's libpam.

#![expect(unsafe_code, reason = "calls into a C library")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use anyhow::{Result, bail};
use libloading::Library;

const LIBRARY: &str = "libpam.so.0";
const SERVICE: &CStr = c"slurm";
const ITEM_REMOTE_USER: c_int = 8;
const SILENT: c_int = 0x8000;
const ESTABLISH_CREDENTIALS: c_int = 0x2;
const DELETE_CREDENTIALS: c_int = 0x4;
const CONVERSATION_ERROR: c_int = 19;

type Handle = *mut c_void;
type Action = unsafe extern "C" fn(Handle, c_int) -> c_int;

/// `struct pam_conv`.
#[repr(C)]
struct Conversation {
    answer: extern "C" fn(c_int, *const c_void, *mut c_void, *mut c_void) -> c_int,
    data: *mut c_void,
}

#[derive(Clone, Copy)]
pub struct Pam {
    start: unsafe extern "C" fn(*const c_char, *const c_char, *const Conversation, *mut Handle) -> c_int,
    set_item: unsafe extern "C" fn(Handle, c_int, *const c_char) -> c_int,
    explain: unsafe extern "C" fn(Handle, c_int) -> *const c_char,
    set_credentials: Action,
    open_session: Action,
    close_session: Action,
    end: Action,
}

/// Dropping it closes it.
pub struct Session {
    pam: Pam,
    handle: Handle,
    is_open: bool,
}

impl Pam {
    /// The library stays loaded.
    pub fn load() -> Result<Self> {
        // SAFETY: libpam is made to be loaded like this, and the types are those of pam_appl.h.
        unsafe {
            let library = Box::leak(Box::new(Library::new(LIBRARY)?));
            Ok(Self {
                start: *library.get(b"pam_start")?,
                set_item: *library.get(b"pam_set_item")?,
                explain: *library.get(b"pam_strerror")?,
                set_credentials: *library.get(b"pam_setcred")?,
                open_session: *library.get(b"pam_open_session")?,
                close_session: *library.get(b"pam_close_session")?,
                end: *library.get(b"pam_end")?,
            })
        }
    }

    /// Modules act on this process: pam_limits changes its limits.
    pub fn open(self, user: &str) -> Result<Session> {
        let user = CString::new(user)?;
        let conversation = Conversation { answer: refuse, data: std::ptr::null_mut() };
        let mut session = Session { pam: self, handle: std::ptr::null_mut(), is_open: false };
        // SAFETY: libpam copies the strings and the conversation, and a handle is used only once it is made.
        unsafe {
            let status = (self.start)(SERVICE.as_ptr(), user.as_ptr(), &conversation, &mut session.handle);
            session.check("pam_start", status)?;
            session
                .check("pam_set_item", (self.set_item)(session.handle, ITEM_REMOTE_USER, user.as_ptr()))?;
            session.check(
                "pam_setcred",
                (self.set_credentials)(session.handle, SILENT | ESTABLISH_CREDENTIALS),
            )?;
            session.check("pam_open_session", (self.open_session)(session.handle, SILENT))?;
        }
        session.is_open = true;
        Ok(session)
    }
}

impl Session {
    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it ignores the handle, and returns a constant string for any number.
        let cause = unsafe { CStr::from_ptr((self.pam.explain)(self.handle, status)) };
        bail!("{function}: {}; see /etc/pam.d/slurm", cause.to_string_lossy())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and `pam_end` refuses a null one.
        unsafe {
            if self.is_open {
                (self.pam.close_session)(self.handle, SILENT);
                (self.pam.set_credentials)(self.handle, SILENT | DELETE_CREDENTIALS);
            }
            (self.pam.end)(self.handle, 0);
        }
    }
}

/// Nobody is there to be asked.
extern "C" fn refuse(_: c_int, _: *const c_void, _: *mut c_void, _: *mut c_void) -> c_int {
    CONVERSATION_ERROR
}
