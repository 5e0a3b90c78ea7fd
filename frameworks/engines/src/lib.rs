//! Adapters for engines that are not written in Rust. They reach the cluster only through the SDK's public API.
//!
//! [`bridge`] serves a worker group in lines of JSON. The Python package puts Dask and Ray on it, and [`spark`] runs
//! Spark's own tools with a plugin that speaks it.

pub mod bridge;
pub mod spark;

mod route;
