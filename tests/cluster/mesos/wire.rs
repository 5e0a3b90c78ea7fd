//! A client of Mesos's HTTP that shares no code with the gateways.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::harness::PATIENCE;

pub(super) const JSON: &str = "Content-Type: application/json\r\n";

/// Dropping it closes the connection.
pub(super) struct Response {
    pub(super) status: u16,
    head: Vec<String>,
    rest: BufReader<TcpStream>,
    /// Events that were passed over.
    skipped: VecDeque<Value>,
}

/// `request` is a method and a path, and each header ends its own line.
pub(super) fn send(address: &str, request: &str, headers: &str, body: &str) -> Response {
    let length = body.len();
    exchange(
        address,
        &format!(
            "{request} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        ),
    )
}

pub(super) fn exchange(address: &str, bytes: &str) -> Response {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_bytes()).unwrap();
    let mut rest = BufReader::new(stream);
    let head: Vec<_> =
        rest.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    Response {
        status: head[0].split(' ').nth(1).unwrap().parse().unwrap(),
        head,
        rest,
        skipped: VecDeque::new(),
    }
}

impl Response {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub(super) fn text(mut self) -> String {
        let mut body = vec![0; self.header("Content-Length").unwrap().parse().unwrap()];
        self.rest.read_exact(&mut body).unwrap();
        String::from_utf8(body).unwrap()
    }

    #[track_caller]
    pub(super) fn is(self, status: u16, naming: &str) {
        let seen = self.status;
        let text = self.text();
        assert!(seen == status && text.contains(naming), "{seen} {text}");
    }

    #[track_caller]
    pub(super) fn json(self) -> Value {
        assert_eq!(self.status, 200);
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Nothing at the stream's end. Each record must be a chunk.
    pub(super) fn record(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.rest.read_line(&mut line).ok()?;
        let mut chunk =
            vec![0; usize::from_str_radix(line.trim(), 16).ok().filter(|&length| length > 0)? + 2];
        self.rest.read_exact(&mut chunk).unwrap();
        let (length, record) = std::str::from_utf8(&chunk).unwrap().trim_end().split_once('\n').unwrap();
        assert_eq!(length.parse(), Ok(record.len()));
        Some(serde_json::from_str(record).unwrap())
    }

    /// The payload of the earliest event of that type that has not been taken.
    #[track_caller]
    pub(super) fn next(&mut self, kind: &str) -> Value {
        self.next_where(kind, |_| true)
    }

    #[track_caller]
    pub(super) fn next_where(&mut self, kind: &str, suits: impl Fn(&Value) -> bool) -> Value {
        let key = kind.to_lowercase();
        let deadline = std::time::Instant::now() + PATIENCE;
        loop {
            if let Some(place) =
                self.skipped.iter().position(|event| event["type"] == kind && suits(&event[&key]))
            {
                return self.skipped.remove(place).unwrap()[&key].take();
            }
            let event = self.record().filter(|_| std::time::Instant::now() < deadline);
            let Some(event) = event else {
                panic!("no {kind}, but {:.4000}", Value::from(Vec::from(self.skipped.clone())).to_string())
            };
            self.skipped.push_back(event);
        }
    }

    /// How many of that type have arrived and not been taken.
    pub(super) fn passed_over(&self, kind: &str) -> usize {
        self.skipped.iter().filter(|event| event["type"] == kind).count()
    }
}
