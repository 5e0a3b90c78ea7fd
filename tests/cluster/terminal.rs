//! A real terminal, with a shell on it at which a test types.

use std::fs::File;
use std::io::{Read, Write};

use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::harness::{Scratch, until};

/// Dropping it kills the shell.
pub(crate) struct Terminal {
    keys: File,
    /// What has been shown since the last text that was waited for.
    screen: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    /// An interactive `bash` of 30 rows and 100 columns, with `tender` on its `PATH`.
    pub(crate) fn open(scratch: &Scratch) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keys = File::from(openpt(flags).unwrap());
        unlockpt(&keys).unwrap();
        let end = || ioctl_tiocgptpeer(&keys, flags).unwrap();
        scratch.install("tender");
        let mut command = scratch.command_from("setsid".as_ref(), "setsid --ctty bash --norc");
        command
            .env("PATH", format!("{}:/usr/bin:/bin", scratch.path("").display()))
            .env("TERM", "vt100")
            .env("HISTFILE", "");
        let shell = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();

        let (mut shown, screen) = (keys.try_clone().unwrap(), Arc::<Mutex<String>>::default());
        let own = screen.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = shown.read(&mut bytes) {
                *own.lock().unwrap() += &String::from_utf8_lossy(&bytes[..length]);
            }
        });
        let terminal = Terminal { keys, screen, shell };
        terminal.resize(30, 100);
        terminal
    }

    pub(crate) fn resize(&self, ws_row: u16, ws_col: u16) {
        tcsetwinsize(&self.keys, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    pub(crate) fn press(&self, keys: &str) {
        (&self.keys).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the text is shown, and forgets all up to its end.
    #[track_caller]
    pub(crate) fn await_text(&self, text: &str) {
        until(|| Some(self.screen.lock().unwrap().clone()).filter(|screen| !screen.contains(text)), None);
        let mut screen = self.screen.lock().unwrap();
        *screen = screen.split_once(text).unwrap().1.into();
    }

    /// Types a line, and waits for an answer that the line's own echo must not hold.
    #[track_caller]
    pub(crate) fn enter(&self, line: &str, answer: &str) {
        assert!(!line.contains(answer));
        self.press(&format!("{line}\r"));
        self.await_text(answer);
    }

    /// Waits until Ctrl-C is a key like any other, as it is during a session, or until it is a signal again.
    #[track_caller]
    pub(crate) fn await_raw(&self, is_raw: bool) {
        until(|| !tcgetattr(&self.keys).unwrap().local_modes.contains(LocalModes::ISIG), is_raw);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}
