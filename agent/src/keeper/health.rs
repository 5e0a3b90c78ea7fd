//! When to check a task's health, and what each outcome means.

use std::convert::Infallible;
use std::time::Duration;

use tender_protocol::{Finding, HealthCheck, Probe, Reason};
use tokio::time::{Instant, sleep, timeout};

use super::Progress;
use super::probe::Prober;

/// So that a task is put to use as soon as it is ready.
const INTERVAL_IN_GRACE: Duration = Duration::from_millis(500);

/// Returns, with the reason, once too many checks in a row have failed.
pub(super) async fn watch(prober: &Prober, check: &HealthCheck, report: &impl Fn(Progress)) -> Reason {
    let (started, mut score) = (Instant::now(), Score::default());
    sleep(check.delay).await;
    loop {
        let outcome = timeout(check.timeout, prober.probe(&check.probe)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(format!("it took over {:?}", check.timeout)));
        match score.note(outcome, started.elapsed(), check) {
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
        sleep(score.pause(check)).await;
    }
}

/// Reports what a plain check finds, whenever that changes.
pub(super) async fn observe(prober: &Prober, check: &HealthCheck, report: &impl Fn(Progress)) -> Infallible {
    let (silence, mut pause) = (no_answer(&check.probe), check.delay);
    let mut last = silence;
    loop {
        sleep(std::mem::replace(&mut pause, check.interval)).await;
        let finding = timeout(check.timeout, prober.find(&check.probe)).await.unwrap_or(silence);
        if std::mem::replace(&mut last, finding) != finding {
            report(Progress::Found(finding));
        }
    }
}

fn no_answer(probe: &Probe) -> Finding {
    match probe {
        Probe::Command(_) => Finding::ExitCode(None),
        Probe::Http(..) | Probe::Https(..) => Finding::HttpStatus(None),
        Probe::Tcp(_) => Finding::Connected(None),
    }
}

#[derive(Default)]
struct Score {
    /// How many checks in a row have failed; nothing until one has passed or counted.
    failures: Option<u32>,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Same,
    Changed(Reason),
    Again(Reason),
    Fatal(Reason),
}

impl Score {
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

    fn pause(&self, check: &HealthCheck) -> Duration {
        if self.failures.is_none() { check.interval.min(INTERVAL_IN_GRACE) } else { check.interval }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One outcome a second, `+` for a pass. In what comes back, `H` and `U` are changes and `X` is the end.
    fn verdicts(outcomes: &str, failures: u32) -> String {
        let check = HealthCheck::command(["c"]).grace(Duration::from_secs(3)).failures(failures);
        let mut score = Score::default();
        let verdict = |(second, outcome)| {
            let outcome = if outcome == '+' { Ok(()) } else { Err(String::new()) };
            match score.note(outcome, Duration::from_secs(second), &check) {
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
