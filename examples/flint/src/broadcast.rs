//! Large values that functions share.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::plan::Node;
use crate::wire::NodeId;
use crate::{Data, executor};

thread_local! {
    /// The broadcasts that this thread has serialised within [`watch`]. Serde has no other way to carry context.
    static SEEN: RefCell<Option<Vec<Arc<Node>>>> = const { RefCell::new(None) };
}

/// A value from [`Flint::broadcast`](crate::Flint::broadcast). Give it, alone or inside another value, to a
/// `_with` method: only its name travels, and each executor fetches and keeps one copy.
pub struct Broadcast<T> {
    id: NodeId,
    value: Arc<T>,
    /// The node that keeps the value available to executors. Only the driver has it.
    node: Option<Arc<Node>>,
}

impl<T> Broadcast<T> {
    pub(crate) fn new(node: Arc<Node>, value: T) -> Self {
        Broadcast { id: node.id, value: Arc::new(value), node: Some(node) }
    }
}

/// Runs `serialise`, and also returns the broadcasts that it came across, which must live as long as its bytes may
/// be read.
pub(crate) fn watch<T>(serialise: impl FnOnce() -> T) -> (T, Vec<Arc<Node>>) {
    let outer = SEEN.replace(Some(Vec::new()));
    (serialise(), SEEN.replace(outer).unwrap_or_default())
}

/// Tells the enclosing [`watch`], if there is one, of a broadcast.
fn note_seen(node: &Arc<Node>) {
    SEEN.with_borrow_mut(|seen| {
        if let Some(seen) = seen {
            seen.push(node.clone());
        }
    });
}

impl<T> Deref for Broadcast<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Broadcast { id: self.id, value: self.value.clone(), node: self.node.clone() }
    }
}

impl<T> Serialize for Broadcast<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(node) = &self.node {
            note_seen(node);
        }
        self.id.serialize(serializer)
    }
}

impl<'de, T: Data> Deserialize<'de> for Broadcast<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = NodeId::deserialize(deserializer)?;
        Ok(Broadcast { id, value: executor::broadcast(id).map_err(de::Error::custom)?, node: None })
    }
}
