//! The headings of `tender run --help`. They appear in the order in which their first flags are declared.

pub(crate) const RESOURCES: &str = "Resources for each task";
pub(crate) const FILES: &str = "Files and environment";
pub(crate) const SWEEPS: &str = "Sweeps";
pub(crate) const STREAMS: &str = "Input and output";
pub(crate) const CONTAINERS: &str = "Containers";
pub(crate) const GANGS: &str = "Gangs (tasks that start together)";
pub(crate) const LATER: &str = "Running later";
pub(crate) const PLACEMENT: &str = "Pool and placement";
