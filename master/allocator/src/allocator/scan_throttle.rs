//! How often to pass over many frameworks.
//!
//! Capacity that is too small for the hundreds ahead reaches one behind them only after each has had its turn, and the next
//! larger capacity puts them all back in the order. So after such a *scan*, the next one waits, and small capacity collects
//! for it. Nobody is served out of turn, and scans take a bounded part of the time.

use std::time::Duration;

use tender_protocol::Time;

/// Passing over no more than this many frameworks is no scan.
const FEW: u32 = 64;
const REST_PER_FRAMEWORK: Duration = Duration::from_micros(200);
/// The longest pause. It is well below the time between reviews of preemption, so that one of shares fits in between.
const LONGEST_REST: Duration = Duration::from_millis(200);

/// Spaces out the passes that go over many frameworks without serving them.
#[derive(Default)]
pub(super) struct ScanThrottle {
    /// How many frameworks were passed over since the last pass that came to its end.
    passed_over: u32,
    not_before: Time,
    pub(super) never_rests: bool,
}

impl ScanThrottle {
    /// Counts a framework that could not be served. If the rest must wait, it says until when.
    pub(super) fn pass_over(&mut self, now: Time) -> Option<Time> {
        self.passed_over = self.passed_over.saturating_add(1);
        (self.passed_over > FEW && now < self.not_before).then_some(self.not_before)
    }

    pub(super) fn end_pass(&mut self, now: Time) {
        let passed_over = std::mem::take(&mut self.passed_over);
        if passed_over > FEW && !self.never_rests {
            self.not_before = self.not_before.max(now + (REST_PER_FRAMEWORK * passed_over).min(LONGEST_REST));
        }
    }
}
