//! Admission control: whether a request is allowed, and what it comes to.
//!
//! These are functions of a [`View`](crate::cluster::View). They change nothing, and give the command that the leader
//! is to store, or the transfer that the server may carry out.

mod pools;
mod reservations;
mod rights;
mod secrets;
mod submissions;
mod transfers;

use tender_protocol::messages::request::Reply;

use crate::events::RequestAction;
use crate::state::Command;

pub(crate) use pools::{check_override, check_policy, new_framework};
pub(crate) use reservations::serve_reserve;
pub use rights::hide_commands;
pub(crate) use rights::{
    check_owned_by, check_owner, check_policy_rights, check_rights, create_token, sign_out,
};
pub(crate) use secrets::serve_secrets;
pub(crate) use submissions::{resume_output, serve_submission};
pub(crate) use transfers::{permit_attach, permit_fetch, permit_read, permit_upload};

/// When a request that is allowed is answered.
pub(crate) enum Outcome {
    Now(RequestAction),
    OnceStored(Command),
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        Outcome::Now(RequestAction::Reply(reply))
    }
}
