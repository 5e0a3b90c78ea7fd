//! A worker group for an engine in any language, in lines of JSON.
//!
//! The bridge is another process than the engine, so it sees a killed engine's line close, and frees the workers at once.

mod line;
mod messages;
mod relay;
mod specs;

use std::process::ExitCode;

use anyhow::{Result, bail};
use tender_framework_base::say;
use tender_sdk::workers::WorkerGroup;
use tender_sdk::{Access, AccessError, Driver, Error, Refusal, Scheduler, stop_signal};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::route::Route;
use line::Line;
use messages::{Report, Request};
use relay::Relay;

/// How an engine has ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Exited(u8),
    Killed,
}

/// A framework whose engine has ended, and whose workers have been let go.
pub(crate) struct Spent {
    scheduler: Scheduler,
    pub(crate) ending: Ending,
}

impl Spent {
    /// Ends the framework as its engine has. That of a driver ends with this process.
    pub(crate) async fn end(self) {
        let ended = match self.ending {
            _ if Driver::is_this_process() => return,
            Ending::Exited(0) => self.scheduler.finish().await,
            Ending::Exited(status) => self.scheduler.fail(status).await,
            Ending::Killed => self.scheduler.cancel().await,
        };
        if let Err(error) = ended {
            say(error);
        }
    }
}

/// Serves the engine that has started this process, on the standard input and output.
pub async fn run(access: Result<Access, AccessError>) -> Result<ExitCode> {
    let route = match async { Route::find(access?).await }.await {
        Ok(route) => route,
        Err(error) => return Ok(refuse(error).await),
    };
    let Some(spent) = serve(&route, tokio::io::stdin(), tokio::io::stdout(), stop_signal()?).await else {
        return Ok(ExitCode::FAILURE);
    };
    let status = if let Ending::Exited(status) = spent.ending { status } else { 1 };
    spent.end().await;
    Ok(status.into())
}

/// Tells the engine that has started this process why it cannot be served, and gives the status to exit with.
pub(crate) async fn refuse(error: anyhow::Error) -> ExitCode {
    Line::new(tokio::io::empty(), tokio::io::stdout())
        .report(Report::Closed { why: format!("{error:#}") })
        .await;
    ExitCode::FAILURE
}

/// Serves one engine until it has ended or `stop` completes. It gives the framework, if there is one to end. An
/// error is the last thing that the engine is told.
pub(crate) async fn serve(
    route: &Route,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
    stop: impl Future,
) -> Option<Spent> {
    let mut bridge = Bridge { line: Line::new(input, output), scheduler: None, relay: None };
    let outcome = tokio::select! {
        biased;
        outcome = bridge.converse(route) => outcome,
        _ = stop => Ok(Ending::Killed),
    };
    if let Err(error) = &outcome {
        bridge.line.report(Report::Closed { why: format!("{error:#}") }).await;
        if let Some(Error::Refused(Refusal::FrameworkEnded(_))) = error.downcast_ref() {
            return None;
        }
    }
    if let Some(relay) = bridge.relay {
        relay.wind_down().await;
    }
    let ending = outcome.unwrap_or(Ending::Exited(1));
    bridge.scheduler.map(|scheduler| Spent { scheduler, ending })
}

/// A line, and what has been set up over it so far.
struct Bridge {
    line: Line,
    scheduler: Option<Scheduler>,
    relay: Option<Relay>,
}

impl Bridge {
    async fn converse(&mut self, route: &Route) -> Result<Ending> {
        let framework = match self.line.request().await? {
            Some(Request::Open(framework)) => framework.build()?,
            Some(_) => bail!("the first request must be `open`"),
            None => return Ok(Ending::Killed),
        };
        let (scheduler, events) = Scheduler::connect(&route.access, framework).await?;
        // Until it has a demand, a framework is offered everything.
        scheduler.suppress();
        self.scheduler = Some(scheduler.clone());
        self.line.report(Report::Opened { framework: scheduler.id().to_string(), host: route.host }).await;

        let (demand, command) = match self.line.request().await? {
            Some(Request::Define(worker)) => worker.build(&scheduler).await?,
            Some(Request::End { status }) => return Ok(Ending::Exited(status)),
            Some(_) => bail!("the second request must be `define`"),
            None => return Ok(Ending::Killed),
        };
        let group = WorkerGroup::new(scheduler, events, demand, move |place| specs::task(&command, place))?;
        group.scheduler().revive();
        self.relay.insert(Relay::new(group)).run(&mut self.line).await
    }
}
