//! A web server to run as a service. It answers with its first argument, from as many milliseconds after its start as
//! the second says.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

pub(crate) fn main() -> io::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let body = arguments.next().unwrap_or_default();
    std::thread::sleep(Duration::from_millis(
        arguments.next().and_then(|millis| millis.parse().ok()).unwrap_or(0),
    ));
    let port = std::env::var("PORT0").map_err(io::Error::other)?;
    for mut stream in TcpListener::bind(format!("127.0.0.1:{port}"))?.incoming().flatten() {
        let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let status = if head.count() > 0 && body != "broken" { "200 OK" } else { "500 Broken" };
        let _ = write!(stream, "HTTP/1.0 {status}\r\n\r\n{body}");
    }
    Ok(())
}
