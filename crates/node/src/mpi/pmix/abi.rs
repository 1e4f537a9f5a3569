//! The parts of the PMIx standard's C interface that a server needs. Versions 3 to 5 lay them out alike.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

pub type Status = c_int;
pub const SUCCESS: Status = 0;
pub const BAD_PARAMETER: Status = -27;
pub const NOT_FOUND: Status = -46;
pub const NOT_SUPPORTED: Status = -47;
/// Done already, so the callback is not called.
pub const DONE_AT_ONCE: Status = -157;

pub const EVERY_RANK: u32 = u32::MAX - 1;

/// The library's own pointer, to be handed back with a callback.
pub type Token = *mut c_void;
pub type OnDone = Option<unsafe extern "C" fn(Status, Token)>;
pub type Release = Option<unsafe extern "C" fn(Token)>;
pub type OnData = unsafe extern "C" fn(Status, *const u8, usize, Token, Release, Token);
pub type OnSupply = unsafe extern "C" fn(Status, *const u8, usize, Token);

/// `pmix_proc_t`.
#[repr(C)]
pub struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

/// `pmix_server_module_t`. The library answers "not supported" for a function that is null.
#[repr(C)]
pub struct Module {
    pub connected: unsafe extern "C" fn(&Proc, Token, OnDone, Token) -> Status,
    pub finalized: unsafe extern "C" fn(&Proc, Token, OnDone, Token) -> Status,
    pub abort:
        unsafe extern "C" fn(&Proc, Token, c_int, *const c_char, *const Proc, usize, OnDone, Token) -> Status,
    pub fence: unsafe extern "C" fn(
        *const Proc,
        usize,
        *const Info,
        usize,
        *const u8,
        usize,
        OnData,
        Token,
    ) -> Status,
    pub fetch: unsafe extern "C" fn(&Proc, *const Info, usize, OnData, Token) -> Status,
    pub publish_to_allocate: [usize; 14],
    pub job_control:
        unsafe extern "C" fn(*const Proc, *const Proc, usize, *const Info, usize, Token, Token) -> Status,
    /// With room for what later versions add, since the library copies as much as it knows of.
    pub later: [usize; 44],
}

/// `pmix_info_t`.
#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Tagged,
}

/// `pmix_value_t`.
#[repr(C)]
struct Tagged {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    short: u16,
    number: u32,
    text: *const c_char,
    array: *const Array,
    widest: [usize; 3],
}

/// `pmix_data_array_t`.
#[repr(C)]
struct Array {
    kind: u16,
    length: usize,
    items: *const Info,
}

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT16: u16 = 13;
const UINT32: u16 = 14;
const INFO: u16 = 24;
const DATA_ARRAY: u16 = 39;
const RANK: u16 = 40;

pub enum Value {
    Flag(bool),
    Short(u16),
    Number(u32),
    Rank(u32),
    Text(CString),
    List(Infos),
}

/// An array of `pmix_info_t`, with all that it points to.
#[derive(Default)]
pub struct Infos {
    items: Vec<Info>,
    texts: Vec<CString>,
    lists: Vec<(Box<Array>, Infos)>,
}

impl Proc {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: padded(namespace), rank }
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        CStr::from_bytes_until_nul(&self.namespace).is_ok_and(|own| own.to_bytes() == namespace.as_bytes())
    }
}

impl Value {
    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Text(CString::new(text.as_ref()).unwrap_or_default())
    }
}

impl Infos {
    pub fn as_slice(&self) -> &[Info] {
        &self.items
    }

    fn push(&mut self, key: &str, value: Value) {
        let (kind, data) = match value {
            Value::Flag(flag) => (BOOL, Data { flag }),
            Value::Short(short) => (UINT16, Data { short }),
            Value::Number(number) => (UINT32, Data { number }),
            Value::Rank(number) => (RANK, Data { number }),
            Value::Text(text) => (STRING, Data { text: self.texts.push_mut(text).as_ptr() }),
            Value::List(list) => {
                let array = Array { kind: INFO, length: list.items.len(), items: list.items.as_ptr() };
                (DATA_ARRAY, Data { array: &raw const *self.lists.push_mut((Box::new(array), list)).0 })
            }
        };
        self.items.push(Info { key: padded(key), flags: 0, value: Tagged { kind, data } });
    }
}

impl<'k> FromIterator<(&'k str, Value)> for Infos {
    fn from_iter<I: IntoIterator<Item = (&'k str, Value)>>(entries: I) -> Self {
        let mut infos = Self::default();
        entries.into_iter().for_each(|(key, value)| infos.push(key, value));
        infos
    }
}

/// With at least one NUL at the end.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes[..N - 1].iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
    bytes
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::mem::offset_of;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn the_declarations_agree_with_the_installed_headers() {
        let facts = [
            ("sizeof(pmix_proc_t)", size_of::<Proc>() as i64),
            ("sizeof(pmix_info_t)", size_of::<Info>() as i64),
            ("sizeof(pmix_data_array_t)", size_of::<Array>() as i64),
            ("offsetof(pmix_info_t, value.data)", offset_of!(Info, value.data) as i64),
            ("offsetof(pmix_server_module_t, direct_modex)", offset_of!(Module, fetch) as i64),
            ("offsetof(pmix_server_module_t, job_control)", offset_of!(Module, job_control) as i64),
            ("PMIX_ERR_BAD_PARAM", BAD_PARAMETER.into()),
            ("PMIX_ERR_NOT_FOUND", NOT_FOUND.into()),
            ("PMIX_ERR_NOT_SUPPORTED", NOT_SUPPORTED.into()),
            ("PMIX_OPERATION_SUCCEEDED", DONE_AT_ONCE.into()),
            ("PMIX_RANK_WILDCARD", EVERY_RANK.into()),
            ("PMIX_BOOL", BOOL.into()),
            ("PMIX_STRING", STRING.into()),
            ("PMIX_UINT16", UINT16.into()),
            ("PMIX_UINT32", UINT32.into()),
            ("PMIX_INFO", INFO.into()),
            ("PMIX_DATA_ARRAY", DATA_ARRAY.into()),
            ("PMIX_PROC_RANK", RANK.into()),
        ];
        let checks = facts.map(|(theirs, ours)| format!("_Static_assert(({theirs}) == {ours}, \"\");\n"));
        let source = "#include <stddef.h>\n#include <pmix_server.h>\n".to_owned() + &checks.concat();
        let mut compiler = Command::new("sh")
            .args(["-c", "cc -fsyntax-only $(pkg-config --cflags pmix) -x c -"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "scripts/test installs the headers");
    }
}
