//! Keeping a leader with a wrong clock from cutting stored timeouts short, or drawing them out.
//!
//! Timeouts are stored as wall-clock times. So leaders store the time regularly, and one whose own is far from that
//! moves them all by the difference.
//!
//! A long outage looks the same, and so counts for nothing: nobody could act during it anyway.

use std::time::Duration;

use tender_protocol::{Time, Version};

use super::{Change, Registry};

/// How often a leader stores its time.
const TICK: Duration = Duration::from_secs(600);
/// How far a new leader's time can be ahead of the last tick, and behind it, and still be believed.
const MOST_AHEAD: Duration = Duration::from_secs(1800);
const MOST_BEHIND: Duration = Duration::from_secs(60);

impl Registry {
    pub(crate) fn is_tick_due(&self, now: Time) -> bool {
        self.version > Version::FIRST && self.last_tick.is_none_or(|last| last + TICK <= now)
    }

    pub(super) fn tick(&mut self, now: Time) -> Change {
        self.last_tick = (self.version > Version::FIRST).then_some(now);
        self.archives.retain(|_, archive| archive.until > now);
        Change::Nothing
    }

    /// Takes up a new leader's time, and moves the stored times if it is far from the last tick.
    pub(super) fn adopt_clock(&mut self, now: Time) {
        if let Some(last) = self.last_tick.filter(|&last| now > last + MOST_AHEAD || now + MOST_BEHIND < last)
        {
            let of_agents = self.agents.values_mut().flat_map(|agent| [&mut agent.lost, &mut agent.drain]);
            let of_frameworks = self.frameworks.values_mut().map(|framework| &mut framework.away_since);
            let of_archives = self.archives.values_mut().map(|archive| &mut archive.until);
            for time in of_agents.chain(of_frameworks).flatten().chain(of_archives) {
                *time = Time(time.0.saturating_add(now.0).saturating_sub(last.0));
            }
        }
        self.tick(now);
    }
}
