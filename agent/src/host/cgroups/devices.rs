//! Keeping a cgroup from devices. Version 2 has no file for that, but takes a BPF program.

#![expect(unsafe_code, reason = "no safe call loads a BPF program")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use serde::{Deserialize, Serialize};

use super::{CgroupDir, Version};

/// A character device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Device {
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

impl CgroupDir {
    pub(super) fn deny_devices(&self, denied: &[Device]) -> io::Result<()> {
        match self.version {
            _ if denied.is_empty() => Ok(()),
            // Making the device stays allowed, as a container's runtime insists on that below.
            Version::V1 => denied.iter().try_for_each(|Device { major, minor }| {
                self.write("devices.deny", format!("c {major}:{minor} rw"))
            }),
            Version::V2 => attach(&filter(denied), &File::open(&self.path)?),
        }
    }
}

/// A BPF instruction, laid out as `struct bpf_insn`.
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

impl Instruction {
    fn new(code: u8, (target, source): (u8, u8), offset: i16, value: u32) -> Self {
        let registers =
            if cfg!(target_endian = "little") { target | source << 4 } else { target << 4 | source };
        Instruction { code, registers, offset, value }
    }
}

/// A BPF program that denies these devices.
///
/// It is given the kind of access and of device, the major number and the minor, and returns 1 to allow.
fn filter(denied: &[Device]) -> Vec<Instruction> {
    const CHARACTER_DEVICE: u32 = 2;
    let (result, request, kind, major, minor) = (0, 1, 2, 3, 4);
    let load = |target, offset| Instruction::new(0x61, (target, request), offset, 0);
    let mask = |target, bits| Instruction::new(0x54, (target, 0), 0, bits);
    let skip_unless = |register, value, count| Instruction::new(0x55, (register, 0), count, value);
    let finish =
        |verdict| [Instruction::new(0xb7, (result, 0), 0, verdict), Instruction::new(0x95, (0, 0), 0, 0)];

    let mut program = vec![load(kind, 0), mask(kind, 0xffff), load(major, 4), load(minor, 8)];
    for device in denied {
        program.extend([
            skip_unless(kind, CHARACTER_DEVICE, 4),
            skip_unless(major, device.major, 3),
            skip_unless(minor, device.minor, 2),
        ]);
        program.extend(finish(0));
    }
    program.extend(finish(1));
    program
}

/// Loads a device filter into the kernel, and attaches it to a cgroup.
fn attach(program: &[Instruction], cgroup: &File) -> io::Result<()> {
    const LOAD: libc::c_int = 5;
    const ATTACH: libc::c_int = 8;
    const DEVICE_PROGRAM: u32 = 15;
    const DEVICE_HOOK: u32 = 6;
    /// A container's runtime adds a filter of its own below, and both must allow.
    const ALLOW_MORE: u32 = 2;
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        instructions: u64,
        licence: u64,
    }

    let load = Load {
        kind: DEVICE_PROGRAM,
        length: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"".as_ptr() as u64,
    };
    // SAFETY: it is the start of what the command reads, its pointers outlive the call, and the descriptor that
    // comes back is new.
    let loaded = unsafe { OwnedFd::from_raw_fd(bpf(LOAD, &load)?) };
    // SAFETY: it is the start of what the command reads, and holds no pointer.
    unsafe { bpf(ATTACH, &[cgroup.as_raw_fd() as u32, loaded.as_raw_fd() as u32, DEVICE_HOOK, ALLOW_MORE]) }
        .map(drop)
}

/// # Safety
/// The attributes must be valid for the command.
unsafe fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads no more than the size that it is given.
    match unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        outcome => Ok(outcome as i32),
    }
}
