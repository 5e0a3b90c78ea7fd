//! The pipes or the terminal that a process has as its standard streams, and writing to its input.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, fchmod, fchown};
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};
use rustix::process::ioctl_tiocsctty;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::termios::{
    InputModes, OptionalActions, SpecialCodeIndex, Winsize, tcgetattr, tcsetattr, tcsetwinsize,
};
use tender_protocol::{Stdin, WindowSize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::pipe::watch_stream;
use crate::host::accounts::Credentials;

/// A larger pipe than usual takes a whole piece of input in one write.
const INPUT_PIPE_BYTES: usize = 256 << 10;
/// How often a terminal whose input has ended says so again.
const END_OF_FILE_INTERVAL: Duration = Duration::from_millis(500);

/// The keeper's ends of a process's standard streams.
pub(super) struct Ours {
    pub(super) input: Option<OwnedFd>,
    /// Standard output and standard error. With a terminal the second is closed from the start.
    pub(super) output: [OwnedFd; 2],
}

/// The process's ends of its standard streams.
pub(super) enum Theirs {
    Pipes { input: Option<OwnedFd>, output: [OwnedFd; 2] },
    Terminal(OwnedFd),
}

/// Makes the standard streams for a process.
pub(super) fn open(stdin: Stdin) -> io::Result<(Ours, Theirs)> {
    let (stderr, to_stderr) = pipe_with(PipeFlags::CLOEXEC)?;
    if let Stdin::Terminal(size) = stdin {
        let (master, slave) = open_terminal(size)?;
        return Ok((
            Ours { input: Some(master.try_clone()?), output: [master, stderr] },
            Theirs::Terminal(slave),
        ));
    }
    let (stdout, to_stdout) = pipe_with(PipeFlags::CLOEXEC)?;
    let (input, to_input) =
        (stdin == Stdin::Pipe).then(|| pipe_with(PipeFlags::CLOEXEC)).transpose()?.unzip();
    if let Some(pipe) = &to_input {
        // The usual size works too.
        let _ = fcntl_setpipe_size(pipe, INPUT_PIPE_BYTES);
    }
    Ok((
        Ours { input: to_input, output: [stdout, stderr] },
        Theirs::Pipes { input, output: [to_stdout, to_stderr] },
    ))
}

fn open_terminal(size: WindowSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    // Otherwise the group `tty` could write to it.
    fchmod(&slave, Mode::RUSR | Mode::WUSR)?;
    let mut settings = tcgetattr(&slave)?;
    settings.input_modes |= InputModes::IUTF8;
    tcsetattr(&slave, OptionalActions::Now, &settings)?;
    resize(&master, size)?;
    Ok((master, slave))
}

fn resize(terminal: &OwnedFd, WindowSize { rows, columns }: WindowSize) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}

impl Theirs {
    /// Makes these the standard streams of a new child, which for a terminal must lead a session. It makes only system
    /// calls.
    pub(super) fn install(&self, owner: Option<&Credentials>) -> io::Result<()> {
        // Otherwise the process could not open `/dev/stdin` or `/dev/stdout`.
        let give = |fd| owner.map_or(Ok(()), |owner| fchown(fd, Some(owner.uid), Some(owner.gid)));
        let [stdout, stderr] = match self {
            Theirs::Terminal(terminal) => {
                ioctl_tiocsctty(terminal)?;
                dup2_stdin(terminal)?;
                [terminal, terminal]
            }
            Theirs::Pipes { input, output } => {
                match input {
                    Some(pipe) => give(pipe).and_then(|()| dup2_stdin(pipe))?,
                    None => dup2_stdin(rustix::fs::open(
                        c"/dev/null",
                        OFlags::RDONLY | OFlags::CLOEXEC,
                        Mode::empty(),
                    )?)?,
                }
                output.each_ref()
            }
        };
        give(stdout).and_then(|()| dup2_stdout(stdout))?;
        Ok(give(stderr).and_then(|()| dup2_stderr(stderr))?)
    }
}

/// A process's standard input, as the keeper writes to it.
pub(super) struct Inlet {
    /// It is absent once the input is closed.
    fd: Option<AsyncFd<OwnedFd>>,
    is_terminal: bool,
    written: u64,
}

impl Inlet {
    pub(super) fn new(fd: Option<OwnedFd>, stdin: Stdin) -> io::Result<Self> {
        let fd = fd.map(|fd| watch_stream(fd, Interest::WRITABLE)).transpose()?;
        Ok(Inlet { fd, is_terminal: stdin.is_terminal(), written: 0 })
    }

    /// How many bytes the process has been given.
    pub(super) fn written(&self) -> u64 {
        self.written
    }

    pub(super) fn is_open(&self) -> bool {
        self.fd.is_some()
    }

    /// Writes as fast as the process reads, and closes the inlet if the process has closed its end. If the future is
    /// dropped, [`Inlet::written`] says how far it has come.
    pub(super) async fn write(&mut self, mut bytes: &[u8]) {
        while let Some(fd) = self.fd.as_ref().filter(|_| !bytes.is_empty()) {
            match write_some(fd, bytes).await {
                Ok(length) => {
                    self.written += length as u64;
                    bytes = &bytes[length..];
                }
                Err(_) => self.fd = None,
            }
        }
    }

    pub(super) fn resize(&self, size: WindowSize) {
        if let Some(fd) = &self.fd {
            // A pipe has no size.
            let _ = resize(fd.get_ref(), size);
        }
    }

    /// Ends the input. A terminal cannot be closed, and its end of file serves only one read, so there it is typed for
    /// as long as the future lasts.
    pub(super) async fn end(&mut self) {
        while let Some(fd) = self.fd.as_ref().filter(|_| self.is_terminal)
            && let Ok(settings) = tcgetattr(fd)
            && write_some(fd, &[settings.special_codes[SpecialCodeIndex::VEOF]]).await.is_ok()
        {
            tokio::time::sleep(END_OF_FILE_INTERVAL).await;
        }
        self.fd = None;
    }
}

async fn write_some(fd: &AsyncFd<OwnedFd>, bytes: &[u8]) -> io::Result<usize> {
    loop {
        let mut ready = fd.writable().await?;
        // A full terminal that nobody has open is always ready, and never takes anything.
        if ready.ready().is_write_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        if let Ok(outcome) = ready.try_io(|fd| Ok(rustix::io::write(fd, bytes)?)) {
            return outcome;
        }
    }
}
