//! Reading an autoscaling policy from a file.

use std::path::Path;

use anyhow::{Context, Result};
use tender_protocol::limits;
use tender_sys::files;

use super::Policy;

/// Reads a policy file, and gives both its text and the policy.
pub fn load(path: &Path) -> Result<(String, Policy)> {
    let text = read(path)?;
    compile(&text, path).map(|policy| (text, policy))
}

pub fn read(path: &Path) -> Result<String> {
    files::read_text(path, limits::AUTOSCALE_BYTES as u64).with_context(|| unusable(path))
}

/// Parses the text of the file at `path`, which an error names.
pub fn compile(text: &str, path: &Path) -> Result<Policy> {
    Policy::parse(text).with_context(|| unusable(path))
}

fn unusable(path: &Path) -> String {
    format!("cannot use the autoscaling policy {}", path.display())
}
