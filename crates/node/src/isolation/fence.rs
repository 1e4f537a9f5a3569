//! Keeping a cgroup from device files.

#![expect(unsafe_code, reason = "the bpf system call")]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;

const PROG_LOAD: libc::c_long = 5;
const PROG_ATTACH: libc::c_long = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
/// Programs further down, such as a container runtime's, then add to this one and cannot replace it.
const ALLOW_MULTI: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

/// What the kernel knows a device by, whatever its file is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DeviceNumber {
    is_block: bool,
    major: u32,
    minor: u32,
}

/// `struct bpf_insn`.
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

/// The start of `union bpf_attr` for a load. The kernel takes the rest as zeroes.
#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
}

impl DeviceNumber {
    /// `None` if there is no such file, and so nothing to open.
    pub fn of(file: &Path) -> Result<Option<Self>> {
        let found = match file.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found.with_context(|| file.display().to_string())?,
        };
        let (is_block, number) = (found.file_type().is_block_device(), found.rdev());
        ensure!(is_block || found.file_type().is_char_device(), "{} is not a device", file.display());
        Ok(Some(Self { is_block, major: libc::major(number), minor: libc::minor(number) }))
    }

    /// For `devices.deny` of version 1.
    pub fn rule(self) -> String {
        format!("{} {}:{} rwm", if self.is_block { 'b' } else { 'c' }, self.major, self.minor)
    }
}

/// Version 2 has no file for this, and asks a program. That lives as long as the cgroup.
pub fn deny(cgroup: &Path, devices: &[DeviceNumber]) -> io::Result<()> {
    let instructions = program(devices);
    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
    };
    // SAFETY: a load returns a new descriptor, which nothing else knows.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) };
    let folder = File::open(cgroup)?;
    let attach = [folder.as_raw_fd() as u32, program.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE, ALLOW_MULTI];
    bpf(PROG_ATTACH, &attach).map(drop)
}

/// It is given `struct bpf_cgroup_dev_ctx`, and returns 0 to deny.
fn program(devices: &[DeviceNumber]) -> Vec<Instruction> {
    let [verdict, context, kind, major, minor] = [0, 1, 2, 3, 4];
    let step = |code, target: u8, source: u8, offset, value| {
        let (low, high) = if cfg!(target_endian = "little") { (target, source) } else { (source, target) };
        Instruction { code, registers: high << 4 | low, offset, value }
    };
    let answer = |value| [step(MOVE, verdict, 0, 0, value), step(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        step(LOAD_WORD, kind, context, 0, 0),
        step(AND, kind, 0, 0, 0xffff),
        step(LOAD_WORD, major, context, 4, 0),
        step(LOAD_WORD, minor, context, 8, 0),
    ];
    for device in devices {
        program.extend([
            step(SKIP_UNLESS_EQUAL, kind, 0, 4, if device.is_block { 1 } else { 2 }),
            step(SKIP_UNLESS_EQUAL, major, 0, 3, device.major),
            step(SKIP_UNLESS_EQUAL, minor, 0, 2, device.minor),
        ]);
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}

fn bpf<T>(command: libc::c_long, attributes: &T) -> io::Result<RawFd> {
    // SAFETY: for both commands the kernel only reads the attributes and what they point to, which is alive.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    Ok(Errno::result(result)? as RawFd)
}
