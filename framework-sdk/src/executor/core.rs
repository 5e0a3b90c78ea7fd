//! The executor's logic, as a state machine without sockets.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tender_protocol::messages::executor::{FromExecutor, Outcome, ToExecutor};
use tender_protocol::{TaskId, limits};

/// An executor's tasks and its queue. It outlasts any number of connections to the agent.
#[derive(Default)]
pub struct Core {
    connected: bool,
    /// The tasks that have arrived, until their ends are acknowledged.
    tasks: BTreeMap<TaskId, Stage>,
    /// The size of the results that the agent has yet to acknowledge.
    result_bytes: usize,
    queue: VecDeque<Delivery>,
    queued_bytes: usize,
    messages: Vec<FromExecutor>,
}

/// Where a task is, from its arrival to the acknowledgement of its end.
#[derive(PartialEq)]
enum Stage {
    Queued,
    Taken { killed: bool },
    Ended(Outcome),
}

/// What the author is given next.
#[derive(Debug, PartialEq)]
pub enum Delivery {
    Task(TaskId, Bytes),
    Message(Bytes),
}

impl Delivery {
    fn size(&self) -> usize {
        let (Delivery::Task(_, data) | Delivery::Message(data)) = self;
        size_of::<Self>() + data.len()
    }
}

impl Core {
    /// Says again whatever the agent may have missed.
    pub fn connected(&mut self) {
        self.connected = true;
        self.messages.push(FromExecutor::Subscribe(self.tasks.keys().copied().collect()));
        self.messages.extend(self.tasks.iter().filter_map(|(&id, stage)| match stage {
            Stage::Queued => None,
            Stage::Taken { .. } => Some(FromExecutor::Started(id)),
            Stage::Ended(outcome) => Some(FromExecutor::Ended(id, outcome.clone())),
        }));
    }

    pub fn disconnected(&mut self) {
        self.connected = false;
    }

    pub fn handle(&mut self, message: ToExecutor) {
        match message {
            ToExecutor::Launch(id, data) => {
                self.tasks.insert(id, Stage::Queued);
                if !self.enqueue(Delivery::Task(id, data)) {
                    self.end(id, Outcome::Failed("the executor's queue is full".into()));
                }
            }
            ToExecutor::Kill(id) => match self.tasks.get_mut(&id) {
                Some(Stage::Queued) => self.end(id, Outcome::Killed),
                Some(Stage::Taken { killed }) => *killed = true,
                Some(Stage::Ended(_)) | None => {}
            },
            ToExecutor::Acknowledge(id) => {
                if let Some(Stage::Ended(Outcome::Finished(result))) = self.tasks.remove(&id) {
                    self.result_bytes -= result.len();
                }
            }
            ToExecutor::Message(data) => _ = self.enqueue(Delivery::Message(data)),
            ToExecutor::SetGrace(..) => {}
        }
    }

    /// Takes the next task or message. There is none while too many results wait for the agent.
    pub fn next_delivery(&mut self) -> Option<Delivery> {
        while self.result_bytes <= limits::RESULT_BYTES {
            let delivery = self.queue.pop_front()?;
            self.queued_bytes -= delivery.size();
            let Delivery::Task(id, _) = delivery else { return Some(delivery) };
            if let Some(stage @ Stage::Queued) = self.tasks.get_mut(&id) {
                *stage = Stage::Taken { killed: false };
                self.send_to_agent(FromExecutor::Started(id));
                return Some(delivery);
            }
        }
        None
    }

    /// Ends a task, unless it has ended already.
    pub fn end(&mut self, id: TaskId, outcome: Outcome) {
        let Some(stage) = self.tasks.get_mut(&id).filter(|stage| !matches!(stage, Stage::Ended(_))) else {
            return;
        };
        *stage = Stage::Ended(outcome.clone());
        if let Outcome::Finished(result) = &outcome {
            self.result_bytes += result.len();
        }
        self.send_to_agent(FromExecutor::Ended(id, outcome));
    }

    /// Ends a task that the author has dropped without ending it.
    pub fn abandon(&mut self, id: TaskId) {
        match self.tasks.get(&id) {
            Some(Stage::Taken { killed: true }) => self.end(id, Outcome::Killed),
            Some(Stage::Taken { killed: false }) => {
                self.end(id, Outcome::Failed("the executor dropped the task".into()));
            }
            _ => {}
        }
    }

    pub fn send(&mut self, data: Bytes) {
        self.send_to_agent(FromExecutor::Message(data));
    }

    pub fn is_killed(&self, id: TaskId) -> bool {
        self.tasks.get(&id) == Some(&Stage::Taken { killed: true })
    }

    /// Whether the agent has acknowledged every end.
    pub fn is_flushed(&self) -> bool {
        !self.tasks.values().any(|stage| matches!(stage, Stage::Ended(_)))
    }

    pub fn take_messages(&mut self) -> impl Iterator<Item = FromExecutor> {
        self.messages.drain(..)
    }

    /// Queues a delivery, and says whether it fitted. The event loop cannot stop reading instead, as acknowledgements
    /// must get through.
    fn enqueue(&mut self, delivery: Delivery) -> bool {
        let fits = self.queued_bytes + delivery.size() <= limits::EXECUTOR_QUEUE_BYTES;
        if fits {
            self.queued_bytes += delivery.size();
            self.queue.push_back(delivery);
        }
        fits
    }

    /// Sends a message, or drops it if there is no connection. [`Core::connected`] makes up for all but the author's
    /// own.
    fn send_to_agent(&mut self, message: FromExecutor) {
        if self.connected {
            self.messages.push(message);
        }
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::FrameworkId;

    use super::*;

    fn with_tasks<const N: usize>() -> (Core, [TaskId; N]) {
        let ids = std::array::from_fn(|number| TaskId {
            framework: FrameworkId(1),
            incarnation: 1,
            number: number as u64,
        });
        let mut core = Core::default();
        for &id in &ids {
            core.handle(ToExecutor::Launch(id, Bytes::new()));
        }
        (core, ids)
    }

    #[test]
    fn a_new_connection_hears_where_every_task_stands() {
        let (mut core, [acknowledged, finished, dropped, running, killed, queued]) = with_tasks();
        for _ in 0..4 {
            core.next_delivery();
        }
        core.end(acknowledged, Outcome::Killed);
        core.handle(ToExecutor::Acknowledge(acknowledged));
        core.end(finished, Outcome::Finished("42".into()));
        core.abandon(finished);
        core.abandon(dropped);
        core.handle(ToExecutor::Kill(killed));

        core.connected();
        let expected = [
            FromExecutor::Subscribe(vec![finished, dropped, running, killed, queued]),
            FromExecutor::Ended(finished, Outcome::Finished("42".into())),
            FromExecutor::Ended(dropped, Outcome::Failed("the executor dropped the task".into())),
            FromExecutor::Started(running),
            FromExecutor::Ended(killed, Outcome::Killed),
        ];
        assert_eq!(core.take_messages().collect::<Vec<_>>(), expected);
        assert_eq!(core.next_delivery(), Some(Delivery::Task(queued, Bytes::new())));
    }

    #[test]
    fn a_full_queue_fails_further_tasks() {
        let (mut core, [id]) = with_tasks();
        let large = Bytes::from(vec![0; limits::EXECUTOR_QUEUE_BYTES / 2]);
        core.connected();
        for number in 1..=2 {
            core.handle(ToExecutor::Launch(TaskId { number, ..id }, large.clone()));
        }
        let ends: Vec<_> = core.take_messages().skip(1).collect();
        assert!(matches!(ends[..], [FromExecutor::Ended(TaskId { number: 2, .. }, Outcome::Failed(_))]));
    }

    #[test]
    fn work_waits_while_results_pile_up() {
        let (mut core, [first, second]) = with_tasks();
        core.next_delivery();
        core.end(first, Outcome::Finished(vec![0; limits::RESULT_BYTES + 1].into()));
        assert_eq!((core.next_delivery(), core.is_flushed()), (None, false));
        core.handle(ToExecutor::Acknowledge(first));
        assert_eq!(
            (core.next_delivery(), core.is_flushed()),
            (Some(Delivery::Task(second, Bytes::new())), true)
        );
    }
}
