//! Reading the socket as fast as it fills.
//!
//! Left to itself, quinn reads for 50 µs and then lets every other task have a turn. A busy master's backlog would
//! stay in the kernel, which drops what is too much, and the core would get a few messages at a time. Here a turn reads
//! all that has come. So the further behind a master is, the larger are its batches, and the fewer packets a task costs.

use std::future::poll_fn;
use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use futures_util::task::AtomicWaker;
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime};
use tokio::task::coop::unconstrained;

/// Of quinn's turns in one of ours. That is a full socket buffer, and a flood leaves time for the rest.
const MOST_READS: usize = 256;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The runtime of one endpoint.
#[derive(Debug, Default)]
pub(crate) struct Intake {
    /// The first task that an endpoint starts is the one that reads.
    has_reader: AtomicBool,
}

impl Runtime for Intake {
    fn spawn(&self, task: Task) {
        // A connection must take as many packets in a turn as the reader can give it, since its queue has no bound.
        match self.has_reader.swap(true, Ordering::Relaxed) {
            true => tokio::spawn(unconstrained(task)),
            false => tokio::spawn(unconstrained(with_long_turns(task))),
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

/// Passes a wake-up on, and notes it.
#[derive(Default)]
struct Bell {
    has_rung: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::Relaxed);
        self.task.wake();
    }
}

/// A task that asks for another turn during its own gets it at once.
async fn with_long_turns(mut task: Task) {
    let bell = Arc::new(Bell::default());
    let waker = Waker::from(bell.clone());
    poll_fn(|context| {
        bell.task.register(context.waker());
        for _ in 0..MOST_READS {
            bell.has_rung.store(false, Ordering::Relaxed);
            let outcome = task.as_mut().poll(&mut Context::from_waker(&waker));
            if outcome.is_ready() || !bell.has_rung.load(Ordering::Relaxed) {
                return outcome;
            }
        }
        Poll::Pending
    })
    .await;
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use futures_util::FutureExt;
    use tender_protocol::io::quic;

    use super::*;

    #[tokio::test]
    async fn one_turn_empties_the_socket() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let same = socket.try_clone().unwrap();
        let _endpoint =
            quic::endpoint_on(socket, Default::default(), None, Arc::new(Intake::default())).unwrap();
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

    #[test]
    fn a_flood_does_not_make_a_turn_endless() {
        static READS: AtomicUsize = AtomicUsize::new(0);
        let flooded = poll_fn(|context| {
            READS.fetch_add(1, Ordering::Relaxed);
            context.waker().wake_by_ref();
            Poll::Pending
        });
        assert_eq!(with_long_turns(Box::pin(flooded)).now_or_never(), None);
        assert_eq!(READS.load(Ordering::Relaxed), MOST_READS);
    }
}
