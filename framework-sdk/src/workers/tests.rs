use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use super::core::{Core, YIELD};
use super::exclusions::{MAX_AGENTS, TERM};
use super::*;
use crate::{AgentId, Resources, Status, TaskState};

/// A core whose workers each hold one CPU. Workers go by their numbers.
struct Group {
    core: Core,
    now: Instant,
    workers: Vec<Worker>,
}

impl Group {
    /// A group with a ready and busy worker on each of these agents, which is all that it wants.
    fn running(agents: &[u64]) -> Self {
        let core = Core::new(cpus(1).quantities().clone());
        let mut group = Group { core, now: Instant::now(), workers: Vec::new() };
        group.core.want(agents.len());
        for &agent in agents {
            let id = group.launch(agent);
            group.core.ready(id, group.now);
            group.core.set_load(id, 1);
        }
        group.heard();
        group
    }

    fn launch(&mut self, agent: u64) -> TaskId {
        let number = self.workers.len() as u64;
        let (id, agent_name) = (id(number), format!("a{agent}").parse().unwrap());
        self.workers.push(Worker { id, number, agent: AgentId(agent), agent_name, host: String::new() });
        self.core.launched(self.workers.last().unwrap().clone());
        id
    }

    fn end(&mut self, task: TaskId, state: TaskState) {
        let agent = self.workers.iter().find(|worker| worker.id == task).unwrap().agent;
        let (at, data, cost) = (SystemTime::now(), Default::default(), Default::default());
        self.core.status(Status { task, agent, state, reason: None, at, data, cost }, self.now);
    }

    fn fail_twice_on(&mut self, agent: u64) {
        for _ in 0..2 {
            let id = self.launch(agent);
            self.end(id, TaskState::Failed);
        }
    }

    fn over_share(&mut self, surplus: &[(u64, u64)]) {
        let surplus =
            surplus.iter().map(|&(agent, count)| (AgentId(agent), cpus(count).quantities().clone()));
        self.core.over_share(surplus.collect::<BTreeMap<_, _>>());
    }

    /// The events since the last call, in brief and without the launches.
    fn heard(&mut self) -> Vec<String> {
        let number = |id: TaskId| self.workers.iter().position(|worker| worker.id == id).unwrap();
        let brief = |event| match event {
            Event::Retire(id, terms) => Some(format!("retire {} {:?}", number(id), terms.cause)),
            Event::Spared(id) => Some(format!("spare {}", number(id))),
            Event::Ended { worker, fault, .. } => Some(format!("end {} {fault:?}", worker.number)),
            Event::Excluded { worker, .. } => Some(format!("exclude {}", worker.agent_name)),
            Event::NoMaster => Some("no master".into()),
            Event::Waiting(_) => Some("wait".into()),
            Event::Failed(Failure::NoAgentFits(_)) => Some("no fit".into()),
            Event::Failed(Failure::CannotStart { worker, .. }) => {
                Some(format!("cannot start {}", worker.number))
            }
            Event::Launched(_) | Event::Status(_) => None,
        };
        std::iter::from_fn(|| self.core.next_event()).filter_map(brief).collect()
    }

    fn demand(&self) -> usize {
        self.core.shortfall().workers
    }
}

fn id(number: u64) -> TaskId {
    format!("fw-1.1.{number}").parse().unwrap()
}

fn cpus(count: u64) -> Resources {
    format!("cpus:{count}").parse().unwrap()
}

fn hopeless() -> Waiting {
    Waiting::NoSuchCombination(cpus(1))
}

#[test]
fn a_worker_that_ends_is_replaced_and_its_end_is_blamed_rightly() {
    let mut group = Group::running(&[1, 1, 1]);
    assert_eq!(group.demand(), 0);
    group.end(id(0), TaskState::Lost);
    group.end(id(1), TaskState::Failed);
    group.core.dismiss(id(2), Fault::None, group.now);
    group.end(id(2), TaskState::Killed);
    assert_eq!(group.heard(), ["end 0 Outside", "end 1 Own", "end 2 None"]);
    assert_eq!(group.core.shortfall(), Shortfall { workers: 3, excluded: vec![] });
}

#[test]
fn a_released_worker_is_killed_once_when_its_time_is_up() {
    let mut group = Group::running(&[1]);
    let later = group.now + Duration::from_secs(5);
    group.core.dismiss(id(0), Fault::None, later);
    assert_eq!((group.core.advance(group.now), group.core.deadline()), (vec![], Some(later)));
    assert_eq!((group.core.advance(later), group.core.deadline()), (vec![id(0)], None));
}

#[test]
fn a_surplus_is_given_back_once_and_left_to_others_for_a_while() {
    let mut group = Group::running(&[1, 1, 1, 2]);
    group.core.set_load(id(1), 0);
    group.over_share(&[(1, 1)]);
    assert_eq!((group.heard(), group.demand()), (vec!["retire 1 OverShare".into()], 0));
    group.core.dismiss(id(1), Fault::None, group.now);
    group.over_share(&[(1, 1)]);
    group.end(id(1), TaskState::Finished);
    assert_eq!((group.heard(), group.demand()), (vec!["end 1 None".into()], 0));
    group.core.advance(group.now + YIELD);
    assert_eq!(group.demand(), 1);
}

#[test]
fn a_worker_that_falls_idle_goes_in_place_of_a_busy_one() {
    let mut group = Group::running(&[1, 1]);
    group.over_share(&[(1, 1)]);
    assert_eq!(group.heard(), ["retire 1 OverShare"]);
    group.core.set_load(id(0), 0);
    assert_eq!(group.heard(), ["retire 0 OverShare", "spare 1"]);
    group.over_share(&[]);
    assert_eq!(group.heard(), ["spare 0"]);
}

#[test]
fn a_worker_elsewhere_goes_in_place_of_a_pinned_one_but_not_again_and_again() {
    let mut group = Group::running(&[1, 2, 3]);
    group.over_share(&[(1, 1)]);
    group.core.set_load(id(0), super::WorkerGroup::PINNED);
    assert_eq!(group.heard(), ["retire 0 OverShare", "retire 2 OverShare"]);
    group.core.dismiss(id(2), Fault::None, group.now);
    group.end(id(2), TaskState::Finished);
    group.over_share(&[(1, 1)]);
    assert_eq!(group.heard(), ["end 2 None"]);
    group.core.advance(group.now + Duration::from_secs(60));
    assert_eq!(group.heard(), ["retire 1 OverShare"]);
    group.over_share(&[]);
    assert_eq!(group.heard(), ["spare 0", "spare 1"]);
}

#[test]
fn the_last_worker_stays_while_it_has_work() {
    let mut group = Group::running(&[1, 1]);
    group.over_share(&[(1, 2)]);
    assert_eq!(group.heard(), ["retire 1 OverShare"]);
    group.core.dismiss(id(1), Fault::None, group.now);
    group.core.set_load(id(0), 0);
    assert_eq!(group.heard(), ["retire 0 OverShare"]);
}

#[test]
fn the_earlier_of_a_drain_and_a_preemption_counts_and_a_successor_is_asked_for() {
    let mut group = Group::running(&[1, 2]);
    let after = |seconds| Some(group.now + Duration::from_secs(seconds));
    let (sooner, later) = (after(5), after(60));
    group.core.drain(AgentId(1), later);
    assert_eq!(group.demand(), 1);
    group.core.preemption(id(0), sooner);
    group.core.preemption(id(0), None);
    group.core.drain(AgentId(1), None);
    assert_eq!(group.heard(), ["retire 0 Drain", "retire 0 Preemption", "retire 0 Drain", "spare 0"]);
    assert_eq!(group.demand(), 0);
}

#[test]
fn an_agent_where_workers_cannot_start_is_avoided_for_a_term() {
    let mut group = Group::running(&[]);
    group.fail_twice_on(1);
    assert_eq!(group.core.shortfall().excluded, ["a1".parse().unwrap()]);
    assert_eq!(group.heard(), ["end 0 Own", "end 1 Own"]);
    let good = group.launch(2);
    group.core.ready(good, group.now);
    assert_eq!(group.heard(), ["exclude a1"]);
    group.core.advance(group.now + TERM);
    assert_eq!(group.core.shortfall().excluded, []);
}

#[test]
fn it_fails_once_when_workers_start_nowhere() {
    let mut group = Group::running(&[]);
    group.core.want(1);
    group.fail_twice_on(1);
    group.heard();
    group.core.waits_for(Waiting::Declining);
    group.core.waits_for(hopeless());
    assert_eq!((group.heard(), group.demand()), (vec!["wait".into(), "cannot start 1".into()], 0));

    for agent in 0..MAX_AGENTS as u64 {
        assert!(!group.heard().iter().any(|event| event.starts_with("cannot")));
        group.fail_twice_on(agent);
    }
    assert_eq!(group.heard().last().unwrap(), "cannot start 33");
}

#[test]
fn each_change_in_the_reason_for_waiting_is_told_once() {
    let mut group = Group::running(&[]);
    for _ in 0..2 {
        group.core.waits_for(Waiting::NoAgents);
        group.core.waits_for_master();
        group.core.waits_for_master();
    }
    assert_eq!(group.heard(), ["wait", "no master", "wait", "no master"]);
}

#[test]
fn a_shape_that_fits_nowhere_fails_only_a_group_that_never_ran() {
    let mut new = Group::running(&[]);
    new.core.waits_for(Waiting::NoAgents);
    new.core.waits_for(hopeless());
    assert_eq!(new.heard(), ["wait", "no fit"]);

    let mut old = Group::running(&[1]);
    old.end(id(0), TaskState::Lost);
    old.core.waits_for(hopeless());
    old.core.waits_for(hopeless());
    assert_eq!((old.heard(), old.demand()), (vec!["end 0 Outside".into(), "wait".into()], 1));
}

#[test]
fn when_all_are_released_only_those_that_are_ready_get_time_to_exit() {
    let mut group = Group::running(&[1]);
    let (starting, patience) = (group.launch(1), Duration::from_secs(5));
    group.core.dismiss_all(group.now, patience);
    assert_eq!((group.core.advance(group.now), group.demand()), (vec![starting], 0));
    assert_eq!(group.core.advance(group.now + patience), [id(0)]);
}
