//! NVIDIA's management library, which is loaded at run time.

#![expect(unsafe_code, reason = "calls into a C library")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};

use anyhow::{Result, bail};
use libloading::Library;

use super::detect::Gpu;

const LIBRARY: &str = "libnvidia-ml.so.1";
/// `NVML_DEVICE_NAME_V2_BUFFER_SIZE`.
const NAME_BYTES: usize = 96;
const AFFINITY_WORDS: usize = 16;

type Handle = *mut c_void;

/// Calls a function, given with its parameters' types as in nvml.h, and turns its status into a `Result`.
macro_rules! call {
    ($library:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        // SAFETY: the types are those of nvml.h, and each pointer has room for what the function writes.
        let status = unsafe { $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes())?($($argument),*) };
        check($library, $name, status)
    }};
}

/// For a process that exits afterwards: the library is never unloaded.
pub fn gpus() -> Result<Vec<Gpu>> {
    // SAFETY: the driver's library is made to be loaded like this.
    let library = &*Box::leak(Box::new(unsafe { Library::new(LIBRARY) }?));
    let mut count = 0;
    call!(library, "nvmlInit_v2")?;
    call!(library, "nvmlDeviceGetCount_v2", &mut count => *mut c_uint)?;
    (0..count).map(|index| gpu(library, index)).collect()
}

fn gpu(library: &Library, index: c_uint) -> Result<Gpu> {
    let (mut device, mut minor) = (std::ptr::null_mut(), 0);
    let (mut name, mut words) = ([0u8; NAME_BYTES], [0 as c_ulong; AFFINITY_WORDS]);
    call!(library, "nvmlDeviceGetHandleByIndex_v2", index => c_uint, &mut device => *mut Handle)?;
    call!(library, "nvmlDeviceGetMinorNumber", device => Handle, &mut minor => *mut c_uint)?;
    call!(library, "nvmlDeviceGetName", device => Handle, name.as_mut_ptr() => *mut u8, NAME_BYTES as _ => c_uint)?;
    // Not every GPU knows this, and the words then stay zero.
    let _ = call!(library, "nvmlDeviceGetCpuAffinity", device => Handle, AFFINITY_WORDS as _ => c_uint, words.as_mut_ptr() => *mut c_ulong);
    let is_near = |cpu: &u32| words[(cpu / c_ulong::BITS) as usize] >> (cpu % c_ulong::BITS) & 1 == 1;
    let near = (0..AFFINITY_WORDS as u32 * c_ulong::BITS).filter(is_near).collect();
    Ok(Gpu::new(&CStr::from_bytes_until_nul(&name)?.to_string_lossy(), format!("/dev/nvidia{minor}"), near))
}

fn check(library: &Library, function: &str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: this is its type in nvml.h, and it returns a constant string for any number.
    let cause = unsafe {
        CStr::from_ptr(library.get::<unsafe extern "C" fn(c_int) -> *const c_char>(b"nvmlErrorString")?(
            status,
        ))
    };
    bail!("{function}: {}", cause.to_string_lossy())
}
