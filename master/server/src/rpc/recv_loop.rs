//! Reading the socket as fast as it fills.
//!
//! Left to itself, quinn reads for 50 µs and then lets every other task have a turn. A busy master's backlog would
//! stay in the kernel, which drops what is too much, and the core would get a few messages at a time. Here a turn reads
//! all that has come. So the further behind a master is, the larger are its batches, and the fewer packets a task costs.
//! And while thousands of connections send, their answers are read in between.

use std::future::poll_fn;
use std::io;
use std::net::UdpSocket;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, TokioRuntime};
use tender_sys::lock;
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use tokio::task::yield_now;

/// How long the reader may run at a time: enough for a full socket buffer, while a flood leaves time for the rest.
const LONGEST_TURN: Duration = Duration::from_millis(12);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The runtime of one endpoint.
#[derive(Debug)]
pub(crate) struct RecvLoop {
    longest_turn: Duration,
    /// The first task that an endpoint starts. It owns the endpoint, which owns this.
    reader: OnceLock<Weak<Reader>>,
}

impl Default for RecvLoop {
    fn default() -> Self {
        RecvLoop { longest_turn: LONGEST_TURN, reader: OnceLock::new() }
    }
}

impl Runtime for RecvLoop {
    fn spawn(&self, mut task: Task) {
        let Some(reader) = self.reader.get().cloned() else {
            let reader = Arc::new(Reader { task: Mutex::new(Some(task)), waker: Arc::default() });
            self.reader.get_or_init(|| Arc::downgrade(&reader));
            tokio::spawn(unconstrained(reader.take_turns(self.longest_turn)));
            return;
        };
        // A connection must take as many packets in a turn as the reader can give it, since its queue has no bound.
        tokio::spawn(unconstrained(poll_fn(move |context| {
            if let Some(reader) = reader.upgrade().filter(|reader| reader.waker.is_woken()) {
                reader.read();
            }
            task.as_mut().poll(context)
        })));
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

/// Quinn's task that reads the socket, in a form that any of the endpoint's tasks can poll.
struct Reader {
    /// The task, until it has ended.
    task: Mutex<Option<Task>>,
    waker: Arc<RecvWaker>,
}

impl Reader {
    /// Gives the task one of quinn's turns, and says whether it goes on.
    fn read(&self) -> bool {
        self.waker.woken.store(false, Ordering::Relaxed);
        let waker = Waker::from(self.waker.clone());
        let mut task = lock(&self.task);
        task.take_if(|task| task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
        task.is_some()
    }

    /// Reads whenever there is something to read, for up to `longest` at a time.
    async fn take_turns(self: Arc<Self>, longest: Duration) {
        let mut began = Instant::now();
        while self.read() {
            if !self.waker.is_woken() {
                self.waker.notify.notified().await;
            } else if began.elapsed() < longest {
                continue;
            } else {
                // Unlike waking itself, this lets timers and the other sockets go first.
                yield_now().await;
            }
            began = Instant::now();
        }
    }
}

/// How the reader asks for a turn.
#[derive(Default)]
struct RecvWaker {
    woken: AtomicBool,
    notify: Notify,
}

impl RecvWaker {
    fn is_woken(&self) -> bool {
        self.woken.load(Ordering::Relaxed)
    }
}

impl Wake for RecvWaker {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Ordering::Relaxed);
        self.notify.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::task::Poll;

    use tender_net::quic;

    use super::*;

    /// A runtime whose reader always has more and gets turns of one read, and the count of those reads.
    fn flooded() -> (RecvLoop, Arc<AtomicUsize>) {
        let recv_loop = RecvLoop { longest_turn: Duration::ZERO, ..RecvLoop::default() };
        let reads = Arc::new(AtomicUsize::new(0));
        let counted = reads.clone();
        recv_loop.spawn(Box::pin(poll_fn(move |context| {
            counted.fetch_add(1, Ordering::Relaxed);
            context.waker().wake_by_ref();
            Poll::Pending
        })));
        (recv_loop, reads)
    }

    #[tokio::test]
    async fn one_turn_empties_the_socket() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let same = socket.try_clone().unwrap();
        let recv_loop = Arc::new(RecvLoop { longest_turn: Duration::MAX, ..RecvLoop::default() });
        let _endpoint = quic::endpoint_on(socket, Default::default(), None, recv_loop).unwrap();
        for number in 0..200 {
            same.send_to(&[number], same.local_addr().unwrap()).unwrap();
        }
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
        let (_recv_loop, reads) = flooded();
        for turns in 1..=3 {
            yield_now().await;
            assert_eq!(reads.load(Ordering::Relaxed), turns);
        }
    }

    #[tokio::test]
    async fn the_reader_does_not_queue_behind_connections() {
        let (recv_loop, reads) = flooded();
        let (report, mut reported) = tokio::sync::mpsc::unbounded_channel();
        for _ in 0..3 {
            let (report, reads) = (report.clone(), reads.clone());
            recv_loop.spawn(Box::pin(async move { report.send(reads.load(Ordering::Relaxed)).unwrap() }));
        }
        for reads_before in 2..=4 {
            assert_eq!(reported.recv().await, Some(reads_before));
        }
    }
}
