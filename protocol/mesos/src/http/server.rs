//! Connections. An idle one stays open, as clients give up if it has been closed; but a request that has begun must end
//! in time, and a connection that has made no good call makes way for newer ones.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tender_protocol::limits;
use tender_sys::{lock, tcp};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::io::InspectReader;
use tracing::debug;

use super::{Answer, Request};
use crate::limits::{MESOS_CONNECTIONS, MESOS_RECEIVED_BYTES};

/// How long a client may be unreachable, or read nothing while events wait.
const SILENCE: Duration = Duration::from_secs(120);

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// The routes of a gateway.
pub trait Service: Send + Sync + 'static {
    /// What is known of a connection's other end.
    type Peer: Send + Sync;

    /// Sets up a new connection, and identifies its peer.
    fn greet(
        &self,
        stream: TcpStream,
    ) -> impl Future<Output = io::Result<(Box<dyn Stream>, Self::Peer)>> + Send;

    fn answer(
        self: Arc<Self>,
        peer: &Self::Peer,
        request: &mut Request,
    ) -> impl Future<Output = Answer> + Send;
}

/// The state that all connections share.
struct Server<S> {
    service: Arc<S>,
    /// The connections that have made no successful call, the oldest first.
    untrusted: Mutex<BTreeMap<u64, AbortHandle>>,
    /// One permit for each trusted connection.
    permits: Arc<Semaphore>,
    /// One permit for each byte of large request bodies.
    budget: Arc<Semaphore>,
}

/// When the request that has begun must have been received and answered.
#[derive(Clone, Default)]
struct Deadline(watch::Sender<Option<Instant>>);

/// Serves HTTP on the listener. Dropping the future closes the port and every connection.
pub async fn serve(listener: std::net::TcpListener, service: Arc<impl Service>) -> io::Result<Infallible> {
    let server = Arc::new(Server {
        service,
        untrusted: Mutex::default(),
        permits: Arc::new(Semaphore::new(MESOS_CONNECTIONS)),
        budget: Arc::new(Semaphore::new(MESOS_RECEIVED_BYTES)),
    });
    let listener = tcp::listen(listener)?;
    let mut connections = JoinSet::new();
    let mut number = 0;
    loop {
        let (stream, client) = tcp::accept(&listener).await;
        while connections.try_join_next().is_some() {}
        number += 1;
        let own = server.clone();
        let connection = connections.spawn(async move {
            if let Err(error) = own.serve_connection(stream, number).await {
                debug!("the connection from {client} has ended: {error}");
            }
            lock(&own.untrusted).remove(&number);
        });
        let mut untrusted = lock(&server.untrusted);
        untrusted.insert(number, connection);
        if untrusted.len() > limits::HTTP_CONNECTIONS
            && let Some((_, oldest)) = untrusted.pop_first()
        {
            oldest.abort();
        }
    }
}

impl<S: Service> Server<S> {
    async fn serve_connection(&self, stream: TcpStream, number: u64) -> io::Result<()> {
        tcp::prepare(&stream, SILENCE)?;
        let deadline = Deadline::default();
        deadline.start();
        tokio::select! {
            outcome = self.serve_requests(stream, number, &deadline) => outcome,
            () = deadline.passed() => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    async fn serve_requests(&self, stream: TcpStream, number: u64, deadline: &Deadline) -> io::Result<()> {
        let (stream, peer) = self.service.greet(stream).await?;
        let permit = Mutex::new(None);
        let stream = InspectReader::new(stream, |bytes| {
            // Some clients end a request with a line too many.
            if !bytes.trim_ascii().is_empty() {
                deadline.start();
            }
        });
        let service = service_fn(|request| async {
            deadline.start();
            let mut request = Request::new(request, self.budget.clone());
            let reply =
                self.service.clone().answer(&peer, &mut request).await.unwrap_or_else(|refusal| *refusal).0;
            if request.is_call() && reply.status().is_success() {
                self.trust(number, &mut lock(&permit));
            }
            let deadline = deadline.clone();
            request.discard_rest(move || deadline.stop());
            Ok::<_, Infallible>(reply)
        });
        let mut http = http1::Builder::new();
        http.header_read_timeout(None).max_buf_size(tcp::HEAD_BYTES).title_case_headers(true);
        http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    /// Exempts a connection from eviction, if a permit is free.
    fn trust(&self, number: u64, permit: &mut Option<OwnedSemaphorePermit>) {
        if permit.is_none()
            && let Ok(free) = self.permits.clone().try_acquire_owned()
        {
            *permit = Some(free);
            lock(&self.untrusted).remove(&number);
        }
    }
}

impl Deadline {
    /// Sets the deadline, unless one is running.
    fn start(&self) {
        self.0.send_if_modified(|at| {
            let was_idle = at.is_none();
            at.get_or_insert_with(|| Instant::now() + limits::HTTP_TIMEOUT);
            was_idle
        });
    }

    fn stop(&self) {
        self.0.send_replace(None);
    }

    async fn passed(&self) {
        let mut deadlines = self.0.subscribe();
        loop {
            let at = *deadlines.borrow_and_update();
            tokio::select! {
                () = sleep_until(at.unwrap_or_else(Instant::now)), if at.is_some() => return,
                _ = deadlines.changed() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::http::{Reply, StatusCode};

    struct AcceptAll;

    impl Service for AcceptAll {
        type Peer = ();

        async fn greet(&self, stream: TcpStream) -> io::Result<(Box<dyn Stream>, ())> {
            Ok((Box::new(stream), ()))
        }

        async fn answer(self: Arc<Self>, (): &(), request: &mut Request) -> Answer {
            request.call::<(), serde_json::Value>().await.map(|_| Reply::empty(StatusCode::ACCEPTED))
        }
    }

    /// A valid call.
    const CALL: &str =
        "POST / HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 12\r\n\r\n{\"type\":\"A\"}";

    /// Sends bytes, and gives the start of the status line, or nothing if the connection is closed.
    async fn exchange(stream: &mut TcpStream, sent: &str) -> String {
        stream.write_all(sent.as_bytes()).await.unwrap();
        let mut received = [0; 1024];
        let length = stream.read(&mut received).await.unwrap_or(0);
        String::from_utf8_lossy(&received[..length.min(12)]).into()
    }

    async fn connector() -> impl AsyncFn() -> TcpStream {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, Arc::new(AcceptAll)));
        async move || TcpStream::connect(address).await.unwrap()
    }

    #[tokio::test]
    async fn a_slow_request_is_cut_off_and_an_idle_connection_is_not() {
        let connect = connector().await;
        let mut idle = connect().await;
        assert_eq!(exchange(&mut idle, CALL).await, "HTTP/1.1 202");
        let mut pipelined = connect().await;
        assert_eq!(exchange(&mut pipelined, &[CALL, &CALL[..CALL.len() - 1]].concat()).await, "HTTP/1.1 202");
        for part in ["", &CALL[..20], &CALL[..CALL.len() - 1]] {
            let mut slow = connect().await;
            if !part.is_empty() {
                assert_eq!(exchange(&mut slow, CALL).await, "HTTP/1.1 202");
            }
            tokio::time::pause();
            assert_eq!(exchange(&mut slow, part).await, "");
            tokio::time::resume();
        }
        assert_eq!(pipelined.read(&mut [0]).await.unwrap_or(0), 0);
        assert_eq!(exchange(&mut idle, CALL).await, "HTTP/1.1 202");
    }

    #[tokio::test]
    async fn a_flood_evicts_only_the_oldest_untrusted_connection() {
        tender_sys::raise_descriptor_limit();
        let connect = connector().await;
        let (mut known, mut oldest, mut flood) = (connect().await, connect().await, Vec::new());
        assert_eq!(exchange(&mut known, CALL).await, "HTTP/1.1 202");
        for _ in 0..limits::HTTP_CONNECTIONS {
            flood.push(connect().await);
        }
        assert_eq!(exchange(&mut connect().await, CALL).await, "HTTP/1.1 202");
        assert_eq!(exchange(&mut oldest, CALL).await, "");
        assert_eq!(exchange(&mut known, CALL).await, "HTTP/1.1 202");
    }
}
