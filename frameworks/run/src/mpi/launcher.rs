//! A process of the MPI's own: `mpirun`, or the daemon of another node.

use std::io::{self, Read, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tender_framework_base::shell_status;
use tender_sdk::program::blocking;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::PROGRAM;

/// How long it has to remove its files once it is told to stop, and its last output has to arrive.
const PATIENCE: Duration = Duration::from_secs(2);

/// The variable by which its children find this program, which is at another path in each task.
pub(super) const PROGRAM_VARIABLE: &str = "TENDER_MPI_PROGRAM";

static IS_MUTED: AtomicBool = AtomicBool::new(false);

/// Drops what this process's launcher prints from now on. Once the job is being ended, it complains only of that.
pub(super) fn mute() {
    IS_MUTED.store(true, Ordering::Relaxed);
}

pub(super) struct Launcher {
    child: Child,
    output: JoinHandle<()>,
}

impl Launcher {
    /// Starts it with all its output on standard error. It has a process group of its own, since on the task's SIGTERM it
    /// would cut the ranks' grace period short.
    pub(super) fn start(mut command: Command) -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        command.env(PROGRAM_VARIABLE, super::rank::sandbox().join(PROGRAM)).process_group(0);
        let child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        let output = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                if !IS_MUTED.load(Ordering::Relaxed) {
                    let _ = io::stderr().write_all(&buffer[..length]);
                }
            }
        });
        Ok(Launcher { child, output })
    }

    /// Waits for its exit status. It is cancel-safe.
    pub(super) async fn wait(&mut self) -> u8 {
        self.child.wait().await.map_or(1, shell_status)
    }

    /// Ends it if it is still running, and waits for what it has printed.
    pub(super) async fn stop(mut self) {
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            mute();
            let _ = kill_process_group(group, Signal::TERM);
            if timeout(PATIENCE, self.wait()).await.is_err() {
                let _ = kill_process_group(group, Signal::KILL);
            }
        } else {
            let _ = timeout(PATIENCE, blocking(|| self.output.join())).await;
        }
    }
}
