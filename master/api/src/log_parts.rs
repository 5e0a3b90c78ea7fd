//! A log as one text, of which each run of a driver may have written a part.

use bytes::Bytes;
use bytesize::ByteSize;
use tender_net::{Link, LinkError, Pieces};
use tender_protocol::messages::request::{Follow, Read, Target};
use tender_protocol::messages::views::DriverRun;
use tender_protocol::{AgentId, Output, Refusal};

/// The part of a log that one task has written.
pub(super) struct LogPart {
    pub(super) agent: AgentId,
    pub(super) read: Read,
    /// Where the part begins in the whole log, if not just after the part before.
    pub(super) start: Option<u64>,
    /// The position in the whole log at which a later part takes over.
    pub(super) limit: u64,
}

/// The parts of the standard output of a framework whose driver has had these runs. Only the last is followed.
pub(super) fn of_runs(runs: &[DriverRun], follow: Follow) -> Vec<LogPart> {
    let part = |(index, run): (usize, &DriverRun)| {
        let later = &runs[index + 1..];
        let limit = later.iter().filter_map(|run| run.output_from).min().unwrap_or(u64::MAX);
        let target = Target::Log(Output::Stdout, if later.is_empty() { follow } else { Follow::No });
        let has_run = !run.end.as_ref().is_some_and(|end| end.precedes_start());
        (later.is_empty() || (has_run && limit > run.output_from.unwrap_or(0))).then_some(LogPart {
            agent: run.epoch.agent,
            read: Read { task: run.task, target, from: 0 },
            start: run.output_from,
            limit,
        })
    };
    runs.iter().enumerate().filter_map(part).collect()
}

/// Reads the parts of a log from their agents, one after another.
pub(super) struct LogReader {
    link: Link,
    parts: std::vec::IntoIter<LogPart>,
    /// The part that is being read, with its limit.
    current: Option<(Pieces, u64)>,
    /// Where the next byte belongs in the whole log.
    position: u64,
    /// The number of bytes that are missing just before `position`.
    gap: u64,
    /// Whether the next skip leads to a tail that was asked for, and so is no gap.
    is_before_tail: bool,
    is_followed: bool,
    has_gaps: bool,
}

impl LogReader {
    /// Starts to read, and fails at once if the first part cannot be read.
    pub(super) async fn open(link: Link, parts: Vec<LogPart>) -> Result<Self, LinkError> {
        let target = parts.last().map(|part| &part.read.target);
        let is_before_tail = matches!(target, Some(Target::Tail(..)));
        let is_followed = !matches!(target, Some(Target::Tail(_, Follow::No) | Target::Log(_, Follow::No)));
        let mut reader = LogReader {
            link,
            parts: parts.into_iter(),
            current: None,
            position: 0,
            gap: 0,
            is_before_tail,
            is_followed,
            has_gaps: false,
        };
        reader.open_next().await.map(|()| reader)
    }

    async fn open_next(&mut self) -> Result<(), LinkError> {
        self.current = None;
        if let Some(LogPart { agent, read, start, limit }) = self.parts.next() {
            self.skip_to(start.unwrap_or(0));
            self.current = Some((self.link.read(agent, read).await?, limit));
        }
        Ok(())
    }

    fn skip_to(&mut self, position: u64) {
        self.gap += position.saturating_sub(self.position);
        self.position = self.position.max(position);
    }

    /// Gives the next bytes, with a line that tells of each gap. A log that has gaps ends with an error, unless it is
    /// followed.
    pub(super) async fn next(&mut self) -> Result<Option<Bytes>, LinkError> {
        while let Some((pieces, limit)) = &mut self.current {
            let limit = *limit;
            let Some((skipped, mut bytes)) = pieces.next().await?.filter(|_| self.position < limit) else {
                self.open_next().await?;
                continue;
            };
            if !std::mem::take(&mut self.is_before_tail) || bytes.is_empty() {
                self.skip_to(self.position.saturating_add(skipped).min(limit));
            }
            bytes.truncate((limit - self.position).min(bytes.len() as u64) as usize);
            self.position += bytes.len() as u64;
            if let Some(notice) = self.take_gap_notice() {
                bytes = [notice, bytes].concat().into();
            }
            return Ok(Some(bytes));
        }
        match self.take_gap_notice() {
            None if self.has_gaps && !self.is_followed => {
                Err(Refusal::NotFound("output is missing".into()).into())
            }
            notice => Ok(notice),
        }
    }

    fn take_gap_notice(&mut self) -> Option<Bytes> {
        let gap = Some(std::mem::take(&mut self.gap)).filter(|&gap| gap > 0)?;
        self.has_gaps = true;
        Some(format!("\ntender: {} of output are missing here\n", ByteSize(gap)).into())
    }
}
