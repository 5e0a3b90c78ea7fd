//! Mesos's health checks and plain checks, as Tender's.

use serde_json::{Value, json};
use tender_mesos::task::{self as mesos, CommandInfo};
use tender_protocol::{Finding, HealthCheck, Port, Probe, limits};

use super::process::{SHELL, unsupported, variables};
use super::profile::seconds;

pub(super) fn health_check(check: &mesos::HealthCheck) -> Result<HealthCheck, String> {
    let port = |number: u32, protocol: &Option<String>| match protocol.as_deref() {
        Some("IPv6") => unsupported("checks over IPv6"),
        _ => number.try_into().map(Port::Number).map_err(|_| format!("{number} is not a port")),
    };
    let probe = match (check.kind.as_deref(), &check.command, &check.http, &check.tcp) {
        (Some("COMMAND") | None, Some(command), ..) => Probe::Command(words_of(command)?),
        (Some("HTTP") | None, _, Some(http), _) => {
            let (port, path) = (port(http.port, &http.protocol)?, http.path.clone().unwrap_or("/".into()));
            match http.scheme.as_deref() {
                None | Some("http") => Probe::Http(port, path),
                Some("https") => Probe::Https(port, path),
                Some(_) => return Err("a check's scheme is http or https".into()),
            }
        }
        (Some("TCP") | None, .., Some(tcp)) => Probe::Tcp(port(tcp.port, &tcp.protocol)?),
        _ => {
            return Err("a check has the `type` COMMAND, HTTP or TCP, and the field of that name".into());
        }
    };
    let time = |count| seconds(count).ok_or("a check's times cannot be negative");
    let mut made = HealthCheck::tcp(Port::Number(0))
        .delay(time(check.delay_seconds)?)
        .interval(time(check.interval_seconds)?.max(limits::SHORTEST_HEALTH_INTERVAL))
        // In Mesos, zero is no limit.
        .timeout(
            Some(time(check.timeout_seconds)?).filter(|it| !it.is_zero()).unwrap_or(limits::LONGEST_WAIT),
        )
        .grace(time(check.grace_period_seconds)?)
        .failures(check.consecutive_failures);
    (made.probe, made.reports_each_failure) = (probe, true);
    Ok(made)
}

fn words_of(command: &CommandInfo) -> Result<Vec<String>, String> {
    let value = command.value.clone().ok_or("a check's command has no `value`")?;
    let own = if command.shell {
        vec![SHELL.into(), "-c".into(), value]
    } else {
        [value].into_iter().chain(command.arguments.iter().skip(1).cloned()).collect()
    };
    let settings: Vec<_> =
        variables(command)?.into_iter().map(|(name, value)| format!("{name}={value}")).collect();
    Ok(if settings.is_empty() {
        own
    } else {
        [vec!["/usr/bin/env".into(), "--".into()], settings, own].concat()
    })
}

pub(super) fn check_status(finding: Finding) -> Value {
    match finding {
        Finding::ExitCode(code) => json!({"type": "COMMAND", "command": {"exit_code": code}}),
        Finding::HttpStatus(status) => json!({"type": "HTTP", "http": {"status_code": status}}),
        Finding::Connected(succeeded) => json!({"type": "TCP", "tcp": {"succeeded": succeeded}}),
    }
}
