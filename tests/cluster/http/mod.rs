//! The HTTP API, through curl.

mod changes;
mod events;
mod guards;
mod history;
mod listings;
mod masters;
pub(crate) mod metrics;
mod usage;

use std::process::Command;

use serde_json::Value;

use crate::harness::Scratch;

#[derive(Clone)]
pub(crate) struct Http<'a> {
    scratch: &'a Scratch,
    url: String,
    token: String,
    flags: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    head: String,
    pub(crate) body: String,
}

impl<'a> Http<'a> {
    /// An operator, at the first master.
    pub(crate) fn new(scratch: &'a Scratch) -> Self {
        let token = scratch.access("access.toml").token().0.clone();
        Http { scratch, url: format!("http://{}", scratch.address), token, flags: Vec::new() }
    }

    fn at(&self, url: String) -> Self {
        Http { url, ..self.clone() }
    }

    /// With an empty one, there is no header.
    pub(crate) fn with_token(&self, token: &str) -> Self {
        Http { token: token.into(), ..self.clone() }
    }

    fn with_flags(&self, flags: &[&str]) -> Self {
        Http { flags: flags.iter().map(ToString::to_string).collect(), ..self.clone() }
    }

    /// With a new token, and its id.
    fn become_holder_of(&self, kind: &str) -> (Self, String) {
        let created = self.send("POST tokens", kind).expect(201);
        (self.with_token(created["token"].as_str().unwrap()), created["id"].as_str().unwrap().into())
    }

    /// `request` is a method and a path, which without a slash in front is below `/api/v1`.
    pub(crate) fn command(&self, request: &str, body: &str) -> Command {
        let (method, path) = request.split_once(' ').unwrap();
        let mut command =
            self.scratch.command_from("curl".as_ref(), "curl -qsSiNg --noproxy * -H Expect: -X");
        command.args([
            method,
            &format!("{}{}{path}", self.url, if path.starts_with('/') { "" } else { "/api/v1/" }),
        ]);
        if !self.token.is_empty() {
            command.args(["-H", &format!("Authorization: Bearer {}", self.token)]);
        }
        if !body.is_empty() {
            command.args(["--data-binary", body]);
        }
        command.args(&self.flags);
        command
    }

    #[track_caller]
    pub(crate) fn send(&self, request: &str, body: &str) -> Answer {
        let printed = self.scratch.spawn(self.command(request, body)).succeeds();
        let (head, body) = printed.split_once("\r\n\r\n").unwrap();
        Answer {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), "").expect(200)
    }

    /// One key of every row of a listing.
    #[track_caller]
    fn column(&self, path: &str, key: &str) -> Vec<Value> {
        self.get(path).as_array().unwrap().iter().map(|row| row[key].clone()).collect()
    }

    /// The id of every row of a listing, through all its pages.
    #[track_caller]
    fn all_ids(&self, path: &str) -> Vec<String> {
        let mut ids = Vec::new();
        let mut next = Some(path.to_owned());
        while let Some(path) = next {
            let answer = self.send(&format!("GET {path}"), "");
            let rows = answer.expect(200);
            ids.extend(rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().to_owned()));
            next = answer.header("link").map(|link| link[1..link.find('>').unwrap()].into());
        }
        ids
    }

    #[track_caller]
    fn refuses(&self, request: &str, body: &str, status: u16, naming: &str) {
        let error = &self.send(request, body).expect(status)["error"];
        assert!(error.as_str().unwrap().contains(naming), "{request}: {error}");
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        if self.body.is_empty() { Value::Null } else { serde_json::from_str(&self.body).unwrap() }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

fn audit_log(scratch: &Scratch, dir: &str) -> Vec<Value> {
    scratch
        .read(&format!("{dir}/audit.log"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
