//! The port on loopback, and who is at the other end of a connection to it. Mesos's executors show no secret.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use procfs::net::{TcpNetEntry, tcp, tcp6};
use tender_sys::random_number;

/// The ports to prefer. Only root can open them, so no user can pose as the agent while it restarts.
const PRIVILEGED: Range<u16> = 700..1000;

pub(super) fn bind(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
}

/// Opens a privileged port if this process may and one is free, and otherwise any.
pub(super) fn bind_any() -> io::Result<TcpListener> {
    // From anywhere, so that the agents of one machine seldom want the same.
    let ports = PRIVILEGED.cycle().skip(random_number() as usize % PRIVILEGED.len()).take(PRIVILEGED.len());
    for port in ports {
        match bind(port) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            outcome => return outcome.or_else(|_| bind(0)),
        }
    }
    bind(0)
}

/// The user who has made the client's socket, while a process still has it. It blocks.
pub(super) fn owner(client: SocketAddr, server: SocketAddr) -> Option<u32> {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    // Java uses IPv6 sockets for everything.
    let sockets = [tcp, tcp6].into_iter().flat_map(|read| read().unwrap_or_default());
    // A socket that has been closed has no inode, and can be listed as root's.
    let mut open = sockets.filter(|socket| socket.inode != 0);
    let ends = |socket: &TcpNetEntry| (plain(socket.local_address), plain(socket.remote_address));
    open.find(|socket| ends(socket) == (client, server)).map(|socket| socket.uid)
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
