//! Small file systems, which only root can mount.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Command;

use tender_sys::Space;

use crate::harness::Scratch;

/// A small file system in the scratch folder.
pub(crate) struct Disk(PathBuf);

impl Disk {
    pub(crate) fn mount(scratch: &Scratch, dir: &str, size: &str) -> Self {
        scratch.shell(&format!("mkdir {dir}; mount -t tmpfs -o size={size} tmpfs {dir}"));
        Disk(scratch.path(dir))
    }

    pub(crate) fn fill(&self) {
        io::copy(&mut io::repeat(0), &mut self.filler()).unwrap_err();
    }

    /// Takes all the free space but so many bytes.
    pub(crate) fn fill_but(&self, bytes: u64) {
        let (free, _) = Space::free_and_reserved(&self.0).unwrap();
        io::copy(&mut io::repeat(0).take(free.bytes - bytes), &mut self.filler()).unwrap();
    }

    pub(crate) fn clear(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }

    fn filler(&self) -> File {
        File::create(self.0.join("filler")).unwrap()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
