//! A container that keeps the rare parts of resources out of the way of the common ones.

use std::ops::Deref;

/// A collection that is nearly always empty. It then takes one word, and costs nothing to copy, compare or drop.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BoxedIfNonEmpty<T>(Option<Box<T>>);

/// What a [`BoxedIfNonEmpty`] can hold.
pub(super) trait Collection: Default + 'static {
    /// An empty one to lend, where none is allocated.
    fn empty() -> &'static Self;

    fn is_empty(&self) -> bool;
}

impl<T> Default for BoxedIfNonEmpty<T> {
    fn default() -> Self {
        BoxedIfNonEmpty(None)
    }
}

impl<T: Collection> BoxedIfNonEmpty<T> {
    /// The collection, unless it is empty.
    #[inline]
    pub(super) fn content(&self) -> Option<&T> {
        self.0.as_deref()
    }

    /// Changes the collection, and frees it if that leaves it empty.
    pub(super) fn change<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut content = self.0.take().unwrap_or_default();
        let outcome = change(&mut content);
        self.0 = Some(content).filter(|content| !content.is_empty());
        outcome
    }
}

impl<T: Collection> From<T> for BoxedIfNonEmpty<T> {
    fn from(content: T) -> Self {
        BoxedIfNonEmpty((!content.is_empty()).then(|| Box::new(content)))
    }
}

impl<T: Collection> Deref for BoxedIfNonEmpty<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.content().unwrap_or(T::empty())
    }
}
