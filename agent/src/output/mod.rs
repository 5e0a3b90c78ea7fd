//! Tasks' output on disk: the rotating logs that the keeper writes, and how long each should be.

pub(crate) mod lengths;
pub(crate) mod logs;
