//! The recent events, for readers who follow them.

use std::collections::VecDeque;

use tender_protocol::messages::history::{Event, EventId, EventKind, Events};
use tender_protocol::{Term, Time, limits};

/// The most events in a page. Events are small, and a reader that is behind should catch up.
const EVENTS_PER_PAGE: usize = 4 * limits::PAGE_ROWS;

/// The latest events of this term, numbered in order.
pub(crate) struct EventLog {
    last: EventId,
    /// The events of tasks, which are kept apart so that they do not crowd out the rare ones.
    of_tasks: Ring,
    others: Ring,
}

/// A bounded queue of events, the oldest first.
#[derive(Default)]
struct Ring {
    events: VecDeque<Event>,
    last_forgotten: u64,
}

impl EventLog {
    pub(crate) fn new(term: Term) -> Self {
        EventLog { last: EventId { term, number: 0 }, of_tasks: Ring::default(), others: Ring::default() }
    }

    pub(crate) fn record(&mut self, what: EventKind, at: Time) {
        self.last.number += 1;
        let ring = if let EventKind::Task(..) = what { &mut self.of_tasks } else { &mut self.others };
        if ring.events.len() == limits::EVENTS {
            ring.last_forgotten = ring.events.pop_front().map_or(0, |event| event.number);
        }
        ring.events.push_back(Event { number: self.last.number, at, what });
    }

    /// A page of the events that follow `after`. Without that, the reader starts at the present.
    pub(crate) fn read(&self, after: Option<EventId>, of_tasks_too: bool) -> Events {
        let after = after.unwrap_or(self.last);
        let is_ours = after.term == self.last.term && after.number <= self.last.number;
        let start = if is_ours { after.number } else { 0 };
        let rings = || [&self.others].into_iter().chain(of_tasks_too.then_some(&self.of_tasks));
        // What the other ring has from before a gap would only put the next page before it again.
        let resumed = rings().map(|ring| ring.last_forgotten).fold(start, u64::max);
        let mut events: Vec<_> = rings().flat_map(|ring| ring.after(resumed).take(EVENTS_PER_PAGE)).collect();
        events.sort_by_key(|event| event.number);
        events.truncate(EVENTS_PER_PAGE);
        let number = events.get(EVENTS_PER_PAGE - 1).map_or(self.last.number, |event| event.number);
        Events {
            follow_gap: !is_ours || resumed > start,
            events: events.into_iter().cloned().collect(),
            next: EventId { number, ..self.last },
        }
    }
}

impl Ring {
    fn after(&self, number: u64) -> impl Iterator<Item = &Event> {
        self.events.range(self.events.partition_point(|event| event.number <= number)..)
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::{AgentId, FrameworkId, TaskId, TaskState};

    use super::*;

    const START: Option<EventId> = Some(EventId { term: Term(2), number: 0 });

    /// A change of policy, so many of a task, and one of policy again.
    fn event_log(of_tasks: usize) -> EventLog {
        let mut event_log = EventLog::new(Term(2));
        let task = EventKind::Task(TaskId::of_driver(FrameworkId(1), 1), AgentId(1), TaskState::Running);
        let all = [vec![EventKind::Policy], vec![task; of_tasks], vec![EventKind::Policy]];
        for what in all.into_iter().flatten() {
            event_log.record(what, Time(0));
        }
        event_log
    }

    /// The numbers of all events, and how many gaps were announced.
    fn follow(event_log: &EventLog, mut after: Option<EventId>, of_tasks_too: bool) -> (Vec<u64>, usize) {
        let (mut numbers, mut gaps) = (Vec::new(), 0);
        loop {
            let page = event_log.read(after, of_tasks_too);
            numbers.extend(page.events.iter().map(|event| event.number));
            gaps += usize::from(page.follow_gap);
            if after.replace(page.next) == Some(page.next) {
                return (numbers, gaps);
            }
        }
    }

    #[test]
    fn a_reader_gets_each_later_event_once_and_in_order() {
        assert_eq!(follow(&event_log(3000), START, true), ((1..=3002).collect(), 0));
        assert_eq!(follow(&event_log(3000), None, true), (vec![], 0));
    }

    #[test]
    fn only_a_reader_that_has_missed_something_is_told_so() {
        let (full, last) = (event_log(limits::EVENTS + 5), limits::EVENTS as u64 + 7);
        assert_eq!(follow(&full, START, true), ((7..=last).collect(), 1));
        assert_eq!(follow(&full, START, false), (vec![1, last], 0));
        assert_eq!(
            follow(&event_log(1), Some(EventId { term: Term(1), number: 2 }), true),
            (vec![1, 2, 3], 1)
        );
    }
}
