//! A web server on loopback, for agents to fetch from.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub(crate) struct Server {
    pub(crate) address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

pub(crate) fn answer(status_and_headers: &str, body: &[u8]) -> Vec<u8> {
    [
        format!(
            "HTTP/1.1 {status_and_headers}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

impl Server {
    /// `respond` gets the path and the whole head of each request, and gives the bytes to send. The connection then
    /// stays open until the client closes it.
    pub(crate) fn start(respond: impl Fn(&str, &str) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let respond = Arc::new(respond);
        let server = Server { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                let path = head.split(' ').nth(1).unwrap_or_default().to_owned();
                let respond = respond.clone();
                requests.lock().unwrap().push(path.clone());
                std::thread::spawn(move || {
                    let _ = stream.write_all(&respond(&path, &head));
                    let _ = std::io::copy(&mut stream, &mut std::io::sink());
                });
            }
        });
        server
    }

    /// How many there have been whose path holds this.
    pub(crate) fn requests(&self, part: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|path| path.contains(part)).count()
    }
}
