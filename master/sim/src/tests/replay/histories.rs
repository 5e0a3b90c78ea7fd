//! What becomes of each kind of task that a history can have. Times are in seconds.

use std::ops::Range;

use tender_protocol::messages::autoscale::{AutoscaleView, Group, GroupView, Mode};
use tender_protocol::messages::views::{
    AgentState, AgentView, Ending, FrameworkState, FrameworkView, MadeBy, PolicyView, ReservationView,
    TaskView,
};
use tender_protocol::{AgentId, FrameworkId, Quantities, Resources, TaskId, TaskKind, TaskState};

use super::*;

const DAY: u64 = 24 * 3600;

fn at(seconds: u64) -> Time {
    Time(0) + Duration::from_secs(seconds)
}

fn amounts(text: &str) -> Quantities {
    text.parse::<Resources>().unwrap().quantities().clone()
}

/// A history as it is put together.
struct Past {
    cluster: Cluster,
    frameworks: Vec<FrameworkView>,
    tasks: Vec<TaskView>,
}

impl Past {
    /// With one agent, the default policy and no autoscaler.
    fn on(resources: &str) -> Self {
        let policy = PolicyView {
            text: String::new(),
            order: "drf".into(),
            orders: Vec::new(),
            warnings: Vec::new(),
            file_error: None,
        };
        let autoscale = AutoscaleView {
            mode: Mode::Off,
            text: String::new(),
            groups: Vec::new(),
            changing: Vec::new(),
            next_decision: None,
            decisions: Vec::new(),
            warnings: Vec::new(),
            worker_prefix: None,
        };
        let cluster = Cluster { agents: Vec::new(), reservations: Vec::new(), policy, autoscale };
        let mut past = Past { cluster, frameworks: Vec::new(), tasks: Vec::new() };
        past.agent("n", resources);
        past
    }

    fn agent(&mut self, name: &str, resources: &str) -> &mut AgentView {
        let id = AgentId(self.cluster.agents.len() as u64);
        self.cluster.agents.push_mut(AgentView {
            gpus: Vec::new(),
            id,
            name: name.parse().unwrap(),
            host: name.parse().unwrap(),
            state: AgentState::Active,
            total: amounts(resources),
            used: Default::default(),
            attributes: Default::default(),
            drain: None,
            version: None,
            fault: None,
        })
    }

    /// Adds a framework in a pool of its own name. The tasks that follow are its own.
    fn framework(&mut self, name: &str) -> &mut FrameworkView {
        let id = FrameworkId(self.frameworks.len() as u64);
        self.frameworks.push_mut(FrameworkView {
            id,
            name: name.parse().unwrap(),
            user: "ana".parse().unwrap(),
            pool: name.parse().unwrap(),
            state: FrameworkState::Ended(Ending::Finished),
            submitted: at(0),
            running: 0,
            pending: 0,
            finished: 0,
            failed: 0,
            fair_share: Default::default(),
            used: Default::default(),
            priority: Default::default(),
            is_detached: false,
            is_service: false,
            report: Default::default(),
            ended: None,
            are_counts_partial: false,
            unlisted: 0,
            original_pool: None,
            original_priority: None,
            unconfirmed_replicas: 0,
        })
    }

    fn task(&mut self, resources: &str, wanted: u64, held: Range<u64>) -> &mut TaskView {
        let framework = self.frameworks.last().unwrap().id;
        let id = TaskId { framework, incarnation: 1, number: self.tasks.len() as u64 };
        self.tasks.push_mut(TaskView {
            is_unconfirmed: false,
            id,
            name: None,
            kind: TaskKind::Command,
            framework_name: None,
            agent: AgentId(0),
            agent_name: None,
            state: TaskState::Finished,
            health: None,
            reason: None,
            resources: amounts(resources),
            launched: at(held.start),
            usage: Default::default(),
            note: Default::default(),
            user: None,
            command: None,
            gang: None,
            wanted: Some(at(wanted)),
            ended: Some(at(held.end)),
            cost: Default::default(),
        })
    }

    fn gang(&mut self, wanted: u64, state: TaskState, members: [(&str, Range<u64>); 2]) {
        let mut first = None;
        for (resources, held) in members {
            let member = self.task(resources, wanted, held);
            member.state = state;
            member.gang = Some(*first.get_or_insert(member.id));
        }
    }

    fn try_replay(self, period: Range<u64>, changes: Changes) -> Result<Comparison> {
        let mut replay =
            Replay::new(self.cluster, changes, self.frameworks, at(period.start)..at(period.end))?;
        for task in &self.tasks {
            replay.add(task);
        }
        replay.run()
    }

    fn replay(self, changes: Changes) -> Comparison {
        self.try_replay(0..DAY, changes).unwrap()
    }
}

fn seconds(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_secs_f64().round() as u64)
}

impl Comparison {
    fn ends(&self) -> Vec<Option<u64>> {
        self.outcome.frameworks.iter().map(|framework| seconds(framework.end)).collect()
    }

    /// A pool's tasks and their mean wait: the real ones, and then the replayed.
    fn waits(&self, pool: &str) -> [(u64, Option<u64>); 2] {
        [&self.real_waits, &self.outcome.waits].map(|pools| (pools[pool].tasks, seconds(pools[pool].mean())))
    }

    #[track_caller]
    fn assert_says(&self, words: &str) {
        assert!(self.caveats.iter().any(|caveat| caveat.contains(words)), "{:?}", self.caveats);
    }
}

#[test]
fn each_task_has_its_own_shape_length_and_time() {
    let mut past = Past::on("cpus:4");
    past.framework("a");
    past.task("cpus:2", 0, 0..10);
    past.task("cpus:1", 3, 3..8);
    past.task("cpus:2", 0, 50..51).wanted = None;
    let comparison = past.replay(under("pools.a.max = 'cpus:2'"));
    assert_eq!((comparison.waits("a"), comparison.ends()), ([(3, Some(0)), (3, Some(2))], vec![Some(51)]));
    assert_eq!(seconds(comparison.outcome.waits["a"].longest()), Some(7));
    comparison.assert_says("at their launch time: 1.");
}

#[test]
fn a_wait_that_is_not_known_is_in_no_real_figure() {
    let mut past = Past::on("cpus:4");
    past.framework("some");
    past.task("cpus:1", 0, 10..20);
    past.task("cpus:1", 0, 10..20).wanted = None;
    past.framework("retried");
    let first = past.task("cpus:1", 0, 10..20);
    (first.wanted, first.state) = (None, TaskState::Preempted);
    past.task("cpus:1", 20, 25..30);
    let comparison = past.replay(Changes::default());
    assert_eq!(comparison.waits("some"), [(2, Some(10)), (2, Some(0))]);
    let real = &comparison.real_waits["retried"];
    assert_eq!((real.tasks, real.unknown), (1, 1));
    assert_eq!([real.mean(), real.p95(), real.longest()], [None; 3]);
}

#[test]
fn a_task_and_its_retries_are_one_task_with_all_their_waits() {
    let mut past = Past::on("cpus:1");
    past.framework("retried");
    past.task("cpus:1", 0, 2..10).state = TaskState::Preempted;
    past.task("cpus:1", 10, 15..15).state = TaskState::NeverStarted;
    past.task("cpus:1", 15, 20..25).state = TaskState::Lost;
    past.task("cpus:1", 25, 30..50);
    past.framework("unrelated");
    past.task("cpus:1", 100, 100..110).state = TaskState::Preempted;
    past.task("cpus:1", 1000, 1000..1010);
    past.task("cpus:1", 2000, 2000..2000).state = TaskState::NeverStarted;
    let comparison = past.replay(Changes::default());
    assert_eq!(comparison.waits("retried"), [(1, Some(17)), (1, Some(0))]);
    assert_eq!(comparison.waits("unrelated"), [(2, Some(0)); 2]);
    assert_eq!(comparison.ends(), [Some(20), Some(1010)]);
}

#[test]
fn a_gang_of_mixed_members_starts_together_and_once() {
    let mut past = Past::on("cpus:4");
    past.framework("first");
    past.task("cpus:3", 0, 0..10);
    past.framework("gang");
    past.gang(1, TaskState::Preempted, [("cpus:1", 10..12), ("cpus:2", 10..12)]);
    past.gang(12, TaskState::Finished, [("cpus:2", 20..28), ("cpus:1", 20..25)]);
    let comparison = past.replay(Changes::default());
    assert_eq!(comparison.waits("gang"), [(2, Some(17)), (2, Some(9))]);
    assert_eq!(comparison.ends(), [Some(10), Some(18)]);
}

#[test]
fn drivers_and_executors_hold_resources_and_work_without_any_is_no_task() {
    let mut past = Past::on("cpus:2");
    let framework = past.framework("a").id;
    let driver = past.task("cpus:1", 0, 0..30);
    (driver.id, driver.wanted) = (TaskId::of_driver(framework, 1), None);
    let executor = past.task("cpus:1", 0, 0..20);
    executor.kind = TaskKind::Executor;
    let kind = TaskKind::Assigned(executor.id);
    past.task("", 1, 1..2).kind = kind;
    past.framework("b");
    past.task("cpus:2", 1, 30..40);
    let comparison = past.replay(Changes::default());
    assert_eq!([comparison.waits("a"), comparison.waits("b")], [[(1, Some(0)); 2], [(1, Some(29)); 2]]);
}

#[test]
fn a_preempted_replica_goes_on_with_the_time_that_it_had_left() {
    for (is_service, end) in [(true, 110), (false, 130)] {
        let mut past = Past::on("cpus:4");
        past.framework("web").is_service = is_service;
        past.task("cpus:4", 0, 0..100);
        past.framework("prod");
        past.task("cpus:4", 10, 100..110);
        assert_eq!(past.replay(under(GUARANTEE)).ends(), [Some(end), Some(30)]);
    }
}

#[test]
fn tasks_are_cut_to_the_period_and_those_that_ran_at_its_start_come_first() {
    let mut past = Past::on("cpus:1");
    past.framework("a").state = FrameworkState::Active;
    let running = past.task("cpus:1", 10, 130..130);
    (running.state, running.ended) = (TaskState::Running, None);
    past.framework("b");
    past.task("cpus:1", 0, 0..5);
    past.task("cpus:1", 5, 5..130);
    let comparison = past.try_replay(100..200, Changes::default()).unwrap();
    assert_eq!([comparison.waits("a"), comparison.waits("b")], [[(1, Some(30)); 2], [(1, Some(0)); 2]]);
    assert_eq!(comparison.ends(), [Some(100), Some(30)]);
    assert_eq!(Vec::from_iter(comparison.real_frameworks.iter().map(|it| seconds(it.end))), [None, Some(30)]);
    comparison.assert_says("as they have so far: 1.");
}

#[test]
fn a_framework_can_want_more_shapes_at_once_than_it_can_have_demands() {
    let mut past = Past::on("cpus:1;mem:1000");
    past.framework("a");
    for index in 0..300 {
        past.task(&format!("cpus:1;mem:{}", index + 1), 0, index..index + 1);
    }
    assert_eq!(past.replay(Changes::default()).ends(), [Some(300)]);
}

#[test]
fn what_cannot_run_is_named_and_holds_nothing_up() {
    let mut past = Past::on("cpus:2");
    past.agent("away", "cpus:8").state = AgentState::Unreachable;
    past.framework("a").unlisted = 7;
    past.task("cpus:8", 0, 0..10);
    past.task("cpus:1", 0, 0..5);
    past.framework("capped");
    past.task("cpus:2", 20, 20..30);
    let comparison = past.replay(under("pools.capped.max = 'cpus:1'"));
    assert_eq!(comparison.ends(), [Some(5), None]);
    assert!(comparison.outcome.last_trouble().contains("maximum"));
    for words in ["left out of both sides: 1.", "only counts, and that are left out: 7.", "no constraints"] {
        comparison.assert_says(words);
    }
}

#[test]
fn a_framework_keeps_its_pool_and_an_agent_its_reservations() {
    let mut past = Past::on("cpus:2;ports:10");
    past.cluster.reservations.push(ReservationView {
        agent: AgentId(0),
        agent_name: "n".parse().unwrap(),
        pool: "prod".parse().unwrap(),
        resources: "cpus:1;ports:[80-81]".parse().unwrap(),
        made_by: MadeBy::Operator,
    });
    past.framework("a");
    past.task("cpus:1;ports:1", 0, 0..10);
    past.task("cpus:1;ports:1", 0, 10..20);
    let comparison = past.replay(under("undeclared_pools = false\n[pools.prod]"));
    assert_eq!(comparison.waits("a"), [(2, Some(5)); 2]);
    comparison.assert_says("The policy has no pool a,");
    comparison.assert_says("rules for finding a pool are not applied again");
}

#[test]
fn the_autoscalers_workers_are_no_fixed_agents_and_an_idle_year_takes_none() {
    let mut past = Past::on("cpus:1");
    past.agent("worker-3fa2c1-7", "cpus:4");
    // This agent is fixed: its name only looks like a worker's.
    past.agent("worker-202701-7", "cpus:1");
    let (size, workers) = (amounts("cpus:4"), [0, 1, 0, 0, 0]);
    let view = &mut past.cluster.autoscale;
    (view.mode, view.text) = (Mode::On, scaling("minInstances: 0, maxInstances: 2"));
    view.worker_prefix = Some("worker-3fa2c1-".into());
    view.groups.push(GroupView { group: Group::Primary, min: 0, max: 2, weight: 1, size, workers });
    past.framework("a");
    for start in [0, 365 * DAY] {
        past.task("cpus:4", start, start..start + 3600);
    }
    let Comparison { outcome, .. } = past.try_replay(0..366 * DAY, Changes::default()).unwrap();
    assert_eq!((outcome.frameworks[0].finished, outcome.agents.len()), (2, 2));
    let hours = outcome.workers.unwrap().hours[0];
    assert!((2.0..2.5).contains(&hours), "{hours}");
}

#[test]
fn workers_of_an_unknown_size_are_an_error() {
    let mut past = Past::on("cpus:1");
    past.cluster.agents.clear();
    let changes = Changes { autoscale: Some(scaling("maxInstances: 2")), ..Changes::default() };
    assert!(past.try_replay(0..DAY, changes).unwrap_err().to_string().contains("size of a primary worker"));
}

#[test]
fn the_period_begins_with_the_first_framework_and_an_empty_one_says_so() {
    let mut past = Past::on("cpus:1");
    past.framework("idle").submitted = at(50);
    let comparison = past.replay(Changes::default());
    assert_eq!((&comparison.period, comparison.ends()), (&(at(50)..at(DAY)), Vec::new()));
    comparison.assert_says("no task to replay");
}
