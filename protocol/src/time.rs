//! The time as cores are told it, and pauses that grow.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch. Cores are told the time; they never read a clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> SystemTime {
        // A peer can claim any time, and date formats end with the year 9999.
        const YEAR_9999: Duration = Duration::from_secs(253_402_300_799);
        SystemTime::UNIX_EPOCH + time.since(Time(0)).min(YEAR_9999)
    }
}

/// Exponential backoff: `first`, doubled so many times. It saturates.
pub fn exponential_backoff(first: Duration, doublings: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(doublings))
}
