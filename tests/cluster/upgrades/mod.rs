//! Moving from one release to the next.

mod stored;
