//! When to check a task's health, and what each outcome means.

use std::convert::Infallible;
use std::time::Duration;

use tender_protocol::compat::Finding;
use tender_protocol::{HealthCheck, Probe, Reason};
use tokio::time::{Instant, sleep, timeout};

use super::Progress;
use super::probe::Prober;

/// The longest pause between checks in the grace period, so that a task is put to use as soon as it is ready.
const INTERVAL_IN_GRACE: Duration = Duration::from_millis(500);

/// Runs a health check and reports its changes. Returns, with the reason, once too many in a row have failed.
pub(super) async fn watch(prober: &Prober, check: &HealthCheck, report: &impl Fn(Progress)) -> Reason {
    let started = Instant::now();
    let mut count = FailureCount::default();
    sleep(check.delay).await;
    loop {
        let outcome = match timeout(check.timeout, prober.probe(&check.probe)).await {
            Ok(outcome) => outcome.map_err(|error| format!("{error:#}")),
            Err(_) => Err(format!("it took over {:?}", check.timeout)),
        };
        match count.note(outcome, started.elapsed(), check) {
            Verdict::Same => {}
            Verdict::Changed(reason) => report(Progress::Health(reason)),
            Verdict::Again(reason) => report(Progress::StillUnhealthy(reason)),
            Verdict::Fatal(reason) => {
                // The first failure in a row is reported as the task is stopped.
                if check.reports_each_failure && check.failures > 1 {
                    report(Progress::StillUnhealthy(reason.clone()));
                }
                return reason;
            }
        }
        let is_in_grace = count.failures.is_none();
        sleep(if is_in_grace { check.interval.min(INTERVAL_IN_GRACE) } else { check.interval }).await;
    }
}

/// Reports what a plain check finds, whenever that changes.
pub(super) async fn observe(prober: &Prober, check: &HealthCheck, report: &impl Fn(Progress)) -> Infallible {
    let silence = match check.probe {
        Probe::Command(_) => Finding::ExitCode(None),
        Probe::Http(..) | Probe::Https(..) => Finding::HttpStatus(None),
        Probe::Tcp(_) => Finding::Connected(None),
    };
    let mut last = silence;
    sleep(check.delay).await;
    loop {
        let finding = timeout(check.timeout, prober.find(&check.probe)).await.unwrap_or(silence);
        if std::mem::replace(&mut last, finding) != finding {
            report(Progress::Found(finding));
        }
        sleep(check.interval).await;
    }
}

/// The state of a health check between its runs.
#[derive(Default)]
struct FailureCount {
    /// How many checks in a row have failed; nothing until one has passed or counted.
    failures: Option<u32>,
}

/// What one run of a health check means.
#[derive(Debug, PartialEq)]
enum Verdict {
    Same,
    Changed(Reason),
    /// The check has failed again, and asks for each failure to be reported.
    Again(Reason),
    Fatal(Reason),
}

impl FailureCount {
    /// Counts the outcome of one run, in a task of this `age`.
    fn note(&mut self, outcome: Result<(), String>, age: Duration, check: &HealthCheck) -> Verdict {
        let why = match outcome {
            Ok(()) if self.failures.replace(0) == Some(0) => return Verdict::Same,
            Ok(()) => return Verdict::Changed(Reason::Healthy),
            Err(_) if self.failures.is_none() && age < check.grace => return Verdict::Same,
            Err(why) => Reason::Unhealthy(Reason::text(why)),
        };
        match *self.failures.insert(self.failures.unwrap_or(0).saturating_add(1)) {
            failures if failures == check.failures => Verdict::Fatal(why),
            1 => Verdict::Changed(why),
            _ if check.reports_each_failure => Verdict::Again(why),
            _ => Verdict::Same,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One outcome a second, `+` for a pass. In what comes back, `H` and `U` are changes and `X` is the end.
    fn verdicts(outcomes: &str, failures: u32) -> String {
        let check = HealthCheck::command(["c"]).grace(Duration::from_secs(3)).failures(failures);
        let mut count = FailureCount::default();
        let verdict = |(second, outcome)| {
            let outcome = if outcome == '+' { Ok(()) } else { Err(String::new()) };
            match count.note(outcome, Duration::from_secs(second), &check) {
                Verdict::Same => '.',
                Verdict::Changed(Reason::Healthy) => 'H',
                Verdict::Changed(_) => 'U',
                Verdict::Again(_) => 'u',
                Verdict::Fatal(_) => 'X',
            }
        };
        (0..).zip(outcomes.chars()).map(verdict).collect()
    }

    #[test]
    fn failures_count_in_a_row_once_the_grace_period_is_over_or_a_check_has_passed() {
        assert_eq!(verdicts("------", 3), "...U.X");
        assert_eq!(verdicts("+--++---", 3), "HU.H.U.X");
        assert_eq!(verdicts("-+-", 1), ".HX");
        assert_eq!(verdicts("+-----+", 0), "HU....H");
    }
}
