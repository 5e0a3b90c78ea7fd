//! A command-line client, which has one question open at a time and forgets it when its connection ends.

use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::Answer;
use tender_protocol::{Term, Version};

use super::Env;
use super::network::{Dialler, Down, Up};

pub(super) struct Client {
    dialler: Dialler,
    is_connected: bool,
    open: Option<Up>,
}

impl Client {
    pub(super) fn new() -> Self {
        Client {
            dialler: Dialler::new(PeerKind::Client, Term(0), Version::NEWEST),
            is_connected: false,
            open: None,
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is_connected && self.open.is_none()
    }

    pub(super) fn ask(&mut self, question: Up, env: &mut Env) {
        trace!(env, "a client asks {question:?}");
        self.open = Some(question.clone());
        self.dialler.send(env, question);
    }

    /// Gives an answer that has come, with its question.
    pub(super) fn step(&mut self, env: &mut Env) -> Option<(Up, Answer)> {
        match self.dialler.receive(env)? {
            Down::Welcome(_) => self.is_connected = true,
            Down::Closed(_) => {
                self.is_connected = false;
                self.open = None;
            }
            Down::Answer(answer) => return Some((self.open.take().unwrap(), answer)),
            Down::Agent(_) | Down::Notice(_) => unreachable!("that is not for a client"),
        }
        None
    }

    pub(super) fn leave(mut self, env: &mut Env) {
        self.dialler.hang_up(env);
    }
}
