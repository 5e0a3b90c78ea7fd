//! A trace of jobs, in the format of SWIM's workload files.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use tender_protocol::text::Text;
use tender_protocol::{PoolPath, Resources, limits};

use super::scenario::{FrameworkTable, Span};

/// The scenario's `[trace]`. Each job becomes a framework, and a user of its own.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Trace {
    pub(super) file: PathBuf,
    /// The resources of each task.
    resources: Text<Resources>,
    duration: Span,
    /// A job has one task for each of these that its input begins, and at least one.
    input_per_task: Option<Text<Size>>,
    pool: Option<Text<PoolPath>>,
}

/// A number of bytes, written in MiB unless it has a unit, like every size.
struct Size(ByteSize);

impl std::str::FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        tender_sys::program::size(text).map(Size)
    }
}

impl Trace {
    pub(super) fn frameworks(&self, text: &str) -> Result<Vec<FrameworkTable>> {
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        let jobs = lines.filter(|(line, _)| !line.trim().is_empty() && !line.starts_with('#'));
        let most = limits::Stored::NEWEST.frameworks;
        ensure!(jobs.clone().count() <= most, "it has more than {most} jobs");
        jobs.map(|(line, number)| self.framework(line).with_context(|| format!("line {number}"))).collect()
    }

    fn framework(&self, line: &str) -> Result<FrameworkTable> {
        ensure!(
            !line.contains('\r'),
            "lines end in a carriage return alone; save it with Unix or Windows line ends"
        );
        let [name, submitted, _gap, input, ..] = line.split('\t').map(str::trim).collect::<Vec<_>>()[..]
        else {
            anyhow::bail!(
                "a job needs a name, its time in seconds, the gap before it and its input in bytes, with tabs between"
            );
        };
        let start = submitted.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let input: u64 = input.parse().ok().with_context(|| format!("{input:?} is not a number of bytes"))?;
        let per_task = self.input_per_task.as_ref().map_or(ByteSize::mib(64), |size| size.0.0);
        Ok(FrameworkTable {
            name: name.parse()?,
            tasks: input.div_ceil(per_task.as_u64().max(1)).max(1),
            resources: self.resources.clone(),
            duration: Some(self.duration),
            max_time: None,
            start: Some(Span(start.with_context(|| format!("{submitted:?} is not a number of seconds"))?)),
            pool: self.pool.clone(),
            user: None,
            groups: Vec::new(),
            priority: None,
            labels: None,
            constraints: Vec::new(),
            gang: false,
            gang_timeout: None,
            soft_gang_timeout: None,
            same: None,
            one_per_agent: false,
        })
    }
}
