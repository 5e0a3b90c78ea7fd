//! Reading the socket as fast as it fills.
//!
//! Left to itself, quinn reads for 50 µs and then lets every other task have a turn. A busy master's backlog would
//! stay in the kernel, which drops what is too much, and the core would get a few messages at a time. Here a turn reads
//! all that has come. So the further behind a master is, the larger are its batches, and the fewer packets a task costs.

use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime};
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use tokio::task::yield_now;

/// Enough for a full socket buffer, and a flood leaves time for the rest.
const LONGEST_TURN: Duration = Duration::from_millis(12);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The runtime of one endpoint.
#[derive(Debug)]
pub(crate) struct Intake {
    longest_turn: Duration,
    /// The first task that an endpoint starts is the one that reads.
    has_reader: AtomicBool,
}

impl Default for Intake {
    fn default() -> Self {
        Intake { longest_turn: LONGEST_TURN, has_reader: AtomicBool::new(false) }
    }
}

impl Runtime for Intake {
    fn spawn(&self, task: Task) {
        // A connection must take as many packets in a turn as the reader can give it, since its queue has no bound.
        match self.has_reader.swap(true, Ordering::Relaxed) {
            true => tokio::spawn(unconstrained(task)),
            false => tokio::spawn(unconstrained(with_long_turns(task, self.longest_turn))),
        };
    }

    fn new_timer(&self, at: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(at)
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }

    fn now(&self) -> Instant {
        TokioRuntime.now()
    }
}

/// Keeps a wake-up until somebody listens.
#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// A task that asks for another turn during its own gets it at once, for up to `longest`.
async fn with_long_turns(mut task: Task, longest: Duration) {
    let bell = Arc::new(Bell::default());
    let (waker, mut began) = (Waker::from(bell.clone()), Instant::now());
    while task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        match bell.0.notified().now_or_never() {
            Some(()) if began.elapsed() < longest => continue,
            // Unlike waking itself, this lets timers and the other sockets go first.
            Some(()) => yield_now().await,
            None => bell.0.notified().await,
        }
        began = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::atomic::AtomicUsize;
    use std::task::Poll;

    use tender_protocol::io::quic;

    use super::*;

    #[tokio::test]
    async fn one_turn_empties_the_socket() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let same = socket.try_clone().unwrap();
        let intake = Arc::new(Intake { longest_turn: Duration::MAX, ..Intake::default() });
        let _endpoint = quic::endpoint_on(socket, Default::default(), None, intake).unwrap();
        (0..200).for_each(|number| _ = same.send_to(&[number], same.local_addr().unwrap()).unwrap());
        let first_left = poll_fn(move |context| {
            context.waker().wake_by_ref();
            let mut number = [0];
            match same.peek(&mut number).ok().map(|_| number) {
                Some([0]) => Poll::Pending,
                other => Poll::Ready(other),
            }
        });
        assert_eq!(tokio::spawn(first_left).await.unwrap(), None);
    }

    #[tokio::test]
    async fn under_a_flood_the_main_future_runs_between_turns() {
        static READS: AtomicUsize = AtomicUsize::new(0);
        let flooded = poll_fn(|context| {
            READS.fetch_add(1, Ordering::Relaxed);
            context.waker().wake_by_ref();
            Poll::Pending
        });
        tokio::spawn(with_long_turns(Box::pin(flooded), Duration::ZERO));
        for turns in 1..=3 {
            yield_now().await;
            assert_eq!(READS.load(Ordering::Relaxed), turns);
        }
    }
}
