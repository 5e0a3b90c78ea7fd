//! A scheduler for tests to drive step by step.

use std::collections::VecDeque;

use tender_sdk::{
    Access, Bytes, Command, Demand, Event, Events, Framework, FrameworkId, Inheritance, Offer, Scheduler,
    Status, Task, TaskId,
};

use crate::harness::PATIENCE;

pub(crate) fn shell(script: &str) -> Command {
    Command::new("sh").args(["-c", script])
}

pub(crate) fn demand(tasks: u64, shape: &str) -> Demand {
    Demand::new(tasks, shape.parse().unwrap())
}

pub(crate) struct Driven {
    pub(crate) scheduler: Scheduler,
    pub(crate) events: Events,
    /// Events that came while another was awaited.
    passed_over: VecDeque<Event>,
}

impl Driven {
    pub(crate) async fn connect(access: &Access) -> Self {
        Self::connect_as(access, Framework::new("test")).await
    }

    pub(crate) async fn connect_as(access: &Access, framework: Framework) -> Self {
        let (scheduler, events) = Scheduler::connect(access, framework).await.unwrap();
        Driven { scheduler, events, passed_over: VecDeque::new() }
    }

    pub(crate) async fn take_over(access: &Access, id: FrameworkId) -> (Self, Inheritance) {
        let (scheduler, events, inheritance) = Scheduler::take_over(access, id).await.unwrap();
        (Driven { scheduler, events, passed_over: VecDeque::new() }, inheritance)
    }

    pub(crate) async fn event(&mut self, is_awaited: impl Fn(&Event) -> bool) -> Event {
        loop {
            if let Some(index) = self.passed_over.iter().position(&is_awaited) {
                return self.passed_over.remove(index).unwrap();
            }
            let event = tokio::time::timeout(PATIENCE, self.events.next()).await;
            self.passed_over.push_back(event.expect("no event came").unwrap());
        }
    }

    pub(crate) async fn offer(&mut self) -> Offer {
        let Event::Offer(offer) = self.event(|event| matches!(event, Event::Offer(_))).await else {
            unreachable!()
        };
        offer
    }

    pub(crate) async fn message(&mut self) -> Bytes {
        let event = self.event(|event| matches!(event, Event::Message { .. })).await;
        let Event::Message { data, .. } = event else { unreachable!() };
        data
    }

    pub(crate) async fn status(&mut self, task: TaskId) -> Status {
        let event = self.event(|event| matches!(event, Event::Status(status) if status.task == task)).await;
        let Event::Status(status) = event else { unreachable!() };
        status
    }

    pub(crate) async fn end(&mut self, task: TaskId) -> Status {
        loop {
            let status = self.status(task).await;
            if status.state.is_terminal() {
                return status;
            }
        }
    }

    /// The state and the reason of a task's end, as text.
    pub(crate) async fn fate(&mut self, task: TaskId) -> String {
        let end = self.end(task).await;
        end.reason.map_or(end.state.to_string(), |reason| format!("{}: {reason}", end.state))
    }

    /// Launches a task with a tenth of a CPU.
    pub(crate) async fn launch(&mut self, task: Task) -> TaskId {
        self.scheduler.declare(demand(1, "cpus:0.1")).unwrap();
        self.offer().await.accept([task])[0]
    }
}
