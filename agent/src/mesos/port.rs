//! The port on loopback, and who is at the other end of a connection to it. Mesos's executors show no secret.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use tender_sys::random_number;

/// Only root can open these, so no user can pose as the agent while it restarts.
const PRIVILEGED: Range<u16> = 700..1000;

pub(super) fn bind(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
}

pub(super) fn bind_any() -> io::Result<TcpListener> {
    // From anywhere, so that the agents of one machine seldom want the same.
    let ports = PRIVILEGED.cycle().skip(random_number() as usize % PRIVILEGED.len()).take(PRIVILEGED.len());
    let mut outcomes =
        ports.map(bind).filter(|it| !matches!(it, Err(error) if error.kind() == io::ErrorKind::AddrInUse));
    outcomes.next().and_then(Result::ok).map_or_else(|| bind(0), Ok)
}

/// The user who has made the client's socket, while a process still has it. It blocks.
pub(super) fn owner(client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    // Java uses IPv6 sockets for everything.
    let mut sockets =
        [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|read| read().unwrap_or_default());
    // A socket that has been closed has no inode, and can be listed as root's.
    let found = sockets
        .find(|it| (plain(it.local_address), plain(it.remote_address)) == (client, server) && it.inode != 0);
    found.map(|socket| socket.uid)
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn a_connection_has_an_owner_only_while_it_is_open() {
        let listener = bind(0).unwrap();
        let server = listener.local_addr().unwrap();
        let (stream, (_accepted, client)) = (TcpStream::connect(server).unwrap(), listener.accept().unwrap());
        assert_eq!(owner(client, server), Some(rustix::process::geteuid().as_raw()));
        drop(stream);
        // A child that another test is starting has the socket for a moment.
        assert!((0..1000).any(|_| owner(client, server).is_none()));
    }
}
