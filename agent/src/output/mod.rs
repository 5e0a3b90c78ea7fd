//! Tasks' output on disk: the rotating logs that the keeper writes, how long each should be, and the results in
//! sandboxes.

pub(crate) mod lengths;
pub(crate) mod listing;
pub(crate) mod logs;
pub(crate) mod results;
pub(crate) mod sandbox;

use tender_protocol::Output;

const STREAMS: [Output; 2] = [Output::Stdout, Output::Stderr];
