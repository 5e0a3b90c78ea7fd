//! Unix sockets in directories of any depth.
//!
//! A socket's address holds about 100 bytes, so these reach the directory through an open descriptor.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tokio::net::{UnixListener, UnixStream};

use super::files::about;

/// Listens at `path`, in place of any socket that an earlier process left there.
pub fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let listen = || {
        let (_dir, address) = short_address(path)?;
        let _ = std::fs::remove_file(path);
        let listener = UnixListener::bind(address)?;
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
        Ok(listener)
    };
    listen().map_err(about("cannot listen at", path))
}

/// The next connection. Running out of descriptors passes, so it waits and tries again.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

/// Connects to the socket at `path`.
pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (_dir, address) = short_address(path)?;
    UnixStream::connect(address).await
}

/// A short path to the same socket, which is valid while the descriptor stays open.
fn short_address(path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let address = Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(name);
    Ok((dir, address))
}
