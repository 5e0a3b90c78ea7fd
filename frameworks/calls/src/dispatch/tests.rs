use std::ops::Range;

use super::lane::MAX_WINDOW;
use super::*;
use crate::functions::Functions;

const QUICK: Duration = Duration::from_micros(10);
const SLOW: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A dispatcher, and what its effects have come to. Workers go by numbers.
struct Scene {
    dispatcher: Dispatcher,
    now: Instant,
    function: Function,
    held: BTreeMap<TaskId, Vec<CallId>>,
    finished: BTreeMap<CallId, Outcome>,
    released: Vec<TaskId>,
    wanted: usize,
}

fn id(worker: u64) -> TaskId {
    format!("fw-1.1.{worker}").parse().unwrap()
}

impl Scene {
    fn new(max_workers: usize, ready: u64) -> Self {
        let mut scene = Scene {
            dispatcher: Dispatcher::new(Limits { max_workers, idle_timeout: IDLE_TIMEOUT }),
            now: Instant::now(),
            function: Functions::default().intern("f".into()),
            held: BTreeMap::new(),
            finished: BTreeMap::new(),
            released: Vec::new(),
            wanted: 0,
        };
        for worker in 0..ready {
            scene.ready(worker);
        }
        scene
    }

    fn act<T>(&mut self, action: impl FnOnce(&mut Dispatcher, Instant) -> T) -> T {
        let outcome = action(&mut self.dispatcher, self.now);
        for effect in self.dispatcher.advance(self.now) {
            match effect {
                Effect::Send(worker, ToWorker::Call(call, _), _) => {
                    self.held.entry(worker).or_default().push(call);
                }
                Effect::Finish(call, outcome) => assert_eq!(self.finished.insert(call, outcome), None),
                Effect::Steer(Steering::Want(workers)) => self.wanted = workers,
                Effect::Steer(Steering::Release(worker)) => self.released.push(worker),
                _ => {}
            }
        }
        outcome
    }

    fn ready(&mut self, worker: u64) {
        self.act(|dispatcher, now| dispatcher.ready(id(worker), now));
    }

    fn submit(&mut self, calls: Range<CallId>) {
        for call in calls {
            let function = self.function.clone();
            self.act(|dispatcher, _| dispatcher.submit(call, function, Value::default()));
        }
    }

    /// Has a worker end the first of its calls.
    fn finish(&mut self, worker: u64, took: Duration) {
        let call = self.held.get_mut(&id(worker)).unwrap().remove(0);
        self.act(|dispatcher, now| {
            dispatcher.done(id(worker), call, Outcome::Returned(Value::default()), took, now);
        });
    }

    fn lose(&mut self, worker: u64, loss: Option<Loss<'_>>) {
        self.act(|dispatcher, _| dispatcher.lost(id(worker), loss));
    }

    fn held(&self, worker: u64) -> &[CallId] {
        self.held.get(&id(worker)).map_or(&[], Vec::as_slice)
    }
}

#[test]
fn workers_follow_the_backlog_up_and_down() {
    let mut scene = Scene::new(12, 0);
    scene.submit(0..3);
    assert_eq!(scene.wanted, 3);
    scene.submit(3..100);
    assert_eq!(scene.wanted, FIRST_WORKERS);
    for worker in 0..3 {
        scene.ready(worker);
    }
    assert_eq!(scene.wanted, 12);

    assert_eq!(scene.act(|dispatcher, _| dispatcher.withdraw_all()), Vec::from_iter(3..100));
    scene.finish(1, SLOW);
    assert_eq!((scene.wanted, scene.dispatcher.deadline()), (2, Some(scene.now + IDLE_TIMEOUT)));
    scene.now += IDLE_TIMEOUT;
    scene.act(Dispatcher::release_idle);
    assert_eq!(scene.released, [id(1)]);
}

#[test]
fn only_short_calls_are_sent_ahead() {
    let mut scene = Scene::new(2, 2);
    scene.submit(0..1000);
    for _ in 0..100 {
        scene.finish(0, QUICK);
        scene.finish(1, SLOW);
    }
    assert_eq!((scene.held(0).len(), scene.held(1).len()), (MAX_WINDOW, 1));
}

#[test]
fn calls_that_are_handed_back_go_to_another_worker_first() {
    let mut scene = Scene::new(2, 1);
    scene.submit(0..10);
    scene.finish(0, QUICK);
    assert_eq!(scene.held(0), [1, 2]);
    scene.act(|dispatcher, now| dispatcher.handed_back(id(0), &[2], now));
    scene.ready(1);
    assert_eq!(scene.held(1), [2]);
}

#[test]
fn a_call_that_kills_its_workers_fails_alone() {
    let mut scene = Scene::new(1, 1);
    scene.submit(0..4);
    scene.finish(0, QUICK);
    scene.lose(0, Some(Loss::Death("by a signal")));
    scene.ready(1);
    scene.finish(1, QUICK);
    for worker in 1..=3 {
        assert_eq!(scene.held(worker), [2]);
        scene.lose(worker, Some(Loss::Death("by a signal")));
        scene.ready(worker + 1);
    }
    let why = "the call keeps killing its workers, the last of them by a signal";
    assert_eq!(scene.finished[&2], Outcome::Crashed(why.into()));
    assert_eq!((&scene.finished[&1], scene.held(4)), (&Outcome::Returned(Value::default()), &[3][..]));
}

#[test]
fn a_call_whose_workers_always_fall_silent_fails_in_the_end() {
    let mut scene = Scene::new(1, 0);
    scene.submit(0..1);
    for worker in 0..STRIKES.into() {
        assert!(scene.finished.is_empty());
        scene.ready(worker);
        scene.lose(worker, Some(Loss::Silence("timed out")));
    }
    assert!(matches!(scene.finished[&0], Outcome::Crashed(_)));
}

#[test]
fn a_call_outlasts_any_number_of_lost_workers_and_cannot_be_withdrawn_meanwhile() {
    let mut scene = Scene::new(1, 0);
    scene.submit(0..2);
    for worker in 0..10 {
        scene.ready(worker);
        assert_eq!(scene.held(worker), [0]);
        scene.lose(worker, None);
    }
    assert_eq!(scene.act(|dispatcher, _| [0, 1].map(|call| dispatcher.withdraw(call))), [false, true]);
    // A result that comes after its worker has been given up does not count.
    scene.finish(9, QUICK);
    assert_eq!((scene.finished.len(), scene.wanted), (0, 1));
}

#[test]
fn a_retiring_worker_leaves_between_calls_unless_it_is_spared() {
    let mut scene = Scene::new(2, 2);
    scene.submit(0..10);
    for worker in 0..2 {
        scene.act(|dispatcher, now| dispatcher.set_retiring(id(worker), true, now));
    }
    assert_eq!((scene.released.len(), scene.wanted), (0, 0));
    scene.act(|dispatcher, now| dispatcher.set_retiring(id(1), false, now));
    scene.finish(0, SLOW);
    scene.finish(1, SLOW);
    assert_eq!((&scene.released[..], scene.held(0), scene.held(1)), (&[id(0)][..], &[][..], &[2][..]));
    assert_eq!(scene.wanted, 2);
}
