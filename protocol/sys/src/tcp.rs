//! What the HTTP servers share: listening, and giving up on a client.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rustix::net::sockopt;
use tender_protocol::limits;
use tokio::net::{TcpListener, TcpStream};

/// The largest head of a request.
pub const HEAD_BYTES: usize = 64 << 10;
const BACKLOG: i32 = 1024;

/// Hands a bound socket to Tokio, with a longer backlog.
pub fn listen(listener: std::net::TcpListener) -> io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    rustix::net::listen(&listener, BACKLOG)?;
    TcpListener::from_std(listener)
}

/// The next connection. Running out of descriptors passes, so it waits and tries again.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            // Descriptors or memory have run out, for now.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Has the connection end once its client has been out of reach, or has read nothing, for so long.
pub fn prepare(stream: &TcpStream, silence: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, limits::HTTP_TIMEOUT)?;
    Ok(sockopt::set_tcp_user_timeout(stream, silence.as_millis() as u32)?)
}
