//! Which failures are worth another attempt, and how long to wait before it.

use std::time::{Duration, SystemTime};

use anyhow::{Error, Result, anyhow};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use tender_protocol::{exponential_backoff, limits};
use tender_sys::with_jitter;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The statuses with which a server, or a proxy before it, says that it is busy or briefly broken.
const PASSING_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];

/// A failure that may pass.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub(super) struct Transient {
    why: String,
    /// How long the server has asked to be left alone.
    retry_after: Duration,
}

impl Transient {
    pub(super) fn new(why: String) -> Self {
        Transient { why, retry_after: Duration::ZERO }
    }
}

/// The error for a response that is no success, with the server's own explanation if there is one.
pub(crate) fn refusal(status: http::StatusCode, headers: &HeaderMap, explanation: Option<&str>) -> Error {
    let mut why = format!("the server answered {status}");
    why.extend(explanation.map(|text| format!(" ({text})")));
    if !PASSING_STATUSES.contains(&status.as_u16()) {
        return anyhow!(why);
    }
    Transient { why, retry_after: retry_after(headers, SystemTime::now()).unwrap_or_default() }.into()
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(now).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// The failures in a row of one request.
#[derive(Default)]
pub(crate) struct Retries(u32);

impl Retries {
    /// Waits until another attempt is due, or gives the error back if there is to be none.
    pub(crate) async fn after(&mut self, error: Error) -> Result<()> {
        tokio::time::sleep(self.pause_after(error)?).await;
        Ok(())
    }

    fn pause_after(&mut self, error: Error) -> Result<Duration> {
        let Some(&Transient { retry_after, .. }) = error.downcast_ref() else { return Err(error) };
        let longest = exponential_backoff(FIRST_PAUSE, self.0);
        self.0 += 1;
        if retry_after > limits::SERVER_SILENCE {
            return Err(anyhow!("{error:#}, and asks to wait for {} s", retry_after.as_secs()));
        } else if self.0 == limits::FETCH_ATTEMPTS {
            return Err(anyhow!("{error:#}, at the last of {} attempts", self.0));
        }
        Ok(retry_after + with_jitter(longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, retry_after: &str) -> Error {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, retry_after.parse().unwrap())]);
        refusal(status.try_into().unwrap(), &headers, Some("why"))
    }

    #[test]
    fn a_busy_server_is_asked_again_when_it_says_and_not_without_end() {
        let mut retries = Retries::default();
        let in_a_while = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(55));
        for (retry_after, least) in [("", 0), ("7", 7), (&in_a_while, 8), ("soon", 0), ("0", 1)] {
            assert!(retries.pause_after(answer(429, retry_after)).unwrap().as_secs() >= least);
        }
        let last = retries.pause_after(answer(503, "")).unwrap_err().to_string();
        assert_eq!(last, "the server answered 503 Service Unavailable (why), at the last of 6 attempts");
    }

    #[test]
    fn what_will_not_pass_soon_fails_at_once() {
        let failure = |error| Retries::default().pause_after(error).unwrap_err().to_string();
        assert!(failure(answer(429, "21600")).ends_with("(why), and asks to wait for 21600 s"));
        assert_eq!(failure(answer(404, "1")), "the server answered 404 Not Found (why)");
    }
}
