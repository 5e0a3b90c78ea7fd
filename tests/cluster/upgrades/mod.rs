//! Moving from one release to the next.

mod released;
mod stored;
