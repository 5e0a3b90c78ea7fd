//! Running a further program in a task.

use bytes::Bytes;
use quinn::RecvStream;
use tender_net::{Control, FrameReader};
use tender_protocol::messages::attach::{FromProcess, Guest};
use tokio::task::JoinSet;

use super::{Input, Sandbox};
use crate::{Error, Output, Reason, Stdin, WindowSize};

/// A program that runs beside a task. Dropping this kills it, as does the end of the task or of the connection.
pub struct GuestSession {
    from_guest: FrameReader<RecvStream>,
    feeding: JoinSet<Error>,
}

/// What a guest has done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GuestEvent {
    /// It has written these bytes.
    Wrote(Output, Bytes),
    /// It has ended. No event follows.
    Ended(Reason),
}

impl Sandbox {
    /// Starts a *guest*: a program that has the running task's user, environment, directory, cgroup and container. The
    /// masters audit it. With `terminal`, which is a size and a value for `TERM`, it has a terminal in place of pipes.
    pub async fn exec(
        &self,
        words: Vec<String>,
        mut input: Input,
        terminal: Option<(WindowSize, String)>,
    ) -> Result<GuestSession, Error> {
        let (size, term) = terminal.unzip();
        let guest = Guest { words, stdin: size.map_or(Stdin::Pipe, Stdin::Terminal), term };
        guest.check()?;
        let attached = self.attach(&self.route.link().await?, Some(guest)).await;
        let (_, Control { mut send, receive }) = attached.map_err(Error::from_link)?;
        let mut feeding = JoinSet::new();
        feeding.spawn(async move { input.send(0, &mut send).await });
        Ok(GuestSession { from_guest: receive, feeding })
    }
}

impl GuestSession {
    /// The guest's next event. A guest that writes faster than these are taken waits. It is cancel-safe.
    pub async fn next(&mut self) -> Result<GuestEvent, Error> {
        tokio::select! {
            Some(Ok(error)) = self.feeding.join_next() => Err(error),
            message = self.from_guest.read() => match message {
                Ok(FromProcess::Data(output, bytes)) => Ok(GuestEvent::Wrote(output, bytes)),
                Ok(FromProcess::Ended(reason)) => Ok(GuestEvent::Ended(reason)),
                Ok(FromProcess::InputClosed) | Err(_) => {
                    Err(Error::Unreachable("the connection to the task has broken, which ends the program".into()))
                }
            },
        }
    }
}
