//! How long to rest after failures in a row.

use std::time::Duration;

pub(super) fn doubled(first: Duration, doublings: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(doublings)).min(longest)
}
