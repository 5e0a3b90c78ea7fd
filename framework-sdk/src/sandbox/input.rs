//! Feeding a process's standard input, across broken connections.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use quinn::SendStream;
use tender_net::transfer::PIECE_BYTES;
use tender_net::{FrameWriter, Link, LinkError};
use tender_protocol::messages::attach::{FromProcess, ToProcess};
use tender_protocol::messages::request::{Reply, Request};
use tender_sys::Backoff;
use tokio::sync::{mpsc, watch};

use super::Sandbox;
use crate::{Error, Refusal, WindowSize};

/// How much of what has been read is remembered. It is several times what can be on its way to a process.
const REMEMBERED_BYTES: u64 = 16 << 20;

/// What a process is to read, for [`Sandbox::feed`] and [`Sandbox::exec`].
///
/// It remembers the last 16 MiB. So it can go on after a broken connection, and can serve a second task from its
/// beginning if the first has not been given more than that.
pub struct Input {
    /// What reads the source into `pieces`, until that is first needed.
    reader: Option<Box<dyn FnOnce() + Send>>,
    pieces: mpsc::Receiver<io::Result<Bytes>>,
    recent: Recent,
    sizes: Option<watch::Receiver<WindowSize>>,
}

/// The last pieces of a stream.
#[derive(Default)]
struct Recent {
    /// The pieces, each with its offset.
    pieces: VecDeque<(u64, Bytes)>,
    end: u64,
}

impl Recent {
    fn start(&self) -> u64 {
        self.pieces.front().map_or(self.end, |(offset, _)| *offset)
    }

    fn push(&mut self, piece: Bytes) {
        let length = piece.len() as u64;
        self.pieces.push_back((self.end, piece));
        self.end += length;
        while self.end - self.start() > REMEMBERED_BYTES {
            self.pieces.pop_front();
        }
    }

    /// The rest of the piece that has this offset.
    fn at(&self, offset: u64) -> Option<Bytes> {
        let index = self.pieces.partition_point(|(start, _)| *start <= offset).checked_sub(1)?;
        let (start, piece) = &self.pieces[index];
        (offset < self.end).then(|| piece.slice((offset - start) as usize..))
    }
}

impl Input {
    /// Input from a file, a pipe or memory. It is read on a thread of its own, once a process is attached.
    pub fn new(source: impl Read + Send + 'static) -> Self {
        let (to_pieces, pieces) = mpsc::channel(2);
        let reader = Box::new(move || read_pieces(source, &to_pieces));
        Input { reader: Some(reader), pieces, recent: Recent::default(), sizes: None }
    }

    /// Keeps the process's terminal at the size that this channel has.
    #[must_use]
    pub fn with_window(self, sizes: watch::Receiver<WindowSize>) -> Self {
        Input { sizes: Some(sizes), ..self }
    }

    /// Whether another task could still be given all of it.
    pub fn is_whole(&self) -> bool {
        self.recent.start() == 0
    }

    /// The bytes from this offset on, or nothing at the end. It is cancel-safe.
    async fn next_from(&mut self, offset: u64) -> io::Result<Option<Bytes>> {
        if let Some(reader) = self.reader.take() {
            std::thread::Builder::new().spawn(reader)?;
        }
        while offset >= self.recent.end {
            match self.pieces.recv().await.transpose()? {
                Some(piece) => self.recent.push(piece),
                None => return Ok(None),
            }
        }
        self.recent
            .at(offset)
            .map(Some)
            .ok_or_else(|| io::Error::other("its beginning was already sent to another task"))
    }

    /// Sends all from this offset on, and then the end. It returns only if the input cannot be read: a stream that
    /// takes no more says why in its other direction.
    pub(super) async fn send(&mut self, mut offset: u64, to: &mut FrameWriter<SendStream>) -> Error {
        let mut sizes = self.sizes.clone();
        if let Some(sizes) = &mut sizes {
            sizes.mark_changed();
        }
        loop {
            let resized = async {
                let sizes = sizes.as_mut()?;
                sizes.changed().await.ok().map(|()| *sizes.borrow())
            };
            let message = tokio::select! {
                biased;
                Some(size) = resized => ToProcess::Resize(size),
                next = self.next_from(offset) => match next {
                    Ok(Some(bytes)) => {
                        offset += bytes.len() as u64;
                        ToProcess::Data(bytes)
                    }
                    Ok(None) => ToProcess::End,
                    Err(error) => return Error::Input(Arc::new(error)),
                },
            };
            if to.write(&message).await.is_err() || message == ToProcess::End {
                return std::future::pending().await;
            }
        }
    }
}

/// Reads until the source ends or fails, or nobody wants more. It blocks.
fn read_pieces(mut source: impl Read, to: &mpsc::Sender<io::Result<Bytes>>) {
    let mut buffer = vec![0; PIECE_BYTES];
    loop {
        let piece = match source.read(&mut buffer) {
            Ok(0) => return,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => {
                // The error is repeated, so that a later reader does not take the input for complete.
                while to.blocking_send(Err(io::Error::new(error.kind(), error.to_string()))).is_ok() {}
                return;
            }
            Ok(length) => Bytes::copy_from_slice(&buffer[..length]),
        };
        if to.blocking_send(Ok(piece)).is_err() {
            return;
        }
    }
}

impl Sandbox {
    /// For a scheduler: feeds a running task whose command has a [standard input](crate::Command::stdin), as fast as
    /// that reads. It completes when the task has had all of it, has closed its input, or has ended.
    ///
    /// The task gets each byte once, even from another scheduler that feeds it the same input. Its input ends only
    /// when `input` does, so a task never takes a part for the whole.
    pub async fn feed(&self, input: &mut Input) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        loop {
            let link = self.route.link().await?;
            let error = match self.attach(&link, None).await {
                Ok((offset, mut stream)) => tokio::select! {
                    error = input.send(offset, &mut stream.send) => return Err(error),
                    last = stream.receive.read::<FromProcess>() => match last {
                        Ok(_) => return Ok(()),
                        Err(error) => link.explain(error),
                    },
                },
                Err(LinkError::Refused(Refusal::NotFound(_))) if self.has_ended(&link).await => return Ok(()),
                Err(LinkError::Refused(Refusal::NotFound(why))) => Refusal::Unavailable(why).into(),
                Err(error) => error,
            };
            if !self.route.retries(&error) {
                return Err(Error::from_link(error));
            }
            backoff.wait().await;
        }
    }

    /// Whether the task has ended. One that its agent does not have may yet be on its way, or waited for.
    async fn has_ended(&self, link: &Link) -> bool {
        match link.request(&Request::Inspect(self.task)).await {
            Ok(Reply::Task(detail)) => detail.task.state.is_terminal(),
            other => other.is_err_and(|error| error.is_final()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn rest(input: &mut Input, mut offset: u64) -> io::Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(bytes) = input.next_from(offset).await? {
            offset += bytes.len() as u64;
            all.extend_from_slice(&bytes);
        }
        Ok(all)
    }

    #[tokio::test]
    async fn it_goes_on_from_any_offset_that_it_remembers_or_has_yet_to_read() {
        let mut input = Input::new(b"abc".chain(&b"def"[..]));
        for (offset, expected) in [(4, "ef"), (0, "abcdef"), (2, "cdef"), (3, "def"), (6, "")] {
            assert_eq!(rest(&mut input, offset).await.unwrap(), expected.as_bytes());
        }
        assert!(input.is_whole());
    }

    #[tokio::test]
    async fn a_beginning_that_is_forgotten_is_an_error() {
        let mut input = Input::new(io::repeat(7).take(REMEMBERED_BYTES + 1));
        assert_eq!(rest(&mut input, REMEMBERED_BYTES).await.unwrap(), [7]);
        assert!(!input.is_whole() && rest(&mut input, 0).await.is_err());
    }

    #[tokio::test]
    async fn a_source_that_has_failed_never_seems_to_have_ended() {
        let mut input = Input::new(b"abc".chain(std::fs::File::open("/").unwrap()));
        for _ in 0..5 {
            assert_eq!(rest(&mut input, 0).await.unwrap_err().kind(), io::ErrorKind::IsADirectory);
        }
    }
}
