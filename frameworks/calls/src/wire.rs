//! What a caller and its workers say to each other. Both run the same build, so it has no versions.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tender_sdk::peer::Stream;
use tender_sdk::{Bytes, encoding};

/// Tells a caller's calls apart. Those with lower ids run first.
pub type CallId = u64;
/// Tells a caller's functions apart.
pub type FunctionId = u64;

/// The exit status of a worker that has lost its caller.
pub(crate) const CUT_OFF: i32 = 75;
/// A piece is copied twice on its way into Python, and at this size stays in the processor's cache meanwhile.
const PIECE_BYTES: usize = 128 << 10;

/// Bytes of any length, in pieces, so that neither end needs a second copy of the whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Value(Vec<Bytes>);

impl Value {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    pub fn into_pieces(self) -> Vec<Bytes> {
        self.0
    }
}

impl FromIterator<Bytes> for Value {
    fn from_iter<I: IntoIterator<Item = Bytes>>(parts: I) -> Self {
        let mut pieces = Vec::new();
        for mut part in parts {
            while !part.is_empty() {
                pieces.push(part.split_to(part.len().min(PIECE_BYTES)));
            }
        }
        Value(pieces)
    }
}

/// The data of a worker's first task, which it finishes with the port that it listens on.
#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) key: Bytes,
    pub(crate) host: String,
}

/// A caller's messages. Each comes with a [`Value`], which is empty unless it is named here.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ToWorker {
    /// The first message, with what prepares the worker.
    Setup,
    /// With the function's code.
    Learn(FunctionId),
    Forget(FunctionId),
    /// With the arguments.
    Call(CallId, FunctionId),
    /// With the answer to a [`FromWorker::Question`].
    Answer,
    Stop,
}

/// A worker's messages, each with a [`Value`] too.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromWorker {
    Ready,
    /// With what the call has returned or raised.
    Done {
        call: CallId,
        has_raised: bool,
        took: Duration,
    },
    /// These calls were waiting behind a slow one, and have not been started.
    HandedBack(Vec<CallId>),
    /// With the question.
    Question,
}

pub(crate) async fn send(stream: &mut Stream, message: &impl Serialize, value: Value) -> io::Result<()> {
    let head = encoding::encode(&(message, value.0.len())).map_err(io::Error::other)?;
    stream.send(head.into()).await?;
    for piece in value.0 {
        stream.send(piece).await?;
    }
    Ok(())
}

/// Reads a message and its value. It is not cancel-safe.
pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut Stream) -> io::Result<(T, Value)> {
    let (message, pieces) = receive_head(stream).await?;
    Ok((message, receive_value(stream, pieces).await?))
}

/// Reads a message, and how many pieces of its value follow.
pub(crate) async fn receive_head<T: DeserializeOwned>(stream: &mut Stream) -> io::Result<(T, usize)> {
    encoding::decode(&stream.receive().await?)
}

pub(crate) async fn receive_value(stream: &mut Stream, pieces: usize) -> io::Result<Value> {
    let mut value = Value::default();
    for _ in 0..pieces {
        value.0.push(stream.receive().await?);
    }
    Ok(value)
}
