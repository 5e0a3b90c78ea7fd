//! Clearing up after a program that has an agent inside it, and is killed with no chance to.
//!
//! It takes another process, and the program may be anybody's, so that is a shell. It waits for the end of its standard
//! input, which comes when the program has gone.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::host::{DEFAULT_PATH, SANDBOX_VARIABLE};

/// A shell that clears up if this program dies. Dropping it ends the shell, which then does nothing.
pub struct Janitor(Child);

impl Janitor {
    /// A janitor that will kill the tasks whose sandboxes are below this temporary directory, and remove the directory.
    pub fn for_dir(dir: &Path) -> io::Result<Self> {
        Self::start(dir, true, Path::new(""), &[])
    }

    /// A janitor that will kill the agent's tasks, and remove the temporary directories and the cgroups whose paths
    /// begin with these.
    pub(crate) fn for_agent(dir: &Path, tmp_dirs: &Path, cgroups: &[PathBuf]) -> io::Result<Self> {
        Self::start(dir, false, tmp_dirs, cgroups)
    }

    fn start(dir: &Path, removes: bool, tmp_dirs: &Path, cgroups: &[PathBuf]) -> io::Result<Self> {
        let dir = dir.canonicalize()?;
        // `grep` would take what follows it for another pattern.
        if dir.as_os_str().as_encoded_bytes().contains(&b'\n') {
            return Err(io::Error::other(format!("the path {dir:?} has a line break in it")));
        }
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", include_str!("janitor.sh"), "tender-janitor", SANDBOX_VARIABLE]);
        shell.arg(dir).arg(removes.to_string()).arg(tmp_dirs).args(cgroups);
        // A signal to the program's group is not meant for it.
        shell.env_clear().env("PATH", DEFAULT_PATH).current_dir("/").process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Janitor)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
