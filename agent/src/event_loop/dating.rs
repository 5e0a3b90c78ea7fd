//! Bringing the keeper's times onto the agent's clock.
//!
//! The keeper reads the system's clock, which may have been set since the agent's own was started.

use tender_protocol::Time;
use tender_sys::Clock;

use crate::core::Event;
use crate::keeper::Progress;

/// Dates each end in the event as long before `now` as it is before the present by the system's clock.
pub(super) fn convert_ends(event: &mut Event, now: Time) {
    let reports = match event {
        Event::FromKeeper(report) => std::slice::from_mut(report),
        Event::KeeperAttached(_, inventory) => inventory.reports.as_mut_slice(),
        _ => return,
    };
    for report in reports {
        if let Progress::Ended { at: Some(at), .. } = &mut report.progress {
            let micros_ago = Clock::start().now().0.saturating_sub(at.0);
            *at = Time(now.0.saturating_sub(micros_ago));
        }
    }
}
