//! Health checks, and the health that they give a task.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{Invalid, Reason, invalid, limits};

/// How an agent tests, again and again, that a task works.
///
/// ```
/// # use std::time::Duration;
/// # use tender_protocol::{HealthCheck, Port};
/// let check = HealthCheck::http(Port::Own(0), "/ready").interval(Duration::from_secs(2)).failures(5);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
#[non_exhaustive]
pub struct HealthCheck {
    #[doc(hidden)]
    pub probe: Probe,
    #[doc(hidden)]
    pub delay: Duration,
    #[doc(hidden)]
    pub interval: Duration,
    #[doc(hidden)]
    pub timeout: Duration,
    #[doc(hidden)]
    pub grace: Duration,
    #[doc(hidden)]
    pub failures: u32,
    /// Whether every failure that counts causes a status, and not only the first in a row.
    #[doc(hidden)]
    pub reports_each_failure: bool,
}

/// What one health check does.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Https)]
pub enum Probe {
    /// Runs this program, with these arguments.
    Command(Vec<String>),
    /// Makes a GET of this path.
    Http(Port, String),
    /// Opens a connection.
    Tcp(Port),
    /// Makes a GET of this path over TLS, and accepts any certificate. Only the Mesos gateway uses it.
    Https(Port, String),
}

/// A port on 127.0.0.1 of a task's machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Number)]
#[non_exhaustive]
pub enum Port {
    /// A port that the task holds, by its index: 0 is its `PORT0`.
    Own(u16),
    /// The port with this number.
    Number(u16),
}

impl HealthCheck {
    /// Passes if a program exits with 0. It runs as the task does: as its user, with its environment and within its
    /// limits, in its sandbox or container.
    pub fn command(program_and_args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Probe::Command(program_and_args.into_iter().map(Into::into).collect()))
    }

    /// Passes if a GET of the path is answered with a status from 200 to 399.
    pub fn http(port: Port, path: impl Into<String>) -> Self {
        Self::new(Probe::Http(port, path.into()))
    }

    /// Passes if the port takes a connection.
    pub fn tcp(port: Port) -> Self {
        Self::new(Probe::Tcp(port))
    }

    fn new(probe: Probe) -> Self {
        let [delay, interval, timeout, grace] = [0, 10, 20, 10].map(Duration::from_secs);
        HealthCheck { probe, delay, interval, timeout, grace, failures: 3, reports_each_failure: false }
    }

    /// How long after the task's start the first check comes. The default is at once.
    pub fn delay(self, delay: Duration) -> Self {
        HealthCheck { delay, ..self }
    }

    /// The time from the end of one check to the next. The default is 10 s, and the least 100 ms.
    pub fn interval(self, interval: Duration) -> Self {
        HealthCheck { interval, ..self }
    }

    /// How long a check may take before it has failed. The default is 20 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        HealthCheck { timeout, ..self }
    }

    /// Failures do not count for this long after the task's start, unless a check has passed. Meanwhile it is
    /// checked at least twice a second. The default is 10 s.
    pub fn grace(self, grace: Duration) -> Self {
        HealthCheck { grace, ..self }
    }

    /// After so many failures in a row the task is killed, and has failed. The default is 3; with 0 it never is.
    pub fn failures(self, failures: u32) -> Self {
        HealthCheck { failures, ..self }
    }

    /// Checks these settings for a task that holds so many ports.
    pub fn check(&self, ports: u64) -> Result<(), Invalid> {
        let is_path = |path: &str| {
            path.starts_with('/') && !path.contains(|c: char| c.is_control() || c.is_whitespace())
        };
        if self.interval < limits::SHORTEST_HEALTH_INTERVAL {
            let least = limits::SHORTEST_HEALTH_INTERVAL.as_millis();
            return Err(invalid!("a health check's interval must be at least {least}ms"));
        }
        match &self.probe {
            _ if self.timeout.is_zero() => Err(invalid!("a health check's timeout must be above zero")),
            Probe::Command(words) if words.first().is_none_or(String::is_empty) => {
                Err(invalid!("a health check's command needs a program"))
            }
            Probe::Command(words) if words.iter().any(|word| word.contains('\0')) => {
                Err(invalid!("a health check's command holds a NUL character"))
            }
            Probe::Http(_, path) | Probe::Https(_, path) if !is_path(path) => Err(invalid!(
                "a health check's http path must begin with / and have no spaces, unlike {path:?}"
            )),
            Probe::Http(port, _) | Probe::Https(port, _) | Probe::Tcp(port) => port.check(ports),
            Probe::Command(_) => Ok(()),
        }
    }
}

impl Port {
    /// Checks that a task which holds so many ports can be probed on this one.
    fn check(self, held: u64) -> Result<(), Invalid> {
        match self {
            Port::Own(index) if u64::from(index) >= held => {
                let needed = u32::from(index) + 1;
                Err(invalid!("the health check is on PORT{index}, which needs {needed} or more ports"))
            }
            Port::Number(0) => Err(invalid!("a health check's port cannot be 0")),
            Port::Own(_) | Port::Number(_) => Ok(()),
        }
    }
}

/// Whether a live task can be given requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Versioned)]
#[original(..=Stopping)]
#[non_exhaustive]
pub enum Health {
    /// The task has no health check.
    #[default]
    Unchecked,
    /// No check has passed yet, and no failure has counted.
    Starting,
    /// The last check passed.
    Healthy,
    /// The last check failed.
    Unhealthy,
    /// The task has been told to end.
    Stopping,
}

impl Health {
    /// What a status with this reason says, if it is about health.
    pub fn after(reason: &Reason) -> Option<Health> {
        match reason {
            Reason::Healthy => Some(Health::Healthy),
            Reason::Unhealthy(_) => Some(Health::Unhealthy),
            Reason::Stopping => Some(Health::Stopping),
            _ => None,
        }
    }

    /// Whether a task that is running with this health can be given requests.
    pub fn is_good(self) -> bool {
        matches!(self, Health::Unchecked | Health::Healthy)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Health::Unchecked => "unchecked",
            Health::Starting => "starting",
            Health::Healthy => "healthy",
            Health::Unhealthy => "unhealthy",
            Health::Stopping => "stopping",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_could_never_work_is_refused() {
        let tcp = || HealthCheck::tcp(Port::Own(0));
        assert_eq!(tcp().check(1), Ok(()));
        for (check, named) in [
            (HealthCheck::tcp(Port::Own(1)), "PORT1"),
            (HealthCheck::tcp(Port::Number(0)), "cannot be 0"),
            (HealthCheck::http(Port::Own(0), "@elsewhere/"), "begin with /"),
            (HealthCheck::http(Port::Own(0), "/ HTTP/1.1\r\n"), "no spaces"),
            (HealthCheck::command([""]), "needs a program"),
            (tcp().interval(Duration::ZERO), "at least 100ms"),
            (tcp().timeout(Duration::ZERO), "above zero"),
        ] {
            assert!(check.check(1).unwrap_err().to_string().contains(named), "{named}");
        }
    }
}
