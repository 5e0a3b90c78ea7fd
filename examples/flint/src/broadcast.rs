//! Large values that functions share.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::plan::{Step, StepId};
use crate::{Data, executor};

thread_local! {
    /// The broadcasts that this thread has serialised within [`watch`]. Serde has no other way to carry context.
    static SEEN: RefCell<Option<Vec<Arc<Step>>>> = const { RefCell::new(None) };
}

/// A value from [`Flint::broadcast`](crate::Flint::broadcast). Give it, alone or inside another value, to a
/// `_with` method: only its name travels, and each executor fetches and keeps one copy.
pub struct Broadcast<T> {
    id: StepId,
    value: Arc<T>,
    /// In the driver, what keeps the value available to executors.
    step: Option<Arc<Step>>,
}

impl<T> Broadcast<T> {
    pub(crate) fn new(step: Arc<Step>, value: T) -> Self {
        Broadcast { id: step.id, value: Arc::new(value), step: Some(step) }
    }
}

/// Also returns the broadcasts that `serialise` came across, which must live as long as its bytes may be read.
pub(crate) fn watch<T>(serialise: impl FnOnce() -> T) -> (T, Vec<Arc<Step>>) {
    let outer = SEEN.replace(Some(Vec::new()));
    (serialise(), SEEN.replace(outer).unwrap_or_default())
}

impl<T> Deref for Broadcast<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Clone for Broadcast<T> {
    fn clone(&self) -> Self {
        Broadcast { id: self.id, value: self.value.clone(), step: self.step.clone() }
    }
}

impl<T> Serialize for Broadcast<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SEEN.with_borrow_mut(|seen| seen.iter_mut().for_each(|seen| seen.extend(self.step.clone())));
        self.id.serialize(serializer)
    }
}

impl<'de, T: Data> Deserialize<'de> for Broadcast<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = StepId::deserialize(deserializer)?;
        Ok(Broadcast { id, value: executor::broadcast(id).map_err(de::Error::custom)?, step: None })
    }
}
