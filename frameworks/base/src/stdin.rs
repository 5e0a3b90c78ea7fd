//! This process's standard input and terminal, as they are passed on to a process on the cluster.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::getpgrp;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr};
use tender_sdk::{Input, WindowSize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// How often a process in the background looks whether it has been brought to the foreground.
const FOREGROUND_INTERVAL: Duration = Duration::from_millis(200);

/// What this process has as its standard input.
pub enum Source {
    /// Nothing can be read from it, or it is a terminal that belongs to another job.
    Empty,
    /// A regular file, with the offset at which its input begins.
    File(File, u64),
    /// A pipe, a socket or a device.
    Stream,
    /// A terminal, at which somebody may type.
    Terminal,
}

impl Source {
    /// Looks at the standard input, without reading from it.
    pub fn of_this_process() -> io::Result<Self> {
        if io::stdin().is_terminal() {
            return Ok(if is_in_background() { Source::Empty } else { Source::Terminal });
        }
        let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let found = file.metadata()?;
        let is_null = found.file_type().is_char_device() && found.rdev() == rustix::fs::makedev(1, 3);
        // `nohup` leaves one that is open only for writing.
        let is_unreadable =
            found.is_dir() || rustix::io::read(&file, &mut [0; 0]) == Err(rustix::io::Errno::BADF);
        Ok(if is_null || is_unreadable || wait_for_input(Some(&Timespec::default()))? == PollFlags::HUP {
            Source::Empty
        } else if found.is_file() {
            let offset = rustix::fs::tell(&file)?;
            if rustix::io::pread(&file, &mut [0], offset)? == 0 {
                Source::Empty
            } else {
                Source::File(file, offset)
            }
        } else {
            Source::Stream
        })
    }

    /// Reads it. Only a file can be read more than once.
    pub fn reader(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Source::Empty => Box::new(io::empty()),
            Source::File(file, offset) => Box::new(FileFrom { file: file.try_clone()?, offset: *offset }),
            Source::Stream | Source::Terminal => Box::new(PatientStdin),
        })
    }
}

/// Reads a file without moving the offset that it shares with other readers.
struct FileFrom {
    file: File,
    offset: u64,
}

impl Read for FileFrom {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = rustix::io::pread(&self.file, buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// Reads the standard input. It waits even if that was left non-blocking, and while the process is in the background,
/// where reading its terminal would stop it.
struct PatientStdin;

impl Read for PatientStdin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            wait_for_input(None)?;
            if !is_in_background() {
                return Ok(rustix::io::read(io::stdin(), buffer)?);
            }
            std::thread::sleep(FOREGROUND_INTERVAL);
        }
    }
}

fn wait_for_input(timeout: Option<&Timespec>) -> io::Result<PollFlags> {
    let stdin = io::stdin();
    let mut fds = [PollFd::new(&stdin, PollFlags::IN)];
    poll(&mut fds, timeout)?;
    Ok(fds[0].revents())
}

fn is_in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// The size of this process's terminal, or the usual one if it has none.
pub fn window_size() -> WindowSize {
    let size =
        tcgetwinsize(io::stdin()).or_else(|_| tcgetwinsize(io::stdout())).ok().filter(|size| size.ws_col > 0);
    size.map_or_else(WindowSize::default, |size| WindowSize { rows: size.ws_row, columns: size.ws_col })
}

/// The kind of this process's terminal, for `TERM`.
pub fn terminal_kind() -> String {
    std::env::var("TERM").unwrap_or_else(|_| "dumb".into())
}

/// Has the input's process follow the size of this one's terminal. Call it on a Tokio runtime.
pub fn following_window(input: Input) -> io::Result<Input> {
    let (mut changes, (sizes, receiver)) =
        (signal(SignalKind::window_change())?, watch::channel(window_size()));
    tokio::spawn(async move { while changes.recv().await.is_some() && sizes.send(window_size()).is_ok() {} });
    Ok(input.with_window(receiver))
}

/// While this exists, the terminal passes on each key as it is, Ctrl-C too, and echoes none.
pub struct RawMode(Termios);

impl RawMode {
    /// Switches the terminal, if the standard input is one.
    pub fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok().filter(|_| !is_in_background())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| RawMode(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
